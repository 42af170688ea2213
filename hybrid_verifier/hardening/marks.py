"""Tells which stored number stands where in a program, so that gradients can reach it.

Readers transpose, slice and reorder what a file stores. To follow that for every reader at once,
the model is read with each stored number nudged to a size of its own: its *mark*.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.arrays import Floats

_LEAST_MARK = 1e-7
"""Readers drop a bias that is all zero."""
_SAME = 1e-11
"""Relative. It lets a weight that is computed in float64, such as batch norm's, find its mark."""


def marked(arrays: Collection[Floats]) -> list[Floats]:
    """Nearly the same numbers, in float32. All sizes differ, and none is round as a constant is."""
    flat = flattened(arrays).astype(np.float32)
    order, steps = np.argsort(abs(flat)), 2 * np.arange(len(flat), dtype=np.int32)
    bits = np.maximum(abs(flat[order]), np.float32(_LEAST_MARK)).view(np.int32) | 1
    sizes = (np.maximum.accumulate(bits - steps) + steps).view(np.float32)
    flat[order] = np.copysign(sizes, flat[order])
    return shaped(flat, arrays)


def flattened(arrays: Iterable[Floats]) -> Floats:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def shaped(flat: Floats, arrays: Collection[Floats]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([array.size for array in arrays]))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=False)]


class Link(NamedTuple):
    """Some numbers as `constants + signs · stored[places]`."""

    constants: Tensor
    signs: Tensor
    places: Tensor

    def __call__(self, stored: Tensor) -> Tensor:
        chosen = stored.index_select(0, self.places.to(stored.device).flatten())
        return self.constants.to(stored) + self.signs.to(stored) * chosen.view_as(self.places)


class Marks:
    """The flat numbers that a model held when it was read. `used` flags those that were found."""

    def __init__(self, flat: Floats) -> None:
        self.flat, self.used = flat, np.zeros(len(flat), bool)
        self._order = np.argsort(abs(flat))
        self._sizes = np.append(abs(flat)[self._order], np.inf)

    def link(self, array: Floats) -> Link:
        """An array is made of marks and zeros, or else it is constant."""
        size = np.abs(array, dtype=np.float64)
        rank = np.searchsorted(self._sizes, size * (1 - _SAME))
        found = self._sizes[rank] < size * (1 + _SAME)
        found &= (found | (array == 0)).all()
        places = self._order[rank * found]
        self.used[places[found]] = True
        signs = np.sign(array * self.flat[places]).astype(np.int8) * found
        return Link(*map(torch.tensor, (np.where(found, 0, array), signs, places)))
