"""What each of torch's tensors stands for during a trace.

Shadows are kept by storage and are read through a tensor's own strides. So views need no code,
and a write to one view shows in the others just as it does in torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.module.internals import tree_leaves, tree_map_only
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, raw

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

    def fold(self, func: Any, name: str, args: Any, kwargs: Any, only_fills: bool) -> Any:
        """An operation on constants, repeated in float64 so that float32's rounding stays out."""

        def on(*operands: Floats) -> Any:
            rest = iter(operands)
            return self.apply(func, args, kwargs, lambda _: next(rest))

        def first(*operands: Floats) -> Floats:
            return _numbers(tree_leaves(on(*operands))[0])

        if only_fills or not any(map(_is_real, tree_leaves(args))):
            precise = result = func(*args, **kwargs)
        else:
            reals = [raw(self.get(t)) for t in filter(_is_real, tree_leaves((args, kwargs)))]
            precise, result = on(*reals), func(*args, **kwargs)
            for ours, run in zip(tree_leaves(precise)[:1], tree_leaves(result), strict=False):
                if _is_real(ours):
                    errors = self._tape.build.constant_errors
                    errors.record(name, _numbers(ours), first, reals, _numbers(run))
        for output, value in zip(tree_leaves(result), tree_leaves(precise), strict=True):
            if _is_real(output) or (torch.is_tensor(output) and self.has(output)):
                self.put(output, _numbers(value))
        return result

    def apply(self, func: Any, args: Any, kwargs: Any, convert: Callable[[Tensor], Any]) -> Any:
        """Calls torch's operation on copies, with converted shadows for the real tensors."""

        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            if not (tensor.is_floating_point() or self.is_computed(tensor)):
                return tensor.clone()
            return torch.from_numpy(convert(self.get(tensor)).copy()).to(tensor.device)

        args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
        return func(*args, **kwargs)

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


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _numbers(tensor: torch.Tensor) -> Floats:
    return tensor.double().numpy(force=True)


def _window(flat: NDArray[Any], tensor: torch.Tensor) -> NDArray[Any]:
    """The view of `flat` that `tensor` is of its storage."""
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), flat.dtype)
    offset = int(tensor.storage_offset()) * flat.itemsize
    strides = [stride * flat.itemsize for stride in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), flat.dtype, flat, offset, strides)
