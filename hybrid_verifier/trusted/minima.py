"""The least that a unit can fall below a line or plane on its interval. Trusted.

Each function bounds `c·f(y) − A·y` from below for any `A`, by the shape of `f` alone. The caller
allows for rounding, and catches NaN and overflow through the masses.
"""

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula
from hybrid_verifier.kernel.curves import FLOAT64_TERMS, clamp, ramp, rectifier, tanh
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, where
from hybrid_verifier.kernel.packing import RAMP, RECTIFIER


@formula
def least_on_unary(
    kind: int, shape: Floats, c: Lanes, a: Lanes, hint: Lanes, low: Lanes, high: Lanes
) -> Lanes:
    """A piecewise-linear function is least at an end or at a kink."""
    if kind == RECTIFIER:
        kink = clamp(low * 0, low, high)
        least = lesser(c * rectifier(low, shape) - a * low, c * rectifier(high, shape) - a * high)
        return lesser(least, c * rectifier(kink, shape) - a * kink)
    if kind == RAMP:
        left, right = lesser(greater(low, shape[0]), high), lesser(greater(low, shape[1]), high)
        ends = lesser(c * ramp(low, shape) - a * low, c * ramp(high, shape) - a * high)
        kinks = lesser(c * ramp(left, shape) - a * left, c * ramp(right, shape) - a * right)
        return lesser(ends, kinks)
    # tanh is odd, so mirroring the operand makes its coefficient positive.
    k, middle = shape[0], shape[1]
    stretch = where(c < 0, c * 0 - k, k)
    p, q = low * stretch, high * stretch
    return c * middle + _least_on_tanh(
        abs(c) * k, a / stretch, hint * stretch, lesser(p, q), greater(p, q)
    )


@formula
def _least_on_tanh(c: Lanes, a: Lanes, hint: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """For `c ≥ 0`. Up to `turn` the function is convex, so it lies above any tangent there.

    From `turn` on it is concave, so it is least at `turn`, which is covered, or at `high`.
    """
    turn = lesser(greater(low, 0), high)
    point = lesser(greater(low, hint), turn)
    value = tanh(point, FLOAT64_TERMS)
    rise = c * (1 - value * value) - a
    tangent = c * value - a * point + lesser(rise * (low - point), rise * (turn - point))
    return lesser(tangent, c * tanh(high, FLOAT64_TERMS) - a * high)


@formula
def least_on_product(
    c: Lanes, a: Lanes, b: Lanes, x_low: Lanes, x_high: Lanes, y_low: Lanes, y_high: Lanes
) -> Lanes:
    """`c·x·y − a·x − b·y` is linear in each operand, so it is least at a corner."""
    on_low, on_high = c * x_low - b, c * x_high - b
    least = lesser(
        lesser(on_low * y_low, on_low * y_high) - a * x_low,
        lesser(on_high * y_low, on_high * y_high) - a * x_high,
    )
    # Where y is tiny, c·x can overflow though no mass does. Then this is NaN, and proves nothing.
    return least + (on_low * 0 + on_high * 0)
