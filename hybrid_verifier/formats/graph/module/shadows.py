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
class Shadow:
    """One entry for each of a storage's. `numbers` count where `ids` is None or `_CONSTANT`."""

    dtype: torch.dtype
    numbers: Floats
    ids: Integers | None = None


class Shadows:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._by_storage: dict[torch.UntypedStorage, Shadow] = {}

    def is_computed(self, tensor: torch.Tensor) -> bool:
        """Whether any of the tensor's entries depends on the input."""
        shadow = self._known(tensor)
        if shadow is None or shadow.ids is None:
            return False
        return bool((_window(shadow.ids, tensor) != _CONSTANT).any())

    def get(self, tensor: torch.Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.numpy(force=True).copy()
        shadow = self.cast(tensor)
        numbers = _window(shadow.numbers, tensor)
        if shadow.ids is None or not self.is_computed(tensor):
            return numbers
        ids = _window(shadow.ids, tensor).copy()
        if (constants := ids == _CONSTANT).any():
            ids[constants] = self._tape.ids(np.where(constants, numbers, 0))[constants]
        return Symbolic(ids)

    def put(self, tensor: torch.Tensor, value: Tensor) -> None:
        shadow = self.cast(tensor)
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

    def cast(self, tensor: torch.Tensor) -> Shadow:
        """The storage's shadow. A new one copies its numbers, so ask before torch writes there."""
        if shadow := self._known(tensor):
            return shadow
        storage = tensor.untyped_storage()
        entries = storage.nbytes() // tensor.element_size()
        self._tape.budget.spend(entries=entries)
        numbers = tensor.as_strided([entries], [1], 0).to(torch.float64, copy=True)
        self._by_storage[storage] = Shadow(tensor.dtype, numbers.numpy(force=True))
        return self._by_storage[storage]

    def _known(self, tensor: torch.Tensor) -> Shadow | None:
        shadow = self._by_storage.get(tensor.untyped_storage())
        if shadow and shadow.dtype != tensor.dtype:
            raise ValueError("it reads a tensor's bytes as another type")
        return shadow


def _window(flat: NDArray[Any], tensor: torch.Tensor) -> NDArray[Any]:
    """The view of `flat` that `tensor` is of its storage."""
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), flat.dtype)
    offset = int(tensor.storage_offset()) * flat.itemsize
    strides = [stride * flat.itemsize for stride in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), flat.dtype, flat, offset, strides)
