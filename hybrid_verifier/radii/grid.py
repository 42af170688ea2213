"""The candidate radii and the stopping tolerance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import shortened
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.lower_end import at_radius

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
        return at_radius(self.question, eps)

    def rounded_up(self, radius: float) -> float:
        """To as many decimal digits as the tolerance needs, so that what is printed is exact."""
        digits = math.ceil(-math.log10(self.tolerance)) + _SPARE_DIGITS
        return shortened(radius, digits, up=True)

    def reach(self, x: Floats) -> float:
        """A radius that should just hold `x`, `[steps, features]`."""
        with np.errstate(all="ignore"):
            distances = self.question.region.distances(np.asarray(x, np.float64))
        return self.rounded_up(float(distances.max()) * _OUTWARDS)

    def distance(self, x: Floats, inside: float) -> float:
        """A radius that holds `x` exactly, given that `inside` does."""
        reach = self.reach(x)
        return reach if reach < inside and self.at(reach).region.contains(x) else inside

    def enough(self, upper: float) -> float:
        """The radius whose proof brings a bracket within the tolerance of `upper`."""
        return min(self.largest, self.rounded_up(upper / (1 + self.tolerance) * _OUTWARDS))

    @cached_property
    def size(self) -> float:
        """A power of ten: about the radius that moves the input by as much as it is large."""
        region = self.question.region
        factor = float(region.scale.max()) or 1.0
        exponent = math.log10(max(1.0, np.abs(region.center).max())) - math.log10(factor)
        return float(f"1e{min(max(math.ceil(exponent), -250), 250)}")

    @property
    def smallest(self) -> float:
        return self.size * _NEAREST

    @property
    def largest(self) -> float:
        return min(self.whole_range, self.rounded_up(self.size * _FARTHEST))

    @cached_property
    def whole_range(self) -> float:
        """The radius from which on the region stops growing, because it fills the clip range."""
        region = self.question.region
        below = region.center - region.floor > region.ceiling - region.center
        corner = np.where(below, region.floor, region.ceiling)
        corner = np.where(region.scale > 0, corner, region.center)
        return self.distance(corner, inside=math.inf)
