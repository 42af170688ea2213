"""The checker's own table of activations."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network import activations

_ROOT_2_BY_PI, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_TINY = 2.0**-900

OfValues = Callable[[Floats], Any]


class Profile(NamedTuple):
    """A continuous function that falls up to `valley` and rises after it. It is convex on the
    interval `convex` and concave on each side, or has no `slope`, but `pieces` between `kinks`.

    `value(y)` is within `error · size(y)` of the truth, and `slope(y, value)` within twice `error ·
    steepness(y)`. That trusts NumPy's `tanh`, `exp`, `expm1` and `log1p`, and Python's `erf`, to
    2⁻⁴⁸. `size`, `steepness` and, between kinks, `curvature` are at least |f|, |f'| and |f''|, and
    on an interval each is greatest at an end. Rounding an irrational point costs its square.

    A framework's value is within `a + b·|y| + c·|f(y)|` unit roundoffs of the truth, plus
    `cutoff`, for `(a, b, c) = roundoffs`, as long as it stays below `limit`.
    """

    value: OfValues
    size: OfValues
    roundoffs: tuple[float, float, float]
    slope: Callable[[Floats, Floats], Floats] | None = None
    steepness: OfValues = lambda _: 1.0
    curvature: OfValues = lambda _: 0.0
    kinks: tuple[float, ...] = ()
    pieces: tuple[float, ...] = ()
    convex: tuple[float, float] = (-math.inf, math.inf)
    valley: float = -math.inf
    cutoff: float = 0.0
    limit: float = math.inf
    error: float = 2.0**-47

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """The least, the most, and the greatest `size`, from `low` to `high`."""
        least, most = self.value(low), self.value(high)
        if self.valley > -math.inf:
            least, most = self.value(clip(self.valley, low, high)), np.maximum(least, most)
        size = np.maximum(self.size(low), self.size(high))
        error = 1.25 * self.error * size  # and for these last roundings
        return least - error, most + error, size


def clip(y: Floats | float, low: Floats | float, high: Floats | float) -> Floats:
    return np.minimum(np.maximum(y, low), high)


@cache
def curve_of(f: Any) -> Profile:
    match type(f):
        case activations.Rectifier:
            return _rectifier(f.leak)
        case activations.Ramp:
            return _ramp(f.left, f.right, f.low, f.high)
        case activations.Tanh:
            return _s_curve(np.tanh, lambda _, t: 1 - t * t, 0.77)
        case activations.Sigmoid:
            return _s_curve(_sigmoid, lambda _, s: s * (1 - s), 0.0963)
        case activations.Softplus:
            return _softplus(f.beta)
        case activations.Elu:
            return _elu(f.alpha)
        case activations.Gelu:
            return _gated(_normal, 0.8, math.sqrt(2), -0.751791524693564)
        case activations.GeluTanh:
            return _gated(_tanh_gate, 0.8, 1.418504008790828, -0.752461422071016)
        case activations.Silu:
            return _gated(_logistic, 0.5, 2.399357280515468, -1.278464542761074)
        case activations.Square:
            return _square()
        case activations.InverseRoot:
            return _inverse_root(f.eps)
    raise UnsupportedModelError(f"The certificate checker does not know the activation {f}.")


def _rectifier(leak: float) -> Profile:
    def value(y: Floats) -> Floats:
        return np.maximum(y, leak * y if leak else 0.0)

    shape: dict[str, Any] = {"roundoffs": (0, 0, 4), "kinks": (0.0,), "pieces": (leak, 1.0)}
    if not leak:
        return Profile(value, value, error=0.0, **shape)
    return Profile(value, lambda y: abs(value(y)) + _TINY, error=2.0**-51, **shape)


def _ramp(left: float, right: float, low: float, high: float) -> Profile:
    slope = (high - low) / (right - left)
    size = abs(low) + abs(high) + slope * (abs(left) + abs(right))
    return Profile(
        lambda y: low + (clip(y, left, right) - left) * slope,
        lambda _: size,
        (6 * size, 6 * slope, 0),
        kinks=(left, right),
        pieces=(0.0, slope, 0.0),
        error=2.0**-50,
    )


def _s_curve(value: OfValues, slope: Callable[[Floats, Floats], Floats], bend: float) -> Profile:
    return Profile(
        value, lambda _: 1.0, (16, 0, 0), slope, curvature=lambda _: bend, convex=(-math.inf, 0.0)
    )


def _sigmoid(y: Floats) -> Floats:
    return (1 + np.tanh(y / 2)) / 2


def _softplus(beta: float) -> Profile:
    return Profile(
        lambda y: np.maximum(y, 0) + np.log1p(np.exp(-abs(y * beta))) / beta,
        lambda y: np.maximum(y, 0) + 1 / beta,
        (16 / beta, 0, 8),
        lambda y, _: _sigmoid(y * beta),
        curvature=lambda _: beta / 4,
        cutoff=2.1e-9 / beta,
    )


def _elu(alpha: float) -> Profile:
    return Profile(
        lambda y: np.maximum(y, 0) + alpha * np.expm1(np.minimum(y, 0)),
        lambda y: np.maximum(y, alpha),
        (8 * alpha, 0, 4),
        lambda y, value: np.where(y > 0, 1.0, value + alpha),
        lambda _: max(1.0, alpha),
        lambda _: alpha,
        kinks=() if alpha == 1 else (0.0,),
        convex=(-math.inf, 0.0),
    )


def _gated(gate: OfValues, bend: float, inflection: float, valley: float) -> Profile:
    """`y · g(y)`. `gate` gives `g(y)` and `y · g'(y)`, which are constant far out."""
    return Profile(
        lambda y: y * gate(y)[0],
        lambda y: 1 + abs(y),
        (8, 16, 0),
        lambda y, _: np.add(*gate(y)),
        lambda _: 16.0,
        lambda _: bend,
        convex=(-inflection, inflection),
        valley=valley,
    )


def _normal(y: Floats) -> tuple[Floats, Floats]:
    y = clip(y, -10, 10)
    erf = np.vectorize(math.erf, [float])(y / math.sqrt(2))
    return (1 + erf) / 2, y * np.exp(-y * y / 2) * (_ROOT_2_BY_PI / 2)


def _tanh_gate(y: Floats) -> tuple[Floats, Floats]:
    y = clip(y, -7.5, 7.5)
    t = np.tanh(_ROOT_2_BY_PI * y * (1 + _CUBIC * y * y))
    return (1 + t) / 2, y * (1 - t * t) * (_ROOT_2_BY_PI / 2) * (1 + 3 * _CUBIC * y * y)


def _logistic(y: Floats) -> tuple[Floats, Floats]:
    gate = _sigmoid(y := clip(y, -45, 45))
    return gate, y * gate * (1 - gate)


def _square() -> Profile:
    return Profile(
        np.square,
        lambda y: y * y + _TINY,
        (0, 0, 4),
        lambda y, _: 2 * y,
        lambda y: 2 * abs(y),
        lambda _: 2.0,
        valley=0.0,
    )


def _inverse_root(eps: float) -> Profile:
    def value(y: Floats) -> Floats:
        return 1 / np.sqrt(np.maximum(y, 0) + eps)

    return Profile(
        value,
        lambda y: 1.001 * value(y),
        (0, 0, 16),
        lambda y, f: np.where(y < 0, 0.0, f * f * f / -2),
        lambda y: 0.501 * value(y) ** 3 + _TINY,
        lambda y: 0.751 * value(y) ** 5 + _TINY,
        kinks=(0.0,),
        convex=(0.0, math.inf),
        valley=math.inf,
        limit=0.999 / math.sqrt(eps),
    )
