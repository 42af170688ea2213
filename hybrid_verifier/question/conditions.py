"""Turns linear conditions on a model's outputs into a question, without rounding any of them."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import Sigmoid
from hybrid_verifier.network.network import Network, Squashing
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import unroll_for


@dataclass(frozen=True)
class Condition:
    """`Σ weight · y[index] + constant ≤ 0`, or `< 0` if strict. No weight is zero."""

    weights: tuple[tuple[int, Fraction], ...]
    constant: Fraction = Fraction(0)
    strict: bool = False

    def negated(self) -> "Condition":
        weights = tuple((index, -weight) for index, weight in self.weights)
        return Condition(weights, -self.constant, not self.strict)


Unsafe = Sequence[tuple[str, Sequence[Condition]]]
"""The ways to violate a property, with their names. Each needs all of its conditions to hold."""


def avoiding(network: Network, region: Region, unsafe: Unsafe, min_margin: float = 0.0) -> Question:
    """Does the region stay clear of `unsafe`? Its margins are multiplied by `stretch(unsafe)`.

    The conditions are on the model's own outputs, after any final softmax or sigmoid.
    """
    program = unroll_for(network, region)
    rows = {row: k for k, row in enumerate(_distinct(unsafe))}
    limits.COEFFICIENTS.check(len(rows) * program.nodes[-1].width, "The property")
    lowered = tuple(replace(row, constant=row.constant - Fraction(min_margin)) for row in rows)
    rivals = tuple(
        Rival(
            name,
            tuple(sorted({rows[row] for row in way})),
            tuple(sorted({rows[row] for row in way if row.strict})),
        )
        for name, way in unsafe
    )
    squashing = network.squashing
    on_logits = tuple(found for row in lowered if (found := _on_logits(row, squashing)))
    # A minimum margin is in the units of the outputs, and so the margins must be too.
    if len(on_logits) == len(rows) and not min_margin:
        lowered, squashing = on_logits, None
    program = _with_conditions(program, squashing, lowered, stretch(unsafe))
    return Question(program, region, rivals, min_margin=min_margin)


def within_range(
    network: Network, region: Region, ends: Iterable[float], min_margin: float = 0.0
) -> Question:
    """Does every output stay more than `min_margin` inside `ends`? One end may be infinite."""
    low, high = parse_range(ends)
    if not 0 <= min_margin < math.inf:
        raise InputError(f"The minimum margin is {min_margin}: give one number, zero or more.")
    unsafe = [
        (f"output {k} {sign} {end!r}", [Condition(((k, Fraction(side)),), -side * Fraction(end))])
        for k in range(unroll_for(network, region).nodes[-1].width)
        for sign, side, end in (("≤", 1, low), ("≥", -1, high))
        if math.isfinite(end)
    ]
    return avoiding(network, region, unsafe, float(min_margin))


def parse_range(ends: Iterable[float]) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high or (math.isinf(low) and math.isinf(high)):
        raise InputError(
            f"The output range {ends} is not a range: give its low end, then a higher one, "
            "with at least one of them finite."
        )
    return low, high


def stretch(unsafe: Unsafe) -> Fraction:
    """A factor in [1, 2) that makes all the numbers binary fractions: 5/4, for 0.1.

    It changes no margin's sign, and lets proofs and witnesses share one exact program.
    """
    rows = _distinct(unsafe)
    numbers = [row.constant for row in rows] + [w for row in rows for _, w in row.weights]
    common = 1
    for denominator in {number.denominator for number in numbers}:
        common = math.lcm(common, denominator)
        limits.DIGITS.check(common.bit_length() * 3 // 10, "The conditions' common denominator")
    return Fraction(common, 2 ** (common.bit_length() - 1))


def _distinct(unsafe: Unsafe) -> list[Condition]:
    return list(dict.fromkeys(row for _, way in unsafe for row in way))


@lru_cache(maxsize=64)
def _with_conditions(
    network: Program, squashing: Squashing | None, rows: tuple[Condition, ...], factor: Fraction
) -> Program:
    nodes = [*network.nodes, *(_squashed(network.nodes[-1], squashing) if squashing else ())]
    outputs = nodes[-1]
    weights = {(k, j): w * factor for k, row in enumerate(rows) for j, w in row.weights}
    constants = {(k,): row.constant * factor for k, row in enumerate(rows)}
    terms = [Term(0, outputs.start, w) for w in _addends(weights, (len(rows), outputs.width))]
    biases = tuple(_addends(constants, (len(rows),)))
    margins = Affine(outputs.values.stop, len(rows), Place(gate="margin"), tuple(terms), biases)
    return Program(network.steps, network.features, (*nodes, margins))


def _on_logits(row: Condition, squashing: Squashing | None) -> Condition | None:
    """A linear condition on the logits that holds just when `row` does on the outputs."""
    total = sum(weight for _, weight in row.weights)
    about_order = len(row.weights) == 2 and not total and not row.constant
    # Log-softmax subtracts the same number from every logit.
    if not squashing or not row.weights or about_order or (squashing, total) == ("log_softmax", 0):
        return row
    if squashing == "sigmoid" and len(row.weights) == 1 and row.constant == -total / 2:
        return replace(row, constant=Fraction(0))
    return None


def _squashed(logits: Node, squashing: Squashing) -> list[Node]:
    """The nodes that turn the logits into the model's outputs."""
    end, place = logits.values.stop, Place(gate=squashing)
    if squashing == "sigmoid":
        return [Unary(end, logits.width, place, logits.start, Sigmoid())]
    if squashing == "softmax" and logits.width == 2:
        gaps = Term(0, logits.start, np.array([[1.0, -1.0], [-1.0, 1.0]]))
        return [Affine(end, 2, place, (gaps,), ()), Unary(end + 2, 2, place, end, Sigmoid())]
    raise InputError(
        f"The model ends in a {squashing.replace('_', '-')}, and a condition on its values "
        "has no exact translation: compare outputs with one another, or save the model without it."
    )


def _addends(entries: Mapping[Any, Fraction], shape: tuple[int, ...]) -> list[Floats]:
    """Float64 arrays whose exact sum holds these binary fractions, and zeros elsewhere."""
    arrays: list[Floats] = [np.zeros(shape)]
    for index, rest in entries.items():
        taken = 0
        while rest:
            if abs(rest) > sys.float_info.max or not float(rest):
                raise InputError(
                    "A condition holds a number too large or too fine for float64: round it."
                )
            if taken == len(arrays):
                arrays.append(np.zeros(shape))
            arrays[taken][index] = float(rest)
            rest, taken = rest - Fraction(float(rest)), taken + 1
    return arrays
