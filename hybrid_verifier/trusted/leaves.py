"""Storage for the open leaves of a branch-and-bound tree. Only `ProofState` holds one."""

from collections.abc import Sized

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.trusted.intervals import Box

_FACTS = np.dtype([("rival", np.int64), ("depth", np.int64), ("assumed", bool)])


class LeafTable:
    """A leaf is the inputs at which the values `operands` lie between its `lower` and `upper`.

    Both are `[rows, operands]`. Where `assumed`, only inputs at which its rival wins count. Rows
    are used again, but numbers never are: naming a leaf that was closed or split raises `KeyError`.
    """

    def __init__(self, operands: Integers, first_number: int) -> None:
        self.operands, self.next_number = operands, first_number
        self.lower, self.upper = np.empty((2, 0, len(operands)))
        self.facts = np.empty(0, _FACTS)
        self._row: dict[int, int] = {}
        self._free: list[int] = []

    @property
    def open(self) -> Integers:
        return np.fromiter(self._row, np.int64, len(self._row))

    def rows(self, leaves: Integers) -> Integers:
        return np.fromiter(map(self._row.__getitem__, leaves.tolist()), np.int64, len(leaves))

    def ends(self, rows: Integers) -> tuple[Floats, Floats]:
        return self.lower.take(rows, axis=0), self.upper.take(rows, axis=0)

    def intersect(self, leaves: Integers, box: Box) -> None:
        """Takes in intervals that hold on all of these leaves. NaN changes nothing."""
        rows = self.rows(leaves)
        self.lower[rows] = np.fmax(self.lower[rows], box.lower[self.operands])
        self.upper[rows] = np.fmin(self.upper[rows], box.upper[self.operands])

    def add(self, lower: Floats, upper: Floats, facts: Sized) -> Integers:
        """The numbers of new leaves, one for each of `facts`."""
        if len(self._free) < (count := len(facts)):
            self._grow(max(count, len(self.facts) // 2))
        rows = np.array([self._free.pop() for _ in range(count)], np.int64)
        numbers = range(self.next_number, self.next_number + count)
        self.lower[rows], self.upper[rows], self.facts[rows] = lower, upper, facts
        self._row.update(zip(numbers, rows.tolist(), strict=True))
        self.next_number += count
        return np.arange(numbers.start, numbers.stop)

    def remove(self, leaves: Integers) -> None:
        self._free += [self._row.pop(leaf) for leaf in leaves.tolist()]

    def _grow(self, extra: int) -> None:
        size, more = len(self.facts), np.empty((extra, len(self.operands)))
        self.lower = np.concatenate([self.lower, more])
        self.upper = np.concatenate([self.upper, more])
        self.facts = np.concatenate([self.facts, np.empty(extra, _FACTS)])
        self._free += range(size, size + extra)
