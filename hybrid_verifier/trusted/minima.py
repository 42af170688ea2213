"""The least that a unit can fall below a line or plane on its interval. Trusted.

Each function bounds `c·f(y) − A·y` from below for any `A`, by the shape of `f` alone. The caller
allows for rounding, and catches NaN and overflow through the masses.
"""

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, where
from hybrid_verifier.trusted.curves import FLOAT64_TERMS, clamp, curve, ramp, rectifier, tanh
from hybrid_verifier.trusted.input_sets import TINY
from hybrid_verifier.trusted.packing import CONVEX_FROM, CONVEX_TO, CURVE, RAMP, RECTIFIER, VALLEY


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
    if kind == CURVE:
        return least_on_curve(shape, c, a, hint, low, high, FLOAT64_TERMS)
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


@routine
def least_on_curve(
    shape: Floats, c: Lanes, a: Lanes, hint: Lanes, low: Lanes, high: Lanes, terms: int
) -> Lanes:
    """A convex piece lies above its tangents, and a concave piece is least at an end.

    For `c ≥ 0` the convex piece is `[p, q]`. Otherwise the two beside it are, and each takes the
    better of the tangents at its outer end and, if it is on that side, at the hint.
    """
    p = lesser(greater(low, shape[CONVEX_FROM]), high)
    q = lesser(greater(low, shape[CONVEX_TO]), high)
    on_left, past_q = hint < shape[VALLEY], lesser(q + TINY, high)  # a kink may lie at q
    start = where(c < 0, where(on_left, low, q), p)
    stop = where(c < 0, where(on_left, p, high), q)
    point = lesser(greater(where((c < 0) & ~on_left, past_q, start), hint), stop)
    hinted = _least_on_tangent(shape, c, a, point, start, stop, terms)
    left = _least_on_tangent(shape, c, a, low, low, where(c < 0, p, low), terms)
    right = _least_on_tangent(shape, c, a, high, where(c < 0, q, high), high, terms)
    beside = where(
        on_left, lesser(greater(left, hinted), right), lesser(greater(right, hinted), left)
    )
    return where(c < 0, beside, lesser(hinted, lesser(left, right)))


@formula
def _least_on_tangent(
    shape: Floats, c: Lanes, a: Lanes, point: Lanes, start: Lanes, stop: Lanes, terms: int
) -> Lanes:
    value, slope = curve(point, shape, terms)
    rise = c * slope - a
    return c * value - a * point + lesser(rise * (start - point), rise * (stop - point))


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
