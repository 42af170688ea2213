"""Midpoint-radius arithmetic on float64 arrays. All the rounding of a forward step is here.

An operation's result holds the true result for all reals that its operands hold. A plain array is
exact. A sum of n products, in any order, errs by at most `n · UNIT` times the sum of their sizes.
After an overflow the radius is infinite or NaN, and so are both ends.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats

UNIT = 2.0**-52
"""Twice the relative error of one rounding."""
TINY = 2.0**-480
"""More than underflow takes from a sum of products, or from the square root of one."""


def at_least(computed: Any, roundings: int) -> Floats:
    """At least the true value of a sum of products of two numbers that are not negative, or of its
    square root. No term of it has been through more than so many `roundings`."""
    bound: Floats = computed * (1 + (roundings + 2) * UNIT)
    bound += TINY
    return bound


class MidRad:
    """Real numbers, each within `rad` of `mid`."""

    __slots__ = ("mid", "rad")
    __array_ufunc__ = None

    def __init__(self, mid: Any, rad: Any = None) -> None:
        self.mid: Floats = np.asarray(mid, np.float64)
        self.rad: Floats = np.zeros(self.mid.shape) if rad is None else rad

    @classmethod
    def between(cls, lower: Floats, upper: Floats) -> "MidRad":
        mid = lower / 2 + upper / 2
        return cls(mid, at_least(np.maximum(abs(upper - mid), abs(mid - lower)), 1))

    @property
    def lower(self) -> Floats:
        return np.nextafter(self.mid - self.rad, -np.inf)

    @property
    def upper(self) -> Floats:
        return np.nextafter(self.mid + self.rad, np.inf)

    @property
    def size(self) -> Floats:
        """At least the absolute value."""
        return at_least(abs(self.mid) + self.rad, 1)

    def moved(self, move: Callable[..., Floats], *arguments: Any) -> "MidRad":
        """`move` may only select, repeat and rearrange entries."""
        return MidRad(move(self.mid, *arguments), move(self.rad, *arguments))

    def __getitem__(self, index: Any) -> "MidRad":
        return MidRad(self.mid[index], self.rad[index])

    def __setitem__(self, index: Any, value: "MidRad") -> None:
        self.mid[index], self.rad[index] = value.mid, value.rad

    def __neg__(self) -> "MidRad":
        return MidRad(-self.mid, self.rad)

    def __add__(self, other: Any) -> "MidRad":
        other = other if isinstance(other, MidRad) else MidRad(other, 0.0)
        mid = self.mid + other.mid
        return MidRad(mid, at_least(UNIT * abs(mid) + self.rad + other.rad, 3))

    def __sub__(self, other: Any) -> "MidRad":
        return self + -other

    def __mul__(self, other: Any) -> "MidRad":
        return self._bilinear(np.multiply, other, 1)

    def __matmul__(self, other: Any) -> "MidRad":
        return self._bilinear(np.matmul, other, self.mid.shape[-1])

    def _bilinear(self, times: Callable[..., Floats], other: Any, terms: int) -> "MidRad":
        """`|xy − ab| ≤ |x − a|·|y| + |a|·|y − b|`, and the rounding of `ab` joins the first."""
        size = abs(self.mid)
        spread = terms * UNIT * size + self.rad + TINY
        if not isinstance(other, MidRad):
            return MidRad(times(self.mid, other), at_least(times(spread, abs(other)), terms + 3))
        rad = times(spread, abs(other.mid) + other.rad) + times(size, other.rad)
        return MidRad(times(self.mid, other.mid), at_least(rad, terms + 5))

    def sum(self) -> "MidRad":
        """Over the first axis."""
        terms = len(self.mid)
        rad = (terms * UNIT * abs(self.mid) + self.rad).sum(0)
        return MidRad(self.mid.sum(0), at_least(rad, terms + 2))

    def inverse(self) -> "MidRad":
        mid, least = 1 / self.mid, np.maximum(MidRad(abs(self.mid), self.rad).lower, 0)
        return MidRad(mid, at_least((at_least(self.rad / least, 1) + UNIT) * abs(mid), 6))

    def root(self) -> Floats:
        """At least the square root."""
        return at_least(np.sqrt(self.size), 1)

    def gram(self) -> "MidRad":
        """A matrix times its transpose. Cauchy and Schwarz bound the sums of products of sizes."""
        terms, size, spread = self.mid.shape[1], lengths(self.mid), lengths(self.rad)
        half = np.outer(at_least(terms * UNIT * size + spread, 2), size + spread)
        return MidRad(self.mid @ self.mid.T, at_least(half + half.T, 3))


def lengths(rows: Floats) -> Floats:
    """At least the Euclidean norm along the last axis."""
    return at_least(np.sqrt(np.einsum("...k,...k->...", rows, rows)), rows.shape[-1] + 1)
