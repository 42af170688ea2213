"""Taylor models: each unit of a cell as a cubic in the few numbers that the cell reads.

Those operands, scaled to lie in [−1, 1], are the variables `y`. The axes of coefficients come
first, and are followed by the `[..., units]` of the cell.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.zonotopes import FLOOR

GRID = np.linspace(-1, 1, 33)
"""Where an activation is sampled, across its operand's interval."""

Fit = Callable[[Activation, Array, Array], Array]
"""From an activation's values on the grid and the interval's radius, a parabola's two factors."""


class Polynomial(NamedTuple):
    """`linear·y + (quadratic·yy + offset) + (cubic·yyy + tilt·y) + errors·e`, with e in [−1, 1].

    `offset` and `tilt` make the bracketed parts small. A part that is absent is the number 0.
    """

    linear: Array = 0
    quadratic: Array = 0
    offset: Array = 0
    cubic: Array = 0
    tilt: Array = 0
    errors: Array = 0


class Limits(NamedTuple):
    """At least the size of a polynomial's first three parts. `mass` is at least the sum of these
    and of the sizes of all its coefficients, so rounding errors are a small multiple of it."""

    linear: Array
    quadratic: Array
    cubic: Array
    mass: Array


@dataclass(frozen=True, eq=False)
class Taylor:
    """`center` plus the polynomial. Operations that make an error each have an entry of `e`."""

    center: Array
    parts: Polynomial
    limits: Limits

    @property
    def error(self) -> Array:
        return abs(self.parts.errors).sum(0)

    @property
    def nonlinear(self) -> Array:
        """At least the size of all but the linear part."""
        return self.limits.quadratic + self.limits.cubic + self.error

    @property
    def radius(self) -> Array:
        """Around the centre, and wide enough for the ends to be rounded."""
        reach = self.limits.linear + self.nonlinear
        return reach + 64 * UNIT * (reach + abs(self.center))


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """Operations on the Taylor models of one cell. `own` is the unit vector of an operation's e.

    `gram`, `[variables, variables, ..., units]`, is that of an ellipsoid that holds each unit's
    variables. `precision` is more than its error, and than that of any operation's coefficients.
    """

    gram: Array
    precision: float

    def combination(
        self, terms: list[tuple[Array, Taylor]], constants: list[Array], own: Array, error: Array = 0
    ) -> Taylor:
        """The sum of the constants and of each factor times its model, give or take `error`."""
        addends = [*constants, *(factor * model.center for factor, model in terms)]
        parts, limits = [0] * len(Polynomial._fields), [0] * len(Limits._fields)
        for factor, model in terms:
            parts = [_add(a, factor, b) for a, b in zip(parts, model.parts, strict=True)]
            limits = [_add(a, abs(factor), b) for a, b in zip(limits, model.limits, strict=True)]
        mass = limits.pop() + error
        rounding = self.precision * len(terms) * mass + FLOOR
        rounding = rounding + (len(addends) + 2) * UNIT * sum(map(abs, addends))
        parts[-1] = parts[-1] + own * (error + rounding)
        widened = (limit + rounding for limit in limits)
        return Taylor(sum(addends), Polynomial(*parts), Limits(*widened, mass + 4 * rounding))

    def product(self, a: Taylor, b: Taylor, own: Array) -> Taylor:
        curved, rest = self._of_deviations(a, b)
        terms = [(b.center, a), (a.center, b), (1.0, curved)]
        return self.combination(terms, [-a.center * b.center], own, rest)

    def activation(self, f: Activation, a: Taylor, fit: Fit, own: Array) -> Taylor:
        """A parabola in the operand, plus the range of what that leaves of `f`."""
        xp, center, reach = namespace(a.center), a.center, a.radius + 2.0**-50
        moves = like(GRID, center).reshape(-1, *[1] * center.ndim) * reach
        kinks = [xp.minimum(xp.maximum(kink - center, -reach), reach)[None] for kink in f.kinks]
        moves = xp.concatenate([moves, *kinks], 0)
        values = f(center + moves) if xp is np else f.torch(center + moves)
        slope, bend = fit(f, values[: len(GRID)], reach)
        left = values - (slope + bend * moves) * moves
        low, high = xp.amin(left, 0), xp.amax(left, 0)
        # Between two neighbouring samples it is smooth, and so stays this close to their chord.
        between = (f.max_curvature + 2 * abs(bend)) * (reach / (len(GRID) - 1)) ** 2 / 2
        fitted = (abs(slope) + abs(bend) * reach) * reach
        rounding = 4 * f.rounding_error(abs(center) + reach) + 16 * UNIT * fitted
        squared, rest = self._of_deviations(a, a)
        error = (high - low) / 2 + between + rounding + abs(bend) * rest
        constants = [(low + high) / 2, -slope * center]
        return self.combination([(slope, a), (bend, squared)], constants, own, error)

    def _of_deviations(self, a: Taylor, b: Taylor) -> tuple[Taylor, Array]:
        """`(a − a.center)·(b − b.center)` up to the third degree, and a bound on the rest."""
        xp, p, q = namespace(a.center), a.parts, b.parts
        # On an ellipsoid, two linear forms' product is within half their norms' product of half
        # their inner product.
        across = self._inner(p.linear, q.linear)
        most = a.limits.linear * b.limits.linear
        if a is b:
            low, high = 0 * most, most
        else:
            norms = xp.sqrt(self._inner(p.linear, p.linear) * self._inner(q.linear, q.linear))
            low, high = xp.maximum((across - norms) / 2, -most), xp.minimum((across + norms) / 2, most)
        cubic = tilt = third = 0
        rest = a.nonlinear * b.nonlinear / (1 + (a is b))
        shift = rest * (a is b)
        for one, other in ((a, b), (b, a)):
            if not isinstance(other.parts.quadratic, int):
                cubic = cubic + one.parts.linear[:, None, None] * other.parts.quadratic
                tilt = tilt + one.parts.linear * other.parts.offset
            third = third + one.limits.linear * other.limits.quadratic
            rest = rest + one.limits.linear * (other.limits.cubic + other.error)
        middle = (low + high) / 2
        parts = Polynomial(0, p.linear[:, None] * q.linear, -middle, cubic, tilt)
        limits = Limits(0, (high - low) / 2, third, 4 * a.limits.mass * b.limits.mass)
        return Taylor(middle + shift, parts, limits), rest

    def _inner(self, a: Array, b: Array) -> Array:
        return ((self.gram * a[:, None]).sum(0) * b).sum(0)


def _add(total: Array, factor: Array, part: Array) -> Array:
    if isinstance(part, int):
        return total
    return factor * part if isinstance(total, int) else total + factor * part
