"""Has refinement's trees grown on the CPU, and then their leaves checked."""

from threading import Event, Lock

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.ascent import Relaxation
from hybrid_verifier.bounding.engine import PIECE, Engine
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.tiles import Scratch
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import LANES, skip, view
from hybrid_verifier.kernel.transposing import gather_run
from hybrid_verifier.search.growing import Efforts, Forest, grow
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.trusted.domain import BoundStep, Domain
from hybrid_verifier.trusted.target_trees import TargetTrees

_CHECKED_BYTES = 1 << 20
"""Leaves are checked in batches whose intervals stay in cache."""


def grow_forest(
    root: Domain, job: BoundJob, cuts: Cuts, quota: Integers, efforts: Efforts, engine: Engine
) -> tuple[TargetTrees, int]:
    """A tree for each of the job's rows, with at most its `quota` of splits, and their total."""
    rows, layout, forest = job.rows, job.layout, Forest.of(job.leaves.alpha[0], quota)
    relaxation = Relaxation.of(job.problem, job.box, layout, efforts.short)
    tiles = max(1, PIECE // (4 * efforts.short.steps * job.sweep_products))

    def keep_growing(scratch: Scratch) -> None:
        try:
            while not over.is_set() and grow(
                relaxation, rows, cuts, efforts, scratch, forest, tiles
            ):
                engine.deadline.check()
        finally:
            over.set()  # Ctrl-C reaches only one of the threads

    over, threads = Event(), min(engine.threads, -(-len(forest.leaves) // LANES))
    engine.spread(keep_growing, [Scratch.of(layout) for _ in range(threads)])
    operands, used = layout.operands.members, forest.tally["used"][0]
    trees, splits = root.trees(operands, rows.target, rows.sign), forest.splits[: used - len(quota)]
    trees.split(splits["parent"], splits["column"], splits["point"])
    gained = forest.bound[forest.heaps[forest.trees["heap"]]] > rows.known
    slots = np.flatnonzero(gained[forest.leaves["tree"][:used]])
    batch = LANES * max(1, min(tiles, _CHECKED_BYTES // (16 * LANES * len(operands))))
    batch = min(batch, LANES * (len(slots) // (LANES * threads) + 1))

    def check(first: int) -> None:
        engine.deadline.check()
        step = _check(root, trees, job, forest, slots[first : first + batch])
        with committing:
            step.commit()

    committing = Lock()
    engine.spread(check, range(0, len(slots), batch))
    return trees, len(splits)


def _check(
    root: Domain, trees: TargetTrees, job: BoundJob, forest: Forest, slots: Integers
) -> BoundStep:
    leaves, layout = forest.leaves.take(slots), job.layout
    rows = job.rows.take(leaves["tree"])._replace(leaf=np.arange(len(slots)))
    lines = lanes.empty(rows.tiles, len(layout.units.members), 2)
    beta = lanes.empty(rows.tiles, len(layout.operands.members))
    _multipliers(forest, slots.take(np.arange(rows.tiles * LANES), mode="clip"), lines, beta)
    step = root.bound_on(trees, leaves["node"])
    job._replace(rows=rows, step=step).prove(lines, beta, np.ones(len(slots), bool))
    return step


@entry
def _multipliers(forest: Forest, slots: Integers, lines: Floats, beta: Floats) -> None:
    """Those of these slots, in tiles as the check takes them."""
    units = lines.shape[1]
    for tile in range(len(lines)):
        own = slots[tile * LANES : (tile + 1) * LANES]
        gather_run(forest.lines, own, 0, units, view(lines[tile]), 2)
        gather_run(forest.lines, own, units, units, skip(view(lines[tile]), 1), 2)
        for k in range(beta.shape[1]):
            view(beta[tile])[k] = 0
        for lane, slot in enumerate(own):
            for limit in forest.limits[slot, : forest.leaves[slot].depth]:
                beta[tile, limit.column, lane] = limit.beta
