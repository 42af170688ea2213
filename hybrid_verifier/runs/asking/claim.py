"""What a user claims about an input, apart from the input itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.conditions import (
    Avoidance,
    Condition,
    OutputRange,
    Unsafe,
    parse_range,
)
from hybrid_verifier.question.question import Property, Question
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import TopClass, region_around, unroll_for
from hybrid_verifier.question.sides import Sides
from hybrid_verifier.runs.asking.keywords import Task

_NOTHING = (("", (Condition((), Fraction(1)),)),)
"""An unsafe case that cannot arise, for bounds on outputs of which nothing is claimed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim:
    """That no change of at most `eps` a frame breaks a property. Checked when it is posed.

    The property is the `output_range` if there is one, else each output's side of its `threshold`,
    and else the top class. `label` is a class, or a 0 or 1 for each output; None is the prediction.
    """

    eps: float = 0.0
    norm: str | float = "inf"
    task: Task = Task.CLASSES
    threshold: tuple[float, ...] | None = None
    label: Any = None
    target: int | None = None
    clip: tuple[float, float] | None = None
    frames: Sequence[int] | None = None
    scale: ArrayLike | None = None
    min_margin: float = 0.0
    output_range: tuple[float, float] | None = None

    def described(self) -> dict[str, Any]:
        """What a result says of the question, beside its label, norm and radius."""
        return {
            "target": self.target,
            "clip": None if self.clip is None else [float(end) for end in self.clip],
            "frames": None if self.frames is None else sorted(set(self.frames)),
            "scaled": self.scale is not None,
            "min_margin": self.min_margin,
            "output_range": None if (ends := self.output_range) is None else [*parse_range(ends)],
        }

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

    def region(self, x: Floats) -> Region:
        return region_around(
            x, self.eps, self.norm, clip=self.clip, frames=self.frames, scale=self.scale
        )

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

    def pose(self, network: Network, x: Floats) -> Question:
        region = self.region(x)
        return self.prop(network, unroll_for(network, region)).on(region)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxClaim(Claim):
    """That no input of `box` gives outputs that are `unsafe`. It has no clean input or radius."""

    task: Task = Task.VALUES
    box: Region
    unsafe: Unsafe

    def region(self, x: Floats) -> Region:
        return self.box

    def prop(self, network: Network, program: Program) -> Property:
        return Avoidance.of(network, program, cases=self.unsafe)
