"""Arithmetic and activations, entry by entry. Constants fold; anything else extends the program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph import spelt, vectors
from hybrid_verifier.formats.graph.folding import fold, follow
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Kind, Symbolic, Tape, Tensor, constant, owners, raw
from hybrid_verifier.network.activations import RELU, SQUARE, Activation, Ramp
from hybrid_verifier.network.signal import Signal

_FLOAT32 = np.finfo(np.float32)


def add(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(a, Symbolic):
        return add(tape, b, a) if isinstance(b, Symbolic) else fold(tape, np.add, a, b)
    return by_vector(partial(vectors.add if isinstance(b, Symbolic) else vectors.shift, tape), a, b)


def subtract(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(b, Symbolic) and not isinstance(a, Symbolic) and (a == 1).all():
        return by_vector(partial(vectors.complement, tape), b, a)
    return add(tape, a, negate(tape, b))


def negate(tape: Tape, a: Tensor) -> Tensor:
    return multiply(tape, a, np.array(-1)) if isinstance(a, Symbolic) else np.asarray(-a)


def multiply(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(a, Symbolic):
        return multiply(tape, b, a) if isinstance(b, Symbolic) else fold(tape, np.multiply, a, b)
    if isinstance(b, Symbolic):
        return by_vector(partial(vectors.multiply, tape), a, b)
    tape.build.constant_errors.require_ones(b)
    return a if not b.ndim and b == 1 else by_vector(partial(vectors.scale, tape), a, b)


def divide(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(b, Symbolic):
        return multiply(tape, a, by_vector(partial(spelt.reciprocal, tape), b))
    if isinstance(a, Symbolic):
        return by_vector(partial(vectors.divide, tape), a, b)
    return fold(tape, np.divide, a, b, faithful=True)


def power(tape: Tape, a: Tensor, exponent: Tensor | float) -> Tensor:
    """A plain number is the operation's own, as ½ is a square root's."""
    plain = isinstance(exponent, int | float)
    exponent = np.asarray(exponent) if isinstance(exponent, int | float) else exponent
    if not isinstance(a, Symbolic):
        return fold(tape, np.power, a, exponent, faithful=plain and exponent in (2, 0.5, -1))
    exponents = np.unique(constant(exponent, "exponent"))
    if not plain:
        tape.build.constant_errors.require("an exponent", exponents)
    match exponents.tolist():
        case [0.5]:
            return by_vector(partial(spelt.root, tape), a)
        case [1]:
            return a
        case [2]:
            return activate(tape, SQUARE, a)
        case [3]:
            return multiply(tape, activate(tape, SQUARE, a), a)
        case [-0.5 | -1 as negative]:
            return divide(tape, np.ones(()), power(tape, a, -negative))
    raise ValueError("it is neither a square nor a cube; write it as products")


def exponential(tape: Tape, a: Tensor) -> Tensor:
    if isinstance(a, Symbolic):
        return by_vector(partial(spelt.exponential, tape), a)
    return fold(tape, np.exp, a)


def absolute(tape: Tape, a: Tensor) -> Tensor:
    def of_vector(ids: Integers) -> Integers:
        tape.enter(origin := tape.origin([ids], Kind.HIDDEN))
        tape.describe("absolute value")
        return tape.add(tape.build.absolute(tape.stored(ids)), origin, "absolute", ids)

    return by_vector(of_vector, a) if isinstance(a, Symbolic) else fold(tape, np.abs, a)


def prelu(tape: Tape, a: Tensor, slopes: Tensor) -> Tensor:
    """`relu(a) + slopes · (a − relu(a))`, for slopes of any size and sign."""
    positive = activate(tape, RELU, a)
    return add(tape, positive, multiply(tape, subtract(tape, a, positive), slopes))


def standardise(tape: Tape, a: Tensor, mean: Floats, factors: Floats, offset: Floats) -> Tensor:
    """`(a − mean) · factors + offset`, which a framework may fold into the layers beside it."""

    def shifted(ids: Integers, amounts: Floats) -> Integers:
        amount = replace(Signal.constant(amounts), folds=True)
        return tape.add(tape.read(ids) + amount, tape.origin([ids])) if amounts.any() else ids

    def of_vector(ids: Integers, mean: Floats, factors: Floats, offset: Floats) -> Integers:
        scaled = vectors.scale(tape, shifted(ids, -mean), factors)
        signal = replace(tape.read(scaled) + Signal.constant(offset), folds=True)
        return scaled if signal.is_selection else tape.add(signal, tape.origin([scaled]))

    return by_vector(of_vector, Symbolic(tape.ids(a)), mean, factors, offset)


def activate(tape: Tape, activation: Activation | None, a: Tensor) -> Tensor:
    if activation is None:
        return a
    if not isinstance(a, Symbolic):
        return fold(tape, activation, a)
    tape.describe(str(activation))
    return by_vector(partial(vectors.activate, tape, activation), a)


def clamp(tape: Tape, a: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """A missing limit is None, infinite or, as exporters write it, the largest float32."""
    floor = -np.inf if low is None else constant(low, "lower limit")
    ceiling = np.inf if high is None else constant(high, "upper limit")
    if not isinstance(a, Symbolic):
        return fold(tape, np.clip, a, np.asarray(floor), np.asarray(ceiling)).astype(a.dtype)
    if np.size(floor) != 1 or np.size(ceiling) != 1:
        raise ValueError("its limits must be single numbers")
    left, right = float(np.ravel(floor)[0]), float(np.ravel(ceiling)[0])
    match left <= float(_FLOAT32.min), right >= float(_FLOAT32.max):
        case False, False:
            ramp = Ramp(left, right, left, right)
            # A clamp rounds nothing, which leaves a ramp's allowance for its limits.
            tape.build.constant_errors.require("a limit", [left, right], ramp.float_error[0])
            return activate(tape, ramp, a)
        case False, True if left > 0 and (under := tape.operands(a.ids, "root")):
            floored = clamp(tape, Symbolic(under[0]), follow(tape, np.square, np.array(left)), None)
            return power(tape, floored, 0.5)
        case False, True:
            edge = np.array(left)
            return add(tape, activate(tape, RELU, subtract(tape, a, edge)), edge)
        case True, False:
            edge = np.array(right)
            return subtract(tape, edge, activate(tape, RELU, subtract(tape, edge, a)))
    return a


def by_vector(compute: Callable[..., Integers], *operands: Tensor) -> Symbolic:
    """Calls `compute` on `[entries]` of each operand that lie in one vector each, in its order.

    So the nodes are the same however the tensors are laid out, and repeated entries share one.
    """
    shape = check_shape(np.broadcast_shapes(*(operand.shape for operand in operands)))
    columns = [np.broadcast_to(raw(operand), shape).ravel() for operand in operands]
    result = np.empty(len(columns[0]), np.int64)
    if not result.size:
        return Symbolic(result.reshape(shape))
    groups = [owners(c) for c, t in zip(columns, operands, strict=True) if isinstance(t, Symbolic)]
    order = np.lexsort([*groups, *columns][::-1])
    fresh = _changes([column[order] for column in columns])
    kept = order[fresh]
    edges = [*np.flatnonzero(_changes([group[kept] for group in groups])).tolist(), len(kept)]
    parts = [compute(*(column[kept[a:b]] for column in columns)) for a, b in pairwise(edges)]
    result[order] = np.concatenate(parts)[np.cumsum(fresh) - 1]
    return Symbolic(result.reshape(shape))


def _changes(columns: Sequence[Any]) -> Any:
    """Whether each position differs, in some column, from the one before it."""
    changed = np.zeros(len(columns[0]), bool)
    changed[0] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed
