"""Properties that are linear conditions on a model's outputs. No number in them is rounded."""

import math
import sys
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.network.activations import Sigmoid
from hybrid_verifier.network.network import Network, Squashing
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.question.question import Property, Question, Rival
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import (
    by_more_than,
    ending_of,
    not_negative,
    two_ends,
    unroll_for,
)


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


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearProperty(Property):
    """The outputs, after the model's final `squashing`, meet none of the `unsafe` cases.

    Its margins are multiplied by `stretch` of those.
    """

    squashing: Squashing | None
    ending_known: bool
    softmaxes: int = 1

    @classmethod
    def of(cls, network: Network, program: Program, **fields: Any) -> Self:
        """About `network`, unrolled as `program`."""
        squashing, known = network.squashing, network.ending_known
        if squashing in ("softmax", "log_softmax") and network.softmax_width:
            fields["softmaxes"] = program.nodes[-1].width // network.softmax_width
        return cls(network=program, squashing=squashing, ending_known=known, **fields)

    def words(self) -> str:
        return self._clause() + ("" if self.ending_known else ", as the last layer gives it")

    @abstractmethod
    def _clause(self) -> str: ...

    @abstractmethod
    def unsafe(self) -> Unsafe: ...

    def margins(self) -> tuple[Program, tuple[Rival, ...]]:
        demand = Fraction(not_negative(self.min_margin, "minimum margin"))
        unsafe, squashing = self.unsafe(), self.squashing
        rows = {row: k for k, row in enumerate(_distinct(unsafe))}
        if self.softmaxes > 1 and any(row.weights for row in rows):
            raise InputError(
                "The model ends in a softmax at each step, and a condition on its values has no "
                "exact translation: ask for --task classes, or save the model without it."
            )
        limits.COEFFICIENTS.check(len(rows) * self.outputs, "The property")
        if not self.ending_known and any(map(_may_be_about_probabilities, rows)):
            raise ending_unknown()
        lowered = tuple(replace(row, constant=row.constant - demand) for row in rows)
        rivals = tuple(
            Rival(
                name,
                tuple(sorted({rows[row] for row in way})),
                tuple(sorted({rows[row] for row in way if row.strict})),
            )
            for name, way in unsafe
        )
        on_logits = tuple(found for row in lowered if (found := _on_logits(row, squashing)))
        # A minimum margin is in the units of the outputs, and so the margins must be too.
        if len(on_logits) == len(rows) and not demand:
            lowered, squashing = on_logits, None
        return _with_conditions(self.network, squashing, lowered, stretch(unsafe)), rivals

    @property
    def ending(self) -> float:
        if not self.squashing:
            return 0.0
        program, _ = self.margins()
        *squashed, margins = program.nodes[len(self.network.nodes) :]
        assert isinstance(margins, Affine)
        mass = sum(np.abs(term.weight).sum(1) for term in margins.terms)
        return ending_of(self.squashing, squashed=bool(squashed), mass=float(np.max(mass)))

    def check(self) -> None:
        """Refuses conditions that have no exact translation, whatever the input."""
        self.margins()

    def entry(self) -> dict[str, Any]:
        program, rivals = self.margins()
        *squashed, margins = program.nodes[len(self.network.nodes) :]
        assert isinstance(margins, Affine)
        conditions = {
            "squashing": self.squashing if squashed else None,
            "weights": [term.weight.tolist() for term in margins.terms],
            "biases": [bias.tolist() for bias in margins.biases],
            "rivals": [list(rival.margins) for rival in rivals],
            "strict": sorted({margin for rival in rivals for margin in rival.strict}),
        }
        return {"conditions": conditions}


@dataclass(frozen=True, eq=False, kw_only=True)
class Avoidance(LinearProperty):
    """Any `cases`, as a VNN-LIB file gives them."""

    cases: Unsafe

    def unsafe(self) -> Unsafe:
        return self.cases

    def _clause(self) -> str:
        return "the outputs meet none of the property's unsafe cases"


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputRange(LinearProperty):
    """Every output stays strictly between `low` and `high`. One of them may be infinite."""

    low: float
    high: float

    def unsafe(self) -> Unsafe:
        return [
            reaching(k, end, from_above=from_above)
            for k in range(self.outputs)
            for from_above, end in ((True, self.low), (False, self.high))
            if math.isfinite(end)
        ]

    def _clause(self) -> str:
        ends = {"above": self.low, "below": self.high}
        sides = " and ".join(f"{side} {y:.10g}" for side, y in ends.items() if math.isfinite(y))
        which = "the" if self.outputs == 1 else "every"
        return f"{which} output stays {sides}{by_more_than(self.min_margin)}"


def reaching(output: int, end: float, *, from_above: bool) -> tuple[str, list[Condition]]:
    """The unsafe case that an output reaches `end`."""
    side = Fraction(1 if from_above else -1)
    name = f"output {output} {'≤' if from_above else '≥'} {end!r}"
    return name, [Condition(((output, side),), -side * Fraction(end))]


def avoiding(network: Network, region: Region, unsafe: Unsafe) -> Question:
    """Does the region stay clear of `unsafe`?"""
    return Avoidance.of(network, unroll_for(network, region), cases=unsafe).on(region)


def parse_range(ends: Iterable[float]) -> tuple[float, float]:
    low, high = two_ends(ends)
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


def ending_unknown() -> ChoiceError:
    return ChoiceError(
        "The model's file does not record whether a sigmoid or a softmax follows its last layer, "
        "and this question depends on that: give --final-activation none, sigmoid or softmax, or "
        "your own outputs with --expect FILE.",
        "final_activation",
        ("none", "sigmoid", "softmax"),
    )


def _may_be_about_probabilities(row: Condition) -> bool:
    """Whether outputs between 0 and 1 can fall on either side of a condition on their size."""
    least = sum(weight for _, weight in row.weights if weight < 0)
    most = sum(weight for _, weight in row.weights if weight > 0)
    return bool(row.constant) and least < -row.constant < most


def _distinct(unsafe: Unsafe) -> list[Condition]:
    return list(dict.fromkeys(row for _, way in unsafe for row in way))


@lru_cache(maxsize=64)
def _with_conditions(
    network: Program, squashing: Squashing | None, rows: tuple[Condition, ...], factor: Fraction
) -> Program:
    nodes = [*network.nodes, *(squashing_nodes(network.nodes[-1], squashing) if squashing else ())]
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


def squashing_nodes(logits: Node, squashing: Squashing) -> list[Node]:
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
