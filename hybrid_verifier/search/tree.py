"""Branch and bound: splits leaves until bounds close them, and hands on those that it cannot."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.search.answer import Stage
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branching import Rule
from hybrid_verifier.search.frontier import NO_SPLIT, Batch, Frontier
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Ledger
from hybrid_verifier.search.splits import Operands
from hybrid_verifier.search.tightening import AFTER_A_CHANGE, Tightener

FRONTIER_BYTES = 1 << 30
"""Past a quarter of this, leaves are split one at a time. At all of it the search gives up."""

_BATCH_BYTES = 1 << 22
_CPU_BATCH, _GPU_BATCH = 64, 4096

_FIRST = Effort(steps=20, alpha_rate=0.4, decay=0.88)
_PATIENT = Effort(steps=200, alpha_rate=0.2, decay=0.97)

_STALLED = 0.05
"""A leaf has stalled when all its splits together promise less than this share of what it lacks."""

_HUNT_EVERY = 16

_SORTED_BYTES = 1 << 25
"""A dive can get lost far from a counterexample, so a small frontier is sorted now and then."""


@dataclass(frozen=True)
class Strategy:
    """`depth` is the budget of splits, or None to go on until a leaf stalls.

    As in the `paper`, lines are fixed and every later interval is propagated again after a split.
    Otherwise lines are optimised, and with `narrowing` so are the intervals that matter most.
    """

    rule: Rule
    depth: int | None = None
    paper: bool = False
    narrowing: bool = True


@dataclass(frozen=True)
class Tree:
    """`finish` takes the leaves that splitting is done with, and returns any to split anyway."""

    bounder: Bounder
    operands: Operands
    strategy: Strategy
    ledger: Ledger
    hunt: Hunt
    finish: Callable[[Batch], Batch | None]
    frontier: Frontier = field(default_factory=Frontier)

    def search(self, roots: Batch) -> None:
        """Returns once no leaf is left to work on. The ledger says whether all were closed."""
        self.ledger.statistics.leaves += roots.size
        self._advance(roots, _FIRST)
        rounds, next_sort = 0, _HUNT_EVERY
        while self.frontier:
            if rounds == next_sort and self.frontier.nbytes < _SORTED_BYTES:
                self.frontier.hardest_on_top()
                next_sort *= 2
            parents = self.frontier.pop(self._batch_size(roots.nbytes // roots.size))
            rounds += 1
            if rounds % _HUNT_EVERY == 0 or rounds in (1, _HUNT_EVERY // 2):
                self._try_minimisers(parents)
            self._advance(self._successors(parents), AFTER_A_CHANGE)

    @cached_property
    def _tightener(self) -> Tightener:
        return Tightener(self.bounder, self.operands, self.ledger)

    def _successors(self, leaves: Batch) -> Batch:
        whole = leaves.slot == NO_SPLIT
        if whole.all():
            return leaves
        parents = leaves.take(~whole)
        self.ledger.split(parents.rival, self.operands.output[parents.slot], parents.depth)
        return Batch.join([leaves.take(whole), self.bounder.split(parents)])

    def _batch_size(self, leaf_bytes: int) -> int:
        if self.frontier.nbytes > FRONTIER_BYTES:
            raise MemoryError
        if self.frontier.nbytes > FRONTIER_BYTES / 4 or self.strategy.paper:
            return 1
        engine = self.bounder.engine
        if engine.accelerator:
            return max(1, min(_GPU_BATCH, 4 * _BATCH_BYTES // leaf_bytes))
        return max(1, min(_CPU_BATCH * engine.threads, _BATCH_BYTES // leaf_bytes))

    def _advance(self, batch: Batch, effort: Effort) -> None:
        """Bounds leaves, and queues or finishes those that stay open."""
        tightener = self._tightener
        if self.strategy.paper:
            stuck = self._queue(*tightener.as_in_the_paper(batch))
        else:
            work = tightener.bound_and_narrow if self.strategy.narrowing else tightener.bound
            stuck = self._queue(*work(batch, effort))
            if stuck.size:
                stuck = self._queue(*tightener.bound(stuck, _PATIENT))
        if stuck.size:
            self._try_minimisers(stuck)
            if (returned := self.finish(stuck)) is not None:
                self.frontier.push(returned)

    def _queue(self, batch: Batch, gain: Floats, again: Flags) -> Batch:
        """Queues leaves to be split, or narrowed `again`, the hardest on top. Returns the rest."""
        if not batch.size:
            return batch
        stuck = self._choose_splits(batch, gain) & ~again
        batch.slot[again] = NO_SPLIT
        going = np.flatnonzero(~stuck)
        self.frontier.push(batch.take(going[np.argsort(-batch.estimate[going])]))
        return batch.take(stuck)

    def _choose_splits(self, batch: Batch, gain: Floats) -> Flags:
        """Writes each leaf's next split into the batch, and marks those that should not take it."""
        if self.strategy.depth == 0:
            return np.ones(batch.size, bool)
        scores, leaf = self.strategy.rule(batch, gain), np.arange(batch.size)
        batch.slot[:] = slot = scores.argmax(axis=1)
        ends = batch.lower[leaf, slot], batch.upper[leaf, slot]
        batch.point[:] = self.operands.points(slot, *ends, least_area=self.strategy.paper)
        stuck = ~(scores[leaf, slot] > 0) | np.isnan(batch.point)
        if self.strategy.depth is not None:
            return stuck | (batch.depth >= self.strategy.depth)
        return stuck | ~(gain.sum(axis=1) > _STALLED * np.abs(batch.estimate))

    def _try_minimisers(self, batch: Batch) -> None:
        worst = batch.take(np.argsort(batch.estimate)[:LANES])
        stage = Stage.REFINE if worst.depth.any() else Stage.BOUNDS
        self.hunt.from_points(worst.rival, self.bounder.minimisers(worst), stage)
