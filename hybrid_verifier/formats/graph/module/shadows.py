"""What each of torch's tensors stands for during a trace.

Shadows are kept by storage and are read through a tensor's own strides. So views need no code,
and a write to one view shows in the others just as it does in torch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor

_CONSTANT = -1


@dataclass
class _Shadow:
    """One entry for each of a storage's. `numbers` count where `ids` is None or `_CONSTANT`."""

    dtype: torch.dtype
    numbers: Floats
    ids: Integers | None = None


class Shadows:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._by_storage: dict[torch.UntypedStorage, _Shadow] = {}
        self.unknown: dict[torch.UntypedStorage, str] = {}
        """Of indices and flags that depend on the input, with why nothing may read them."""
        self.static: set[torch.UntypedStorage] = set()
        """Of static inputs: the program computes with them, and torch holds their true values."""

    def is_computed(self, tensor: torch.Tensor) -> bool:
        """Whether any entry depends on the input. Ask before torch overwrites a constant."""
        if (storage := tensor.untyped_storage()) in self.unknown:
            raise ValueError(self.unknown[storage])
        if storage not in self._by_storage:
            if tensor.is_floating_point() and np.isnan(self._shadow(tensor).numbers).any():
                raise ValueError("it reads NaN, from a weight or from a tensor made of others")
            return False
        ids = self._shadow(tensor).ids
        return ids is not None and bool((_window(ids, tensor) != _CONSTANT).any())

    def has(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self._by_storage

    def get(self, tensor: torch.Tensor) -> Tensor:
        if not (tensor.is_floating_point() or self.is_computed(tensor)):
            return tensor.numpy(force=True).copy()
        shadow = self._shadow(tensor)
        numbers = _window(shadow.numbers, tensor)
        if shadow.ids is None or not self.is_computed(tensor):
            return numbers
        ids = _window(shadow.ids, tensor).copy()
        if (constants := ids == _CONSTANT).any():
            ids[constants] = self._tape.ids(np.where(constants, numbers, 0))[constants]
        return Symbolic(ids)

    def put(self, tensor: torch.Tensor, value: Tensor) -> None:
        shadow = self._shadow(tensor)
        self.static.discard(tensor.untyped_storage())
        if isinstance(value, Symbolic):
            if shadow.ids is None:
                shadow.ids = np.full(len(shadow.numbers), _CONSTANT)
            _window(shadow.ids, tensor)[...] = value.ids
            return
        # The program may already hold the old numbers as weights.
        shadow.numbers = shadow.numbers.copy()
        _window(shadow.numbers, tensor)[...] = value
        if shadow.ids is not None:
            _window(shadow.ids, tensor)[...] = _CONSTANT

    def _shadow(self, tensor: torch.Tensor) -> _Shadow:
        storage = tensor.untyped_storage()
        if storage not in self._by_storage:
            entries = storage.nbytes() // tensor.element_size()
            self._tape.budget.spend(entries=entries)
            numbers = tensor.as_strided([entries], [1], 0).to(torch.float64, copy=True)
            self._by_storage[storage] = _Shadow(tensor.dtype, numbers.numpy(force=True))
        if self._by_storage[storage].dtype != tensor.dtype:
            raise ValueError("it reads a tensor's bytes as another type")
        return self._by_storage[storage]


def _window(flat: NDArray[Any], tensor: torch.Tensor) -> NDArray[Any]:
    """The view of `flat` that `tensor` is of its storage."""
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), flat.dtype)
    offset = int(tensor.storage_offset()) * flat.itemsize
    strides = [stride * flat.itemsize for stride in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), flat.dtype, flat, offset, strides)
