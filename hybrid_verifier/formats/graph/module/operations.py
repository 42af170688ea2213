"""Torch's operations on computed tensors. Arguments are named as in ATen, and the first is `x`."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import attention, entrywise, layers, products
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, constant
from hybrid_verifier.formats.pytorch.spelling import activation_of, name_of
from hybrid_verifier.network.network import Squashing

Arguments = SimpleNamespace
Operation = Callable[[Tape, Arguments], Any]
"""Returns its one output, or a list of several."""

MOVES = frozenset(
    {"cat", "copy", "flip", "gather", "index", "index_select", "repeat", "roll", "stack"}
)
"""These only pick and arrange entries, so torch itself can apply them to ids."""

_ACTIVATIONS = (
    "elu",
    "gelu",
    "hardsigmoid",
    "leaky_relu",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
)

WITH_INDICES = frozenset({"adaptive_max_pool1d", "max"})
"""These also return where each maximum lies."""


def _real(given: Any) -> Tensor:
    return given if isinstance(given, Symbolic) else np.asarray(given, np.float64)


def _times(tape: Tape, *factors: Any) -> Tensor:
    result, *others = map(_real, factors)
    for factor in others:
        result = entrywise.multiply(tape, result, factor)
    return result


def _add(tape: Tape, a: Arguments) -> Tensor:
    return entrywise.add(tape, _real(a.x), _times(tape, a.other, a.alpha))


def _subtract(tape: Tape, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return entrywise.subtract(tape, _real(x), _times(tape, other, alpha))


def _divide(tape: Tape, a: Arguments) -> Tensor:
    if getattr(a, "rounding_mode", None):
        raise ValueError("it rounds a computed tensor")
    return entrywise.divide(tape, _real(a.x), _real(a.other))


def _add_product(tape: Tape, a: Arguments) -> Tensor:
    return entrywise.add(tape, _real(a.x), _times(tape, a.tensor1, a.tensor2, a.value))


def _interpolate(tape: Tape, a: Arguments) -> Tensor:
    return entrywise.add(tape, a.x, _times(tape, a.weight, _subtract(tape, a.end, a.x)))


def _linear(tape: Tape, a: Arguments) -> Tensor:
    product = products.matmul(tape, a.x, constant(a.weight, "weights").T)
    return product if a.bias is None else entrywise.add(tape, product, a.bias)


def _add_matmul(tape: Tape, a: Arguments) -> Tensor:
    product = _times(tape, products.matmul(tape, a.mat1, a.mat2), a.alpha)
    return entrywise.add(tape, product, _times(tape, a.x, a.beta))


def _matmul(other: str) -> Operation:
    return lambda tape, a: products.matmul(tape, a.x, getattr(a, other))


def _activate(name: str, tape: Tape, a: Arguments) -> Tensor:
    activation = activation_of(name_of(name, vars(a)))
    assert activation
    return entrywise.activate(tape, activation, a.x)


def _clamp(tape: Tape, x: Tensor, *limits: Any) -> Tensor:
    low, high = (None if limit is None else _real(limit) for limit in limits)
    return entrywise.clamp(tape, x, low, high)


def _total(tape: Tape, a: Arguments, mean: bool) -> Tensor:
    axes, keep = getattr(a, "dim", None) or [], getattr(a, "keepdim", False)
    return layers.total(tape, a.x, axes, keep, mean)


def _max(tape: Tape, a: Arguments) -> Tensor:
    if not hasattr(a, "dim"):
        raise ValueError("only a maximum along an axis is supported")
    return layers.maximum(tape, a.x, [a.dim], a.keepdim)


def _pool(tape: Tape, a: Arguments, mean: bool) -> Tensor:
    if a.output_size != [1]:
        raise ValueError("only pooling to a single step is supported")
    if mean:
        return layers.total(tape, a.x, [-1], True, mean)
    return layers.maximum(tape, a.x, [-1], True)


def _batch_norm(tape: Tape, a: Arguments) -> Tensor:
    gain = np.ones(1) if a.weight is None else a.weight
    offset = np.zeros(1) if a.bias is None else a.bias
    return layers.batch_norm(tape, a.x, [gain, offset, a.running_mean, a.running_var], a.eps)


def _softmax(name: Squashing) -> Operation:
    return lambda tape, a: attention.softmax(tape, a.x, a.dim, name)


def _choose(tape: Tape, condition: Tensor, chosen: Any, other: Any) -> Tensor:
    where = partial(np.where, constant(condition, "condition"))
    return tape.move(where, _real(chosen), _real(other))


OPERATIONS: dict[str, Operation] = {
    **{name: partial(_activate, name) for name in _ACTIVATIONS},
    "_to_copy": lambda tape, a: a.x,
    "adaptive_avg_pool1d": partial(_pool, mean=True),
    "adaptive_max_pool1d": partial(_pool, mean=False),
    "add": _add,
    "addcmul": _add_product,
    "addmm": _add_matmul,
    "amax": lambda tape, a: layers.maximum(tape, a.x, a.dim, a.keepdim),
    "batch_norm": _batch_norm,
    "bmm": _matmul("mat2"),
    "clamp": lambda tape, a: _clamp(tape, a.x, a.min, a.max),
    "clamp_max": lambda tape, a: _clamp(tape, a.x, None, a.max),
    "clamp_min": lambda tape, a: _clamp(tape, a.x, a.min, None),
    "clone": lambda tape, a: a.x,
    "div": _divide,
    "dot": _matmul("tensor"),
    "hardtanh": lambda tape, a: _clamp(tape, a.x, a.min_val, a.max_val),
    "lerp": _interpolate,
    "linear": _linear,
    "log": lambda tape, a: attention.logarithm(tape, a.x),
    "log_softmax": _softmax("log_softmax"),
    "masked_fill": lambda tape, a: _choose(tape, a.mask, a.value, a.x),
    "matmul": _matmul("other"),
    "max": _max,
    "mean": partial(_total, mean=True),
    "mm": _matmul("mat2"),
    "mul": lambda tape, a: _times(tape, a.x, a.other),
    "mv": _matmul("vec"),
    "neg": lambda tape, a: entrywise.negate(tape, a.x),
    "rsub": lambda tape, a: _subtract(tape, a.other, a.x, a.alpha),
    "softmax": _softmax("softmax"),
    "sub": lambda tape, a: _subtract(tape, a.x, a.other, a.alpha),
    "sum": partial(_total, mean=False),
    "where": lambda tape, a: _choose(tape, a.condition, a.x, a.other),
}
