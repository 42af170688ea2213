"""Arithmetic and activations, entry by entry. Constants fold; anything else extends the program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, permutations, product
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Kind, Symbolic, Tape, Tensor, constant, owners, raw
from hybrid_verifier.network.activations import RELU, Activation, Ramp
from hybrid_verifier.network.signal import Signal

_FLOAT32 = np.finfo(np.float32)


def fold(function: Callable[..., Any], *tensors: Tensor) -> Tensor:
    """A function that only constants may go through."""
    arrays = [constant(tensor, "operands") for tensor in tensors]
    check_shape(np.broadcast_shapes(*(array.shape for array in arrays)))
    return np.asarray(function(*arrays))


def add(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(a, Symbolic):
        return add(tape, b, a) if isinstance(b, Symbolic) else fold(np.add, a, b)
    return by_vector(partial(_sum if isinstance(b, Symbolic) else _shift, tape), a, b)


def subtract(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(b, Symbolic) and not isinstance(a, Symbolic) and (a == 1).all():
        return by_vector(partial(_complement, tape), b, a)
    return add(tape, a, negate(tape, b))


def negate(tape: Tape, a: Tensor) -> Tensor:
    return multiply(tape, a, np.array(-1, raw(a).dtype))


def multiply(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(a, Symbolic):
        return multiply(tape, b, a) if isinstance(b, Symbolic) else fold(np.multiply, a, b)
    if isinstance(b, Symbolic):
        return by_vector(partial(_product, tape), a, b)
    return a if not b.ndim and b == 1 else by_vector(partial(_scale, tape), a, b)


def divide(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    divisor = constant(b, "divisor")
    if isinstance(a, Symbolic):
        return by_vector(partial(_quotient, tape), a, divisor)
    return fold(np.divide, a, divisor)


def activate(tape: Tape, activation: Activation | None, a: Tensor) -> Tensor:
    if activation is None:
        return a
    if not isinstance(a, Symbolic):
        return fold(activation, a)
    tape.describe(str(activation))
    return by_vector(partial(_activation, tape, activation), a)


def clamp(tape: Tape, a: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """A missing limit is None, infinite or, as exporters write it, the largest float32."""
    floor = -np.inf if low is None else constant(low, "lower limit")
    ceiling = np.inf if high is None else constant(high, "upper limit")
    if not isinstance(a, Symbolic):
        return raw(fold(np.clip, a, np.asarray(floor), np.asarray(ceiling))).astype(a.dtype)
    if np.size(floor) != 1 or np.size(ceiling) != 1:
        raise ValueError("its limits must be single numbers")
    left, right = float(np.ravel(floor)[0]), float(np.ravel(ceiling)[0])
    match left <= float(_FLOAT32.min), right >= float(_FLOAT32.max):
        case False, False:
            return activate(tape, Ramp(left, right, left, right), a)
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


def _shift(tape: Tape, ids: Integers, amounts: Floats) -> Integers:
    if not amounts.any():
        return ids
    return tape.add(tape.read(ids) + Signal.constant(amounts), tape.origin([ids]))


def _complement(tape: Tape, ids: Integers, ones: Floats) -> Integers:
    return tape.add(Signal.constant(ones) - tape.read(ids), tape.origin([ids]), "complement", ids)


def _sum(tape: Tape, a: Integers, b: Integers) -> Integers:
    """Writes (1 − z)·n + z·h as n + z·(h − n), which leaves one product to relax and not two."""
    for first, second in permutations([tape.operands(a, "product"), tape.operands(b, "product")]):
        if first and second:
            for (rest, n), (z, h) in product(permutations(first), permutations(second)):
                if any(np.array_equal(z, of) for of in tape.operands(rest, "complement")):
                    gap = tape.add(tape.stored(h) - tape.stored(n), tape.origin([h, n]))
                    return _sum(tape, n, _product(tape, z, gap))
    return tape.add(tape.read(a) + tape.read(b), tape.origin([a, b]))


def _product(tape: Tape, a: Integers, b: Integers) -> Integers:
    origin = tape.origin([a, b], Kind.HIDDEN)
    tape.enter(origin)
    left, right = (tape.stored(ids) if tape.read(ids).terms else tape.read(ids) for ids in (a, b))
    tape.enter(origin)
    tape.describe("product")
    return tape.add(tape.build.multiply(left, right), origin, "product", a, b)


def _activation(tape: Tape, activation: Activation, ids: Integers) -> Integers:
    origin = tape.origin([ids], Kind.HIDDEN)
    tape.enter(origin)
    return tape.add(tape.build.apply(activation, tape.stored(ids)), origin, str(activation), ids)


def _scale(tape: Tape, ids: Integers, factors: Floats) -> Integers:
    factors, origin, signal = factors.astype(np.float64), tape.origin([ids]), tape.read(ids)
    if (factors == 1).all():
        return ids
    if not factors.any():
        return tape.ids(factors)
    if (factors == -1).all():
        return tape.add(-signal, origin)
    tape.enter(origin)
    scaled = _scaled_exactly(signal, factors) or tape.build.scale(factors, tape.stored(ids))
    return tape.add(scaled, origin)


def _quotient(tape: Tape, ids: Integers, divisors: Floats) -> Integers:
    """A product, where the reciprocals are exact: those of powers of two and of infinity."""
    divisors, origin = divisors.astype(np.float64), tape.origin([ids])
    if np.isin(abs(np.frexp(divisors)[0]), (0.5, np.inf)).all():
        return _scale(tape, ids, 1 / divisors)
    tape.enter(origin)
    return tape.add(tape.build.divide(tape.stored(ids), divisors), origin)


def _scaled_exactly(signal: Signal, factors: Floats) -> Signal | None:
    """`factors ⊙ signal` with no node between, where that rounds nothing, as in (x − mean)·k."""
    if not all(term.weight.ndim == 1 and (abs(term.weight) == 1).all() for term in signal.terms):
        return None
    if not ((abs(factors) >= _FLOAT32.tiny) & (abs(factors) <= _FLOAT32.max)).all():
        return None
    if not all((bias.astype(np.float32) == bias).all() for bias in signal.biases):
        return None
    # A factor splits into 24 and 29 bits, and either part times a float32 fits in a float64.
    high = factors.astype(np.float32).astype(np.float64)
    parts = [part for part in (high, factors - high) if part.any()]
    terms = tuple(replace(t, weight=t.weight * factors[t.rows]) for t in signal.terms)
    return Signal(signal.width, terms, tuple(b * part for b in signal.biases for part in parts))
