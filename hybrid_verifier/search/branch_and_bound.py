"""Branch and bound: splits leaves until bounds close them, and hands on those that it cannot."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hybrid_verifier.arrays import Array, Flags, Floats, indices_for, namespace, sent_for
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.search.branching import Rule
from hybrid_verifier.search.frontier import NO_SPLIT, Frontier, LeafBatch
from hybrid_verifier.search.leaf_bounds import LeafBounds
from hybrid_verifier.search.narrowing import worth_repeating
from hybrid_verifier.verdicts import Stage

FRONTIER_BYTES = 1 << 30
"""Past a quarter of this, leaves are split one at a time. At all of it the search gives up."""

_STALLED = 0.05
"""A leaf has stalled when all its operands' gains sum to less than this share of its deficit."""

_ATTACK_EVERY = 16
_PROGRESS = 0.95

_SORTED_BYTES = 1 << 25
"""A dive can get lost far from a counterexample, so a small frontier is sorted now and then."""


@dataclass(frozen=True)
class BranchAndBound:
    """`depth` is the budget of splits, or None to go on until a leaf stalls.

    `finish` takes the leaves that splitting is done with, and returns any to split anyway.
    """

    bounds: LeafBounds
    rule: Rule
    depth: int | None
    finish: Callable[[LeafBatch], LeafBatch | None]
    _frontier: Frontier = field(default_factory=Frontier)

    def search(self, roots: LeafBatch, turn: float = math.inf) -> bool:
        """Whether it ran out of leaves to work on. The proof state says if all were closed.

        It gives up after any `turn` of so many seconds in which the total deficit did not fall.
        """
        frontier, leaf_bytes = self._frontier, roots.leaf_bytes
        self._advance(roots, first=True)
        rounds, next_sort = 0, _ATTACK_EVERY
        until, deficit = Deadline.after(turn), frontier.deficit
        while frontier.size:
            if not until.remaining:
                if not frontier.deficit < _PROGRESS * deficit:
                    return False
                until, deficit = Deadline.after(turn), frontier.deficit
            if (used := frontier.size * leaf_bytes) > FRONTIER_BYTES:
                raise MemoryError
            if rounds == next_sort and used < _SORTED_BYTES:
                frontier.hardest_on_top()
                next_sort *= 2
            crowded = used > FRONTIER_BYTES / 4
            parents = frontier.pop(1 if crowded else self.bounds.batch_size(leaf_bytes))
            rounds += 1
            if rounds % _ATTACK_EVERY == 0 or rounds in (1, _ATTACK_EVERY // 2):
                self._try_minimisers(parents)
            self._advance(self._successors(parents), first=False)
        return True

    def _successors(self, leaves: LeafBatch) -> LeafBatch:
        whole = leaves.operand == NO_SPLIT
        if whole.all():
            return leaves
        if not whole.any():
            return self.bounds.bounder.split(leaves)
        halves = self.bounds.bounder.split(leaves.take(np.flatnonzero(~whole)))
        return LeafBatch.join([leaves.take(np.flatnonzero(whole)), halves])

    def _advance(self, batch: LeafBatch, first: bool) -> None:
        """Bounds leaves, and queues or finishes those that stay open."""
        stuck = self._queue(*self.bounds.bound(batch, first))
        if stuck and (left := self.bounds.try_harder(stuck)):
            stuck = self._queue(*left)
        if stuck:
            self._try_minimisers(stuck)
            if (returned := self.finish(stuck)) is not None:
                self._frontier.push(returned)

    def _queue(self, batch: LeafBatch, gain: Array, before: Floats) -> LeafBatch | None:
        """Closes leaves, or queues them to be split or narrowed again, the hardest on top. Returns
        any others."""
        bounder, scores = self.bounds.bounder, self.rule(batch, gain)
        cells = indices_for(np.arange(batch.size), gain), scores.argmax(1)
        best = cells[1], *[each[cells] for each in (scores, *bounder.intervals(batch))]
        # On a device, closing is the one wait for these too.
        arrived = sent_for(*best, gain.sum(1), namespace(gain).amax(gain, 1))
        if (closed := bounder.close(batch)).all():
            return None
        *split, greatest = arrived()
        again = worth_repeating(before, batch.estimate, greatest)
        stuck = ~again if again.all() else self._choose_splits(batch, *split) & ~again
        batch.operand[again] = NO_SPLIT
        (going,), (left,) = (~(stuck | closed)).nonzero(), (stuck & ~closed).nonzero()
        self._frontier.push(batch.take(going[(-batch.estimate[going]).argsort()]))
        return batch.take(left) if len(left) else None

    def _choose_splits(self, batch: LeafBatch, *split: Array) -> Flags:
        """Writes each leaf's next split into the batch, and marks those that should not take it."""
        batch.operand[:], score, lower, upper, total_gain = split
        batch.point[:] = self.bounds.points(batch.operand, lower, upper)
        stuck = ~(score > 0) | np.isnan(batch.point)
        if self.depth is not None:
            return stuck | (batch.depth >= self.depth)
        return stuck | ~(total_gain > _STALLED * np.abs(batch.estimate))

    def _try_minimisers(self, batch: LeafBatch) -> None:
        bounder, worst = self.bounds.bounder, batch.take(np.argsort(batch.estimate)[:LANES])
        stage = Stage.REFINE if worst.depth.any() else Stage.BOUNDS
        falsifier, points = bounder.context.falsifier, bounder.minimisers(worst)
        falsifier.from_points(worst.rival, points, stage)
        if not falsifier.attack and worst.size > 1:
            # Minimisers are corners, and a violation may lie only between them.
            counts = np.arange(1, worst.size + 1, dtype=points.dtype)[:, None]
            falsifier.from_points(worst.rival, points.cumsum(axis=0) / counts, stage)
