"""Runs a module's `forward`, and repeats on the tape each operation that reaches torch's kernels.

Torch's own tensors only supply shapes and constants. Whatever depends on the input holds NaN, so
a value that slips past the tracer cannot pass for a constant.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from hybrid_verifier.errors import InputError, UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.module.cells import CELL_OPERATIONS
from hybrid_verifier.formats.graph.module.internals import (
    UNMARKED_VIEWS,
    DispatchMode,
    named_arguments,
    tensors_in,
    tree_leaves,
    tree_map_only,
)
from hybrid_verifier.formats.graph.module.operations import (
    MOVES,
    OPERATIONS,
    WITH_INDICES,
    Arguments,
)
from hybrid_verifier.formats.graph.module.shadows import Shadows
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, raw

_OPERATIONS = OPERATIONS | CELL_OPERATIONS
_FILLS = {"fill", "zero", "new_empty_strided"}.union(
    *({f"new_{how}", f"{how}_like"} for how in ("empty", "full", "ones", "zeros"))
)
"""These take nothing from their first argument but its shape and type."""

_EXPORTS = {"__array__", "__dlpack__", "numpy", "tolist"}
"""These hand a tensor's values to Python without going through a kernel."""

_TESTS = {"_local_scalar_dense", "all", "any", "eq", "equal", "ge", "gt", "isnan", "le", "lt", "ne"}


class Tracer(DispatchMode):
    """`scopes` and `running` name the submodules and the operations under way, outermost first.

    `used` holds the storages that were read.
    """

    def __init__(self, tape: Tape, precision: type[np.floating]) -> None:
        super().__init__()
        self.tape, self.precision, self.shadows = tape, precision, Shadows(tape)
        self.scopes = [""]
        self.used: set[torch.UntypedStorage] = set()
        self.running: list[str] = []
        self._refusal: VerifierError | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """In inference mode whole layers arrive as one operation. A refusal cannot be caught."""
        try:
            with torch.inference_mode(), _ExportGuard(self), self:
                yield
        finally:
            if self._refusal:
                raise self._refusal

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Blames what goes wrong on the outermost operation, which is the one the user wrote."""
        self.running.append(name)
        try:
            yield
        except ValueError as error:
            self._refusal = self._refusal or self._blamed(error)
            raise self._refusal from error
        finally:
            self.running.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        name = name if name.endswith("__") else name.removesuffix("_")
        self.tape.layer = self.scopes[-1]
        with self.reading(name):
            self.tape.budget.spend(operations=1)
            return self._dispatch(func, name, args, kwargs or {})

    def _dispatch(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        named = named_arguments(func, args, kwargs)
        dropped = named.get("p", named.get("dropout"))
        if (named.get("train") or named.get("training")) and dropped != 0:
            raise ValueError("it stays in training mode after eval()")
        tensors = tensors_in((args[1:] if name in _FILLS else args, kwargs))
        computed = sum(map(self.shadows.is_computed, tensors))
        if not (computed and name in _OPERATIONS):
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            if torch.Tag.nondeterministic_seeded in func.tags:
                raise ValueError("it draws random numbers")
            if func.is_view or torch.Tag.inplace_view in func.tags or name in UNMARKED_VIEWS:
                return func(*args, **kwargs)
        self.used.update(tensor.untyped_storage() for tensor in tensors)
        if computed:
            return self._compute(func, name, named, args, kwargs)
        return self._fold(func, name, args, kwargs)

    def _compute(self, func: Any, name: str, named: dict[str, Any], args: Any, kwargs: Any) -> Any:
        if name in _TESTS:
            raise ValueError("what the module does then depends on the input's values")
        if name not in MOVES and name not in _OPERATIONS:
            raise ValueError("it is not supported")
        result = func(*args, **kwargs)
        outputs = tree_leaves(result)
        if name in WITH_INDICES and len(outputs) == 2:
            self.shadows.unknown.add(outputs.pop().untyped_storage())
        if not all(map(_is_real, outputs)):
            raise ValueError("it rounds a computed tensor to integers")
        if name in MOVES:
            ids = self._on_shadows(func, args, kwargs, self.tape.ids)
            values = [Symbolic(ids.numpy(force=True))]
        else:
            values = tree_leaves(_OPERATIONS[name](self.tape, self._arguments(named)))
        for output, value in zip(outputs, values, strict=True):
            self.shadows.put(output, value)
        self.tape.progress += 1
        return result

    def _fold(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An operation on constants, repeated in float64 so that float32's rounding stays out."""
        if name in _FILLS or not any(map(_is_real, tree_leaves(args))):
            precise = result = func(*args, **kwargs)
        else:
            precise = self._on_shadows(func, args, kwargs, raw)
            result = func(*args, **kwargs)
        for output, value in zip(tree_leaves(result), tree_leaves(precise), strict=True):
            if _is_real(output):
                self.shadows.put(output, value.double().numpy(force=True))
        return result

    def _on_shadows(self, func: Any, args: Any, kwargs: Any, convert: Callable[..., Any]) -> Any:
        """Calls torch's operation on copies, with converted shadows for the real tensors."""

        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():
                return tensor.clone()
            return torch.from_numpy(convert(self.shadows.get(tensor)).copy()).to(tensor.device)

        args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
        return func(*args, **kwargs)

    def _arguments(self, named: dict[str, Any]) -> Arguments:
        """Torch rounds a Python number to the type of the tensor that it meets."""
        rounded = tree_map_only(float, lambda number: float(self.precision(number)), named)
        given = tree_map_only(torch.Tensor, self.shadows.get, rounded)
        return Arguments(**{"x" if key in ("self", "input") else key: given[key] for key in given})

    def _blamed(self, error: ValueError) -> VerifierError:
        if isinstance(error, InputError):
            return error
        place = f"the layer {shown(self.scopes[-1])!r}" if self.scopes[-1] else "forward"
        return UnsupportedModelError(
            f"The operation {self.running[0].strip('_')} in {place} cannot be read "
            f"({shown(str(error))}): change the module there, or load only the part that is to be "
            "verified."
        )


class _ExportGuard(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _EXPORTS and not self._tracer.running:
            with self._tracer.reading(name):
                if self._tracer.shadows.is_computed(args[0]):
                    raise ValueError("it takes values that depend on the input out of torch")
        return func(*args, **(kwargs or {}))


def _is_real(output: Any) -> bool:
    return isinstance(output, torch.Tensor) and output.is_floating_point()
