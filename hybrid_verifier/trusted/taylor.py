"""Taylor models: each unit of a cell as a cubic in the few numbers that the cell reads.

Those operands, scaled to lie in [−1, 1], are the variables `y`. The axes of coefficients come
first, and are followed by the `[..., units]` of the cell.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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


class PartSizes(NamedTuple):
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
    limits: PartSizes

    @cached_property
    def error(self) -> Array:
        return abs(self.parts.errors).sum(0)

    @cached_property
    def nonlinear(self) -> Array:
        """At least the size of all but the linear part."""
        return self.limits.quadratic + self.limits.cubic + self.error

    @cached_property
    def radius(self) -> Array:
        return (self.limits.linear + self.nonlinear) * (1 + (len(self.parts.errors) + 4) * UNIT)

    @cached_property
    def size(self) -> Array:
        return abs(self.center) + self.radius

    def widened(self, error: Array, own: Array) -> "Taylor":
        parts = self.parts._replace(errors=self.parts.errors + own * error)
        return Taylor(self.center, parts, self.limits._replace(mass=self.limits.mass + error))


@dataclass(frozen=True, eq=False)
class TaylorAlgebra:
    """Operations on the Taylor models of one cell. `own` is the unit vector of an operation's e.

    `gram`, `[variables, variables, ..., units]`, is that of an ellipsoid that holds each unit's
    variables. Without it, the quadratic and cubic parts keep their limits and no coefficients.
    `precision` is more than its error, and than that of any operation's coefficients.
    """

    gram: Array | None
    precision: float

    def combination(
        self,
        terms: list[tuple[Array, Taylor]],
        constants: list[Array],
        own: Array,
        error: Array = 0,
    ) -> Taylor:
        """The sum of the constants and of each factor times its model, give or take `error`."""
        addends = [*constants, *(factor * model.center for factor, model in terms)]
        parts: list[Array] = [0] * len(Polynomial._fields)
        limits: list[Array] = [0] * len(PartSizes._fields)
        for factor, model in terms:
            parts = [_add(a, factor, b) for a, b in zip(parts, model.parts, strict=True)]
            size = abs(factor)
            limits = [_add(a, size, b) for a, b in zip(limits, model.limits, strict=True)]
        mass = limits.pop() + error
        rounding = self.precision * len(terms) * mass + FLOOR
        rounding = rounding + (len(addends) + 2) * UNIT * sum(map(abs, addends))
        parts[-1] = parts[-1] + own * (error + rounding)
        widened = PartSizes._make([*(limit + rounding for limit in limits), mass + 4 * rounding])
        return Taylor(sum(addends), Polynomial(*parts), widened)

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
        values = f(center + moves)
        slope, bend = fit(f, values[: len(GRID)], reach)
        left = values - (slope + bend * moves) * moves
        low, high = xp.amin(left, 0), xp.amax(left, 0)
        # Between two neighbouring samples it is smooth, and so stays this close to their chord.
        curvature, rounding = f.on_interval(center, reach)
        between = (curvature + 2 * abs(bend)) * (reach / (len(GRID) - 1)) ** 2 / 2
        fitted = (abs(slope) + abs(bend) * reach) * reach
        error = (high - low) / 2 + between + 4 * rounding + 16 * UNIT * fitted
        terms, constants = [(slope, a)], [(low + high) / 2, -slope * center]
        if xp is not np or bend.any():  # to ask a device is to wait for it
            squared, rest = self._of_deviations(a, a)
            terms, error = [*terms, (bend, squared)], error + abs(bend) * rest
        return self.combination(terms, constants, own, error)

    def _of_deviations(self, a: Taylor, b: Taylor) -> tuple[Taylor, Array]:
        """`(a − a.center)·(b − b.center)` up to the third degree, and a bound on the rest."""
        low, high = self._range_of_linear_parts(a, b)
        middle, rest = (low + high) / 2, a.nonlinear * b.nonlinear
        # A square is not negative, so half of the bound on this one goes to the centre.
        center, rest = (middle + rest / 2, rest / 2) if a is b else (middle, rest)
        cubic: Array = 0
        tilt = third = cubic
        for one, other in ((a, b), (b, a)):
            third = third + one.limits.linear * other.limits.quadratic
            rest = rest + one.limits.linear * (other.limits.cubic + other.error)
            if not isinstance(other.parts.quadratic, int):
                cubic = cubic + one.parts.linear[:, None, None] * other.parts.quadratic
                tilt = tilt + one.parts.linear * other.parts.offset
        limits = PartSizes(0, (high - low) / 2, third, 4 * a.limits.mass * b.limits.mass)
        if self.gram is None:
            return Taylor(center, Polynomial(), limits), rest
        quadratic = a.parts.linear[:, None] * b.parts.linear
        return Taylor(center, Polynomial(0, quadratic, -middle, cubic, tilt), limits), rest

    def _range_of_linear_parts(self, a: Taylor, b: Taylor) -> tuple[Array, Array]:
        """Of their product. On a ball, `(p·u)·(q·u)` is within `|p|·|q| / 2` of `p·q / 2`."""
        xp, most = namespace(a.center), a.limits.linear * b.limits.linear
        if a is b or self.gram is None:
            return 0 * most if a is b else -most, most
        p, q = a.parts.linear, b.parts.linear
        from_p, from_q = (self.gram * p).sum(1), (self.gram * q).sum(1)
        across = (from_p * q).sum(0)
        norms = xp.sqrt((from_p * p).sum(0)) * xp.sqrt((from_q * q).sum(0))
        return xp.maximum((across - norms) / 2, -most), xp.minimum((across + norms) / 2, most)


def _add(total: Array, factor: Array, part: Array) -> Array:
    if isinstance(part, int):
        return total
    return factor * part if isinstance(total, int) else total + factor * part
