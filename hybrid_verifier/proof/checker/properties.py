"""The kinds of claim. Each is read from a certificate's JSON, and gives its margins and words."""

import math
from dataclasses import dataclass, fields
from decimal import Context, Inexact
from fractions import Fraction
from typing import Any, ClassVar, cast, get_args

import numpy as np

from hybrid_verifier.notation import spans

_RIVALS_SHOWN = 20


class Rejected(Exception):
    """The certificate does not establish its claim. The message says why."""


@dataclass(frozen=True)
class Conditions:
    """No rival's margins are all at most zero, with those that are `strict` below it.

    The margins are `Σ weights @ y + Σ biases`, where `y` is the logits or their `squashing`.
    """

    kind: ClassVar[str] = "conditions"
    squashing: str | None
    weights: list[list[list[float]]]
    biases: list[list[float]]
    rivals: list[list[int]]
    strict: list[int]

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Conditions":
        claim = cls(
            squashing=given["squashing"],
            weights=[[[real(w) for w in row] for row in matrix] for matrix in given["weights"]],
            biases=[[real(bias) for bias in vector] for vector in given["biases"]],
            rivals=[[whole(margin) for margin in rival] for rival in given["rivals"]],
            strict=[whole(margin) for margin in given["strict"]],
        )
        _, margins, _ = np.shape(claim.weights)
        expect(claim.squashing in (None, "sigmoid", "softmax"), "squashing")
        expect(np.shape(claim.biases)[1:] == (margins,), "biases")
        expect(claim.rivals and all(r and max(r) < margins for r in claim.rivals), "rivals")
        return claim

    def conditions(self, outputs: int) -> "Conditions | None":
        """The claim on a model with so many outputs, or None if it is no claim about that."""
        return self if len(self.weights[0][0]) == outputs else None

    def words(self, outputs: int, squashing: str | None) -> str:
        ways = [" and ".join(map(self._inequality, rival)) for rival in self.rivals[:_RIVALS_SHOWN]]
        if rest := len(self.rivals) - len(ways):
            ways.append(f"{rest} more in the certificate's claim.json")
        y = "outputs y, after" if self.squashing else "logits y, before"
        y = f"{y} the final {squashing}," if squashing else "outputs y"
        return f"the {y} meet none of these: " + "; ".join(ways)

    def _inequality(self, margin: int) -> str:
        """Divided by the first weight, which undoes the factor that made the numbers binary."""
        addends = zip(*(matrix[margin] for matrix in self.weights), strict=True)
        weights = {j: w for j, parts in enumerate(addends) if (w := sum(map(Fraction, parts)))}
        constant = sum(Fraction(vector[margin]) for vector in self.biases)
        unit = Fraction(next(iter(weights.values()), 1))
        terms = (f"{_decimal(w / unit)}·" * (w != unit) + f"y[{j}]" for j, w in weights.items())
        left = " + ".join(terms).replace("+ -1·", "- ").replace("+ -", "- ") or "0"
        sign = ("<>" if margin in self.strict else "≤≥")[unit < 0]
        return f"{left} {sign} {_decimal(-constant / unit)}"


@dataclass(frozen=True)
class Label:
    """This class's logit stays more than `min_margin` above `target`'s, or every other's."""

    kind: ClassVar[str] = "label"
    label: int
    target: int | None
    min_margin: float

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Label":
        target = None if given["target"] is None else whole(given["target"])
        expect(given["min_margin"] >= 0, "minimum margin")
        return cls(whole(given["label"]), target, real(given["min_margin"]))

    def conditions(self, outputs: int) -> Conditions | None:
        """The rivals come from the model, so that a certificate cannot leave one out."""
        # A single output is the logit of class 1, against a constant zero for class 0.
        logits = np.eye(outputs) if outputs > 1 else np.array([[0.0], [1.0]])
        others = [k for k in range(len(logits)) if k != self.label and self.target in (None, k)]
        if self.label >= len(logits) or not others:
            return None
        return Conditions(
            squashing=None,
            weights=[(logits[self.label] - logits[others]).tolist()],
            biases=[[-self.min_margin] * len(others)],
            rivals=[[k] for k in range(len(others))],
            strict=[],
        )

    def words(self, outputs: int, squashing: str | None) -> str:
        if outputs == 1:
            side, end = ("above", self.min_margin) if self.label else ("below", 0 - self.min_margin)
            return f"the logit is {side} {end!r}, which is class {self.label}"
        other = "every other class" if self.target is None else f"class {self.target}"
        by = f" by more than {self.min_margin!r}" if self.min_margin else ""
        return f"the logit of class {self.label} exceeds that of {other}{by}"


@dataclass(frozen=True)
class _OfSteps:
    """The outputs, after `squashing`, are `[steps, width]`, or `[width, steps]` if `transposed`.

    The claim holds at each of the steps `at` or, if `sometime`, at one of them at least.
    """

    steps: int
    transposed: bool
    at: list[int]
    sometime: bool
    squashing: str | None
    min_margin: float

    @staticmethod
    def _shared(given: dict[str, Any]) -> dict[str, Any]:
        steps, at = whole(given["steps"]), [whole(step) for step in given["at"]]
        expect(at and at == sorted(set(at)) and at[-1] < steps, "steps")
        expect({type(given["transposed"]), type(given["sometime"])} == {bool}, "flags")
        expect(given["squashing"] in (None, "sigmoid", "softmax"), "squashing")
        expect(real(given["min_margin"]) >= 0, "minimum margin")
        return {item.name: given[item.name] for item in fields(_OfSteps)}

    def _setting(self, outputs: int, squashing: str | None) -> str:
        what = "logits" if squashing and not self.squashing else "outputs"
        by = f", by more than {self.min_margin!r}" if self.min_margin else ""
        if self.steps == 1:
            return f"of the {what}{by}"
        order = ", stored output by output" * self.transposed
        return (
            f"of the {what} ({self.steps} steps of {outputs // self.steps}{order}), at "
            f"{'one at least' if self.sometime else 'each'} of steps {spans(self.at)}{by}"
        )


@dataclass(frozen=True)
class LabelsOfSteps(_OfSteps):
    """Each step's label is its top class or, with `thresholds`, each output's side: 1 is above.

    `target` is the only rival class, or the only one of several outputs that counts.
    """

    kind: ClassVar[str] = "step_labels"
    thresholds: list[float] | None
    labels: list[list[int]]
    target: int | None

    @classmethod
    def read(cls, given: dict[str, Any]) -> "LabelsOfSteps":
        thresholds = given["thresholds"] and [real(end) for end in given["thresholds"]]
        labels = [[whole(label) for label in row] for row in given["labels"]]
        expect(np.shape(labels) == (len(given["at"]), len(thresholds or [0])), "labels")
        expect(thresholds is None or (thresholds and np.max(labels) < 2), "labels")
        target = None if given["target"] is None else whole(given["target"])
        return cls(**cls._shared(given), thresholds=thresholds, labels=labels, target=target)

    def words(self, outputs: int, squashing: str | None) -> str:
        rows = self.labels[:1] if self.labels.count(self.labels[0]) == len(self.at) else self.labels
        labels = " ".join("".join(map(str, row)) for row in rows) + " in turn" * (len(rows) > 1)
        if self.thresholds is None:
            other = "every other class" if self.target is None else f"class {self.target}"
            claim = f"class {labels} exceeds {other}"
        else:
            several = self.target is not None and len(self.thresholds) > 1
            only = f", and only output {self.target} counts" * several
            claim = f"the sides of {_listed(self.thresholds)} are {labels}, where 1 is above{only}"
        return f"{self._setting(outputs, squashing)}: {claim}"


@dataclass(frozen=True)
class ValueLimits(_OfSteps):
    """All the limits that are given hold, strictly.

    `change` has four numbers for each output that counts. The output stays within `limit` of its
    clean value. That is within `error` of `centre` in the real-valued model, and within `spread` of
    it in any run, as `clean_proof` shows: another certificate, in base 64.
    """

    kind: ClassVar[str] = "values"
    low: float | None
    high: float | None
    change: dict[str, list[float]] | None
    clean_proof: str | None
    error_below: float | None
    error_above: float | None
    own_error: bool

    @classmethod
    def read(cls, given: dict[str, Any]) -> "ValueLimits":
        names = ("low", "high", "error_below", "error_above")
        ends: dict[str, Any] = {
            name: None if given[name] is None else real(given[name]) for name in names
        }
        if (change := given["change"]) is not None:
            parts = ("limit", "centre", "error", "spread")
            change = {name: [real(number) for number in change[name]] for name in parts}
            expect(len({len(part) for part in change.values()}) == 1, "change")
            expect(np.greater_equal(change["spread"], change["error"]).all(), "change")
        used = {name for name, limit in (ends | {"change": change}).items() if limit is not None}
        expect(used and (used <= {"low", "high"} or not given["sometime"]), "limits")
        expect(isinstance(proof := given["clean_proof"], str | None), "proof of the clean run")
        expect(isinstance(own := given["own_error"], bool), "flags")
        return cls(**cls._shared(given), **ends, change=change, clean_proof=proof, own_error=own)

    def words(self, outputs: int, squashing: str | None) -> str:
        error = "their mean" + " squared difference from the model's input" * (not self.own_error)
        limits = {
            "each is above {!r}": self.low,
            "each is below {!r}": self.high,
            "each is within {} of its clean value": self.change and _listed(self.change["limit"]),
            error + " is above {!r}": self.error_above,
            error + " is below {!r}": self.error_below,
        }
        claims = (text.format(limit) for text, limit in limits.items() if limit is not None)
        return f"{self._setting(outputs, squashing)}: {' and '.join(claims)}"


CheckedClaim = Label | Conditions | LabelsOfSteps | ValueLimits


def read_claim(header: dict[str, Any]) -> CheckedClaim:
    """Raises `ValueError` or the like unless `header` holds just one well-formed claim."""
    (claim,) = (
        kind.read(header[kind.kind]) for kind in get_args(CheckedClaim) if kind.kind in header
    )
    return cast(CheckedClaim, claim)


def whole(given: object) -> int:
    if type(given) is not int or not 0 <= given < 2**32:
        raise ValueError("a whole number is expected")
    return given


def real(given: Any) -> float:
    if type(given) not in (int, float) or not math.isfinite(given) or float(given) != given:
        raise ValueError("a finite float64 is expected")
    return float(given)


def expect(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"invalid {part}")


def _listed(numbers: list[float]) -> str:
    return ", ".join(map(repr, numbers if len(set(numbers)) > 1 else numbers[:1]))


def _decimal(number: Fraction) -> str:
    """Exactly if that is short, and else as Python prints a float64, or marked as rounded."""
    context = Context(prec=17)
    text = str(context.divide(number.numerator, number.denominator))
    if not context.flags[Inexact]:
        return text
    return repr(float(text)) if float(text) == number else f"≈{text}"
