"""Torch's operations on computed tensors. Arguments are named as in ATen, and the first is `x`."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import attention, entrywise, layers, products
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, constant, picked
from hybrid_verifier.formats.pytorch.spelling import activation_of, name_of
from hybrid_verifier.network.network import Squashing

Arguments = SimpleNamespace
Operation = Callable[[Tape, Arguments], Any]
"""Returns its one output, or a list of several. Any that torch gives after those are unknown."""

MOVES = frozenset(
    {"cat", "copy", "flip", "gather", "index", "index_select", "repeat", "roll", "stack"}
    | {"_pack_padded_sequence", "im2col", "index_copy", "index_put", "scatter", "take"}
    | {"select_scatter", "slice_scatter", "upsample_nearest1d", "upsample_nearest2d"}
    | {f"{how}_pad{axes}d" for how in ("reflection", "replication") for axes in (1, 2)}
)
"""These only pick and arrange entries, so torch itself can apply them to ids."""

_ACTIVATIONS = (
    "gelu",
    "hardsigmoid",
    "leaky_relu",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
)


def _real(given: Any) -> Tensor:
    return given if isinstance(given, Symbolic) else np.asarray(given, np.float64)


def _times(tape: Tape, *factors: Any) -> Tensor:
    result = _real(factors[0])
    for factor in factors[1:]:
        if not (isinstance(factor, int | float) and factor == 1):
            result = entrywise.multiply(tape, result, _real(factor))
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
    factors = (a.mat1, a.mat2) if hasattr(a, "mat1") else (a.batch1, a.batch2)
    product = _times(tape, products.matmul(tape, *factors), a.alpha)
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


def _extreme(tape: Tape, a: Arguments, largest: bool) -> Tensor:
    """Along axes, or of two tensors."""
    x, axes = a.x, np.ravel(getattr(a, "dim", [])).tolist()
    if hasattr(a, "other"):
        for given, limit in ((x, a.other), (a.other, x)):
            if not isinstance(limit, Symbolic) and np.unique(limit).size == 1:
                edges = (limit.flat[0], None) if largest else (None, limit.flat[0])
                shape = np.broadcast_shapes(given.shape, limit.shape)
                return tape.move(partial(np.broadcast_to, shape=shape), _clamp(tape, given, *edges))
        x = tape.move(lambda *both: np.stack(np.broadcast_arrays(*both)), _real(x), _real(a.other))
        axes = [0]
    reduce = layers.maximum if largest else layers.minimum
    return reduce(tape, x, axes, getattr(a, "keepdim", False))


def _running_sum(tape: Tape, a: Arguments) -> Tensor:
    rows = (picked(a.x, a.dim, k) for k in range(a.x.shape[a.dim]))
    sums = accumulate(rows, partial(entrywise.add, tape))
    return tape.move(lambda *each: np.stack(each, a.dim), *sums)


def _power(exponent: float) -> Operation:
    return lambda tape, a: entrywise.power(tape, a.x, exponent)


def _squared_error(tape: Tape, a: Arguments) -> Tensor:
    squares = entrywise.power(tape, _subtract(tape, a.x, a.target), 2)
    return layers.total(tape, squares, [], False, a.reduction == 1) if a.reduction else squares


def _plain(name: str, tape: Tape, x: Tensor) -> Tensor:
    return entrywise.activate(tape, activation_of(name), x)


def _elu(tape: Tape, a: Arguments) -> Tensor:
    """SELU and CELU too."""
    if getattr(a, "input_scale", 1) != 1 or not hasattr(a, "scale"):
        inner = getattr(a, "input_scale", 1 / a.alpha)
        if inner <= 0:
            raise ValueError("its alpha is negative")
        scaled = _plain(f"elu:{a.alpha * inner}", tape, _times(tape, a.x, inner))
        return _times(tape, scaled, getattr(a, "scale", 1) / inner)
    return _times(tape, _plain(f"elu:{a.alpha}", tape, a.x), a.scale)


def _gated(tape: Tape, a: Arguments) -> Tensor:
    half = a.x.shape[a.dim] // 2
    values, gates = (picked(a.x, a.dim, part) for part in (slice(half), slice(half, None)))
    return _times(tape, values, _plain("sigmoid", tape, gates))


def _attention(tape: Tape, a: Arguments) -> Tensor:
    if a.dropout_p:
        raise ValueError("it stays in training mode after eval()")
    key, value = a.key, a.value
    if a.enable_gqa:
        shared = partial(np.repeat, repeats=a.query.shape[-3] // key.shape[-3], axis=-3)
        key, value = tape.move(shared, key), tape.move(shared, value)
    scores = products.matmul(tape, a.query, tape.move(lambda k: k.swapaxes(-1, -2), key))
    scores = _times(tape, scores, key.shape[-1] ** -0.5 if a.scale is None else a.scale)
    mask = np.tril(np.ones(scores.shape[-2:], bool)) if a.is_causal else a.attn_mask
    if isinstance(mask, np.ndarray) and mask.dtype == bool:
        scores = _choose(tape, mask, scores, -np.inf)
    elif mask is not None:
        scores = entrywise.add(tape, scores, mask)
    return products.matmul(tape, attention.softmax(tape, scores, -1, "softmax"), value)


def _triangle(tape: Tape, a: Arguments, keep: Callable[..., Any]) -> Tensor:
    return _choose(tape, keep(np.ones(a.x.shape[-2:], bool), a.diagonal), a.x, 0)


def _softmax(name: Squashing) -> Operation:
    return lambda tape, a: attention.softmax(tape, a.x, a.dim, name)


def _choose(tape: Tape, condition: Tensor, chosen: Any, other: Any) -> Tensor:
    where = partial(np.where, constant(condition, "condition"))
    return tape.move(where, _real(chosen), _real(other))


OPERATIONS: dict[str, Operation] = {
    **{name: partial(_activate, name) for name in _ACTIVATIONS},
    "_to_copy": lambda tape, a: a.x,
    **dict.fromkeys(("amax", "max", "maximum"), partial(_extreme, largest=True)),
    **dict.fromkeys(("amin", "min", "minimum"), partial(_extreme, largest=False)),
    **dict.fromkeys(("softmax", "_softmax", "_safe_softmax"), _softmax("softmax")),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _softmax("log_softmax")),
    "_prelu_kernel": lambda tape, a: entrywise.prelu(tape, a.x, a.weight),
    "abs": lambda tape, a: entrywise.absolute(tape, a.x),
    "add": _add,
    "addcmul": _add_product,
    "addmm": _add_matmul,
    "baddbmm": _add_matmul,
    "bmm": _matmul("mat2"),
    "celu": _elu,
    "clamp": lambda tape, a: _clamp(tape, a.x, a.min, a.max),
    "clamp_max": lambda tape, a: _clamp(tape, a.x, None, a.max),
    "clamp_min": lambda tape, a: _clamp(tape, a.x, a.min, None),
    "clone": lambda tape, a: a.x,
    "cumsum": _running_sum,
    "div": _divide,
    "dot": _matmul("tensor"),
    "elu": _elu,
    "exp": lambda tape, a: entrywise.exponential(tape, a.x),
    "glu": _gated,
    "hardswish": lambda tape, a: _times(tape, a.x, _plain("hard_sigmoid", tape, a.x)),
    "hardtanh": lambda tape, a: _clamp(tape, a.x, a.min_val, a.max_val),
    "lerp": _interpolate,
    "linear": _linear,
    "log": lambda tape, a: attention.logarithm(tape, a.x),
    "log_sigmoid": lambda tape, a: _times(
        tape, _plain("softplus", tape, _times(tape, a.x, -1)), -1
    ),
    "masked_fill": lambda tape, a: _choose(tape, a.mask, a.value, a.x),
    "matmul": _matmul("other"),
    "mean": partial(_total, mean=True),
    "mish": lambda tape, a: _times(tape, a.x, _plain("tanh", tape, _plain("softplus", tape, a.x))),
    "mm": _matmul("mat2"),
    "mse_loss": _squared_error,
    "mul": lambda tape, a: _times(tape, a.x, a.other),
    "mv": _matmul("vec"),
    "neg": lambda tape, a: entrywise.negate(tape, a.x),
    "pow": lambda tape, a: entrywise.power(tape, _real(a.x), a.exponent),
    "reciprocal": _power(-1),
    "rsqrt": _power(-0.5),
    "rsub": lambda tape, a: _subtract(tape, a.other, a.x, a.alpha),
    "scaled_dot_product_attention": _attention,
    "sqrt": _power(0.5),
    "sub": lambda tape, a: _subtract(tape, a.x, a.other, a.alpha),
    "sum": partial(_total, mean=False),
    "tril": partial(_triangle, keep=np.tril),
    "triu": partial(_triangle, keep=np.triu),
    "where": lambda tape, a: _choose(tape, a.condition, a.x, a.other),
}
