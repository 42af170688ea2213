"""Keras's layers that merge tensors, and what each release does with their masks."""

from functools import partial, reduce

import numpy as np

from hybrid_verifier.formats.graph import entrywise, layers
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.products import matmul
from hybrid_verifier.formats.graph.spelt import normalised
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, by_row
from hybrid_verifier.formats.keras.call import LayerCall, Value
from hybrid_verifier.network.norms import UnitNorm

UNITED = (3, 4)
"""From this release on, a step counts if it does in any input, and in Keras 2 if in all.

Between the two, a layer that is given a list of tensors drops their masks.
"""


def merge(call: LayerCall) -> Value:
    values, kind, united = call.values, call.layer.kind, call.layer.version >= UNITED
    rank = max(value.tensor.ndim for value in values)
    parts = [
        call.move(lambda y: np.expand_dims(y, tuple(range(1, 1 + rank - y.ndim))), value.tensor)
        for value in values
    ]
    masks = [value.mask for value in values if value.mask is not None]
    if not masks or (3,) < call.layer.version < UNITED:
        return Value(merged(call, kind, parts))
    if not united:
        return Value(merged(call, kind, parts), reduce(np.logical_and, masks))
    mask = reduce(np.logical_or, masks) if len(masks) == len(values) else None
    if kind in ("Maximum", "Minimum"):
        raise call.layer.refusal("is given masked steps", "merge them with Add or Concatenate")
    if kind != "Multiply":
        return Value(merged(call, kind, parts), mask)
    # A masked factor is left out.
    factors = [
        part if value.mask is None else call.where(value.mask[..., None], part, 1.0)
        for part, value in zip(parts, values, strict=True)
    ]
    product = merged(call, kind, factors)
    return Value(product if mask is None else call.where(mask[..., None], product), mask)


def concatenate(call: LayerCall) -> Value:
    values, axis = call.values, call.config["axis"]
    joined = merged(call, "Concatenate", [value.tensor for value in values], axis)
    if all(value.mask is None for value in values) or (3,) < call.layer.version < UNITED:
        return Value(joined)
    masks = [
        np.broadcast_to(True if value.mask is None else value.mask[..., None], value.tensor.shape)
        for value in values
    ]
    counts = np.any if call.layer.version >= UNITED else np.all
    return Value(joined, counts(np.concatenate(masks, axis), axis=-1))


def merged(call: LayerCall, kind: str, parts: list[Tensor], axis: int = -1) -> Tensor:
    """As the layer of that kind does it, without masks."""
    tape = call.tape
    check_shape([sum(part.size for part in parts)])
    match kind:
        case "Concatenate":
            return tape.move(lambda *arrays: np.concatenate(arrays, axis), *parts)
        case "Maximum" | "Minimum":
            check_shape((len(parts), *np.broadcast_shapes(*(part.shape for part in parts))))
            stacked = tape.move(lambda *arrays: np.stack(np.broadcast_arrays(*arrays)), *parts)
            extreme = layers.maximum if kind == "Maximum" else layers.minimum
            return extreme(tape, stacked, [0], False)
        case "Multiply":
            return reduce(partial(entrywise.multiply, tape), parts)
        case "Subtract":
            return entrywise.subtract(tape, *parts)
    tape.describe("mean" if kind == "Average" else "sum")
    total = reduce(partial(entrywise.add, tape), parts)
    return entrywise.divide(tape, total, np.array(float(len(parts) if kind == "Average" else 1)))


def dot(call: LayerCall) -> Tensor:
    """Sums the products along one axis of each tensor. Their other axes follow one another."""
    pairs = zip(call.values, np.broadcast_to(call.config["axes"], 2).tolist(), strict=True)
    a, b = (_along(call, value.tensor, axis) for value, axis in pairs)
    rows = call.move(lambda y: y.reshape(len(y), -1, y.shape[-1]), a)
    columns = call.move(lambda y: y.reshape(len(y), -1, y.shape[-1]).swapaxes(1, 2), b)
    shape = (*a.shape[1:-1], *b.shape[1:-1]) or (1,)
    return call.move(lambda y: y.reshape(len(y), *shape), matmul(call.tape, rows, columns))


def _along(call: LayerCall, x: Tensor, axis: int) -> Tensor:
    x = call.move(lambda y: np.moveaxis(y, axis, -1), x)
    if not call.config.get("normalize"):
        return x
    norm = UnitNorm(call.tape.layer, 1e-12 if call.layer.version[0] == 2 else 1e-14)
    return Symbolic(by_row(partial(normalised, call.tape, norm), call.tape, call.tape.ids(x)))
