"""What must hold of a model's outputs, as the user says it: the half of a claim that is no set."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.conditions import Avoidance, Condition, OutputRange, parse_range
from hybrid_verifier.question.question import Property
from hybrid_verifier.question.robustness import TopClass
from hybrid_verifier.question.sides import Sides
from hybrid_verifier.runs.asking.keywords import Task

_NOTHING = (("", (Condition((), Fraction(1)),)),)
"""An unsafe case that cannot arise, for bounds on outputs of which nothing is claimed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Requirement:
    """`label` is a class, or a 0 or 1 for each output; None is the prediction."""

    task: Task = Task.CLASSES
    threshold: tuple[float, ...] | None = None
    label: Any = None
    target: int | None = None
    min_margin: float = 0.0
    output_range: tuple[float, float] | None = None

    def required(self) -> dict[str, Any]:
        """What a result's `question` and fingerprint hold of it, of the options that are optional."""
        return {}

    @property
    def says_anything(self) -> bool:
        return self.task != Task.VALUES or self.output_range is not None

    @property
    def names_a_class(self) -> bool:
        return any(given is not None for given in (self.label, self.target, self.threshold))

    @property
    def label_source(self) -> str | None:
        if self.task == Task.VALUES or self.output_range is not None:
            return None
        return "predicted" if self.label is None else "given"

    def prop(self, network: Network, program: Program) -> Property:
        asked: dict[str, Any] = {"min_margin": self.min_margin}
        if self.output_range is not None:
            if self.target is not None or self.threshold is not None:
                raise InputError("An output range has no classes: leave out target and threshold.")
            low, high = parse_range(self.output_range)
            return OutputRange.of(network, program, low=low, high=high, **asked)
        if not self.says_anything:
            return Avoidance.of(network, program, cases=_NOTHING)
        asked |= {"above" if isinstance(self.label, tuple) else "label": self.label}
        if self.threshold is None:
            return TopClass(network=program, target=self.target, **asked)
        return Sides.of(network, program, thresholds=self.threshold, target=self.target, **asked)
