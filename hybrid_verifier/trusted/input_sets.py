"""The least of a linear function on an input set, in float64."""

from math import sqrt

from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, View, full, greater, lesser, where
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.matrices import at
from hybrid_verifier.trusted.packing import L2, LINF, PackedRegion
from hybrid_verifier.trusted.rounding import UNDERFLOW

TINY = 1e-30
"""Keeps a division by zero, or by a square that underflowed, finite."""

ACTIVE_SET_ROUNDS = 4
BISECTIONS = 20


@formula
def distance_to_box(region: PackedRegion, i: int, c: Lanes) -> Lanes:
    """How far entry `i` can move against the coefficient `c` before it meets the box."""
    center = at(region.center, i)
    return where(c > 0, c * 0 + (center - at(region.lower, i)), at(region.upper, i) - center)


@routine
def ball_multiplier(region: PackedRegion, start: int, c: View) -> tuple[Lanes, Lanes]:
    """A close bracket of the Lagrange multiplier of one frame's norm constraint. Any is sound."""
    entries = range(start, start + region.width)
    size = full(c, 0)
    for i in entries:
        g = abs(c[i]) * at(region.scale, i)
        size = size + g * g if region.norm == L2 else greater(size, g)
    if region.norm == L2:
        high = sqrt(size) / (region.eps + TINY)
        for _ in range(ACTIVE_SET_ROUNDS if region.clipped else 0):
            free, left = full(c, 0), full(c, region.eps**2)
            for i in entries:
                g = abs(c[i]) * at(region.scale, i)
                reach = distance_to_box(region, i, c[i]) * at(region.unscale, i)
                stopped = g > high * reach
                free += where(stopped, 0, g * g)
                left -= where(stopped, reach * reach, 0)
            high = lesser(high, sqrt(free / greater(left, TINY)))
        return high, high
    low, high = size * (0 if region.clipped else 1), size
    for _ in range(BISECTIONS if region.clipped else 0):
        middle, spent = (low + high) * 0.5, full(c, 0)
        for i in entries:
            reach = distance_to_box(region, i, c[i]) * at(region.unscale, i)
            spent += where(abs(c[i]) * at(region.scale, i) > middle, reach, 0)
        fits = spent < region.eps
        low, high = where(fits, low, middle), where(fits, middle, high)
    return low, high


@routine
def least_on_frame(region: PackedRegion, start: int, box: Box, c: View) -> tuple[Lanes, Lanes]:
    """The least of `c·x` on one frame: part of each |c| goes to the ball, and the rest to the box.

    The dual norm bounds the ball's part, so any division between the two is sound.
    """
    total = mass = dual = full(c, 0)
    cap = ball_multiplier(region, start, c)[1] if region.norm != LINF and region.clipped else total
    for i in range(start, start + region.features):
        size = abs(c[i])
        mass += size * box.mass[i]
        if region.norm == LINF:
            total += c[i] * where(c[i] > 0, full(c, region.lower[i]), region.upper[i])
            continue
        part, reach = size, distance_to_box(region, i, c[i])
        if region.clipped:
            limit = cap * region.unscale[i]
            limit = limit * reach * region.unscale[i] if region.norm == L2 else limit
            part = lesser(size, greater(0, limit))
        total += c[i] * region.center[i] - (size - part) * reach
        part = part * region.scale[i]
        dual = dual + part * part if region.norm == L2 else greater(dual, part)
    if region.norm == LINF:
        return total, mass
    ball = region.eps * ((sqrt(dual) if region.norm == L2 else dual) + UNDERFLOW)
    return total - ball, mass + ball
