"""The ways to bound a batch of leaves between two splits."""

from abc import ABC, abstractmethod
from concurrent.futures import wait
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.engine import thread_pool
from hybrid_verifier.bounding.root import FAST_LIN, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import NO_SPLIT, LeafBatch
from hybrid_verifier.search.least_area import least_area_points
from hybrid_verifier.search.narrowing import Narrower, worth_repeating

_FIRST = Effort(steps=20, alpha_rate=0.4, decay=0.88)
_AFTER_A_CHANGE = Effort(steps=5, alpha_rate=0.25, decay=0.85)
_PATIENT = Effort(steps=200, alpha_rate=0.2, decay=0.97)

_CPU_BATCH, _GPU_BATCH, _BATCH_BYTES = 64, 4096, 1 << 22

_LEAVES_A_THREAD, _SMALL_SWEEP = 8, 150_000
"""On a small model, Python's share matters, so threads take whole leaves and overlap it.

With fewer leaves, or a larger model, they share each ascent's rows, which Ctrl-C can stop sooner.
"""


class StillOpen(NamedTuple):
    """Leaves that stay open, their operands' gains, and which to narrow again before any split."""

    batch: LeafBatch
    gain: Floats
    again: Flags


class LeafBounds(ABC):
    """Bounds leaves, and closes those that it can."""

    def __init__(self, bounder: Bounder) -> None:
        self.bounder = bounder

    @abstractmethod
    def bound(self, batch: LeafBatch, first: bool) -> StillOpen:
        """`first` says that the leaves' α and β have not been optimised yet."""

    def try_harder(self, batch: LeafBatch) -> StillOpen | None:
        """A last attempt on leaves that are not to be split, if there is one to make."""
        return None

    def batch_size(self, leaf_bytes: int) -> int:
        return 1

    def points(self, operand: Integers, lower: Floats, upper: Floats) -> Floats:
        """Where to split these operands' intervals, or NaN."""
        return self.bounder.cuts.points(operand, lower, upper)

    def _close(self, batch: LeafBatch, gain: Floats, again: Flags | None = None) -> StillOpen:
        kept = ~self.bounder.close(batch)
        again = np.zeros(batch.size, bool) if again is None else again
        if kept.all():
            return StillOpen(batch, gain, again)
        return StillOpen(batch.take(kept), gain[kept], again[kept])


class Repropagation(LeafBounds):
    """ZeroSplitVerifier's way: after a split, all later intervals again, with fixed lines."""

    def bound(self, batch: LeafBatch, first: bool) -> StillOpen:
        bounder, context = self.bounder, self.bounder.context
        starts, operands = context.problem.program.nodes["start"], bounder.layout.operands.members
        for k, last in enumerate(batch.last.tolist()):
            with context.state.expanded(int(batch.leaf[k])) as leaf:
                leaf.propagate()
                if last != NO_SPLIT:
                    after = int(np.searchsorted(starts, operands[last], side="right"))
                    tighten(context.problem, leaf, FAST_LIN, bounder.engine, after)
                batch.estimate[k] = leaf.box.lower[batch.margin[k]]
        return self._close(batch, bounder.look(batch, Effort(0, for_search=True)).gain)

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

    @np.errstate(all="ignore")  # each thread has its own setting
    def bound(self, batch: LeafBatch, first: bool) -> StillOpen:
        if self._workers and batch.size >= _LEAVES_A_THREAD * len(self._workers):
            return self._in_parts(batch, first)
        before = self._close(*self.bounder.margins(batch, _FIRST if first else _AFTER_A_CHANGE))
        return self.narrowed(before) if before.batch.size else before

    def narrowed(self, before: StillOpen) -> StillOpen:
        self._narrower.narrow(before.batch, before.gain)
        batch, gain = self.bounder.margins(before.batch, _AFTER_A_CHANGE)
        again = worth_repeating(before.batch.estimate, batch.estimate, gain)
        return self._close(batch, gain, again)

    def try_harder(self, batch: LeafBatch) -> StillOpen:
        return self._close(*self.bounder.margins(batch, _PATIENT))

    def batch_size(self, leaf_bytes: int) -> int:
        engine = self.bounder.engine
        if engine.accelerator:
            return max(1, min(_GPU_BATCH, 4 * _BATCH_BYTES // leaf_bytes))
        return max(1, min(_CPU_BATCH * engine.threads, _BATCH_BYTES // leaf_bytes))

    def _in_parts(self, batch: LeafBatch, first: bool) -> StillOpen:
        """Deals the leaves out in turn, so that each thread gets its share of the hard ones."""
        count = len(self._workers)
        parts = (batch.take(np.arange(k, batch.size, count)) for k in range(count))
        futures = [
            thread_pool(count).submit(worker.bound, part, first)
            for worker, part in zip(self._workers, parts, strict=True)
        ]
        # If one fails, the others still must not close leaves while the verdict is read.
        wait(futures)
        batches, gains, agains = zip(*(future.result() for future in futures), strict=True)
        return StillOpen(LeafBatch.join(batches), np.concatenate(gains), np.concatenate(agains))
