"""The only operations that an archive can reach: arithmetic on tensors, numbers and lists."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.limits import LimitError, check_shape
from hybrid_verifier.formats.graph.module.internals import tensors_in, tree_leaves
from hybrid_verifier.formats.graph.module.tracer import READ
from hybrid_verifier.limits import Limit


class UnreadableError(LimitError):
    """The archive cannot be interpreted, however its input is laid out."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The file uses {shown(what)}, which cannot be read: save the model without it, or "
            "save its state_dict() and give its class with --module FILE.py:NAME."
        )


_GROWING = """
    arange constant_pad_nd empty eye full linspace new_empty new_full new_ones new_zeros one_hot
    ones pad repeat repeat_interleave tile upsample_nearest1d upsample_nearest2d zeros
"""
"""Their numbers set the size of the result."""
_OTHERS = """
    _pad_packed_sequence _unsafe_view alias all alpha_dropout any argmax argmin argsort bilinear
    bitwise_and bitwise_not bitwise_or broadcast_tensors broadcast_to ceil chunk clip concat
    concatenate contiguous cos detach divide dropout einsum empty_like expand expand_as
    feature_dropout fill flatten floor floor_divide full_like hstack item l1_loss lift_fresh_copy
    linalg_norm logical_and logical_or movedim multiply narrow ones_like outer permute prelu relu6
    remainder reshape reshape_as round scalar_tensor select selu sin slice sort split
    split_with_sizes square squeeze swapaxes t tensordot to transpose type_as unbind unflatten
    unfold unsafe_chunk unsafe_split unsqueeze view view_as zero zeros_like count_nonzero
    _weight_norm tensor as_tensor __and__ __or__ __iand__ __ior__
"""
_KERNELS = {*READ, *_GROWING.split(), *_OTHERS.split()}
_LIST_ENTRIES = Limit(2**16, "entries in a list", "save a smaller model", LimitError)
_LARGEST = 2**64


def _length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


def _sliced(items: Any, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return items[start:end:step]


def _repeated(a: Any, b: Any) -> Any:
    for items, times in ((a, b), (b, a)):
        if isinstance(items, list | tuple | str):
            _LIST_ENTRIES.check(len(items) * times, "The model")
    return a * b


def _formatted(text: str, *values: Any) -> str:
    """It may be a key. Of anything but whole numbers and text, it can only be a message."""
    for value in values:
        text = _bounded(text.replace("{}", str(value) if type(value) in (int, str) else "\0", 1))
    return text


def key_of(key: Any) -> str:
    """A dictionary's keys are text, as a pickle's are read."""
    if type(key) not in (int, str) or "\0" in str(key):
        raise UnreadableError("a key that is neither a whole number nor text")
    return str(key)


def _in_place(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda items, *more: method(items, *more) or items


_ON_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    "add_": operator.iadd,
    **dict.fromkeys(("div", "truediv"), operator.truediv),
    **dict.fromkeys(("__and__", "and_"), operator.and_),
    **dict.fromkeys(("__or__", "or_"), operator.or_),
    **dict.fromkeys(("remainder", "mod"), lambda a, b: (a + 0) % b),
    **{name: getattr(math, name) for name in ("sqrt", "floor", "ceil", "log", "exp", "pow")},
    "add": operator.add,
    "sub": operator.sub,
    "mul": _repeated,
    "floordiv": operator.floordiv,
    "slice": _sliced,
    "min": min,
    "max": max,
    "abs": abs,
    "any": any,
    "all": all,
    "list": list,
    "sort": lambda items, reverse=False: items.sort(reverse=reverse),
    "__contains__": operator.contains,
    "__range_length": _length,
    "__derive_index": lambda index, start, step: start + _repeated(index, step),
}
"""For arguments among which there is no tensor, though a list may hold some."""

_ON_ANY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("size", "sym_size"), lambda x, *dim: x.size(*dim) if dim else [*x.shape]),
    **dict.fromkeys(("numel", "sym_numel"), torch.numel),
    **dict.fromkeys(("cpu", "cuda", "data"), lambda x: x),
    **dict.fromkeys(("is_nested", "is_cuda", "requires_grad", "is_grad_enabled"), lambda *_: False),
    **{name: _in_place(getattr(list, name)) for name in ("append", "extend", "insert", "reverse")},
    **dict.fromkeys(("is_autocast_enabled", "is_autocast_cpu_enabled"), lambda *_: False),
    **dict.fromkeys(("device", "type"), lambda *_: "cpu"),
    **dict.fromkeys(("warn", "layout"), lambda *_, **__: None),
    "_set_item": _in_place(operator.setitem),
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "dim": torch.Tensor.dim,
    "dtype": lambda x: torch.ops.prim.dtype(x),
    "format": _formatted,
    "getitem": operator.getitem,
    "is_floating_point": torch.is_floating_point,
    "len": len,
    "pop": list.pop,
    "NumToTensor": lambda n: torch.tensor(n, dtype=torch.float64 if type(n) is float else None),
}
HALVES = {5: 6, 15: 6, torch.float16: torch.float32, torch.bfloat16: torch.float32}
"""By TorchScript's numbers too."""


def call(
    name: str, args: list[Any], kwargs: dict[str, Any], halved: bool, overload: str | None = None
) -> Any:
    """The operation of this name in `aten` or `prim`, if it is among those listed here.

    A model whose weights are `halved` in precision is run in float32.
    """
    is_plain = not overload and not any(isinstance(value, torch.Tensor) for value in args)
    if name in ("getitem", "_set_item", "__contains__") and isinstance(args[0], dict):
        args = [args[0], key_of(args[1]), *args[2:]]
    args = [*map(_bounded, args)]
    if function := _ON_ANY.get(name) or (is_plain and _ON_PLAIN.get(name)):
        return _bounded(function(*args, **kwargs))
    stem = name if name.endswith("__") else name.removesuffix("_")
    # Torch would change a copy of a list.
    if stem not in _KERNELS or (is_plain and stem != name):
        raise UnreadableError(f"the operation {name}")
    if halved and stem == "to":
        args = [args[0], *(HALVES.get(v, v) if type(v) is not bool else v for v in args[1:])]
    if halved and "dtype" in kwargs:
        kwargs = kwargs | {"dtype": HALVES.get(kwargs["dtype"], kwargs["dtype"])}
    _refuse_growth(stem, args)
    kernel = getattr(torch.ops.aten, name)
    if overload and overload not in kernel.overloads():
        raise UnreadableError(f"the operation {name}.{overload}")
    result = (getattr(kernel, overload) if overload else kernel)(*args, **kwargs)
    for tensor in tensors_in(result):
        check_shape(tensor.shape)
    return result


def _bounded(result: Any) -> Any:
    if isinstance(result, list | tuple | str | range):
        _LIST_ENTRIES.check(len(result), "The model")
    if isinstance(result, int) and abs(result) > _LARGEST:
        raise OverflowError("an integer has more than 64 bits")
    return result


def _refuse_growth(name: str, args: list[Any]) -> None:
    """Before torch allocates the result. Of a broadcast or a product, this is an estimate."""
    shapes = [value.shape[::-1] for value in args if isinstance(value, torch.Tensor)]
    if name in _GROWING.split():
        sizes = args[: 1 + len(shapes)] if name.endswith("full") else args
        numbers = [abs(int(n)) for n in tree_leaves(sizes) if type(n) is int]
        own = 1 if name.startswith("new_") or not shapes else math.prod(shapes[0])
        if name == "arange":
            ends = [float(n) for n in args if not isinstance(n, str | None)]
            numbers = [int(max(map(abs, ends[:2])) / abs([*ends, 1, 1][2]))]
        grows = name not in ("pad", "constant_pad_nd") and not name.startswith("upsample")
        check_shape([own * math.prod(filter(None, numbers)) if grows else max(numbers, default=0)])
    elif name in ("cat", "concat", "concatenate", "hstack", "stack"):
        check_shape([sum(tensor.numel() for tensor in tensors_in(args))])
    elif len(shapes) == 2 and name in ("add", "sub", "mul", "div", "outer", "matmul", "bmm", "mm"):
        if name in ("add", "sub", "mul", "div"):
            check_shape(np.broadcast_shapes(*(shape[::-1] for shape in shapes)))
        else:
            check_shape([math.prod(shapes[0][name != "outer" :]), shapes[1][0]])
