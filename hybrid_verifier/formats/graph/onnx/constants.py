"""The ONNX operators that only shapes, lengths, masks and other constants may go through."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import entrywise, folding, tokens
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, constant

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Floor": np.floor,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Xor": np.logical_xor,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


def _folded(function: Callable[..., Any], call: Call) -> Tensor:
    return folding.fold(call.tape, function, *call.inputs)


def _compared(test: Callable[..., Any], call: Call) -> Tensor:
    return tokens.compare(call.tape, test, *call.inputs)


def _unusual(test: Callable[..., Any], call: Call) -> Tensor:
    """What is computed is finite, or else nothing is proved of it."""
    return np.zeros(call[0].shape, bool) if isinstance(call[0], Symbolic) else test(call[0])


def _product(call: Call) -> Tensor:
    axes, keep = tuple(call.integers("axes", 1)) or None, bool(call.get("keepdims", 1))
    x, known = constant(call[0], "operands"), call.tape.build.constant_errors
    result = np.asarray(x.prod(axes, keepdims=keep))
    if x.dtype.kind == "f" and any((a % 1 + known.of(a)).any() for a in (x, result)):
        known.give_up("ReduceProd")
    return result


def _running_sum(call: Call) -> Tensor:
    x, (axis,) = constant(call[0], "operands"), call.integers("axis", 1)
    turn = partial(np.flip, axis=axis if call.get("reverse") else ())
    sums = folding.summed(call.tape, lambda y: turn(turn(y).cumsum(axis)), x)
    return entrywise.subtract(call.tape, sums, x * call.get("exclusive", 0))


def _top(call: Call) -> list[Tensor]:
    """As torch sorts a batch by its lengths."""
    x, axis, (count,) = constant(call[0], "operands"), call.get("axis", -1), call.integers("k", 1)
    call.tape.build.constant_errors.require("TopK", x)
    order = np.argsort(-x if call.get("largest", 1) else x, axis, kind="stable")
    order = order.take(range(count), axis)
    return [np.take_along_axis(x, order, axis), order]


def _one_hot(call: Call) -> Tensor:
    indices, (depth,) = constant(call[0], "indices"), call.integers("depth", 1)
    check_shape((*indices.shape, depth))
    call.tape.build.constant_errors.require("OneHot", indices)
    wrapped = np.where(indices < 0, indices + depth, indices).astype(np.int64)
    hot = np.moveaxis(wrapped[..., None] == np.arange(depth), -1, call.get("axis", -1))
    return np.asarray(constant(call[2], "values")[hot.astype(np.int64)])


def _any_differs(call: Call) -> Tensor:
    """`any(x != value)` over an axis, as `fusion` finds it in Keras's masking."""
    x, value, axes = call[0], constant(call[1], "mask value"), call.integers("axes", 2)
    if not isinstance(x, Symbolic) or tokens.steps_of(call.tape, x) is not None:
        found = tokens.compare(call.tape, np.not_equal, x, value).any(tuple(axes) or None)
    elif len(axes) == 1 and value.size == 1:
        found = tokens.unmasked(call.tape, Symbolic(np.moveaxis(x.ids, axes[0], -1)), value.item())
    else:
        raise ValueError("it masks by more than one frame's features")
    return np.asarray(np.expand_dims(found, axes) if call.get("keepdims", 1) else found)


CONSTANT_OPERATORS: dict[str, Operator] = {
    **{name: partial(_folded, function) for name, function in _FUNCTIONS.items()},
    **{name: partial(_compared, test) for name, test in _TESTS.items()},
    "CumSum": _running_sum,
    "IsInf": partial(_unusual, np.isinf),
    "IsNaN": partial(_unusual, np.isnan),
    "Masking": _any_differs,
    "Mod": lambda call: _folded(np.fmod if call.get("fmod") else np.mod, call),
    "OneHot": _one_hot,
    "ReduceProd": _product,
    "TopK": _top,
}
