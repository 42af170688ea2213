"""α-CROWN's relaxations: the line or plane that `alpha`, from 0 to 1, picks for a unit. Untrusted.

The line lies below the unit where its coefficient `c` is positive, and above it elsewhere. The
lines that `alpha` ranges over are those of the unit's convex hull. The CPU kernel compiles these
formulas for lanes, and `trusted/device_formulas.py` runs them on tensors.
"""

from math import sqrt

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, where
from hybrid_verifier.trusted.curves import FLOAT32_TERMS, SQUARE, activate, clamp, curve, ramp, tanh
from hybrid_verifier.trusted.input_sets import TINY
from hybrid_verifier.trusted.minima import least_on_curve
from hybrid_verifier.trusted.packing import (
    CONVEX_FROM,
    CONVEX_TO,
    CURVE,
    FORM,
    MAGNITUDE,
    RAMP,
    RECTIFIER,
    S_CURVE,
)

Line = tuple[Lanes, Lanes, Lanes]
"""Slope, offset, and the pivot: the operand at which the line turns as `alpha` changes."""
Ends = tuple[Lanes, Lanes, Lanes, Lanes]
"""What a smooth unit's lines need of its interval, whatever `alpha` is."""

_NARROW = 0.01
"""Over less than this, float32 gives a derivative more exactly than a secant."""
_BISECTIONS = 12
_AT_THE_MINIMISER = 0.55


@formula
def rectifier_line(
    shape: Floats, c: Lanes, low: Lanes, high: Lanes, alpha: Lanes
) -> tuple[Lanes, Lanes]:
    """Slope and offset: through the origin below the unit, and the chord above it."""
    leak, crossing = shape[0], (low < 0) & (high > 0)
    share = where(crossing, where(c > 0, alpha, high / (high - low)), where(high > 0, 1, 0))
    slope = leak + share * (1 - leak)
    return slope, where(crossing & ~(c > 0), (leak - slope) * low, 0)


@formula
def _ramp_line(shape: Floats, c: Lanes, low: Lanes, high: Lanes, alpha: Lanes) -> Line:
    """Lower lines turn on the left kink and upper lines on the right one."""
    pivot = clamp(where(c > 0, shape[0], shape[1]), low, high)
    near, far = where(c > 0, low, high), where(c > 0, high, low)
    value = ramp(pivot, shape)
    chord = abs(ramp(far, shape) - value) / (abs(far - pivot) + TINY)
    slope = where(pivot == near, chord, alpha * chord)
    return slope, value - slope * pivot, pivot


@formula
def _last_tangent(high: Lanes) -> Lanes:
    """Nearly the last point whose tangent stays below tanh up to `high`. A fit, good to 1%."""
    square = high * high
    return where(high > 0, -high / (1 + sqrt(1 + 0.4 * square / sqrt(1 + 0.011 * square))), high)


@formula
def line_ends(kind: int, shape: Floats, low: Lanes, high: Lanes) -> Ends:
    """For an `S_CURVE`, tanh at both ends and both last tangent points. See `_hull_slopes`."""
    if kind == CURVE:
        return _hull_slopes(shape, low, high)
    p, q = low * shape[0], high * shape[0]
    return tanh(p, FLOAT32_TERMS), tanh(q, FLOAT32_TERMS), _last_tangent(q), _last_tangent(-p)


@formula
def _s_curve_line(
    shape: Floats, c: Lanes, low: Lanes, high: Lanes, alpha: Lanes, ends: Ends
) -> Line:
    """The tangent a share `alpha` along the interval, or the nearest line that is on its side.

    An upper line of tanh is a lower line on the mirrored interval.
    """
    k, middle, below = shape[0], shape[1], c > 0
    stretch = where(below, k, -k)
    start, end = where(below, low, high) * stretch, where(below, high, low) * stretch
    at_end, last = where(below, ends[1], -ends[0]), where(below, ends[2], ends[3])
    point = greater(lesser((low + alpha * (high - low)) * stretch, last), start)
    value = tanh(point, FLOAT32_TERMS)
    chord = clamp((ends[1] - ends[0]) / ((high - low) * k + TINY), 0, 1)
    slope = where(last < start, chord, 1 - value * value)
    offset = lesser(value - slope * point, at_end - slope * end)
    return slope * (k * k), middle + stretch * offset, point * where(below, 1 / k, -1 / k)


@routine
def _hull_slopes(shape: Floats, low: Lanes, high: Lanes) -> Ends:
    """A `CURVE`'s least and greatest slopes below, and then above: secants from its two ends."""
    (first, at_low), (last, at_high) = (
        curve(low, shape, FLOAT32_TERMS),
        curve(high, shape, FLOAT32_TERMS),
    )
    chord = where(high - low > _NARROW, (last - first) / (high - low), (at_low + at_high) * 0.5)
    least_below, most_above = lesser(chord, at_low), greater(chord, at_low)
    least_above, most_below = lesser(chord, at_high), greater(chord, at_high)
    for k in range(-8, 9):
        y = lesser(greater(low, k * 0.5), high)
        value = curve(y, shape, FLOAT32_TERMS)[0]
        secant = where(y - low > _NARROW, (value - first) / (y - low), chord)
        least_below, most_above = lesser(least_below, secant), greater(most_above, secant)
        secant = where(high - y > _NARROW, (last - value) / (high - y), chord)
        least_above, most_below = lesser(least_above, secant), greater(most_below, secant)
    return least_below, most_below, least_above, most_above


@routine
def _tangent_point(shape: Floats, c: Lanes, k: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """The best hint for a `CURVE` and the slope `k`, by bisection. Any other is sound too."""
    p, q, far = shape[CONVEX_FROM], shape[CONVEX_TO], 20 * shape[MAGNITUDE]
    if shape[FORM] == SQUARE:
        return clamp(k * 0.5, low, high)
    low, high = clamp(low, -far, far), clamp(high, -far, far)  # beyond, it is nearly straight
    start = clamp(where(c < 0, where(k < 0.5, low, q), p), low, high)
    stop = clamp(where(c < 0, where(k < 0.5, p, high), q), low, high)
    for _ in range(_BISECTIONS):
        middle = (start + stop) * 0.5
        falls = c * (curve(middle, shape, FLOAT32_TERMS)[1] - k) < 0
        start, stop = where(falls, middle, start), where(falls, stop, middle)
    return stop


@formula
def unary_line(
    kind: int, shape: Floats, c: Lanes, low: Lanes, high: Lanes, alpha: Lanes, ends: Ends
) -> Line:
    """For every activation but the rectifier. A `CURVE` has `alpha` pick the slope itself."""
    if kind == S_CURVE:
        return _s_curve_line(shape, c, low, high, alpha, ends)
    if kind == RAMP:
        return _ramp_line(shape, c, low, high, alpha)
    least, most = where(c > 0, ends[0], ends[2]), where(c > 0, ends[1], ends[3])
    slope, side = least + alpha * (most - least), where(c > 0, 1.0, -1.0)
    point = _tangent_point(shape, side, slope, low, high)
    offset = least_on_curve(shape, side, side * slope, point, low, high, FLOAT32_TERMS)
    return slope, side * offset, point


@formula
def product_plane(
    c: Lanes, x_low: Lanes, x_high: Lanes, y_low: Lanes, y_high: Lanes, alpha: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """A mix of McCormick's two planes: the slope on `x`, the offset, and the slope on `y`."""
    x_from, x_to = where(c > 0, x_low, x_high), where(c > 0, x_high, x_low)
    on_x, on_y = y_low + alpha * (y_high - y_low), x_from + alpha * (x_to - x_from)
    return on_x, (alpha - 1) * x_from * y_low - alpha * x_to * y_high, on_y


@formula
def line_gain(
    kind: int, shape: Floats, c: Lanes, low: Lanes, high: Lanes, line: Line, at: Lanes
) -> Lanes:
    """What a split may gain: the coefficient times the gap between a unit and its line.

    The gap is a mix of that at the kink or in the middle, and that `at` the bound's minimiser.
    """
    slope, offset, _ = line
    y, at = (low + high) * 0.5, clamp(at, low, high)
    if kind == RAMP:
        y = clamp(where(c > 0, shape[1], shape[0]), low, high)
    if kind == RECTIFIER:
        gap = abs(offset)
    else:
        gap = abs(activate(kind, shape, y, FLOAT32_TERMS) - slope * y - offset)
    there = abs(activate(kind, shape, at, FLOAT32_TERMS) - slope * at - offset)
    return abs(c) * (gap + _AT_THE_MINIMISER * (there - gap))


@formula
def plane_gain(c: Lanes, ends: Ends, plane: Line, x: Lanes, y: Lanes) -> Lanes:
    """Each factor's half of the same for a product. `ends` are those of x and then of y."""
    x, y = clamp(x, ends[0], ends[1]), clamp(y, ends[2], ends[3])
    there = abs(x * y - plane[0] * x - plane[2] * y - plane[1])
    middle = (ends[1] - ends[0]) * (ends[3] - ends[2]) * 0.25
    return abs(c) * (middle + _AT_THE_MINIMISER * (there - middle)) * 0.5
