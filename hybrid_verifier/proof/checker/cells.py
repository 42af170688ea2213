"""Elementwise operations of one width, each unit as a cubic in the cell's *variables*.

A variable is an operand's generators times the symbols. The axis of units comes last.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.checker.curves import Profile
from hybrid_verifier.proof.checker.midrad import MidRad, at_least
from hybrid_verifier.proof.checker.zonotopes import AffineForms, around_zero, support

_GRID = np.linspace(-1, 1, 33)[1:-1, None]
_ZERO = MidRad(0.0)


class Cubic(NamedTuple):
    """`center + linear·y + (quadratic·yy + offset) + (cubic·yyy + tilt·y) + errors·e`.

    y is the unit's variables, and each e lies in [−1, 1]. `limits`, `[3, units]`, are at least the
    sizes of the linear part and of the two in brackets. Only a lifted cell works out the
    coefficients in brackets: in another, those parts are known by their limits alone.
    """

    limits: Floats
    center: MidRad = _ZERO
    linear: MidRad = _ZERO
    quadratic: MidRad = _ZERO
    offset: MidRad = _ZERO
    cubic: MidRad = _ZERO
    tilt: MidRad = _ZERO
    errors: MidRad = _ZERO

    def beyond(self, degree: int) -> Floats:
        """At least the size of the errors and of the parts of a higher degree."""
        sizes = np.concatenate([self.limits[degree:], self.errors.size])
        return at_least(sizes.sum(0), len(sizes))

    def range(self) -> MidRad:
        return self.center + around_zero(self.beyond(0))

    def deviation(self) -> "Cubic":
        return self._replace(center=_ZERO)


class CubicCell:
    """`operands` has the rows of one variable after another. In a lifted cell, each unit's
    variables are `M·u` with `|u| ≤ 1`, and `gram`, `[variables, variables, units]`, is `M·Mᵀ`."""

    def __init__(self, operands: AffineForms, units: int, nodes: int, gram: MidRad | None) -> None:
        self._operands, self._units, self._gram = operands, units, gram
        self._count = len(operands.generators) // units
        self._by_unit = operands.generators.reshape(self._count, units, -1).swapaxes(0, 1)
        self._unused = iter(np.eye(self._count + 3 * nodes)[..., None])

    def variables(self) -> list[Cubic]:
        center, generators, blocks = self._operands
        arrays = center.mid, center.rad, support(generators, blocks), np.eye(self._count)
        return [
            Cubic(
                np.stack([radius, 0 * radius, 0 * radius]),
                MidRad(mid),
                MidRad(own[:, None] * np.ones(self._units)),
                errors=self._error(rad),
            )
            for mid, rad, radius, own in zip(
                *(array.reshape(self._count, -1) for array in arrays), strict=True
            )
        ]

    def generators(self, linear: MidRad) -> MidRad:
        """Those of a linear function of the variables, `[units, columns]`."""
        return (linear.moved(np.transpose)[:, None] @ self._by_unit)[:, 0]

    def affine(self, terms: Sequence[tuple[Any, Cubic]], constant: MidRad) -> Cubic:
        """The linear parts of a sum may cancel, which its generators show."""
        total = _combination(terms, constant)
        direct = support(self.generators(total.linear).size, self._operands.blocks)
        total.limits[0] = np.minimum(total.limits[0], direct)
        return total

    def product(self, a: Cubic, b: Cubic) -> Cubic:
        terms = [(b.center, a.deviation()), (a.center, b.deviation()), (1.0, self._curved(a, b))]
        return _combination(terms, a.center * b.center)

    def activation(self, curve: Profile, a: Cubic, slope: Floats, bend: Floats) -> Cubic:
        """A parabola in the operand, and the range of what that leaves of the curve.

        Between neighbouring points, what is left is within `curvature · gap² / 8` of its chord.
        """
        whole = a.range()
        low, high = whole.lower, whole.upper
        inside = [*(whole.mid + _GRID * whole.rad), *(kink + 0 * low for kink in curve.kinks)]
        points = np.sort(np.clip([low, *inside, high], low, high), axis=0)
        moves, gap = MidRad(points) - a.center, at_least(np.diff(points, axis=0).max(0), 1)
        values = MidRad(curve.value(points), curve.error * curve.size(points) + 0 * points)
        left = values - (moves * bend + slope) * moves
        curvature = np.maximum(curve.curvature(low), curve.curvature(high))
        sag = at_least((2 * abs(bend) + curvature) * at_least(gap * gap, 1) / 8, 3)
        rest = MidRad.between(left.lower.min(0), left.upper.max(0)) + around_zero(sag)
        total = _combination([(slope, a.deviation()), (bend, self._curved(a, a))], MidRad(rest.mid))
        return self.with_error(total, rest.rad)

    def with_error(self, a: Cubic, size: Floats) -> Cubic:
        return a._replace(errors=a.errors + self._error(size))

    def _curved(self, a: Cubic, b: Cubic) -> Cubic:
        """The product of their deviations. What is not of the second or third degree is error."""
        second = self._range_of_linear_parts(a, b)
        third = at_least(a.limits[0] * b.limits[1] + b.limits[0] * a.limits[1], 2)
        mixed = at_least(a.limits[0] * b.beyond(2) + b.limits[0] * a.beyond(2), 2)
        most = at_least(a.beyond(1) * b.beyond(1), 1)
        rest = MidRad.between(0 * most if a is b else -most, most) + around_zero(mixed)
        limits, middle = np.stack([0 * third, second.rad, third]), MidRad(second.mid)
        curved = Cubic(limits, middle + rest.mid, errors=self._error(rest.rad))
        if self._gram is None:
            return curved
        return curved._replace(
            quadratic=a.linear[:, None] * b.linear,
            offset=-middle,
            cubic=a.linear[:, None, None] * b.quadratic + b.linear[:, None, None] * a.quadratic,
            tilt=a.linear * b.offset + b.linear * a.offset,
        )

    def _range_of_linear_parts(self, a: Cubic, b: Cubic) -> MidRad:
        """Of their product. For `|u| ≤ 1`, `(p·u)·(q·u)` is within `|p|·|q| / 2` of `p·q / 2`."""
        most = at_least(a.limits[0] * b.limits[0], 1)
        if a is b or self._gram is None:
            return MidRad.between(0 * most if a is b else -most, most)
        p, q = a.linear, b.linear
        pq, pp, qq = (
            (self._gram * x[:, None] * y).sum().sum() for x, y in [(p, q), (p, p), (q, q)]
        )
        found = (pq + around_zero(at_least(pp.root() * qq.root(), 1))) * 0.5
        return MidRad.between(np.maximum(found.lower, -most), np.minimum(found.upper, most))

    def _error(self, size: Floats) -> MidRad:
        """With an e of its own."""
        return MidRad(next(self._unused) * size)


def _combination(terms: Sequence[tuple[Any, Cubic]], constant: MidRad) -> Cubic:
    limits, parts = _ZERO, [constant, *[_ZERO] * (len(Cubic._fields) - 2)]
    for factor, (own, *coefficients) in terms:
        limits += MidRad(own) * (factor.size if isinstance(factor, MidRad) else abs(factor))
        for k, part in enumerate(coefficients):
            if part is not _ZERO:
                parts[k] = part * factor if parts[k] is _ZERO else parts[k] + part * factor
    return Cubic(limits.size, *parts)
