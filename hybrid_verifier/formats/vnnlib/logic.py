"""Multiplies VNN-LIB's assertions out into boxes of inputs, each with its unsafe outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise, product

from hybrid_verifier import limits
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.vnnlib.arithmetic import ONE, Linear, combined, operands
from hybrid_verifier.formats.vnnlib.syntax import SExpr
from hybrid_verifier.formats.vnnlib.variables import Variables
from hybrid_verifier.question.conditions import Condition

Conjunction = tuple[Condition, ...]
Formula = list[tuple[Conjunction, list[Conjunction]]]
"""Holds if, for some pair, the input meets the first and the output meets one of the second."""

_ALWAYS: list[Conjunction] = [()]
_ORDERS = {"<=": (1, False), "<": (1, True), ">=": (-1, False), ">": (-1, True)}
"""`a op b` is `sign · (a − b) ≤ 0`, or `< 0` if strict."""


@dataclass
class Logic:
    """`terms` counts the work done, since a short file can multiply out to any length."""

    variables: Variables
    deadline: Deadline
    terms: int = 0

    def asserted(self, assertions: Iterable[SExpr]) -> Formula:
        return self._all([part for form in assertions for part in self._parts(form, True, 1)])

    def _parts(self, form: SExpr, holds: bool, count: int | None = None) -> list[Formula]:
        """Each argument, or else its negation."""
        parts = [part for part in form.arguments if isinstance(part, SExpr)]
        if not 0 < len(parts) == len(form.arguments) == (count or len(parts)):
            wanted = "one condition" if count else "conditions"
            raise form.fault(f"misuses {form.head}: give it {wanted} in parentheses")
        return [self._formula(part, holds) for part in parts]

    def _formula(self, form: SExpr, holds: bool) -> Formula:
        self.deadline.check()
        if form.head == "not":
            return self._parts(form, not holds, 1)[0]
        if form.head in ("and", "or"):
            parts = self._parts(form, holds)
            return self._all(parts) if (form.head == "and") == holds else self._any(parts)
        if form.head not in (*_ORDERS, "=", "==", "!="):
            raise form.fault(
                f"holds ({shown(form.head)} …) as a condition: use and, or, not, or a comparison"
            )
        sides = operands(form, self.variables, self.deadline)
        if len(sides) < 2 or (form.head == "!=" and len(sides) > 2):
            raise form.fault(f"misuses {form.head}: give it two sides")
        holds ^= form.head == "!="
        orders = [_ORDERS[form.head]] if form.head in _ORDERS else [_ORDERS["<="], _ORDERS[">="]]
        parts = [
            self._atom(form, combined(form, [(sign, a), (-sign, b)]), strict, holds)
            for a, b in pairwise(sides)
            for sign, strict in orders
        ]
        return self._all(parts) if holds else self._any(parts)

    def _atom(self, form: SExpr, function: Linear, strict: bool, holds: bool) -> Formula:
        constant, inputs = function.pop(ONE, Fraction(0)), self.variables.input.size
        if not function:
            return [((), _ALWAYS)] * ((constant < 0 if strict else constant <= 0) == holds)
        on_input = min(function) < inputs
        if on_input and len(function) > 1:
            raise form.fault("relates an input to another variable: bound each input by numbers")
        weights = sorted((k if on_input else k - inputs, w) for k, w in function.items())
        condition = Condition(tuple(weights), constant, strict)
        alone = (condition if holds else condition.negated(),)
        return [(alone, _ALWAYS)] if on_input else [((), [alone])]

    def _any(self, parts: Sequence[Formula]) -> Formula:
        merged: dict[Conjunction, list[Conjunction]] = {}
        for bounds, ways in chain(*parts):
            self._spend(len(bounds) + len(ways))
            merged.setdefault(bounds, []).extend(ways)
        return list(merged.items())

    def _all(self, parts: Sequence[Formula]) -> Formula:
        if len(parts) == 1:
            return parts[0]
        self._spend(_combinations(parts) * len(parts))
        formula = []
        for choice in product(*parts):
            options = [ways for _, ways in choice if ways is not _ALWAYS]
            self._spend(_combinations(options) * len(options))
            ways = [self._joined(chosen) for chosen in product(*options)] if options else _ALWAYS
            formula.append((self._joined([bounds for bounds, _ in choice]), ways))
        return formula

    def _joined(self, conjunctions: Sequence[Conjunction]) -> Conjunction:
        self._spend(sum(map(len, conjunctions)))
        return tuple(chain(*conjunctions))

    def _spend(self, terms: int) -> None:
        self.deadline.check()
        self.terms += terms
        limits.PROPERTY_TERMS.check(self.terms, "The property")


def _combinations(choices: Sequence[Sequence[object]]) -> int:
    """The ways to take one of each, counted no further than just past the limit."""
    count = 1
    for choice in choices:
        count = min(count * len(choice), limits.PROPERTY_TERMS.most + 1)
    return count
