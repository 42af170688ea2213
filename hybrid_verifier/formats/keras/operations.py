"""Plain operations between layers: those of `keras.ops`, and TensorFlow's in Keras 2."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hybrid_verifier.formats.graph import attention, entrywise, folding, layers, products, tokens
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, constant, picked, raw
from hybrid_verifier.formats.keras.basic import unmasked
from hybrid_verifier.formats.keras.call import LayerCall, LayerReader, Value
from hybrid_verifier.formats.keras.merging import merged
from hybrid_verifier.formats.keras.wiring import mapped
from hybrid_verifier.network import activations

_REALS = ("float32", "float64")


def reader_of(kind: str) -> LayerReader | None:
    """`ops.TrueDivide` and `tf.math.truediv` are the same."""
    if not kind.startswith(("ops.", "tf.")):
        return None
    return _READERS.get(re.sub("^reduce_|_", "", kind.rpartition(".")[2]).lower())


def _second(call: LayerCall) -> Tensor:
    return call.tensor(call.argument(1, "x2", "y", "b"))


def _whole(call: LayerCall, position: int | None, *names: str, default: Any = None) -> Any:
    """An argument of whole numbers, which may have been worked out from shapes."""
    given = call.argument(position, *names, default=default)
    return mapped(given, Value, lambda v: constant(v.tensor, names[0]).astype(int).tolist())


def _unary(operation: Callable[[Tape, Tensor], Tensor]) -> LayerReader:
    return lambda call: operation(call.tape, call.x)


def _binary(operation: Callable[[Tape, Tensor, Tensor], Tensor]) -> LayerReader:
    return lambda call: operation(call.tape, call.x, _second(call))


def _activation(function: activations.Activation) -> LayerReader:
    return lambda call: entrywise.activate(call.tape, function, call.x)


def _power(exponent: float) -> LayerReader:
    return lambda call: entrywise.power(call.tape, call.x, exponent)


def _comparison(test: Callable[[Any, Any], Any]) -> LayerReader:
    return lambda call: tokens.compare(call.tape, test, call.x, _second(call))


def _logical(function: Callable[[Any, Any], Any]) -> LayerReader:
    return lambda call: folding.fold(call.tape, function, call.x, _second(call))


def _reduction(reduced: Callable[[Tape, Tensor, list[int], bool], Tensor]) -> LayerReader:
    def read(call: LayerCall) -> Tensor:
        axes = list(normalize_axis_tuple(_whole(call, 1, "axis", default=0), call.x.ndim))
        if 0 in axes or not axes:
            raise call.layer.refusal("mixes the sequences of a batch", "give it another axis")
        return reduced(call.tape, call.x, axes, bool(call.argument(2, "keepdims")))

    return read


def _of_flags(function: Callable[..., Any]) -> LayerReader:
    return _reduction(lambda _, x, axes, keep: function(constant(x, "mask"), (*axes,), None, keep))


def _unmasked(call: LayerCall) -> Tensor:
    """Only of whole vectors. The second argument is the mask value."""
    if call.argument(None, "axis") not in (-1, [-1], call.x.ndim - 1, [call.x.ndim - 1]):
        raise ValueError("what the model does then depends on the input's values")
    mask = unmasked(call, call.argument(1))
    return mask[..., None] if call.argument(None, "keepdims") else mask


def _arranged(function: Callable[..., Any], *names: str) -> LayerReader:
    def read(call: LayerCall) -> Tensor:
        how = _whole(call, 1, *names)
        return call.move(lambda y: function(y, tuple(how) if isinstance(how, list) else how))

    return read


def _tile(call: LayerCall) -> Tensor:
    times = _whole(call, 1, "repeats", "multiples")
    check_shape([*times, call.x.size])
    return call.move(lambda y: np.tile(y, times))


def _broadcast(call: LayerCall) -> Tensor:
    """An axis of any size is saved as None."""
    shape = [size or 1 for size in _whole(call, 1, "shape")]
    whole = check_shape(np.broadcast_shapes(call.x.shape, shape))
    return call.move(lambda y: np.broadcast_to(y, whole))


def _repeat(call: LayerCall) -> Tensor:
    times, axis = int(_whole(call, 1, "repeats")), int(_whole(call, 2, "axis"))
    check_shape((call.x.size, times))
    return picked(call.x, axis, np.arange(call.x.shape[axis]).repeat(times))


def _item(call: LayerCall) -> Tensor:
    key = _whole(call, 1, "key", "slice_spec")
    return call.move(lambda y: y[tuple(key) if isinstance(key, list) else key])


def _concatenate(call: LayerCall) -> Tensor:
    parts = [value.tensor for value in call.values]
    return merged(call, "Concatenate", parts, _whole(call, 1, "axis", default=0))


def _stack(call: LayerCall) -> Tensor:
    axis = _whole(call, 1, "axis", default=0)
    parts = [call.move(lambda y: np.expand_dims(y, axis), value.tensor) for value in call.values]
    return merged(call, "Concatenate", parts, axis)


def _split(call: LayerCall) -> list[Value]:
    """Keras gives the places to cut at, and TensorFlow the sizes."""
    cuts = _whole(call, 1, "indices_or_sections", "num_or_size_splits")
    axis = _whole(call, 2, "axis", default=0)
    if isinstance(cuts, list) and call.layer.kind.startswith("tf."):
        rest = call.x.shape[axis] - sum(cuts) - 1
        cuts = np.cumsum([rest if size == -1 else size for size in cuts[:-1]])
    return [Value(picked(call.x, axis, k)) for k in np.split(np.arange(call.x.shape[axis]), cuts)]


def _matmul(call: LayerCall) -> Tensor:
    a, b = (
        call.move(lambda y: y.swapaxes(-1, -2), x) if call.argument(None, f"transpose_{k}") else x
        for k, x in (("a", call.x), ("b", _second(call)))
    )
    return products.matmul(call.tape, a, b)


def _cast(call: LayerCall) -> Tensor:
    x, dtype = call.x, call.argument(1, "dtype", default="float32")
    if call.own_mask is not None:
        problem = "casts a masked tensor, whose mask passes only if its type stays"
        raise call.layer.refusal(problem, "leave the cast out")
    if not isinstance(x, Symbolic):
        return folding.cast(call.tape, x, dtype)
    if dtype not in _REALS and tokens.steps_of(call.tape, x) is None:
        raise ValueError(f"it rounds a computed tensor to {dtype}")
    return x if dtype != "bool" else tokens.compare(call.tape, np.not_equal, x, np.zeros(()))


def _filled(value: int) -> LayerReader:
    def read(call: LayerCall) -> Tensor:
        dtype = bool if call.argument(1, "dtype") == "bool" else np.float64
        return np.full(call.x.shape, value, dtype)

    return read


def _clip(call: LayerCall) -> Tensor:
    low = call.tensor(call.argument(1, "x_min", "clip_value_min"))
    high = call.tensor(call.argument(2, "x_max", "clip_value_max"))
    return entrywise.clamp(call.tape, call.x, low, high)


_BY_NAMES: dict[str, LayerReader] = {
    "add addv2": _binary(entrywise.add),
    "subtract": _binary(entrywise.subtract),
    "multiply": _binary(entrywise.multiply),
    "divide truedivide truediv": _binary(entrywise.divide),
    "power pow": _binary(entrywise.power),
    "maximum": lambda call: merged(call, "Maximum", [call.x, _second(call)]),
    "minimum": lambda call: merged(call, "Minimum", [call.x, _second(call)]),
    "matmul": _matmul,
    "negative": _unary(entrywise.negate),
    "abs absolute": _unary(entrywise.absolute),
    "exp": _unary(entrywise.exponential),
    "square": _power(2),
    "sqrt": _power(0.5),
    "rsqrt": _power(-0.5),
    "clip clipbyvalue": _clip,
    "relu": _activation(activations.RELU),
    "tanh": _activation(activations.TANH),
    "sigmoid": _activation(activations.SIGMOID),
    "softplus": _activation(activations.SOFTPLUS),
    "silu swish": _activation(activations.SILU),
    "softmax": lambda call: attention.softmax(
        call.tape, call.x, _whole(call, 1, "axis", default=-1), "softmax"
    ),
    "sum": _reduction(lambda tape, x, axes, keep: layers.total(tape, x, axes, keep, False)),
    "mean": _reduction(lambda tape, x, axes, keep: layers.total(tape, x, axes, keep, True)),
    "max amax": _reduction(layers.maximum),
    "min amin": _reduction(layers.minimum),
    "getitem": _item,
    "reshape": _arranged(np.reshape, "newshape", "shape"),
    "transpose": _arranged(np.transpose, "axes", "perm"),
    "expanddims": _arranged(np.expand_dims, "axis"),
    "squeeze": _arranged(
        lambda y, axis: y[0].squeeze()[None] if axis is None else y.squeeze(axis), "axis"
    ),
    "flip reverse": _arranged(np.flip, "axis"),
    "tile": _tile,
    "broadcastto": _broadcast,
    "repeat": _repeat,
    "concatenate concat": _concatenate,
    "stack": _stack,
    "split": _split,
    "shape": lambda call: np.array(raw(call.x).shape),
    "cast converttotensor": _cast,
    "identity stopgradient": lambda call: call.x,
    "oneslike": _filled(1),
    "zeroslike": _filled(0),
    "equal": _comparison(np.equal),
    "notequal": _comparison(np.not_equal),
    "logicaland": _logical(np.logical_and),
    "logicalor": _logical(np.logical_or),
    "logicalnot": lambda call: folding.fold(call.tape, np.logical_not, call.x),
    "any": _of_flags(np.any),
    "all": _of_flags(np.all),
    "unmasked": _unmasked,
}
_READERS = {name: read for names, read in _BY_NAMES.items() for name in names.split()}
