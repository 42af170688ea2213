"""Runs a module's `forward`, and repeats on the tape each operation that reaches torch's kernels.

Torch's own tensors only supply shapes and constants. Whatever depends on the input holds NaN, so
a value that slips past the tracer cannot pass for a constant.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
from hybrid_verifier.formats.graph.module.norms import NORM_OPERATIONS
from hybrid_verifier.formats.graph.module.operations import MOVES, OPERATIONS, Arguments
from hybrid_verifier.formats.graph.module.shadows import Shadows
from hybrid_verifier.formats.graph.module.tokens import (
    COMPARISONS,
    DEPENDS,
    LOOKUPS,
    FrameTest,
    compared,
    of_sizes,
    table_of,
)
from hybrid_verifier.formats.graph.module.windows import WINDOW_OPERATIONS
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, raw
from hybrid_verifier.formats.graph.tokens import embed, steps_of

_OPERATIONS = OPERATIONS | CELL_OPERATIONS | NORM_OPERATIONS | WINDOW_OPERATIONS
_WHOLE = {*_OPERATIONS, *LOOKUPS, "upsample_nearest1d", "upsample_nearest2d"}
"""These are read as they are, and not as the operations that torch makes them of."""

READ = frozenset({*_WHOLE, *MOVES, *COMPARISONS})

_FILLS = {"fill", "zero", "new_empty_strided"}.union(
    *({f"new_{how}", f"{how}_like"} for how in ("empty", "full", "ones", "zeros"))
)
"""These take nothing from their first argument but its shape and type."""

_EXPORTS = {"__array__", "__dlpack__", "numpy", "tolist"}
"""These hand a tensor's values to Python without going through a kernel."""

_TESTS = {"_local_scalar_dense", "all", "any", "equal", "isinf", "isnan", "nonzero", *COMPARISONS}
_SMALL = 4096
_TRAINING = "it stays in training mode after eval()"
_OWN_BATCH = "it uses the batch's own statistics, as in training mode; set track_running_stats"
_POSITIONS = {"argmax", "argmin"}
_POSITION = "it reads where a maximum lies, which depends on the input's values"
_ROUNDS = (
    "it rounds a computed tensor to integers; only an input that is all tokens can be embedded, so "
    "give the module one-hot features in place of a category"
)
_NEAREST = {
    **dict.fromkeys(
        ("sin", "cos", "log1p", "log10", "log2", "_fft_r2c", "stft", "nan_to_num"),
        "compute such features before the module, and verify it on them",
    ),
    **dict.fromkeys(("median", "sort", "topk", "kthvalue"), "a mean or a maximum can be verified"),
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d"), "mode='nearest' is read"),
    "logsumexp": "a maximum is read, and so is a final log_softmax",
    "_embedding_bag": "an nn.Embedding followed by a sum, mean or maximum is read",
    "embedding_renorm": "scale the table's rows to max_norm once, and leave that option out",
}
"""What works in place of an operation that cannot be read."""


class Tracer(DispatchMode):
    """`scopes` and `running` name the submodules and the operations under way, outermost first.

    `used` holds the storages that were read, and `padding_idx` is the embedding's. With
    `has_categories`, rows that constants look up go through the program, which covers rounding.
    """

    def __init__(self, tape: Tape, precision: type[np.floating]) -> None:
        super().__init__()
        self.tape, self.precision, self.shadows = tape, precision, Shadows(tape)
        self.scopes = [""]
        self.used: set[torch.UntypedStorage] = set()
        self.running: list[str] = []
        self.padding_idx: int | None = None
        self.has_categories = False
        self.shared: dict[object, tuple[list[Tensor], Arguments]] | None = None
        """If set, a repeated operation gives its first result, as a loop over a batch needs."""
        self._frame_tests: dict[int, tuple[torch.Tensor, FrameTest]] = {}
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
            raise ValueError(_OWN_BATCH if "running_mean" in named else _TRAINING)
        tensors = tensors_in((args[1:] if name in _FILLS else args, kwargs))
        if tensors and id(tensors[0]) in self._frame_tests:
            test = self._frame_tests[id(tensors[0])][1]
            return self._recorded(
                func(*args, **kwargs), [test.of_whole_frames(self.tape, name, named)]
            )
        computed = [tensor for tensor in tensors if self.shadows.is_computed(tensor)]
        if not (computed and name in _WHOLE):
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            if torch.Tag.nondeterministic_seeded in func.tags:
                raise ValueError("it draws random numbers")
            if func.is_view or torch.Tag.inplace_view in func.tags or name in UNMARKED_VIEWS:
                return func(*args, **kwargs)
        self.used.update(tensor.untyped_storage() for tensor in tensors)
        if not computed:
            for filling in tensors if name in _FILLS else ():
                self.tape.build.constant_errors.require(name, raw(self.shadows.get(filling)))
            given = None if name in _FILLS else partial(self._arguments, named)
            result = self.shadows.fold(func, name, args, kwargs, given)
            if name == "embedding" and self.has_categories:
                self.shadows.put(result, Symbolic(self.tape.ids(self.shadows.get(result))))
            return result
        to_integers = name == "_to_copy" and not (named["dtype"] or args[0].dtype).is_floating_point
        steers = name in _TESTS or to_integers
        if steers and self.shadows.static.issuperset(t.untyped_storage() for t in computed):
            return func(*args, **kwargs)
        if name in _POSITIONS:
            values: list[Tensor] = []
        elif (found := self._of_tokens(name, named, args, computed[0])) is not None:
            values = [found]
        elif name in COMPARISONS and isinstance(named.get("other"), int | float):
            return self._tested(name, args[0], named["other"], func(*args, **kwargs))
        elif steers:
            raise ValueError(_ROUNDS if to_integers and named["dtype"] != torch.bool else DEPENDS)
        else:
            values = self._compute(func, name, named, args, kwargs)
            return self._recorded(self._unrounded(func(*args, **kwargs), computed), values)
        return self._recorded(func(*args, **kwargs), values)

    def _unrounded(self, result: Any, computed: list[torch.Tensor]) -> Any:
        """The program follows no rounding that is coarser than the module's own."""
        dtype = tree_leaves(result)[0].dtype
        fits = dtype.is_floating_point and dtype.itemsize >= np.dtype(self.precision).itemsize
        if not fits and any(tensor.is_floating_point() for tensor in computed):
            raise ValueError(
                f"it rounds a computed tensor to {dtype}; keep all of them in the weights' type, "
                "without autocast"
            )
        return result

    def _tested(self, name: str, given: torch.Tensor, other: float, result: torch.Tensor) -> Any:
        """A comparison of reals, which must be a test for frames of padding."""
        entries = Symbolic(raw(self.shadows.get(given)))
        if (flags := of_sizes(self.tape, name, entries, other)) is not None:
            return self._recorded(result, [flags])
        if name not in ("eq", "ne") or result.dtype != torch.bool:
            raise ValueError(DEPENDS)
        test = FrameTest(entries, float(self.precision(other)), name == "ne")
        self._frame_tests[id(result)] = result, test
        return self._recorded(result, [], DEPENDS)

    def _recorded(self, result: Any, values: list[Tensor], cause: str = _POSITION) -> Any:
        outputs = tree_leaves(result)
        for output, value in zip(outputs, values, strict=False):
            if not isinstance(value, Symbolic):
                output.copy_(torch.from_numpy(np.array(value)))
            if isinstance(value, Symbolic) or self.shadows.has(output):
                self.shadows.put(output, value)
        self.shadows.unknown |= {o.untyped_storage(): cause for o in outputs[len(values) :]}
        self.tape.progress += 1
        return result

    def _of_tokens(
        self, name: str, named: dict[str, Any], args: Any, given: torch.Tensor
    ) -> Tensor | None:
        """The result, if the operation is one that only tokens may go through."""
        if self.tape.table is None and name != "embedding":
            return None
        tokens = self.shadows.get(given)
        assert isinstance(tokens, Symbolic)
        if name == "_to_copy" and not given.is_floating_point() and named["dtype"] != torch.bool:
            return tokens
        if (table := table_of(name, args, given)) is not None:
            if named.get("padding_idx", -1) >= 0:
                self.padding_idx = named["padding_idx"]
            return embed(self.tape, self.shadows.get(table), tokens)
        if steps_of(self.tape, tokens) is None:
            return None
        if name in COMPARISONS and given is args[0]:
            others = tree_map_only(torch.Tensor, self.shadows.get, args[1:2])
            return compared(self.tape, name, tokens, *others)
        if name == "_to_copy" and named["dtype"] == torch.bool:
            return compared(self.tape, "ne", tokens)
        if name == "count_nonzero":
            axes = None if named["dim"] is None else tuple(np.ravel(named["dim"]))
            return np.asarray(raw(compared(self.tape, "ne", tokens)).sum(axes))
        return tokens if name in ("_to_copy", "abs") else None

    def _compute(
        self, func: Any, name: str, named: dict[str, Any], args: Any, kwargs: Any
    ) -> list[Tensor]:
        if name in _OPERATIONS:
            try:
                return self._operate(name, self._arguments(named))
            except Exception:
                func(*args, **kwargs)  # If the shapes do not fit, torch says it best.
                raise
        if name not in MOVES or named.get("accumulate") or named.get("reduce") or "value" in named:
            raise ValueError("; ".join(filter(None, ["it is not supported", _NEAREST.get(name)])))
        indices = tensors_in([named.get(key) for key in ("index", "indices", "lengths")])
        if any(map(self.shadows.is_computed, indices)):
            raise ValueError("its indices depend on the input's values")
        # An id is below 2⁵³, and some of these operations take only reals.
        moved = self.shadows.apply(
            func, args, kwargs, lambda t: self.tape.ids(t).astype(np.float64)
        )
        first, *sizes = (tensor.numpy(force=True) for tensor in tree_leaves(moved))
        return [Symbolic(first.astype(np.int64)), *sizes]

    def _operate(self, name: str, given: Arguments) -> list[Tensor]:
        if self.shared is None:
            return tree_leaves(_OPERATIONS[name](self.tape, given))
        if (key := (name, *map(_identity, tree_leaves(vars(given))))) not in self.shared:
            # The arguments are kept, so that no other array takes their place in memory.
            self.shared[key] = tree_leaves(_OPERATIONS[name](self.tape, given)), given
        return self.shared[key][0]

    def _arguments(self, named: dict[str, Any]) -> Arguments:
        """Torch rounds a Python number to the type of the tensor that it meets."""
        rounded = tree_map_only(float, lambda number: float(self.precision(number)), named)
        given = tree_map_only(torch.Tensor, self.shadows.get, rounded)
        given["epsilon"] = float(np.finfo(self.precision).eps)
        return Arguments(**{"x" if key in ("self", "input") else key: given[key] for key in given})

    def _blamed(self, error: ValueError) -> VerifierError:
        if isinstance(error, InputError):
            return error
        place = f"the layer {shown(self.scopes[-1])!r}" if self.scopes[-1] else "forward"
        return UnsupportedModelError(
            f"The operation {self.running[0].strip('_')} in {place} cannot be read "
            f"({shown(str(error), 240)}): change the module there, or load only the part that is "
            "to be verified."
        )


class _ExportGuard(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _EXPORTS and not self._tracer.running:
            with self._tracer.reading(name):
                if self._tracer.shadows.is_computed(args[0]):
                    raise ValueError("it takes values that depend on the input out of torch")
                known = self._tracer.tape.build.constant_errors
                known.require(name.strip("_"), raw(self._tracer.shadows.get(args[0])))
        return func(*args, **(kwargs or {}))


def _identity(value: Any) -> object:
    """Large constants are told by where they lie: a shadow's numbers are never overwritten."""
    if not isinstance(value, Symbolic | np.ndarray):
        return value
    array = raw(value)
    if isinstance(value, Symbolic) or array.size <= _SMALL:
        return type(value), array.shape, array.dtype, array.tobytes()
    return array.ctypes.data, array.shape, array.strides
