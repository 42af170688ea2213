"""Grows refinement's trees on the CPU, and then has their leaves checked.

The growing is one compiled loop in float32, which holds no lock and proves nothing. Each tile takes
the halves of eight leaves, each the worst of its tree.
"""

from math import inf, isfinite, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.ascent import Relaxation, climb
from hybrid_verifier.bounding.engine import PIECE, Engine
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.sweeps import (
    BEST,
    CEILING,
    FLOOR,
    MEAN,
    NOW,
    OPERAND_FIELDS,
    SECOND,
    SLOPE,
    SQUARE,
    UNIT_FIELDS,
    Tile,
    operand_record,
)
from hybrid_verifier.bounding.tiles import Scratch, load_units, open_tile, weigh_operands
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry, formula, routine
from hybrid_verifier.kernel.lanes import LANES, full, skip, view, where
from hybrid_verifier.kernel.transposing import gather_run, scatter_run
from hybrid_verifier.search.heaps import pop, push
from hybrid_verifier.search.splits import Cuts, split_point
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.target_trees import TargetTrees

DEEPEST = 48
_CHECKED_BYTES = 1 << 20
"""Leaves are checked in batches whose intervals stay in cache."""

_TREE = np.dtype([(name, np.int64) for name in ("quota", "splits", "heap", "size")])
_SPLIT = np.dtype([("parent", np.int64), ("column", np.int64), ("point", np.float64)])
_LEAF = np.dtype([*[(n, np.int64) for n in ("tree", "node", "depth", "column")], ("point", float)])


class _Forest(NamedTuple):
    """Nodes are numbered as in `TargetTrees`. A leaf has a slot, which its lower half inherits.

    By slot there are `leaves`, with the next split of each; `bound`, `alpha`, `lines`, and `beta` for
    the splits on its path. A tree's slots are a heap in `heaps`, and its `claim` is to the next split.
    `grown` counts the roots and then the splits, and so the slots in use.
    """

    trees: NDArray[Any]
    claim: Floats
    heaps: Integers
    splits: NDArray[Any]
    leaves: NDArray[Any]
    bound: Floats
    alpha: Floats
    lines: Floats
    beta: Floats
    grown: Integers


def leaf_bytes(layout: Layout) -> int:
    return 4 * (3 * len(layout.units.members) + DEEPEST)


def grow_forest(
    root: Domain,
    job: BoundJob,
    cuts: Cuts,
    quota: Integers,
    efforts: tuple[Effort, Effort],
    engine: Engine,
) -> tuple[TargetTrees, int]:
    """A tree for each of the job's rows, and the number of splits.

    A tree ends when its quota is spent, its goal is met, or its worst leaf cannot be split.
    `efforts` are for the roots, and for the halves.
    """
    rows, layout, forest = job.rows, job.layout, _planted(job.leaves.alpha[0], quota)
    relaxation, scratch = (
        Relaxation.of(job.problem, job.box, layout, efforts[1]),
        Scratch.of(layout),
    )
    tiles = max(1, PIECE // ((2 * efforts[1].steps + 2) * job.sweep_products))
    while _grow(relaxation, rows, cuts, efforts, scratch, forest, tiles):
        engine.deadline.check()
    trees, used = root.trees(layout.operands.members, rows.target, rows.sign), int(forest.grown[0])
    splits = forest.splits[: used - len(quota)]
    trees.split(splits["parent"], splits["column"], splits["point"])
    gained = forest.bound[forest.heaps[forest.trees["heap"]]] > rows.known
    slots = np.flatnonzero(gained[forest.leaves["tree"][:used]])
    operands = len(layout.operands.members)
    batch = LANES * max(1, min(tiles, _CHECKED_BYTES // (16 * LANES * operands)))
    for first in range(0, len(slots), batch):
        engine.deadline.check()
        _check(root, trees, job, forest, slots[first : first + batch])
    return trees, len(splits)


def _planted(alpha: Floats, quota: Integers) -> _Forest:
    count, slots = len(quota), len(quota) + int(quota.sum())
    trees = np.zeros(count, _TREE)
    trees["quota"], trees["heap"] = quota, np.cumsum(quota + 1) - quota - 1
    forest = _Forest(
        trees,
        claim=np.zeros(count),
        heaps=np.zeros(slots, np.int64),
        splits=np.empty(slots - count, _SPLIT),
        leaves=np.zeros(slots, _LEAF),
        bound=np.full(slots, -np.inf),
        alpha=np.empty((slots, len(alpha)), np.float32),
        lines=np.empty(
            (slots + 1, 2 * len(alpha)), np.float32
        ),  # the last row takes what is dropped
        beta=np.empty((slots, DEEPEST), np.float32),
        grown=np.zeros(1, np.int64),
    )
    forest.alpha[:count], forest.lines[:count] = alpha, 0
    return forest


def _check(
    root: Domain, trees: TargetTrees, job: BoundJob, forest: _Forest, slots: Integers
) -> None:
    leaves, layout = forest.leaves[slots], job.layout
    rows = job.rows.take(leaves["tree"])._replace(leaf=np.arange(len(slots)))
    lines = lanes.empty(rows.tiles, len(layout.units.members), 2)
    limits = lanes.empty(rows.tiles, len(layout.operands.members))
    _multipliers(forest, np.resize(slots, (rows.tiles, LANES)), lines, limits)
    step = root.bound_on(trees, leaves["node"])
    job._replace(rows=rows, step=step).prove(lines, limits, np.ones(len(slots), bool))
    step.commit()


@entry
def _multipliers(forest: _Forest, slots: Integers, lines: Floats, limits: Floats) -> None:
    """Those of these `[tiles, LANES]` slots, as the check takes them."""
    units = lines.shape[1]
    for tile in range(len(slots)):
        gather_run(forest.lines, slots[tile], 0, units, view(lines[tile]), 2)
        gather_run(forest.lines, slots[tile], units, units, skip(view(lines[tile]), 1), 2)
        for k in range(limits.shape[1]):
            view(limits[tile])[k] = 0
        for lane, slot in enumerate(slots[tile]):
            node = forest.leaves[slot].node
            for depth in range(forest.leaves[slot].depth - 1, -1, -1):
                split = forest.splits[_maker(forest, node)]
                limits[tile, split.column, lane], node = forest.beta[slot, depth], split.parent


@formula
def _maker(forest: _Forest, node: int) -> int:
    """The number of the split that made a node."""
    return (node - len(forest.trees)) // 2


@formula
def _is_upper(forest: _Forest, node: int) -> bool:
    return (node - len(forest.trees)) % 2 == 1


@entry
def _grow(
    relaxation: Relaxation,
    rows: Rows,
    cuts: Cuts,
    efforts: tuple[Effort, Effort],
    scratch: Scratch,
    forest: _Forest,
    tiles: int,
) -> bool:
    """Bounds so many tiles. Returns whether more may follow."""
    program, region, box, layout = relaxation[:4]
    tile = open_tile(program, region, box, layout, scratch)
    for v in layout.operands.members:
        operand_record(tile, layout, v)[NOW] = operand_record(tile, layout, v)[BEST] = 0
    for _ in range(tiles):
        at_roots = forest.grown[0] < len(forest.trees)
        count = _take_roots(forest, scratch) if at_roots else _take_halves(forest, rows, scratch)
        if not count:
            return False
        for lane in range(LANES):  # lanes past the last leaf repeat it
            scratch.leaf[lane] = scratch.leaf[min(lane, count - 1)]
            scratch.row[lane] = forest.leaves[scratch.leaf[lane]].tree
        _load_paths(forest, layout, scratch, tile)
        load_units(program, layout, forest.alpha, scratch, tile)
        bounds = climb(relaxation, rows, efforts[0 if at_roots else 1], scratch, tile)
        view(scratch.rows)[0] = bounds
        _keep_better(forest, layout, count, scratch, tile)
        weigh_operands(program, layout, tile)
        _queue(forest, box, layout, cuts, rows, count, scratch, tile)
        _lift_limits(box, layout, scratch, tile)
    return True


@formula
def _take_roots(forest: _Forest, scratch: Scratch) -> int:
    first = forest.grown[0]
    count = min(LANES, len(forest.trees) - first)
    for slot in range(first, first + count):
        scratch.leaf[slot - first] = forest.leaves[slot].tree = forest.leaves[slot].node = slot
    forest.grown[0] += count
    return int(count)


@routine
def _take_halves(forest: _Forest, rows: Rows, scratch: Scratch) -> int:
    """Splits the worst leaves of the trees that have had the least of their quota."""
    for lane in range(0, LANES, 2):
        chosen = 0
        for k in range(len(forest.claim)):
            chosen = k if forest.claim[k] > forest.claim[chosen] else chosen
        if not forest.claim[chosen]:
            return lane
        tree, new = forest.trees[chosen], forest.grown[0]
        old = pop(forest.heaps[tree.heap :], tree.size, forest.bound)
        tree.size, tree.splits, forest.grown[0] = tree.size - 1, tree.splits + 1, new + 1
        _renew_claim(forest, rows, chosen)
        lower, upper, split = (
            forest.leaves[old],
            forest.leaves[new],
            forest.splits[new - len(rows.leaf)],
        )
        split.parent, split.column, split.point = lower.node, lower.column, lower.point
        forest.beta[old, lower.depth] = 0
        for depth in range(lower.depth):  # splits of one operand share a multiplier
            earlier = forest.splits[_maker(forest, lower.node)]
            if earlier.column == split.column:
                forest.beta[old, lower.depth] = forest.beta[old, lower.depth - 1 - depth]
            lower.node = earlier.parent
        lower.node, lower.depth = 2 * new - len(rows.leaf), lower.depth + 1
        upper.node, upper.depth, upper.tree = lower.node + 1, lower.depth, chosen
        forest.bound[new] = forest.bound[old]
        _copy(forest.alpha, old, new)
        _copy(forest.lines, old, new)
        _copy(forest.beta, old, new)
        scratch.leaf[lane], scratch.leaf[lane + 1] = old, new
    return LANES


@formula
def _copy(table: Floats, old: int, new: int) -> None:
    source, copy = table[old], table[new]
    for k in range(len(source)):
        copy[k] = source[k]


@formula
def _renew_claim(forest: _Forest, rows: Rows, k: int) -> None:
    tree, forest.claim[k] = forest.trees[k], 0
    if tree.size and tree.splits < tree.quota:
        worst = forest.heaps[tree.heap]
        if -inf < forest.bound[worst] <= rows.goal[k] and isfinite(forest.leaves[worst].point):
            forest.claim[k] = tree.quota / (tree.splits + 1)


@routine
def _load_paths(forest: _Forest, layout: Layout, scratch: Scratch, tile: Tile) -> None:
    """Cuts each lane's intervals by the splits on its path, and gives those their multipliers."""
    for lane, slot in enumerate(scratch.leaf):
        node = forest.leaves[slot].node
        for depth in range(forest.leaves[slot].depth - 1, -1, -1):
            split, above = forest.splits[_maker(forest, node)], _is_upper(forest, node)
            v, node = layout.operands.members[split.column], split.parent
            if not scratch.limited[v]:
                scratch.limited[v] = scratch.changed[v] = True
                operand = operand_record(tile, layout, v)
                operand[MEAN], operand[SQUARE], operand[FLOOR], operand[CEILING] = 0, 0, -inf, inf
            record = scratch.operands[split.column * OPERAND_FIELDS :]
            record[NOW, lane] = record[BEST, lane] = forest.beta[slot, depth]
            if above:
                record[FLOOR, lane] = scratch.lower[v, lane] = max(
                    scratch.lower[v, lane], split.point
                )
            else:
                record[CEILING, lane] = scratch.upper[v, lane] = min(
                    scratch.upper[v, lane], split.point
                )


@routine
def _lift_limits(box: Box, layout: Layout, scratch: Scratch, tile: Tile) -> None:
    scratch.changed[:] = False
    for v in layout.operands.members:
        if scratch.limited[v]:
            scratch.limited[v], scratch.changed[v] = False, True
            tile.lower[v], tile.upper[v] = box.lower[v], box.upper[v]
            operand_record(tile, layout, v)[NOW] = operand_record(tile, layout, v)[BEST] = 0


@routine
def _keep_better(forest: _Forest, layout: Layout, count: int, scratch: Scratch, tile: Tile) -> None:
    """A half that did worse than its parent keeps the parent's multipliers, which hold on it too."""
    units, kept = len(layout.units.members), scratch.row
    for lane, slot in enumerate(scratch.leaf):
        kept[lane] = len(forest.leaves)
        if lane < count and scratch.rows[0, lane] > forest.bound[slot]:
            kept[lane], forest.bound[slot] = slot, scratch.rows[0, lane]
            node = forest.leaves[slot].node
            for depth in range(forest.leaves[slot].depth - 1, -1, -1):
                split = forest.splits[_maker(forest, node)]
                forest.beta[slot, depth] = scratch.operands[
                    split.column * OPERAND_FIELDS + NOW, lane
                ]
                node = split.parent
    scatter_run(forest.alpha, scratch.leaf, 0, units, skip(tile.units, NOW), UNIT_FIELDS)
    scatter_run(forest.lines, kept, 0, units, skip(tile.units, SLOPE), UNIT_FIELDS)
    scatter_run(forest.lines, kept, units, units, skip(tile.units, SECOND), UNIT_FIELDS)


@routine
def _queue(
    forest: _Forest,
    box: Box,
    layout: Layout,
    cuts: Cuts,
    rows: Rows,
    count: int,
    scratch: Scratch,
    tile: Tile,
) -> None:
    """Gives each leaf the split of its greatest gain, and puts it in its tree's heap."""
    greatest = column = full(tile.y, 0)
    for k, v in enumerate(layout.operands.members):
        greatest, column = (
            where(tile.y[v] > greatest, tile.y[v], greatest),
            where(tile.y[v] > greatest, k, column),
        )
    view(scratch.rows)[0], view(scratch.rows)[1] = greatest, column
    for lane, slot in enumerate(scratch.leaf[:count]):
        leaf = forest.leaves[slot]
        leaf.column, leaf.point = int(scratch.rows[1, lane]), nan
        if scratch.rows[0, lane] > 0 and leaf.depth < DEEPEST:
            v, node = layout.operands.members[leaf.column], leaf.node
            lower, upper = box.lower[v], box.upper[v]
            for _ in range(leaf.depth):
                split, above = forest.splits[_maker(forest, node)], _is_upper(forest, node)
                if split.column == leaf.column:
                    lower, upper = (
                        (max(lower, split.point), upper)
                        if above
                        else (lower, min(upper, split.point))
                    )
                node = split.parent
            leaf.point = split_point(cuts, v, lower, upper)
        tree = forest.trees[leaf.tree]
        push(forest.heaps[tree.heap :], tree.size, forest.bound, slot)
        tree.size += 1
        _renew_claim(forest, rows, leaf.tree)
