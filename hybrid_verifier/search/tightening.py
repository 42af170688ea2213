"""All the work on a batch of leaves between two splits, shared among the threads."""

from concurrent.futures import wait
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounding.engine import thread_pool
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import Batch
from hybrid_verifier.search.ledger import Ledger
from hybrid_verifier.search.narrowing import Narrower, worth_repeating
from hybrid_verifier.search.splits import Operands

AFTER_A_CHANGE = Effort(steps=5, alpha_rate=0.25, decay=0.85)

_LEAVES_A_THREAD, _SMALL_SWEEP = 8, 150_000
"""On a small model, Python's share matters, so threads take whole leaves and overlap it.

With fewer leaves, or a larger model, they share each ascent's rows, which Ctrl-C can stop sooner.
"""


class Open(NamedTuple):
    """Leaves that stay open, their slots' gains, and which to narrow again before any split."""

    batch: Batch
    gain: Floats
    again: Flags


class Tightener:
    """Bounds leaves, and closes in the ledger those that it can."""

    def __init__(self, bounder: Bounder, operands: Operands, ledger: Ledger) -> None:
        self._bounder, self._ledger = bounder, ledger
        self._narrower = Narrower(bounder, operands)
        engine, small = bounder.engine, bounder.problem.products_until[-1] < _SMALL_SWEEP
        self._workers = []
        if engine.threads > 1 and small and not engine.accelerator:
            alone = replace(bounder, engine=replace(engine, threads=1))
            self._workers = [Tightener(alone, operands, ledger) for _ in range(engine.threads)]

    def as_in_the_paper(self, batch: Batch) -> Open:
        return self._close(*self._bounder.as_in_the_paper(batch))

    def bound(self, batch: Batch, effort: Effort) -> Open:
        return self._close(*self._bounder.margins(batch, effort))

    @np.errstate(all="ignore")  # each thread has its own setting
    def bound_and_narrow(self, batch: Batch, effort: Effort) -> Open:
        if self._workers and batch.size >= _LEAVES_A_THREAD * len(self._workers):
            return self._in_parts(batch, effort)
        first = self.bound(batch, effort)
        if not first.batch.size:
            return first
        self._narrower.narrow(first.batch, first.gain)
        batch, proved, gain = self._bounder.margins(first.batch, AFTER_A_CHANGE)
        again = worth_repeating(first.batch.estimate, batch.estimate, gain)
        return self._close(batch, proved, gain, again)

    def _in_parts(self, batch: Batch, effort: Effort) -> Open:
        """Deals the leaves out in turn, so that each thread gets its share of the hard ones."""
        count = len(self._workers)
        futures = [
            thread_pool(count).submit(
                worker.bound_and_narrow, batch.take(np.arange(k, batch.size, count)), effort
            )
            for k, worker in enumerate(self._workers)
        ]
        # If one fails, the others still must not write to the ledger while it is read.
        wait(futures)
        batches, gains, agains = zip(*(future.result() for future in futures), strict=True)
        return Open(Batch.join(batches), np.concatenate(gains), np.concatenate(agains))

    def _close(
        self, batch: Batch, proved: Floats, gain: Floats, again: Flags | None = None
    ) -> Open:
        kept = ~self._ledger.close_leaves(batch, proved)
        again = np.zeros(batch.size, bool) if again is None else again
        return Open(batch.take(kept), gain[kept], again[kept])
