"""The open leaves. Taking them last in, first out makes their number grow only with the depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, Floats, Integers, indices_for, namespace

NO_SPLIT = -1
"""In place of an operand. As a leaf's next split, it is to be narrowed again, whole."""


class LeafBatch(NamedTuple):
    """The search's notes on some open leaves. `leaf` is each one's number in the proof state.

    `alpha` and `beta` start its next ascent, and stay on the engine's device. `margin` is the value
    that is bounded, and `estimate` its last float32 bound. `operand` and `point` are the next
    split, and `last` the operand before.
    """

    leaf: Integers
    alpha: Array
    beta: Array
    rival: Integers
    margin: Integers
    estimate: Floats
    depth: Integers
    operand: Integers
    point: Floats
    last: Integers

    @property
    def size(self) -> int:
        return len(self.leaf)

    @property
    def leaf_bytes(self) -> int:
        """What a leaf takes here, and for its two float64 ends of each interval."""
        return sum(array[:1].nbytes for array in self) + 16 * self.beta.shape[1]

    def take(self, chosen: Integers | slice) -> "LeafBatch":
        (leaf, alpha, beta, *rest), own = self, indices_for(chosen, self.alpha)
        taken: list[Array] = [each[chosen] for each in rest]
        return LeafBatch(leaf[chosen], alpha[own], beta[own], *taken)

    @staticmethod
    def join(batches: Sequence["LeafBatch"]) -> "LeafBatch":
        if len(batches) == 1:
            return batches[0]
        fields = zip(*batches, strict=True)
        return LeafBatch(*(namespace(arrays[0]).concatenate(arrays) for arrays in fields))


class Frontier:
    def __init__(self) -> None:
        self._stack: list[LeafBatch] = []
        self.size = 0

    @property
    def deficit(self) -> float:
        """Of all the leaves together."""
        return -sum(float(batch.estimate.sum()) for batch in self._stack)

    def push(self, batch: LeafBatch) -> None:
        if batch.size:
            self._stack.append(batch)
            self.size += batch.size

    def hardest_on_top(self) -> None:
        leaves = LeafBatch.join(self._stack)
        self._stack = [leaves.take(np.argsort(-leaves.estimate, kind="stable"))]

    def pop(self, count: int) -> LeafBatch:
        """Up to `count` of the leaves pushed last."""
        parts = []
        while self._stack and count > 0:
            top = self._stack.pop()
            self.size -= top.size
            if top.size > count:
                self.push(top.take(slice(None, -count)))
            parts.append(top.take(slice(-count, None)) if top.size > count else top)
            count -= top.size
        return LeafBatch.join(parts)
