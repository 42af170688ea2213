"""What each of torch's tensors stands for during a trace.

Shadows are kept by storage and are read through a tensor's own strides. So views need no code,
and a write to one view shows in the others just as it does in torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.module.constants import account, is_real, numbers_of
from hybrid_verifier.formats.graph.module.internals import tree_leaves, tree_map_only
from hybrid_verifier.formats.graph.module.operations import Arguments
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, raw

_CONSTANT = -1


@dataclass
class _Shadow:
    """One entry for each of a storage's. `numbers` count where `ids` is None or `_CONSTANT`.

    `ones` bounds the error of those that are 1 or −1. It counts from when they are read.
    """

    dtype: torch.dtype
    numbers: Floats
    ids: Integers | None = None
    ones: float = 0.0


class Shadows:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._by_storage: dict[torch.UntypedStorage, _Shadow] = {}
        self._accounted: set[object] = set()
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
        numbers, known = _window(shadow.numbers, tensor), self._tape.build.constant_errors
        known.ones = max(known.ones, shadow.ones)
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

    def fold(
        self, func: Any, name: str, args: Any, kwargs: Any, named: Callable[[], Arguments] | None
    ) -> Any:
        """An operation on constants, repeated in float64 so that float32's rounding stays out.

        `named` gives its arguments, unless it only fills a tensor.
        """

        def on(*operands: Floats) -> list[Any]:
            rest = iter(operands)
            return tree_leaves(self.apply(func, args, kwargs, lambda _: np.asarray(next(rest))))

        known, reals = self._tape.build.constant_errors, []
        ones, given = known.ones, named() if named else None
        if given and any(map(is_real, tree_leaves(args))):
            reals = [raw(self.get(t)) for t in filter(is_real, tree_leaves((args, kwargs)))]
        ours = on(*reals) if reals else None
        runs = tree_leaves(result := func(*args, **kwargs))
        if given and (key := self._identity(func, (args, kwargs), given)) not in self._accounted:
            again = (lambda *operands: numbers_of(on(*operands)[0])), reals
            account(self._tape, name, given, runs, ours or runs, again)
            self._accounted |= set() if known.ones else {key}
        for output, value in zip(runs, ours or runs, strict=True):
            if is_real(output) or (torch.is_tensor(output) and self.has(output)):
                self.put(output, numbers := numbers_of(value))
                exact = reals[0] == 0 if name == "cos" and reals else False
                if known.ones and ((abs(numbers) == 1) > exact).any():
                    self._shadow(output).ones = max(known.ones, self._shadow(output).ones)
        known.ones = ones
        return result

    def apply(self, func: Any, args: Any, kwargs: Any, convert: Callable[[Tensor], Any]) -> Any:
        """Calls torch's operation on copies, with converted shadows for the real tensors."""

        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            if not (tensor.is_floating_point() or self.is_computed(tensor)):
                return tensor.clone()
            return torch.from_numpy(convert(self.get(tensor)).copy()).to(tensor.device)

        args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
        return func(*args, **kwargs)

    def _identity(self, func: Any, written: Any, given: Arguments) -> object:
        """Equal where an operation is repeated, as a weight's normalisation is at each step."""
        known = self._tape.build.constant_errors

        def content(array: NDArray[Any]) -> object:
            return array.shape, sha256(array.tobytes() + known.recorded(array).tobytes()).digest()

        types = tree_map_only(torch.Tensor, lambda tensor: tensor.dtype, written)
        return func, repr((types, tree_map_only(np.ndarray, content, vars(given))))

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
