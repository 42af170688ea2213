"""Elementwise operations of one width, each unit as a cubic in the cell's *variables*.

A variable is an operand's generators times the symbols. The axis of units comes last.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.checker.curves import Profile
from hybrid_verifier.proof.checker.midrad import TINY, UNIT, MidRad, at_least
from hybrid_verifier.proof.checker.zonotopes import AffineForms, around_zero, support

_GRID = np.linspace(-1, 1, 33)[1:-1, None]
_ZERO, ONE = MidRad(0.0), MidRad(1.0)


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

    def beyond(self) -> Floats:
        """For each degree from 0 to 3, at least the size of the errors and of all higher parts."""
        errors = self.errors
        sizes = np.concatenate([(abs(errors.mid) + errors.rad).sum(0)[None], self.limits[::-1]])
        return at_least(sizes.cumsum(0)[::-1], len(errors.mid) + 4)

    def range(self) -> MidRad:
        return self.center + around_zero(self.beyond()[0])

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
        terms = [(b.center, a.deviation()), (a.center, b.deviation()), (ONE, self._curved(a, b))]
        return _combination(terms, a.center * b.center)

    def activation(self, curve: Profile, a: Cubic, slope: Floats, bend: Floats) -> Cubic:
        """A parabola in the operand, and the range of what that leaves of the curve.

        Between neighbouring points, what is left is within `curvature · gap² / 8` of its chord.
        """
        whole = a.range()
        low, high = whole.lower, whole.upper
        inside = [*(whole.mid + _GRID * whole.rad), *(kink + 0 * low for kink in curve.kinks)]
        points = np.sort(np.clip([low, *inside, high], low, high), axis=0)
        moves, gap = points - a.center.mid, at_least((points[1:] - points[:-1]).max(0), 1)
        left, far = curve.value(points) - (moves * bend + slope) * moves, abs(moves).max(0)
        size, curvature = (np.maximum(f(low), f(high)) for f in (curve.size, curve.curvature))
        sag = (2 * abs(bend) + curvature) * at_least(gap * gap, 1) / 8
        # The parabola's slope bounds what it loses by rounding, and by the centre's radius.
        doubt = 4 * UNIT * far + a.center.rad + TINY
        error = (abs(slope) + 2 * abs(bend) * (far + doubt)) * doubt + (curve.error + UNIT) * size
        rest = MidRad.between(left.min(0), left.max(0)) + around_zero(at_least(sag + error, 12))
        total = _combination([(slope, a.deviation()), (bend, self._curved(a, a))], MidRad(rest.mid))
        return self.with_error(total, rest.rad)

    def with_error(self, a: Cubic, size: Floats) -> Cubic:
        return a._replace(errors=a.errors + self._error(size))

    def _curved(self, a: Cubic, b: Cubic) -> Cubic:
        """The product of their deviations. What is not of the second or third degree is error."""
        second = self._range_of_linear_parts(a, b)
        third = at_least(a.limits[0] * b.limits[1] + b.limits[0] * a.limits[1], 2)
        of_a = a.beyond()
        of_b = of_a if a is b else b.beyond()
        mixed = at_least(a.limits[0] * of_b[2] + b.limits[0] * of_a[2], 2)
        most = at_least(of_a[1] * of_b[1], 1)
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
        towards_p, towards_q = ((self._gram * x[:, None]).sum() for x in (p, q))
        pq, pp, qq = ((x * y).sum() for x, y in [(towards_p, q), (towards_p, p), (towards_q, q)])
        found = (pq + around_zero(at_least(pp.root() * qq.root(), 1))) * 0.5
        return MidRad.between(np.maximum(found.lower, -most), np.minimum(found.upper, most))

    def _error(self, size: Floats) -> MidRad:
        """With an e of its own."""
        return MidRad(next(self._unused) * size)


def _combination(terms: Sequence[tuple[Any, Cubic]], constant: MidRad) -> Cubic:
    limits: Any = 0.0
    parts = [constant, *[_ZERO] * (len(Cubic._fields) - 2)]
    for factor, (own, *coefficients) in terms:
        limits = limits + own * (factor.size if isinstance(factor, MidRad) else abs(factor))
        for k, part in enumerate(coefficients):
            if part is not _ZERO:
                part = part if factor is ONE else part * factor
                parts[k] = part if parts[k] is _ZERO else parts[k] + part
    return Cubic(at_least(limits, len(terms)), *parts)
