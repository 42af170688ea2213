"""Bounds on a batch of leaves: the margin's own, and tighter intervals for the units that matter."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounds.engine import Engine
from hybrid_verifier.bounds.intervals import Box, propagate
from hybrid_verifier.bounds.layout import Layout
from hybrid_verifier.bounds.problem import Effort, Job, Problem
from hybrid_verifier.bounds.root import PAPER_PASS, tighten
from hybrid_verifier.bounds.rows import Rows
from hybrid_verifier.search.frontier import Batch

POLICY = dict(
    steps=5,
    ar=0.25,
    br=0.6,
    dec=0.85,
    top=16,
    tsteps=8,
    tar=0.4,
    tbr=0.3,
    w=10.0,
    every=4,
    batch=64,
    ratio=9.0,
    chunks=1,
)


class Bounded(NamedTuple):
    """Leaves after an ascent, with a proved bound, or minus infinity, and each slot's gain."""

    batch: Batch
    proved: Floats
    gain: Floats


@dataclass(frozen=True, eq=False)
class Bounder:
    """Works on leaves of the root's `box`."""

    problem: Problem
    box: Box
    layout: Layout
    engine: Engine

    def margins(self, batch: Batch, effort: Effort) -> Bounded:
        job = self._margin_job(batch, goal=0.0)
        (proposal,) = self.engine.propose([job], effort._replace(for_search=True))
        proved = job.prove(proposal.multipliers, proposal.estimate > 0)
        moved = batch._replace(alpha=proposal.alpha, beta=proposal.beta, estimate=proposal.estimate)
        return Bounded(moved, proved, proposal.gain)

    def minimisers(self, batch: Batch) -> Floats:
        """Where each leaf's linear bound is least, in the fast problem's terms."""
        return self.engine.propose([self._margin_job(batch)], Effort(0, with_points=True))[0].points

    def _margin_job(self, batch: Batch, goal: float = np.inf) -> Job:
        rows = Rows.of(batch.margin, leaf=np.arange(batch.count), goal=goal)
        return Job(self.problem, self.box, self.layout, batch.leaves, rows)

    def narrow(self, batch: Batch, gain: Floats) -> None:
        """Tightens, in place, the slots with the most gain, assuming that the margin is at most 0.

        The intervals then hold only for the leaf's own rival.
        """
        P = POLICY
        self.assume_violation(batch)
        top = min(P["top"], gain.shape[1])
        best = np.sort(np.argpartition(-gain, top - 1, axis=1)[:, :top], axis=1)
        for part in np.array_split(best, P["chunks"], axis=1):
            leaf, slot = np.arange(batch.count).repeat(part.shape[1]), part.ravel()
            useful = gain[leaf, slot] > 0
            leaf, slot = leaf[useful], slot[useful]
            if not len(leaf):
                continue
            lower, upper = batch.lower[leaf, slot], batch.upper[leaf, slot]
            weight = P["w"] * np.abs(batch.estimate[leaf]) / (upper - lower)
            rows = Rows.of(
                target=self.layout.slots.members[slot].repeat(2),
                sign=np.tile([1.0, -1.0], len(slot)),
                leaf=leaf.repeat(2),
                anchor=batch.margin[leaf].repeat(2),
                weight=weight.repeat(2),
            )
            job = Job(self.problem, self.box, self.layout, batch.leaves, rows)
            (bounds,) = self.engine.prove([job], Effort(P["tsteps"], P["tar"], P["tbr"]))
            batch.lower[leaf, slot] = np.maximum(lower, bounds[::2])
            batch.upper[leaf, slot] = np.minimum(upper, -bounds[1::2])

    def assume_violation(self, batch: Batch) -> None:
        """Keeps, of each leaf, only the points at which all its rival's margins are at most zero."""
        question = self.problem.question
        for k in np.unique(batch.rival):
            margins = question.program.outputs.start + np.array(question.rivals[k].margins)
            cells = np.ix_(batch.rival == k, self.layout.slots.rank[margins])
            batch.upper[cells] = np.minimum(batch.upper[cells], 0)
        batch.assumed[:] = True

    def as_in_the_paper(self, batch: Batch) -> Bounded:
        """Propagates each leaf's intervals again from its last split on, with fixed lines."""
        program, slots = self.problem.program, self.layout.slots.members
        proved = np.empty(batch.count)
        for k in range(batch.count):
            box = self.expand(batch, k)
            after = np.searchsorted(program.nodes["start"], slots[batch.slot[k]], side="right")
            if batch.depth[k]:
                tighten([self.problem], [box], PAPER_PASS, self.engine, int(after))
            batch.lower[k], batch.upper[k] = box.lower[slots], box.upper[slots]
            proved[k] = box.lower[batch.margin[k]]
        gain = self.margins(batch, Effort(0)).gain
        return Bounded(batch._replace(estimate=proved), proved, gain)

    def expand(self, batch: Batch, k: int) -> Box:
        """An interval for every value on leaf `k`."""
        box, slots = self.box.copy(), self.layout.slots.members
        box.lower[slots], box.upper[slots] = batch.lower[k], batch.upper[k]
        propagate(self.problem.program, box, 0, len(self.problem.program.nodes))
        return box
