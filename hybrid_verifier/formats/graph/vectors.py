"""Arithmetic on `[entries]` ids that lie in one vector each, and on as many constants."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from itertools import permutations, product
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph import spelt
from hybrid_verifier.formats.graph.folding import follow
from hybrid_verifier.formats.graph.tape import Kind, Tape
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.signal import Signal

_FLOAT32 = np.finfo(np.float32)
_Operation = Callable[..., Integers]


def _lazy(recipe: str, symbolic: int) -> Callable[[_Operation], _Operation]:
    """Defers an operation if one of its first `symbolic` operands is deferred."""

    def decorate(operation: _Operation) -> _Operation:
        @wraps(operation)
        def perhaps_later(tape: Tape, *operands: Any) -> Integers:
            if not any(map(tape.is_deferred, operands[:symbolic])):
                return operation(tape, *operands)
            origin = tape.origin(operands[:symbolic], Kind.HIDDEN if recipe == "product" else None)
            later = partial(operation, tape, *operands)
            return tape.defer(lambda: tape.read(later()), origin, recipe, *operands)

        return perhaps_later

    return decorate


def shift(tape: Tape, ids: Integers, amounts: Floats) -> Integers:
    return _shifted(tape, ids, amounts) if amounts.any() else ids


@_lazy("shift", 1)
def _shifted(tape: Tape, ids: Integers, amounts: Floats) -> Integers:
    signal = tape.read(ids) + Signal.constant(amounts)
    return tape.add(signal, tape.origin([ids]), "shift", ids, amounts)


def complement(tape: Tape, ids: Integers, ones: Floats) -> Integers:
    return tape.add(Signal.constant(ones) - tape.read(ids), tape.origin([ids]), "complement", ids)


def add(tape: Tape, a: Integers, b: Integers) -> Integers:
    if tape.is_deferred(a) and (found := spelt.unfolded(tape, a, b)):
        return shift(tape, scale(tape, found[0], found[1]), found[2])
    return _summed(tape, a, b)


@_lazy("sum", 2)
def _summed(tape: Tape, a: Integers, b: Integers) -> Integers:
    """Writes (1 − z)·n + z·h as n + z·(h − n), which leaves one product to relax and not two."""
    for first, second in permutations([tape.operands(a, "product"), tape.operands(b, "product")]):
        if first and second:
            for (rest, n), (z, h) in product(permutations(first), permutations(second)):
                if any(np.array_equal(z, of) for of in tape.operands(rest, "complement")):
                    tape.build.constant_errors.require_ones(np.ones(1))
                    gap = tape.add(tape.stored(h) - tape.stored(n), tape.origin([h, n]))
                    return add(tape, n, multiply(tape, z, gap))
    return tape.add(tape.read(a) + tape.read(b), tape.origin([a, b]), "sum", a, b)


def multiply(tape: Tape, a: Integers, b: Integers) -> Integers:
    for left, right in ((a, b), (b, a)):
        if tape.is_deferred(right) and (found := spelt.quotient(tape, left, right)) is not None:
            return found
        # In v · exp(s) / Σ exp(s), the softmax is the last two.
        if tape.is_deferred(left) and tape.operands(right, "reciprocal"):
            for values, terms in permutations(tape.operands(left, "product"), 2):
                if (found := spelt.quotient(tape, terms, right)) is not None:
                    return _multiplied(tape, values, found)
    return _multiplied(tape, a, b)


@_lazy("product", 2)
def _multiplied(tape: Tape, a: Integers, b: Integers) -> Integers:
    origin = tape.origin([a, b], Kind.HIDDEN)
    tape.enter(origin)
    left, right = (tape.stored(ids) if tape.read(ids).terms else tape.read(ids) for ids in (a, b))
    tape.enter(origin)
    tape.describe("product")
    return tape.add(tape.build.multiply(left, right), origin, "product", a, b)


def activate(tape: Tape, activation: Activation, ids: Integers) -> Integers:
    origin = tape.origin([ids], Kind.HIDDEN)
    tape.enter(origin)
    return tape.add(tape.build.apply(activation, tape.stored(ids)), origin, str(activation), ids)


def scale(tape: Tape, ids: Integers, factors: Floats) -> Integers:
    tape.build.constant_errors.require_ones(factors)
    factors = factors.astype(np.float64)
    if (factors == 1).all():
        return ids
    if not factors.any():
        return tape.ids(factors)
    if tape.is_deferred(ids) and np.isin(factors, (0, 1)).all():
        return np.where(factors, ids, tape.ids(0 * factors))
    return _scaled(tape, ids, factors)


@_lazy("scale", 1)
def _scaled(tape: Tape, ids: Integers, factors: Floats) -> Integers:
    origin, signal = tape.origin([ids]), tape.read(ids)
    if (factors == -1).all():
        return tape.add(-signal, origin, "scale", ids, factors)
    tape.enter(origin)
    scaled = _scaled_exactly(tape, signal, factors) or tape.build.scale(factors, tape.stored(ids))
    return tape.add(scaled, origin, "scale", ids, factors)


@_lazy("quotient", 1)
def divide(tape: Tape, ids: Integers, divisors: Floats) -> Integers:
    """A product, where the reciprocals are exact: those of powers of two and of infinity."""
    divisors, origin = divisors.astype(np.float64), tape.origin([ids])
    if np.isin(abs(np.frexp(divisors)[0]), (0.5, np.inf)).all():
        return scale(tape, ids, follow(tape, np.reciprocal, divisors))
    tape.enter(origin)
    return tape.add(
        tape.build.divide(tape.stored(ids), divisors), origin, "quotient", ids, divisors
    )


def _scaled_exactly(tape: Tape, signal: Signal, factors: Floats) -> Signal | None:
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
    biases = tuple(bias * part for bias in signal.biases for part in parts)
    for bias in signal.biases:  # The larger part carries the product's error.
        follow(tape, lambda b, f: b * (high + (f - factors)), bias, factors)
    return replace(signal, terms=terms, biases=biases)
