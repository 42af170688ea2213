"""The open leaves. Taking them last in, first out makes their number grow only with the depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.rows import Leaves

NO_SPLIT = -1
"""As a leaf's next slot: it is to be narrowed again, whole."""


class Batch(NamedTuple):
    """Leaves, each of which still has to exclude one rival. The first four fields are `Leaves`.

    `margin` is the value that is bounded, and `estimate` its last untrusted bound. Where `assumed`,
    the intervals hold only at points that violate the property. `slot` and `point` are the next
    split, `last` is the slot of the one before, and `branch` is the leaf's name in the transcript.
    """

    lower: Floats
    upper: Floats
    alpha: Floats
    beta: Floats
    rival: Integers
    margin: Integers
    estimate: Floats
    assumed: Flags
    depth: Integers
    slot: Integers
    point: Floats
    last: Integers
    branch: Integers

    @property
    def size(self) -> int:
        return len(self.rival)

    @property
    def leaves(self) -> Leaves:
        return Leaves(*self[:4])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def take(self, chosen: Integers | Flags | slice) -> "Batch":
        return Batch._make(array[chosen] for array in self)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        return Batch(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))

    def children(self) -> "Batch":
        """Two for each leaf: at most its split point, then at least. Together they cover it."""
        both = self.take(np.arange(self.size).repeat(2))
        below = np.arange(0, both.size, 2)
        both.upper[below, self.slot] = np.minimum(both.upper[below, self.slot], self.point)
        both.lower[below + 1, self.slot] = np.maximum(both.lower[below + 1, self.slot], self.point)
        both.depth[:], both.last[:] = both.depth + 1, both.slot
        return both


class Frontier:
    def __init__(self) -> None:
        self._stack: list[Batch] = []
        self.nbytes = 0

    def __bool__(self) -> bool:
        return bool(self._stack)

    @property
    def batches(self) -> list[Batch]:
        return list(self._stack)

    def push(self, batch: Batch) -> None:
        if batch.size:
            self._stack.append(batch)
            self.nbytes += batch.nbytes

    def hardest_on_top(self) -> None:
        leaves = Batch.join(self._stack)
        self._stack = [leaves.take(np.argsort(-leaves.estimate, kind="stable"))]

    def pop(self, count: int) -> Batch:
        """Up to `count` of the leaves pushed last."""
        parts = []
        while self._stack and count > 0:
            top = self._stack.pop()
            self.nbytes -= top.nbytes
            self.push(top.take(slice(None, -count)))
            parts.append(top.take(slice(-count, None)))
            count -= top.size
        return Batch.join(parts)
