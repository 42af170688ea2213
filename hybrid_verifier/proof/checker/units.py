"""One unit: its value, and the least that it can be once a linear function is taken away."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flint import arb

from hybrid_verifier.network.activations import Activation, Ramp, Rectifier, Tanh

_POINTS_KEPT = 1 << 15


def activate(f: Activation, y: Any, exactly: Callable[[float], Any] = arb) -> Any:
    """`f(y)` for a ball or, where `f` is piecewise linear, a rational."""
    larger = arb.max if exactly is arb else max
    if isinstance(f, Rectifier):
        return larger(y, exactly(f.leak) * y)
    if isinstance(f, Ramp):
        left, right, low, high = map(exactly, (f.left, f.right, f.low, f.high))
        line = low + (high - low) * (y - left) / (right - left)
        return larger(low, -larger(-line, -high))
    return y.tanh() if isinstance(f, Tanh) else ((y / 2).tanh() + 1) / 2


class Curve:
    """An activation. `at(y)` is `y` and `f(y)` as balls, and is kept since bounds share points."""

    def __init__(self, f: Activation) -> None:
        self.f = f
        self.at = lru_cache(_POINTS_KEPT)(lambda y: (arb(y), activate(f, arb(y))))
        self.kinks = (
            (0.0,) if isinstance(f, Rectifier) else (f.left, f.right) if isinstance(f, Ramp) else ()
        )

    def least(self, c: float, a: arb, low: float, high: float, hint: float) -> arb:
        """A lower bound on `c·f(y) − a·y` for `y` from `low` to `high`. Any `hint` will do."""
        weight = arb(c)
        if self.kinks:
            # A piecewise-linear function is least at an end or at a kink.
            least = self._gap(weight, a, low).min(self._gap(weight, a, high))
            for kink in self.kinks:
                if low < kink < high:
                    least = least.min(self._gap(weight, a, kink))
            return least
        # f is convex below 0 and concave above. So the function is convex from `near` to `turn`,
        # where it lies above any of its tangents, and concave on to `far`, so least at an end.
        near, far = (low, high) if c >= 0 else (high, low)
        turn = min(max(low, 0.0), high)
        point, value = self.at(sorted((near, hint, turn))[1])
        rise = weight * (1 - value * value if isinstance(self.f, Tanh) else value * (1 - value)) - a
        dip = (rise * (self.at(near)[0] - point)).min(rise * (self.at(turn)[0] - point))
        return (weight * value - a * point + dip).min(self._gap(weight, a, far))

    def _gap(self, c: arb, a: arb, y: float) -> arb:
        point, value = self.at(y)
        return c * value - a * point


def least_product(c: float, a: arb, b: arb, xs: list[float], ys: list[float]) -> arb:
    """`c·x·y − a·x − b·y` is linear in each of `x` and `y`, so it is least at a corner."""
    weight, y_low, y_high = arb(c), arb(ys[0]), arb(ys[1])
    least = []
    for x in map(arb, xs):
        on_y = weight * x - b
        least.append((on_y * y_low).min(on_y * y_high) - a * x)
    return least[0].min(least[1])
