"""Operations that mix a tensor's entries: dense layers, pooling, batch norm, cells and softmax."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.entrywise import add, by_vector, divide, fold, multiply, subtract
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import (
    FINAL_STATE,
    Kind,
    Origin,
    Symbolic,
    Tape,
    Tensor,
    constant,
    raw,
    runs,
)
from hybrid_verifier.network.cells import Cell
from hybrid_verifier.network.layers import Maximum
from hybrid_verifier.network.network import Squashing


def matmul(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. Two constants stay apart in the program too, as their product would round."""
    if isinstance(b, Symbolic):
        if isinstance(a, Symbolic):
            raise ValueError("it is a matrix product of two computed tensors, as in attention")
        if b.ndim == 1 or a.ndim == 1:
            return matmul(tape, _transposed(tape, b), _transposed(tape, a))
        return _transposed(tape, matmul(tape, _transposed(tape, b), _transposed(tape, a)))
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if b.ndim == 1:
        return tape.move(lambda y: y[..., 0], matmul(tape, a, b[:, None]))
    if a.ndim == 1:
        return tape.move(lambda y: y[..., 0, :], matmul(tape, tape.move(np.atleast_2d, a), b))
    weight = b[(0,) * (b.ndim - 2)]
    if b.ndim > 2 and not (b == weight).all():
        raise ValueError("it multiplies by a stack of different matrices")
    rows = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2])
    shape = check_shape((*rows, weight.shape[1]))
    if not isinstance(a, Symbolic) and not a.any():
        return np.zeros(shape)
    ids = _by_row(_dense(tape, np.asarray(weight, np.float64).T), tape, tape.ids(a))
    tape.describe(f"dense, {weight.shape[0]} to {weight.shape[1]}")
    return Symbolic(np.broadcast_to(ids, shape))


def total(tape: Tape, a: Tensor, axes: Sequence[int], keep: bool, mean: bool) -> Tensor:
    """The sum or the mean over `axes`, or over all if there are none."""

    def of_rows(ids: Integers) -> Tensor:
        count = len(ids)
        while len(ids) > 1:
            paired = len(ids) // 2 * 2
            sums = add(tape, Symbolic(ids[:paired:2]), Symbolic(ids[1:paired:2]))
            ids = np.concatenate([raw(sums), ids[paired:]])
        tape.describe("mean" if mean else "sum")
        return divide(tape, Symbolic(ids), np.array(float(count))) if mean else Symbolic(ids)

    return _reduced(np.mean if mean else np.sum, of_rows, a, axes, keep)


def maximum(tape: Tape, a: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """The largest entry over `axes`, or over all if there are none."""

    def of_vectors(*rows: Integers) -> Integers:
        tape.budget.spend(operations=len(rows))
        (largest,) = Maximum(tape.layer)(tape.build, [tape.stored(row) for row in rows])
        tape.describe("maximum")
        return tape.add(largest, tape.origin(rows, Kind.HIDDEN))

    return _reduced(np.max, lambda ids: by_vector(of_vectors, *map(Symbolic, ids)), a, axes, keep)


def _reduced(
    of_constant: Callable[..., Any],
    of_rows: Callable[[Integers], Tensor],
    a: Tensor,
    axes: Sequence[int],
    keep: bool,
) -> Tensor:
    """`of_rows` makes one row of `[rows, entries]` ids, whose first axis runs through `axes`."""
    chosen = normalize_axis_tuple(axes, a.ndim) or tuple(range(a.ndim))
    if not isinstance(a, Symbolic):
        return np.asarray(of_constant(a, chosen, keepdims=keep))
    ids = np.moveaxis(a.ids, chosen, range(len(chosen)))
    rest = ids.shape[len(chosen) :]
    result = raw(of_rows(ids.reshape(-1, math.prod(rest)))).reshape(rest)
    return Symbolic(np.expand_dims(result, chosen) if keep else result)


def batch_norm(tape: Tape, a: Tensor, statistics: Sequence[Tensor], epsilon: float) -> Tensor:
    """Normalises axis 1 with the stored gain, offset, mean and variance, in that order."""
    gain, offset, mean, variance = (
        constant(numbers, "statistics").reshape(-1, *[1] * (a.ndim - 2)) for numbers in statistics
    )
    tape.describe("batch norm")
    factors = gain / np.sqrt(variance + epsilon)
    return add(tape, multiply(tape, subtract(tape, a, mean), factors), offset)


def softmax(tape: Tape, a: Tensor, axis: int, name: Squashing) -> Tensor:
    """Nothing can read the result: it can only be the model's output."""
    if a.shape[axis] < 2:
        raise ValueError("it is a softmax over a single number, which is constant")
    logits = np.moveaxis(tape.ids(a), axis, -1)
    ids = _by_row(lambda row: tape.add_softmax(name, row), tape, logits)
    return Symbolic(np.moveaxis(ids, -1, axis))


def logarithm(tape: Tape, a: Tensor) -> Tensor:
    """Of a constant, or of a softmax."""
    if not isinstance(a, Symbolic):
        return fold(np.log, a)

    def of_row(row: Integers) -> Integers:
        if (logits := tape.logits(row, "softmax")) is None:
            raise ValueError("only the logarithm of a whole softmax can be verified")
        return tape.add_softmax("log_softmax", logits)

    return Symbolic(_by_row(of_row, tape, a.ids))


def recur(
    tape: Tape, cell: Cell, x: Tensor, initial: Sequence[Tensor], backwards: bool = False
) -> list[Symbolic]:
    """Each part of the state at each step, `[steps, batch, width]`.

    `x` is `[steps, batch, features]`, and each part of the initial state `[batch, width]`.
    """
    steps, batch, _ = x.shape
    if [part.shape for part in initial] != [(batch, width) for width in cell.state_widths]:
        raise ValueError(f"its initial state does not fit a batch of {batch}")
    check_shape((steps, batch, sum(cell.state_widths)))
    frames, starts = tape.ids(x), [tape.ids(part) for part in initial]
    known: dict[bytes, list[Integers]] = {}
    rows = []
    for row in range(batch):
        sequence, start = frames[:: -1 if backwards else 1, row], [part[row] for part in starts]
        key = b"".join(ids.tobytes() for ids in (sequence, *start))
        if key not in known:
            known[key] = _unroll(tape, cell, sequence, start)
        rows.append(known[key])
    tape.describe(str(cell))
    parts = (np.stack(part, axis=1) for part in zip(*rows, strict=True))
    return [Symbolic(part[::-1] if backwards else part) for part in parts]


def _unroll(tape: Tape, cell: Cell, frames: Integers, start: list[Integers]) -> list[Integers]:
    state, states = tuple(map(tape.read, start)), [start]
    for frame in frames:
        driven, earlier = tape.origin([frame]), tape.origin(states[-1][:1])
        origin = Origin(Kind.HIDDEN, driven.step, max(driven.depth, earlier.depth) + 1)
        tape.budget.spend(operations=4 * len(state))
        inputs = tape.weigh(frame)
        tape.enter(origin)
        state = cell.step(tape.build, inputs, state)
        recipe = FINAL_STATE if len(states) == len(frames) else ""
        states.append([tape.add(part, origin, recipe) for part in state])
    return [np.stack(part) for part in zip(*states[1:], strict=True)]


def _dense(tape: Tape, weight: Floats) -> Callable[[Integers], Integers]:
    """Multiplies rows by `[outputs, inputs]`. Columns move to keep scattered vectors whole."""
    permuted: dict[bytes, Floats] = {}

    def of_row(row: Integers) -> Integers:
        columns, origin = weight, tape.origin([row], Kind.DENSE)
        if (count := len(runs(row))) > 1 and len(runs(row[order := np.argsort(row)])) < count:
            if order.tobytes() not in permuted:
                tape.budget.spend(entries=weight.size)
                permuted[order.tobytes()] = weight[:, order]
            row, columns = row[order], permuted[order.tobytes()]
        tape.enter(origin)
        return tape.add(tape.build.dense(columns, tape.weigh(row)), origin)

    return of_row


def _by_row(compute: Callable[[Integers], Integers], tape: Tape, ids: Integers) -> Integers:
    """Calls `compute` once for each different row of `[..., entries]`."""
    known: dict[bytes, Integers] = {}
    rows = ids.reshape(-1, ids.shape[-1])
    tape.budget.spend(terms=len(rows))
    for row in rows:
        if row.tobytes() not in known:
            known[row.tobytes()] = compute(row)
    return np.stack([known[row.tobytes()] for row in rows]).reshape(*ids.shape[:-1], -1)


def _transposed(tape: Tape, a: Tensor) -> Tensor:
    return a if a.ndim < 2 else tape.move(lambda y: y.swapaxes(-1, -2), a)
