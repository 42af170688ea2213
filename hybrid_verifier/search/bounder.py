"""Makes and splits batches of leaves, and bounds their margins."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.engine import Engine, Outcome
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import Job, Problem
from hybrid_verifier.bounding.root import PAPER_PASS, tighten, whole
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.transcript import Assumption, Half
from hybrid_verifier.search.frontier import Batch
from hybrid_verifier.trusted.intervals import Box, propagate


class Bounded(NamedTuple):
    """Leaves after an ascent, each with a proved bound or minus infinity, and its slots' gains."""

    batch: Batch
    proved: Floats
    gain: Floats


@dataclass(frozen=True, eq=False)
class Bounder:
    """Its leaves are parts of the root's `box`."""

    problem: Problem
    box: Box
    layout: Layout
    engine: Engine

    def roots(self, rivals: Integers) -> Batch:
        """The whole region, once for each rival, with its most promising margin to bound."""
        margins = [self.problem.question.margins_of([rival]) for rival in rivals]
        zeros = np.zeros(len(rivals), np.int64)
        transcript = self.engine.transcript
        batch = Batch(
            *whole(self.problem, self.box, self.layout).take(zeros),
            rival=rivals,
            margin=np.array([values[self.box.lower[values].argmax()] for values in margins]),
            estimate=np.zeros(len(rivals), np.float32),
            assumed=zeros > 0,
            depth=zeros.copy(),
            slot=zeros.copy(),
            point=np.zeros(len(rivals)),
            last=zeros.copy(),
            branch=transcript.grow([Assumption(int(k)) for k in rivals]) if transcript else zeros,
        )
        if any(len(values) > 1 for values in margins):
            self.assume_violation(batch)
        return batch

    def split(self, parents: Batch) -> Batch:
        children = parents.children()
        if transcript := self.engine.transcript:
            values = self.layout.slots.members[parents.slot]
            cuts = zip(
                parents.branch.tolist(), values.tolist(), parents.point.tolist(), strict=True
            )
            children.branch[:] = transcript.grow(
                [Half(*cut, above) for cut in cuts for above in (False, True)]
            )
        return children

    def margins(self, batch: Batch, effort: Effort) -> Bounded:
        rows = Rows.of(batch.margin, leaf=np.arange(batch.size), known=0.0, goal=0.0)
        found = self.run(batch, rows, effort._replace(for_search=True))
        moved = batch._replace(alpha=found.alpha, beta=found.beta, estimate=found.estimate)
        return Bounded(moved, found.proved, found.gain)

    def minimisers(self, batch: Batch) -> Floats:
        """Where each leaf's linear bound is least, in the fast problem's terms."""
        rows = Rows.of(batch.margin, leaf=np.arange(batch.size), known=np.inf)
        return self.run(batch, rows, Effort(0, with_points=True)).points

    def as_in_the_paper(self, batch: Batch) -> Bounded:
        """Propagates each leaf's intervals again from its last split on, with fixed lines."""
        starts, slots = self.problem.program.nodes["start"], self.layout.slots.members
        proved = np.empty(batch.size)
        for k in range(batch.size):
            box = self.expand(batch, k)
            if batch.depth[k]:
                after = int(np.searchsorted(starts, slots[batch.last[k]], side="right"))
                tighten([(self.problem, box)], PAPER_PASS, self.engine, after, int(batch.branch[k]))
            batch.lower[k], batch.upper[k] = box.lower[slots], box.upper[slots]
            proved[k] = box.lower[batch.margin[k]]
        rows = Rows.of(batch.margin, leaf=np.arange(batch.size), known=np.inf)
        gain = self.run(batch, rows, Effort(0, for_search=True)).gain
        return Bounded(batch._replace(estimate=proved.astype(np.float32)), proved, gain)

    def expand(self, batch: Batch, k: int) -> Box:
        """An interval for every value on leaf `k`."""
        box, slots = self.box.copy(), self.layout.slots.members
        box.lower[slots], box.upper[slots] = batch.lower[k], batch.upper[k]
        nodes = range(len(self.problem.program.nodes))
        propagate(self.problem.program, box, nodes.start, nodes.stop)
        if self.engine.transcript:
            self.engine.transcript.propagated(int(batch.branch[k]), nodes)
        return box

    def assume_violation(self, batch: Batch) -> None:
        """Keeps, of each leaf, only the points where all its rival's margins are at most zero."""
        for rival in np.unique(batch.rival[~batch.assumed]):
            slots = self.layout.slots.rank[self.problem.question.margins_of([rival])]
            cells = np.ix_(batch.rival == rival, slots)
            batch.upper[cells] = np.minimum(batch.upper[cells], 0)
        batch.assumed[:] = True

    def run(self, batch: Batch, rows: Rows, effort: Effort) -> Outcome:
        job = Job(self.problem, self.box, self.layout, batch.leaves, rows, batch.branch)
        return self.engine.run([job], effort)[0]
