"""The candidate radii and the stopping tolerance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import shortened
from hybrid_verifier.question.question import Question

FINEST_TOLERANCE = 1e-6
"""The attack and the ascent work in float32, which resolves no more."""

_FARTHEST, _NEAREST = 1e6, 1e-30
"""The range of radii that are tried, in units of the input's size."""

_SPARE_DIGITS = 3
_OUTWARDS = 1 + 2.0**-32
"""More than a rounded distance can be short by."""


def checked_tolerance(tolerance: float) -> float:
    if not (isinstance(tolerance, int | float) and FINEST_TOLERANCE <= tolerance < 1):
        raise InputError(
            f"The tolerance is {tolerance!r}: give a share of the radius from {FINEST_TOLERANCE:g} "
            "to below 1, such as 0.01 for 1%."
        )
    return float(tolerance)


@dataclass(frozen=True, eq=False)
class RadiusGrid:
    """The radius of `question` itself plays no part."""

    question: Question
    tolerance: float

    def at(self, eps: float) -> Question:
        return self.question.at(eps)

    def rounded_up(self, radius: float) -> float:
        """To as many decimal digits as the tolerance needs, so that what is printed is exact."""
        digits = math.ceil(-math.log10(self.tolerance)) + _SPARE_DIGITS
        return shortened(radius, digits, up=True)

    def reach(self, x: Floats) -> float:
        """A radius that should just hold `x`, `[steps, features]`."""
        with np.errstate(all="ignore"):
            distance = float(self.question.region.distances(np.asarray(x, np.float64)).max())
        return distance if self.is_whole else self.rounded_up(distance * _OUTWARDS)

    def distance(self, x: Floats, inside: float) -> float:
        """A radius that holds `x` exactly, given that `inside` does."""
        reach = self.reach(x)
        return reach if reach < inside and self.at(reach).region.contains(x) else inside

    def enough(self, upper: float) -> float:
        """The radius whose proof brings a bracket within the tolerance of `upper`."""
        below = self.rounded_up(upper / (1 + self.tolerance) * _OUTWARDS)
        return min(self.largest, upper - 1 if self.is_whole else below)

    @property
    def is_whole(self) -> bool:
        """Whether radii are whole numbers: of the words that are swapped."""
        return self.question.region.discrete

    @cached_property
    def size(self) -> float:
        """A power of ten: about the radius that moves the input by as much as it is large."""
        size = min(max(self.question.region.size, 1e-250), 1e250)
        return float(f"1e{math.ceil(math.log10(size))}")

    @property
    def smallest(self) -> float:
        return self.size * _NEAREST

    @property
    def largest(self) -> float:
        return min(self.whole_range, self.rounded_up(self.size * _FARTHEST))

    @cached_property
    def whole_range(self) -> float:
        """The radius from which on the region stops growing, as when it fills the clip range."""
        return self.distance(self.question.region.farthest, inside=math.inf)
