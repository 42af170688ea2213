"""Turns batches of leaves into jobs for the ascent, and into steps of the proof."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Array, Flags, Floats, on_device
from hybrid_verifier.bounding.engine import Engine, RowBounds
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.root import whole
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.frontier import NO_SPLIT, LeafBatch
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.verdicts import Stage

_SKETCH_ERROR = 3.0
"""Over a frame's moving entries, as a share of all that a margin's bound is below its clean value.
A leaf with a smaller deficit needs the true frames."""


@dataclass(frozen=True, eq=False)
class Bounder:
    context: Context
    layout: Layout
    engine: Engine

    @cached_property
    def cuts(self) -> Cuts:
        return Cuts.of(self.context.problem.question.program, self.layout.operands.members)

    @cached_property
    def _too_fine(self) -> float:
        context = self.context
        below = (context.falsifier.clean - context.state.rival_bounds)[context.state.open_rivals]
        return float(_SKETCH_ERROR * below.max(initial=0) / context.problem.sketch.entries)

    def open_leaves(self) -> LeafBatch:
        """Every open leaf, with its rival's most promising margin to bound."""
        problem, state = self.context.problem, self.context.state
        box, device = state.root.box, self.engine.device
        leaves = state.open_leaves(self.layout.operands.members, device)
        rivals, depths = state.rivals_and_depths(leaves)
        distinct, which = np.unique(rivals, return_inverse=True)
        margins = [problem.question.margins_of([rival]) for rival in distinct]
        if any(len(values) > 1 for values in margins):
            state.assume(leaves)
        start, count = whole(problem, box, self.layout), len(leaves)
        return LeafBatch(
            leaf=leaves,
            alpha=on_device(start.alpha.repeat(count, axis=0), device),
            beta=on_device(start.beta.repeat(count, axis=0), device),
            rival=rivals,
            margin=np.array([values[box.lower[values].argmax()] for values in margins])[which],
            estimate=np.zeros(count, np.float32),
            depth=depths,
            operand=np.full(count, NO_SPLIT),
            point=np.zeros(count),
            last=np.full(count, NO_SPLIT),
        )

    def intervals(self, batch: LeafBatch) -> tuple[Array, Array]:
        return self.context.state.intervals(batch.leaf)

    def split(self, parents: LeafBatch) -> LeafBatch:
        halves = self.context.state.split(parents.leaf, parents.operand, parents.point)
        self.context.tally.split(self.cuts.output[parents.operand], parents.depth)
        both = parents.take(np.arange(parents.size).repeat(2))
        return both._replace(leaf=halves, depth=both.depth + 1, last=both.operand.copy())

    def close(self, batch: LeafBatch) -> Flags:
        """Marks the leaves that their intervals close."""
        closed = self.context.state.close(batch.leaf)
        if batch.depth[closed].any():
            self.context.tally.stages.add(Stage.REFINE)
        return closed

    def margins(self, batch: LeafBatch, effort: Effort) -> RowBounds:
        """Bounds the margins by β-CROWN."""
        rows = Rows.of(batch.margin, leaf=np.arange(batch.size), known=0.0, goal=0.0)
        return self.run(batch, rows, effort)

    def look(self, batch: LeafBatch, effort: Effort) -> RowBounds:
        """Sweeps for the margins, and proves nothing."""
        rows = Rows.of(batch.margin, leaf=np.arange(batch.size), known=np.inf)
        return self.run(batch, rows, effort)

    def minimisers(self, batch: LeafBatch) -> Floats:
        """Where each leaf's linear bound is least, in the fast problem's terms."""
        return self.look(batch, Effort(0, with_points=True)).points

    def run(self, batch: LeafBatch, rows: Rows, effort: Effort) -> RowBounds:
        problem, state = self.context.problem, self.context.state
        if effort.rough and batch.depth.any() and abs(batch.estimate).max() < self._too_fine:
            effort = effort._replace(rough=False)
        step = state.bound(batch.leaf)
        leaves = Leaves(*step.leaves[1:], batch.alpha, batch.beta)
        job = BoundJob(problem, state.root.box, self.layout, leaves, rows, step)
        return self.engine.run(job, effort)
