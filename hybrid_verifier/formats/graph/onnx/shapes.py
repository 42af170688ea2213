"""The ONNX operators that move entries about, or make tensors from shapes."""

import math
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.formats.graph import folding
from hybrid_verifier.formats.graph.limits import TRIPS, check_shape
from hybrid_verifier.formats.graph.onnx.messages import TensorProto, dtype_of
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, constant, picked, raw
from hybrid_verifier.formats.graph.tokens import compare, embed, steps_of

REALS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def join(tape: Tape, parts: Any, axis: int, new_axis: bool) -> Tensor:
    check_shape([sum(part.size for part in parts)])
    function = np.stack if new_axis else np.concatenate
    return tape.move(lambda *arrays: function(arrays, axis), *parts)


def _constant(call: Call) -> Tensor:
    ((name, value),) = call.node.attributes.items()
    if name not in ("value", "value_int", "value_ints", "value_float", "value_floats"):
        raise ValueError(f"it holds a {name}")
    return np.asarray(value)


def _cast(call: Call) -> Tensor:
    if not isinstance(call[0], Symbolic):
        return folding.cast(call.tape, call[0], dtype_of(call.get("to")))
    if call.get("to") == TensorProto.BOOL:
        return compare(call.tape, np.not_equal, call[0], np.zeros(()))
    if call.get("to") not in REALS and steps_of(call.tape, call[0]) is None:
        raise ValueError("it rounds a computed tensor to integers")
    return call[0]


def _cast_like(call: Call) -> Tensor:
    if isinstance(call[1], Symbolic) or call[1].dtype.kind == "f":
        return call[0] if isinstance(call[0], Symbolic) else call[0].astype(np.float64)
    return folding.cast(call.tape, constant(call[0], "input"), call[1].dtype)


def _reshape(call: Call) -> Tensor:
    keeps = not call.get("allowzero")
    sizes = enumerate(call.integers("shape", 1))
    shape = [call[0].shape[axis] if keeps and not size else size for axis, size in sizes]
    return call.move(lambda x: x.reshape(check_shape(shape)))


def _expand(call: Call) -> Tensor:
    shape = check_shape(np.broadcast_shapes(call[0].shape, call.integers("shape", 1)))
    return call.move(lambda x: np.broadcast_to(x, shape))


def _tile(call: Call) -> Tensor:
    repeats = call.integers("repeats", 1)
    check_shape(size * count for size, count in zip(call[0].shape, repeats, strict=True))
    return call.move(lambda x: np.tile(x, repeats))


def _slice(call: Call) -> Tensor:
    starts, ends = call.integers("starts", 1), call.integers("ends", 2)
    axes = call.integers("axes", 3) or range(len(starts))
    strides = call.integers("steps", 4) or [1] * len(starts)
    x = call[0]
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        x = picked(x, axis, slice(max(start, -x.shape[axis]), end, stride))
    return x


def _gather(call: Call) -> Tensor:
    if isinstance(call[1], Symbolic) and not call.get("axis"):
        return embed(call.tape, call[0], call[1])
    indices, axis, shape = constant(call[1], "indices"), call.get("axis", 0), list(call[0].shape)
    shape[axis] = indices.size
    check_shape(shape)
    return picked(call[0], axis, indices if indices.ndim else indices.item())


def _gather_entries(call: Call) -> Tensor:
    return call.move(lambda x: x[_along(call)])


def _along(call: Call) -> tuple[NDArray[Any], ...]:
    """The index that follows the second input along `axis`, and its own position elsewhere."""
    index = list(np.indices(call[1].shape, sparse=True))
    index[call.get("axis", 0)] = constant(call[1], "indices")
    return tuple(index)


def _gather_nd(call: Call) -> Tensor:
    indices, shared = constant(call[1], "indices"), call.get("batch_dims", 0)
    check_shape((*indices.shape[:-1], *call[0].shape[shared + indices.shape[-1] :]))
    rows = np.indices(indices.shape[:-1], sparse=True)[:shared]
    return call.move(lambda x: x[*rows, *np.moveaxis(indices, -1, 0)])


def _triangle(call: Call) -> Tensor:
    (diagonal,), upper = call.integers("k", 1) or [0], call.get("upper", 1)
    kept = (np.triu if upper else np.tril)(np.ones(call[0].shape[-2:], bool), diagonal)
    return call.tape.move(partial(np.where, kept), call[0], np.zeros((), raw(call[0]).dtype))


def _scatter(call: Call) -> Tensor:
    if call.get("reduction", "none") != "none":
        raise ValueError("it scatters with a reduction")

    def scattered(x: NDArray[Any], updates: NDArray[Any]) -> NDArray[Any]:
        x = x.copy()
        whole = tuple(np.moveaxis(constant(call[1], "indices"), -1, 0))
        x[whole if call.node.operator == "ScatterND" else _along(call)] = updates
        return x

    return call.tape.move(scattered, call[0], call[2])


def _where(call: Call) -> Tensor:
    check_shape(np.broadcast_shapes(*(tensor.shape for tensor in call.inputs)))
    return call.tape.move(partial(np.where, constant(call[0], "condition")), call[1], call[2])


def _split(call: Call) -> list[Tensor]:
    equal = math.ceil(call[0].shape[call.get("axis", 0)] / len(call.node.outputs))
    return _pieces(call, call.integers("split", 1) or equal)


def _split_to_sequence(call: Call) -> tuple[Tensor, ...]:
    parts = _pieces(call, 1 if call[1] is None else constant(call[1], "split").tolist())
    if call[1] is None and not call.get("keepdims", 1):
        parts = [picked(part, call.get("axis", 0), 0) for part in parts]
    return tuple(parts)


def _pieces(call: Call, sizes: list[int] | int) -> list[Tensor]:
    """Of the given sizes, or of one size for all but the last."""
    length = call[0].shape[axis := call.get("axis", 0)]
    TRIPS.check(len(sizes) if isinstance(sizes, list) else length // sizes, "The model")
    edges = (
        [0, *accumulate(sizes)] if isinstance(sizes, list) else [*range(0, length, sizes), length]
    )
    if edges[-1] != length or edges != sorted(edges):
        raise ValueError(f"its parts do not add up to {length}")
    return [picked(call[0], axis, slice(*ends)) for ends in pairwise(edges)]


def _insert(call: Call) -> tuple[Tensor, ...]:
    (position,) = call.integers("position", 2) or [len(call[0])]
    return (*call[0][:position], call[1], *call[0][position:])


def _reverse_sequence(call: Call) -> Tensor:
    lengths, axis = constant(call[1], "sequence_lens"), call.get("time_axis", 0)
    steps = np.arange(call[0].shape[axis])[:, None]
    turned, rows = np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))
    return call.move(lambda x: x.swapaxes(0, axis)[turned, rows].swapaxes(0, axis))


def _range(call: Call) -> Tensor:
    start, limit, delta = (constant(tensor, "limits").item() for tensor in call.inputs)
    check_shape([math.ceil((limit - start) / delta)])
    call.tape.build.constant_errors.require("Range", [start, limit, delta])
    folding.spaced(call.tape, values := np.arange(start, limit, delta), len(values) + 2)
    return values


def _filled(call: Call) -> Tensor:
    return np.full(check_shape(call.integers("shape", 0)), call.get("value", np.zeros(1)).item())


MOVES: dict[str, Operator] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": lambda call: join(call.tape, call.inputs, call.get("axis"), False),
    "Expand": _expand,
    "Flatten": lambda c: c.move(lambda x: x.reshape(math.prod(x.shape[: c.get("axis", 1)]), -1)),
    "Gather": _gather,
    "Identity": lambda call: call[0],
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda call: call.move(lambda x: x.squeeze(tuple(call.integers("axes", 1)) or None)),
    "Tile": _tile,
    "Transpose": lambda call: call.move(lambda x: x.transpose(call.get("perm"))),
    "Unsqueeze": lambda call: call.move(lambda x: np.expand_dims(x, call.integers("axes", 1))),
}
"""These pass on the entries of their data, and nothing else."""

SHAPE_OPERATORS: dict[str, Operator] = MOVES | {
    "ConcatFromSequence": lambda c: join(c.tape, c[0], c.get("axis"), bool(c.get("new_axis"))),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "GatherElements": _gather_entries,
    "GatherND": _gather_nd,
    "Range": _range,
    "ReverseSequence": _reverse_sequence,
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], _scatter),
    "SequenceAt": lambda call: call[0][call.integers("position", 1)[0]],
    "SequenceConstruct": lambda call: tuple(call.inputs),
    "SequenceEmpty": lambda call: (),
    "SequenceInsert": _insert,
    "SequenceLength": lambda call: np.array(len(call[0])),
    "Shape": lambda c: np.array(c[0].shape[c.get("start") : c.get("end")], np.int64),
    "Size": lambda call: np.array(call[0].size),
    "SplitToSequence": _split_to_sequence,
    "Trilu": _triangle,
    "Where": _where,
}
