"""Storage for the open leaves of a branch-and-bound tree. Only `ProofState` holds one."""

from collections.abc import Sized
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Array, Floats, Integers, indices_for, like, namespace, on_device
from hybrid_verifier.trusted.intervals import Box

_FACTS = np.dtype([("rival", np.int64), ("depth", np.int64), ("assumed", bool)])


class LeafTable:
    """A leaf is the inputs at which the values `operands` lie between its lower and upper ends.

    `_limits`, `[rows, 2, operands]`, has the lower ends and the negated upper ones, so that to
    narrow is always to raise. It is on the torch `device`, if there is one. Where `assumed`, only
    inputs at which the leaf's rival wins count. Rows are used again, but numbers never are: naming
    a leaf that was closed or split raises `KeyError`.
    """

    def __init__(self, operands: Integers, first_number: int, device: Any = None) -> None:
        self.operands, self.next_number = operands, first_number
        self._limits = on_device(np.empty((0, 2, len(operands))), device)
        self.facts = np.empty(0, _FACTS)
        self._row: dict[int, int] = {}
        self._free: list[int] = []

    @property
    def open(self) -> Integers:
        return np.fromiter(self._row, np.int64, len(self._row))

    def rows(self, leaves: Integers) -> Integers:
        return np.fromiter(map(self._row.__getitem__, leaves.tolist()), np.int64, len(leaves))

    def ends(self, rows: Integers) -> tuple[Array, Array]:
        own = indices_for(rows, self._limits)
        return self._limits[own, 0], 0 - self._limits[own, 1]

    def intersect(self, leaves: Integers, box: Box) -> None:
        """Takes in intervals that hold on all of these leaves. NaN changes nothing."""
        own = indices_for(self.rows(leaves), limits := self._limits)
        limits[own] = namespace(limits).fmax(limits[own], self._of(box))

    def narrow(self, rows: Integers, above: Any, columns: Integers, bounds: Floats) -> None:
        """Takes in that each operand, negated where it is not `above`, is at least its bound."""
        cells = ((2 * rows + 1 - above) * len(self.operands) + columns).ravel()
        if namespace(flat := self._limits.reshape(-1)) is np:
            np.maximum.at(flat, cells, bounds.ravel())
        else:
            flat.scatter_reduce_(0, indices_for(cells, flat), like(bounds.ravel(), flat), "amax")

    def add(self, start: Box | Integers, facts: Sized) -> Integers:
        """The numbers of new leaves, one for each of `facts`: the box, or copies of these rows."""
        if len(self._free) < (count := len(facts)):
            self._grow(max(count, len(self.facts) // 2))
        rows, limits = np.array([self._free.pop() for _ in range(count)], np.int64), self._limits
        numbers = range(self.next_number, self.next_number + count)
        first = self._of(start) if isinstance(start, Box) else limits[indices_for(start, limits)]
        limits[indices_for(rows, limits)], self.facts[rows] = first, facts
        self._row.update(zip(numbers, rows.tolist(), strict=True))
        self.next_number += count
        return np.arange(numbers.start, numbers.stop)

    def remove(self, leaves: Integers) -> None:
        self._free += [self._row.pop(leaf) for leaf in leaves.tolist()]

    def _of(self, box: Box) -> Array:
        return like(np.array([box.lower[self.operands], -box.upper[self.operands]]), self._limits)

    def _grow(self, extra: int) -> None:
        size, xp = len(self.facts), namespace(limits := self._limits)
        more = xp.empty((extra, *limits.shape[1:]), dtype=xp.float64, device=limits.device)
        self._limits = xp.concatenate([limits, more])
        self.facts = np.concatenate([self.facts, np.empty(extra, _FACTS)])
        self._free += range(size, size + extra)
