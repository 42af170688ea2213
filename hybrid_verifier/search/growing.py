"""The compiled loop that grows refinement's trees, in float32. It proves nothing.

A tile takes the halves of eight leaves, each the worst of its tree. A short ascent sometimes misses
a far better bound, so leaves that keep failing to beat their parents wait for a patient one.
"""

from math import inf, isfinite, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.ascent import Relaxation, climb
from hybrid_verifier.bounding.layout import Layout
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
from hybrid_verifier.kernel.compiling import entry, formula
from hybrid_verifier.kernel.lanes import LANES, full, skip, view, where
from hybrid_verifier.kernel.locking import acquire, give_way, release
from hybrid_verifier.kernel.transposing import scatter_run
from hybrid_verifier.search.heaps import pop, push
from hybrid_verifier.search.splits import Cuts, split_point
from hybrid_verifier.trusted.intervals import Box

_DEEPEST, _MOST_STALLS = 48, 2
_LONGEST_WAIT = 60
"""In tiles, summed over the leaves that wait."""


def _record(whole: str, **others: type) -> np.dtype[Any]:
    return np.dtype([*((name, np.int32) for name in whole.split()), *others.items()], align=True)


_TALLY = _record("used waiting served waited taken")
_TREE = _record("quota splits heap size")
_SPLIT = _record("parent column", point=float)
_LEAF = _record("tree node depth stalls column", point=float)
_LIMIT = _record("column above", beta=np.float32, point=float)


class Efforts(NamedTuple):
    """For a root or a leaf that has stalled, and for a half of a leaf."""

    patient: Effort
    short: Effort


class Forest(NamedTuple):
    """Nodes are numbered as in `TargetTrees`. A leaf has a slot, which its lower half inherits.

    By slot there are `leaves`, with the next split of each; their estimated `bound`; the `limits`
    on their paths; and `alpha` and `lines`, whose last rows take what is dropped. Each tree's slots
    are a heap in `heaps`, or in the ring `waiting`. The greatest `claim` gets the next split.
    The `lock` guards all that is not by slot.
    """

    lock: Integers
    tally: NDArray[Any]
    trees: NDArray[Any]
    claim: Floats
    heaps: Integers
    waiting: Integers
    splits: NDArray[Any]
    leaves: NDArray[Any]
    bound: Floats
    limits: NDArray[Any]
    alpha: Floats
    lines: Floats

    @classmethod
    def of(cls, alpha: Floats, quota: Integers) -> "Forest":
        """Roots that wait for their first bounds, with `alpha` to start from."""
        count, slots = len(quota), len(quota) + int(quota.sum())
        forest = cls(
            lock=np.zeros(1, np.int64),
            tally=np.array([(count, count, 0, 0, 0)], _TALLY),
            trees=np.zeros(count, _TREE),
            claim=np.zeros(count),
            heaps=np.zeros(slots, np.int64),
            waiting=np.arange(slots),
            splits=np.empty(slots - count, _SPLIT),
            leaves=np.zeros(slots, _LEAF),
            bound=np.full(slots, -np.inf),
            limits=np.empty((slots, _DEEPEST), _LIMIT),
            alpha=np.empty((slots + 1, len(alpha)), np.float32),
            lines=np.empty((slots + 1, 2 * len(alpha)), np.float32),
        )
        forest.trees["quota"], forest.trees["heap"] = quota, np.cumsum(quota + 1) - quota - 1
        forest.leaves["tree"][:count] = forest.leaves["node"][:count] = np.arange(count)
        forest.alpha[:count], forest.lines[:count] = alpha, 0
        return forest


def leaf_bytes(layout: Layout) -> int:
    return 12 * len(layout.units.members) + _DEEPEST * _LIMIT.itemsize


@entry
def grow(
    relaxation: Relaxation,
    rows: Rows,
    cuts: Cuts,
    efforts: Efforts,
    scratch: Scratch,
    forest: Forest,
    tiles: int,
) -> bool:
    """Bounds so many tiles of leaves, with a tree for each row. Returns whether more may follow.

    Threads may share a forest, each with a `scratch` of its own.
    """
    program, region, box, layout = relaxation[:4]
    tile = open_tile(program, region, box, layout, scratch)
    for v in layout.operands.members:
        operand_record(tile, layout, v)[NOW] = operand_record(tile, layout, v)[BEST] = 0
    for _ in range(tiles):
        count, patient = _take(forest, rows, scratch.leaf)
        if not count:
            return False
        for lane in range(0, 0 if patient else count, 2):
            _halve(forest, scratch.leaf[lane], scratch.leaf[lane + 1])
        scratch.leaf[count:] = scratch.leaf[0]
        _load_paths(forest, layout, cuts, scratch, tile)
        load_units(program, layout, forest.alpha, scratch, tile)
        effort = efforts.patient if patient else efforts.short
        view(scratch.rows)[0] = climb(relaxation, rows, effort, scratch, tile)
        _keep_better(forest, patient, count, scratch, tile)
        weigh_operands(program, layout, tile)
        _choose_splits(forest, box, layout, cuts, count, scratch, tile)
        acquire(forest.lock)
        for slot in scratch.leaf[:count]:
            _queue(forest, rows, slot)
        forest.tally[0].taken -= count
        release(forest.lock)
        _lift_limits(box, layout, scratch, tile)
    return True


@formula
def _take(forest: Forest, rows: Rows, slots: Integers) -> tuple[int, bool]:
    """How many slots this thread now owns, and whether they have waited. None only at the end."""
    tally, count, patient, more = forest.tally[0], 0, False, True
    while more and not count:
        acquire(forest.lock)
        tally.waited += tally.waiting
        overdue = tally.waiting >= LANES or tally.waited > _LONGEST_WAIT
        count = 0 if overdue else _take_halves(forest, rows, slots)
        patient = not count
        if patient:
            count = _take_waiting(forest, slots)
        tally.taken += count
        more = tally.taken > 0
        release(forest.lock)
        if more and not count:
            give_way()
    return count, patient


@formula
def _take_waiting(forest: Forest, slots: Integers) -> int:
    tally = forest.tally[0]
    count = min(LANES, tally.waiting)
    for lane in range(count):
        slots[lane] = forest.waiting[(tally.served + lane) % len(forest.waiting)]
    tally.waiting, tally.served, tally.waited = tally.waiting - count, tally.served + count, 0
    return int(count)


@formula
def _take_halves(forest: Forest, rows: Rows, slots: Integers) -> int:
    """The worst leaves of the trees that have had least of their quota, each with a new slot."""
    tally = forest.tally[0]
    for lane in range(0, LANES, 2):
        chosen = 0
        for k in range(len(forest.claim)):
            chosen = k if forest.claim[k] > forest.claim[chosen] else chosen
        if not forest.claim[chosen]:
            return lane
        tree = forest.trees[chosen]
        slots[lane] = pop(forest.heaps[tree.heap :], tree.size, forest.bound)
        slots[lane + 1], tally.used = tally.used, tally.used + 1
        tree.size, tree.splits = tree.size - 1, tree.splits + 1
        _renew_claim(forest, rows, chosen)
    return LANES


@formula
def _halve(forest: Forest, old: int, new: int) -> None:
    leaf, split = forest.leaves[old], forest.splits[new - len(forest.trees)]
    split.parent, split.column, split.point = leaf.node, leaf.column, leaf.point
    limit = forest.limits[old, leaf.depth]
    limit.column, limit.point, limit.above, limit.beta = leaf.column, leaf.point, False, 0
    for earlier in forest.limits[old, : leaf.depth]:
        if earlier.column == leaf.column:  # an operand has one multiplier
            limit.beta = earlier.beta
    leaf.node, leaf.depth = 2 * new - len(forest.trees), leaf.depth + 1
    forest.leaves[new], forest.bound[new] = leaf, forest.bound[old]
    _copy(forest.limits[old, : leaf.depth], forest.limits[new])
    _copy(forest.alpha[old], forest.alpha[new])
    _copy(forest.lines[old], forest.lines[new])
    forest.leaves[new].node, forest.limits[new, leaf.depth - 1].above = leaf.node + 1, True


@formula
def _copy(source: NDArray[Any], copy: NDArray[Any]) -> None:
    for k in range(len(source)):
        copy[k] = source[k]


@formula
def _load_paths(forest: Forest, layout: Layout, cuts: Cuts, scratch: Scratch, tile: Tile) -> None:
    """Cuts each lane's intervals by its limits, and gives those their multipliers."""
    lower, upper = scratch.lower, scratch.upper
    for lane, slot in enumerate(scratch.leaf):
        scratch.row[lane] = forest.leaves[slot].tree
        for limit in forest.limits[slot, : forest.leaves[slot].depth]:
            v = layout.operands.members[limit.column]
            if not scratch.limited[v]:
                scratch.limited[v] = scratch.changed[v] = True
                operand = operand_record(tile, layout, v)
                operand[MEAN], operand[SQUARE], operand[FLOOR], operand[CEILING] = 0, 0, -inf, inf
            record = scratch.operands[limit.column * OPERAND_FIELDS :]
            record[NOW, lane] = record[BEST, lane] = limit.beta
            if limit.above:
                record[FLOOR, lane] = lower[v, lane] = max(lower[v, lane], limit.point)
            else:
                record[CEILING, lane] = upper[v, lane] = min(upper[v, lane], limit.point)
            if not cuts.smooth[v]:  # the unit's hull held both ends, and a linear piece does not
                record[FLOOR, lane], record[CEILING, lane] = lower[v, lane], upper[v, lane]


@formula
def _lift_limits(box: Box, layout: Layout, scratch: Scratch, tile: Tile) -> None:
    scratch.changed[:] = False
    for v in layout.operands.members:
        if scratch.limited[v]:
            scratch.limited[v], scratch.changed[v] = False, True
            tile.lower[v], tile.upper[v] = box.lower[v], box.upper[v]
            operand_record(tile, layout, v)[NOW] = operand_record(tile, layout, v)[BEST] = 0


@formula
def _keep_better(forest: Forest, patient: bool, count: int, scratch: Scratch, tile: Tile) -> None:
    """A half that did worse than its parent keeps the parent's multipliers, which still hold."""
    units, kept, found = forest.alpha.shape[1], scratch.row, scratch.rows[0]
    kept[:] = len(forest.leaves)
    for lane, slot in enumerate(scratch.leaf[:count]):
        leaf, better = forest.leaves[slot], found[lane] > forest.bound[slot]
        leaf.stalls = 0 if patient or better else leaf.stalls + 1
        if better:
            kept[lane], forest.bound[slot] = slot, found[lane]
            for limit in forest.limits[slot, : leaf.depth]:
                limit.beta = scratch.operands[limit.column * OPERAND_FIELDS + NOW, lane]
    scatter_run(forest.alpha, kept, 0, units, skip(tile.units, NOW), UNIT_FIELDS)
    scatter_run(forest.lines, kept, 0, units, skip(tile.units, SLOPE), UNIT_FIELDS)
    scatter_run(forest.lines, kept, units, units, skip(tile.units, SECOND), UNIT_FIELDS)


@formula
def _choose_splits(
    forest: Forest, box: Box, layout: Layout, cuts: Cuts, count: int, scratch: Scratch, tile: Tile
) -> None:
    """Each leaf's is on the operand of its greatest gain. Its point is NaN if there is none."""
    greatest = column = full(tile.y, 0)
    for k, v in enumerate(layout.operands.members):
        better = tile.y[v] > greatest
        greatest, column = where(better, tile.y[v], greatest), where(better, k, column)
    view(scratch.rows)[0] = where(greatest > 0, column, -1)
    for lane, slot in enumerate(scratch.leaf[:count]):
        leaf = forest.leaves[slot]
        leaf.column, leaf.point = int(scratch.rows[0, lane]), nan
        if leaf.column >= 0 and leaf.depth < _DEEPEST:
            v = layout.operands.members[leaf.column]
            lower, upper = box.lower[v], box.upper[v]
            for limit in forest.limits[slot, : leaf.depth]:
                if limit.column == leaf.column:
                    lower, upper = (limit.point, upper) if limit.above else (lower, limit.point)
            leaf.point = split_point(cuts, v, lower, upper)


@formula
def _queue(forest: Forest, rows: Rows, slot: int) -> None:
    tally, leaf = forest.tally[0], forest.leaves[slot]
    if leaf.stalls >= _MOST_STALLS:
        forest.waiting[(tally.served + tally.waiting) % len(forest.waiting)] = slot
        tally.waiting += 1
    else:
        tree = forest.trees[leaf.tree]
        push(forest.heaps[tree.heap :], tree.size, forest.bound, slot)
        tree.size += 1
        _renew_claim(forest, rows, leaf.tree)


@formula
def _renew_claim(forest: Forest, rows: Rows, k: int) -> None:
    """A tree has none once its quota is spent, its goal is met, or its worst leaf has no split."""
    tree, forest.claim[k] = forest.trees[k], 0
    if tree.size and tree.splits < tree.quota:
        worst = forest.heaps[tree.heap]
        if -inf < forest.bound[worst] <= rows.goal[k] and isfinite(forest.leaves[worst].point):
            forest.claim[k] = tree.quota / (tree.splits + 1)
