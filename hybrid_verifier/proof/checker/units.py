"""One unit: its value, and the least that it can be once a linear function is taken away."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from flint import arb

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import Activation, Ramp, Rectifier

_POINTS_KEPT = 1 << 15
_ZERO, _NOWHERE = (0.0, 0.0), ((-math.inf, -math.inf), (math.inf, math.inf))

FloatPair = tuple[float, float]


class Smooth(NamedTuple):
    """`at(f, y)` is the value and the derivative, which at a kink covers both sides'.

    `f` is concave, then convex from `start` to `stop`, then concave. It falls up to `valley` and
    rises after it. Each of the three points is given by two floats that bracket it.
    """

    at: Callable[[Any, arb], tuple[arb, arb]]
    start: FloatPair = _NOWHERE[0]
    stop: FloatPair = _NOWHERE[1]
    valley: FloatPair = _NOWHERE[0]


def _tanh(_: Any, y: arb) -> tuple[arb, arb]:
    value = y.tanh()
    return value, 1 - value * value


def _sigmoid(_: Any, y: arb) -> tuple[arb, arb]:
    value = ((y / 2).tanh() + 1) / 2
    return value, value * (1 - value)


def _softplus(f: Any, y: arb) -> tuple[arb, arb]:
    return y.max(0) + (-abs(y * f.beta)).exp().log1p() / f.beta, _sigmoid(f, y * f.beta)[0]


def _elu(f: Any, y: arb) -> tuple[arb, arb]:
    left = y.min(0).exp() * f.alpha
    return y.max(0) + left - f.alpha, arb(1) if y > 0 else left if y < 0 else left.union(1)


def _gelu(_: Any, y: arb) -> tuple[arb, arb]:
    gate = (-y / arb(2).sqrt()).erfc() / 2
    return y * gate, gate + y * (-y * y / 2).exp() / (2 * arb.pi()).sqrt()


def _gelu_tanh(f: Any, y: arb) -> tuple[arb, arb]:
    scale, square = (8 / arb.pi()).sqrt(), y * y * 0.044715
    gate, rise = _sigmoid(f, scale * y * (1 + square))
    return y * gate, gate + y * rise * scale * (1 + 3 * square)


def _silu(f: Any, y: arb) -> tuple[arb, arb]:
    gate, small = _sigmoid(f, y)[0], (-abs(y)).exp()  # keeps the ball narrow where y is huge
    return y * gate, gate + y * small / (1 + small) ** 2


def _gated(at: Any, inflection: float, valley: float) -> Smooth:
    return Smooth(at, *((y - 1e-14, y + 1e-14) for y in (-inflection, inflection, valley)))


SMOOTH: dict[type, Smooth] = {
    activations.Tanh: Smooth(_tanh, stop=_ZERO),
    activations.Sigmoid: Smooth(_sigmoid, stop=_ZERO),
    activations.Softplus: Smooth(_softplus),
    activations.Elu: Smooth(_elu, stop=_ZERO),
    activations.Gelu: _gated(_gelu, 1.414213562373095, -0.751791524693564),
    activations.GeluTanh: _gated(_gelu_tanh, 1.418504008790828, -0.752461422071016),
    activations.Silu: _gated(_silu, 2.399357280515468, -1.278464542761074),
}


def is_rational(f: Activation) -> bool:
    if type(f) not in (Rectifier, Ramp, *SMOOTH):
        raise UnsupportedModelError(f"The certificate checker does not know the activation {f}.")
    return type(f) not in SMOOTH


def activate(f: Activation, y: Any, exactly: Callable[[float], Any] = arb) -> Any:
    """`f(y)` for a ball or, where `f` is piecewise linear, a rational."""
    if not is_rational(f):
        return SMOOTH[type(f)].at(f, y)[0]
    larger = arb.max if exactly is arb else max
    if isinstance(f, Rectifier):
        return larger(y, exactly(f.leak) * y)
    left, right, low, high = map(exactly, vars(f).values())
    return larger(low, -larger(-low - (high - low) * (y - left) / (right - left), -high))


class UnitRule:
    """An activation. Its values and derivatives are kept, since bounds share points."""

    def __init__(self, f: Activation) -> None:
        self.f, self.smooth = f, None if is_rational(f) else SMOOTH[type(f)]
        self.kinks = (f.left, f.right) if isinstance(f, Ramp) else () if self.smooth else (0.0,)
        self._at = lru_cache(_POINTS_KEPT)(self._evaluate)

    def image(self, low: float, high: float) -> tuple[arb, arb]:
        """Balls that reach the least and the most from `low` to `high`."""
        first, last = self._at(low)[1], self._at(high)[1]
        if not self.smooth or self.smooth.valley == _NOWHERE[0]:
            return first, last
        valley = (min(max(low, y), high) for y in self.smooth.valley)
        return self._at(*valley)[1], first.max(last)

    def least(self, c: float, a: arb, low: float, high: float, hint: float) -> arb:
        """A lower bound on `c·f(y) − a·y` for `y` from `low` to `high`. Any `hint` will do."""
        weight = arb(c)
        least = self._gap(weight, a, low).min(self._gap(weight, a, high))
        for kink in self.kinks:
            if low < kink < high:
                least = least.min(self._gap(weight, a, kink))
        if not self.smooth:
            return least
        # A concave piece is least at an end, and a convex one lies above any of its tangents.
        start, stop = self.smooth.start, self.smooth.stop
        for first, last in (start, stop):
            if first < last and first <= high and low <= last:
                least = least.min(self._gap(weight, a, max(first, low), min(last, high)))
        convex = [(start[1], stop[0])] if c >= 0 else [(low, start[0]), (stop[1], high)]
        for first, last in convex:
            first, last = max(first, low), min(last, high)
            if first < last:
                points = [hint]
                if c < 0 and start != _NOWHERE[0]:  # the piece without the hint is least far out
                    points.append(low if last <= start[0] else high)
                tangents = [self._tangent(weight, a, y, first, last) for y in points]
                least = least.min(tangents[0].max(tangents[-1]))
        return least

    def _evaluate(self, first: float, last: float | None = None) -> tuple[arb, arb, arb]:
        """The point or interval as a ball, and the value and derivative on it."""
        y = arb(first) if last is None else arb(first).union(last)
        return (y, *self.smooth.at(self.f, y)) if self.smooth else (y, activate(self.f, y), arb(0))

    def _gap(self, c: arb, a: arb, *where: float) -> arb:
        y, value, _ = self._at(*where)
        return c * value - a * y

    def _tangent(self, c: arb, a: arb, point: float, first: float, last: float) -> arb:
        """The least of the tangent near `point`. It is taken inside: an end may be a kink."""
        inside = math.nextafter(first, last), math.nextafter(last, first)
        y, value, slope = self._at(min(max(inside[0], point), inside[1]))
        rise = c * slope - a
        return c * value - a * y + (rise * (first - y)).min(rise * (last - y))


def least_product(c: float, a: arb, b: arb, xs: list[float], ys: list[float]) -> arb:
    """`c·x·y − a·x − b·y` is linear in each of `x` and `y`, so it is least at a corner."""
    weight, y_low, y_high = arb(c), arb(ys[0]), arb(ys[1])
    least = []
    for x in map(arb, xs):
        on_y = weight * x - b
        least.append((on_y * y_low).min(on_y * y_high) - a * x)
    return least[0].min(least[1])
