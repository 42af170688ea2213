"""The ways to bound a batch of leaves between two splits."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, Floats, Integers, indices_for
from hybrid_verifier.bounding.engine import RowBounds
from hybrid_verifier.bounding.root import FAST_LIN, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import NO_SPLIT, LeafBatch
from hybrid_verifier.search.least_area import least_area_points
from hybrid_verifier.search.narrowing import Narrower

_FIRST = Effort(steps=20, alpha_rate=0.4, decay=0.88, for_search=True, rough=True)
_AFTER_A_CHANGE = Effort(steps=5, alpha_rate=0.25, decay=0.85, for_search=True, rough=True)
_PATIENT = Effort(steps=200, alpha_rate=0.2, decay=0.97, for_search=True)

_CPU_BATCH, _GPU_BATCH, _BATCH_BYTES = 64, 4096, 1 << 22

_LEAVES_A_THREAD, _SMALL_SWEEP = 8, 150_000
"""On a small model, Python's share matters, so threads take whole leaves and overlap it.

With fewer leaves, or a larger model, they share each ascent's rows, which Ctrl-C can stop sooner.
"""


class Bounded(NamedTuple):
    """Leaves, their operands' gains, and their estimates `before` they were narrowed."""

    batch: LeafBatch
    gain: Array
    before: Floats

    @classmethod
    def by(cls, found: RowBounds, batch: LeafBatch) -> "Bounded":
        moved = batch._replace(alpha=found.alpha, beta=found.beta, estimate=found.estimate)
        return cls(moved, found.gain, found.estimate)


class LeafBounds(ABC):
    """Bounds leaves. The tree closes them."""

    def __init__(self, bounder: Bounder) -> None:
        self.bounder = bounder

    @abstractmethod
    def bound(self, batch: LeafBatch, first: bool) -> Bounded:
        """`first` says that the leaves' α and β have not been optimised yet."""

    def try_harder(self, batch: LeafBatch) -> Bounded | None:
        """A last attempt on leaves that are not to be split, if there is one to make."""
        return None

    def batch_size(self, leaf_bytes: int) -> int:
        return 1

    def points(self, operand: Integers, lower: Floats, upper: Floats) -> Floats:
        """Where to split these operands' intervals, or NaN."""
        return self.bounder.cuts.points(operand, lower, upper)


class Repropagation(LeafBounds):
    """ZeroSplitVerifier's way: after a split, all later intervals again, with fixed lines."""

    def bound(self, batch: LeafBatch, first: bool) -> Bounded:
        bounder, context = self.bounder, self.bounder.context
        starts, operands = context.problem.program.nodes["start"], bounder.layout.operands.members
        for k, last in enumerate(batch.last.tolist()):
            with context.state.expanded(int(batch.leaf[k])) as leaf:
                leaf.propagate()
                if last != NO_SPLIT:
                    after = int(np.searchsorted(starts, operands[last], side="right"))
                    tighten(context.problem, leaf, FAST_LIN, bounder.engine, after)
                batch.estimate[k] = leaf.box.lower[batch.margin[k]]
        return Bounded(batch, bounder.look(batch, Effort(0, for_search=True)).gain, batch.estimate)

    def points(self, operand: Integers, lower: Floats, upper: Floats) -> Floats:
        return least_area_points(self.bounder.cuts, operand, lower, upper)


class BetaCrown(LeafBounds):
    """Optimises α and β for the margin, narrows the intervals that matter most, and repeats it."""

    def __init__(self, bounder: Bounder) -> None:
        super().__init__(bounder)
        self._narrower = Narrower(bounder)
        engine, small = bounder.engine, bounder.context.problem.products_until[-1] < _SMALL_SWEEP
        self._workers = []
        if engine.threads > 1 and small and not engine.accelerator:
            alone = replace(bounder, engine=replace(engine, threads=1))
            self._workers = [BetaCrown(alone) for _ in range(engine.threads)]

    def bound(self, batch: LeafBatch, first: bool) -> Bounded:
        if self._workers and batch.size >= _LEAVES_A_THREAD * len(self._workers):
            return self._in_parts(batch, first)
        # The leaves that another search hands on start with no multipliers, however deep they are.
        effort = (_PATIENT if batch.depth.any() else _FIRST) if first else _AFTER_A_CHANGE
        found = self.bounder.margins(batch, effort)
        bounded, (unproved,) = Bounded.by(found, batch), (found.proved <= 0).nonzero()
        return self.narrowed(bounded, unproved) if len(unproved) else bounded

    def narrowed(self, before: Bounded, chosen: Integers) -> Bounded:
        """Narrows some of the leaves, and bounds them again."""
        (batch, gain, estimate), own = before, indices_for(chosen, before.gain)
        some = batch if len(chosen) == batch.size else batch.take(chosen)
        self._narrower.narrow(some, gain[own])
        found, estimate = self.bounder.margins(some, _AFTER_A_CHANGE), estimate.copy()
        batch.alpha[own], batch.beta[own], gain[own] = found.alpha, found.beta, found.gain
        batch.estimate[chosen] = found.estimate
        return Bounded(batch, gain, estimate)

    def try_harder(self, batch: LeafBatch) -> Bounded:
        return Bounded.by(self.bounder.margins(batch, _PATIENT), batch)

    def batch_size(self, leaf_bytes: int) -> int:
        engine = self.bounder.engine
        if engine.accelerator:
            return max(1, min(_GPU_BATCH, 4 * _BATCH_BYTES // leaf_bytes))
        return max(1, min(_CPU_BATCH * engine.threads, _BATCH_BYTES // leaf_bytes))

    def _in_parts(self, batch: LeafBatch, first: bool) -> Bounded:
        """Deals the leaves out in turn, so that each thread gets its share of the hard ones."""
        count = len(self._workers)
        parts = [batch.take(np.arange(k, batch.size, count)) for k in range(count)]
        spread = self.bounder.engine.spread
        found = spread(lambda k: self._workers[k].bound(parts[k], first), range(count))
        batches, gains, befores = zip(*found, strict=True)
        return Bounded(LeafBatch.join(batches), np.concatenate(gains), np.concatenate(befores))
