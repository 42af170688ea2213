"""The line or plane that `alpha`, between 0 and 1, picks for a unit. Float32, and untrusted.

The line lies below the unit where its coefficient `c` is positive, and above it elsewhere. The
lines that `alpha` ranges over are those of the unit's convex hull.
"""

from math import sqrt

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.balls import TINY
from hybrid_verifier.kernel.compiling import formula
from hybrid_verifier.kernel.curves import FLOAT32_TERMS, clamp, ramp, tanh
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, where

Line = tuple[Lanes, Lanes, Lanes]
"""Slope, offset, and the pivot: the operand at which the line turns as `alpha` changes."""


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
def ramp_line(shape: Floats, c: Lanes, low: Lanes, high: Lanes, alpha: Lanes) -> Line:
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
def curve_ends(shape: Floats, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """What `curve_line` needs of an interval: tanh at both ends, and both last tangent points."""
    p, q = low * shape[0], high * shape[0]
    return tanh(p, FLOAT32_TERMS), tanh(q, FLOAT32_TERMS), _last_tangent(q), _last_tangent(-p)


@formula
def curve_line(
    shape: Floats,
    c: Lanes,
    low: Lanes,
    high: Lanes,
    alpha: Lanes,
    ends: tuple[Lanes, Lanes, Lanes, Lanes],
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
    chord = clamp((at_end - value) / (end - start + TINY), 0, 1)
    slope = where(last < start, chord, 1 - value * value)
    offset = lesser(value - slope * point, at_end - slope * end)
    return slope * (k * k), middle + stretch * offset, point * where(below, 1 / k, -1 / k)


@formula
def product_plane(
    c: Lanes, x_low: Lanes, x_high: Lanes, y_low: Lanes, y_high: Lanes, alpha: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """A mix of McCormick's two planes: the slope on `x`, the offset, and the slope on `y`."""
    x_from, x_to = where(c > 0, x_low, x_high), where(c > 0, x_high, x_low)
    on_x, on_y = y_low + alpha * (y_high - y_low), x_from + alpha * (x_to - x_from)
    return on_x, (alpha - 1) * x_from * y_low - alpha * x_to * y_high, on_y
