"""Operations along a tensor's axes: sums, maxima and normalisations."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hybrid_verifier.arrays import Integers
from hybrid_verifier.formats.graph import entrywise, folding
from hybrid_verifier.formats.graph.attention import attended, maskings
from hybrid_verifier.formats.graph.entrywise import add, by_vector, divide, multiply, subtract
from hybrid_verifier.formats.graph.spelt import normalised
from hybrid_verifier.formats.graph.tape import (
    Kind,
    Symbolic,
    Tape,
    Tensor,
    by_row,
    constant,
    raw,
)
from hybrid_verifier.network.norms import LayerNorm
from hybrid_verifier.network.program import Place


def total(tape: Tape, a: Tensor, axes: Sequence[int], keep: bool, mean: bool) -> Tensor:
    """The sum or the mean over `axes`, or over all if there are none."""

    def of_rows(ids: Integers) -> Tensor:
        count = len(ids)
        for weights, values in permutations(tape.operands(ids, "product"), 2):
            if (found := attended(tape, weights, values)) is not None:
                ids = found[None]
                break
        else:
            tape.describe("mean" if mean else "sum")
        while len(ids) > 1:
            paired = len(ids) // 2 * 2
            sums = add(tape, Symbolic(ids[:paired:2]), Symbolic(ids[1:paired:2]))
            ids = np.concatenate([raw(sums), ids[paired:]])
        return divide(tape, Symbolic(ids), np.array(float(count))) if mean else Symbolic(ids)

    return _reduced(tape, "mean" if mean else "sum", of_rows, a, axes, keep)


def maximum(tape: Tape, a: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """The largest entry over `axes`, or over all if there are none."""

    def of_vectors(*rows: Integers) -> Integers:
        tape.budget.spend(operations=len(rows))
        levels = maskings(tape, ids := np.stack(rows))
        if levels.min() == 2:
            raise ValueError("all that it compares is masked")
        # What a mask put far below zero would swamp the rounding of the rest, so it comes last.
        groups = [[tape.stored(row) for row in ids[levels == k]] for k in (0, 1)]
        tape.build.place = Place(tape.layer)
        largest = tape.build.maximum([tape.build.maximum(group) for group in groups if group])
        tape.describe("maximum")
        return tape.add(largest, tape.origin(rows, Kind.HIDDEN))

    return _reduced(
        tape, "max", lambda ids: by_vector(of_vectors, *map(Symbolic, ids)), a, axes, keep
    )


def minimum(tape: Tape, a: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if not isinstance(a, Symbolic):
        return folding.extreme(tape, partial(np.min, axis=tuple(axes) or None, keepdims=keep), a)
    return entrywise.negate(tape, maximum(tape, entrywise.negate(tape, a), axes, keep))


def _reduced(
    tape: Tape,
    name: str,
    of_rows: Callable[[Integers], Tensor],
    a: Tensor,
    axes: Sequence[int],
    keep: bool,
) -> Tensor:
    """`of_rows` makes one row of `[rows, entries]` ids, whose first axis runs through `axes`."""
    chosen = normalize_axis_tuple(axes, a.ndim) or tuple(range(a.ndim))
    if not isinstance(a, Symbolic):
        if name == "max":
            return folding.extreme(tape, partial(np.max, axis=chosen, keepdims=keep), a)
        sums = folding.summed(tape, partial(np.sum, axis=chosen, keepdims=keep), a)
        count = math.prod(a.shape[axis] for axis in chosen)
        return divide(tape, sums, np.array(count)) if name == "mean" else sums
    ids = np.moveaxis(a.ids, chosen, range(len(chosen)))
    rest = ids.shape[len(chosen) :]
    result = raw(of_rows(rows := ids.reshape(-1, math.prod(rest)))).ravel()
    if len(rows) > 1:
        tape.reductions |= {
            k: (name, column) for k, column in zip(result.tolist(), rows.T, strict=True)
        }
    return Symbolic(np.expand_dims(result.reshape(rest), chosen if keep else ()))


def batch_norm(tape: Tape, a: Tensor, statistics: Sequence[Tensor], epsilon: float) -> Tensor:
    """Normalises axis 1 with the gain, offset, mean and variance, in that order.

    tf2onnx writes a layer norm so, with a computed mean and variance.
    """
    gain, offset, mean, variance = (
        tape.move(lambda y: y.reshape(-1, *[1] * (a.ndim - 2)), part) for part in statistics
    )
    if not any(isinstance(part, Symbolic) for part in statistics):
        tape.describe("batch norm")
        if (raw(variance) < -epsilon / 2).any():
            tape.build.constant_errors.give_up("a negative variance")
        factors = folding.follow(tape, lambda g, v: g / np.power(v + epsilon, 0.5), gain, variance)
        return entrywise.standardise(tape, a, raw(mean), factors, raw(offset))
    roots = entrywise.power(tape, add(tape, variance, np.array(epsilon)), 0.5)
    return add(tape, multiply(tape, divide(tape, subtract(tape, a, mean), roots), gain), offset)


def layer_norm(
    tape: Tape,
    a: Tensor,
    axes: int,
    gain: Tensor | None,
    shift: Tensor | None,
    eps: float,
    centred: bool = True,
) -> Tensor:
    """Over the last `axes` axes. RMS norm is not `centred`."""
    shape = a.shape[a.ndim - axes :]
    gain, shift = (
        np.broadcast_to(usual if given is None else constant(given, "weights"), shape).ravel()
        for given, usual in ((gain, 1.0), (shift, 0.0))
    )
    layer = LayerNorm(tape.layer, gain, shift, eps, centred)
    rows = tape.ids(a).reshape(-1, math.prod(shape))
    return Symbolic(by_row(partial(normalised, tape, layer), tape, rows).reshape(a.shape))
