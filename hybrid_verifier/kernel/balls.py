"""The point of the region at which a linear function of the input is least. Untrusted."""

from math import sqrt

from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, View, full, greater, lesser, where
from hybrid_verifier.kernel.matrices import at
from hybrid_verifier.kernel.packing import L2, LINF, PackedRegion

TINY = 1e-30
"""Keeps a division by zero, or by a square that underflowed, finite."""

_ACTIVE_SET_ROUNDS = 4
_BISECTIONS = 20


@formula
def room(region: PackedRegion, i: int, c: Lanes) -> Lanes:
    """How far entry `i` can move against the coefficient `c` before it meets the box."""
    center = at(region.center, i)
    return where(c > 0, c * 0 + (center - at(region.lower, i)), at(region.upper, i) - center)


@routine
def price(region: PackedRegion, start: int, c: View) -> tuple[Lanes, Lanes]:
    """The multiplier of the ball of the frame at `start`: a close bracket, low end first."""
    entries = range(start, start + region.width)
    size = full(c, 0)
    for i in entries:
        g = abs(c[i]) * at(region.scale, i)
        size = size + g * g if region.norm == L2 else greater(size, g)
    if region.norm == L2:
        high = sqrt(size) / (region.eps + TINY)
        for _ in range(_ACTIVE_SET_ROUNDS if region.clipped else 0):
            free, left = full(c, 0), full(c, region.eps**2)
            for i in entries:
                g = abs(c[i]) * at(region.scale, i)
                reach = room(region, i, c[i]) * at(region.unscale, i)
                stopped = g > high * reach
                free += where(stopped, 0, g * g)
                left -= where(stopped, reach * reach, 0)
            high = lesser(high, sqrt(free / greater(left, TINY)))
        return high, high
    low, high = size * (0 if region.clipped else 1), size
    for _ in range(_BISECTIONS if region.clipped else 0):
        middle, spent = (low + high) * 0.5, full(c, 0)
        for i in entries:
            reach = room(region, i, c[i]) * at(region.unscale, i)
            spent += where(abs(c[i]) * at(region.scale, i) > middle, reach, 0)
        fits = spent < region.eps
        low, high = where(fits, low, middle), where(fits, middle, high)
    return low, high


@routine
def minimise(region: PackedRegion, start: int, c: View, x: View) -> Lanes:
    """Writes the minimiser of `c·x` on the frame at `start` to `x`, and returns the minimum."""
    total = full(c, 0)
    if region.norm == LINF:
        for i in range(start, start + region.width):
            x[i] = where(c[i] > 0, at(region.lower, i), at(region.upper, i))
    elif region.norm == L2:
        _along_the_gradient(region, start, c, x)
    else:
        _steepest_entries_first(region, start, c, x)
    for i in range(start, start + region.width):
        total += c[i] * x[i]
    return total


@formula
def _move(region: PackedRegion, i: int, c: Lanes, distance: Lanes) -> Lanes:
    return at(region.center, i) + where(c > 0, -distance, distance)


@formula
def _along_the_gradient(region: PackedRegion, start: int, c: View, x: View) -> None:
    stride = 1 / (price(region, start, c)[1] + TINY)
    for i in range(start, start + region.width):
        distance = abs(c[i]) * stride * at(region.scale, i) ** 2
        x[i] = _move(region, i, c[i], lesser(room(region, i, c[i]), distance))


@formula
def _steepest_entries_first(region: PackedRegion, start: int, c: View, x: View) -> None:
    low, high = price(region, start, c)
    left = full(c, region.eps)
    for i in range(start, start + region.width):
        steep = abs(c[i]) * at(region.scale, i) > high
        left -= where(steep, room(region, i, c[i]) * at(region.unscale, i), 0)
    for i in range(start, start + region.width):
        g, whole = abs(c[i]) * at(region.scale, i), room(region, i, c[i])
        part = where((g >= low) & (g <= high), lesser(whole, left * at(region.scale, i)), 0)
        left = greater(left - part * at(region.unscale, i), 0)
        x[i] = _move(region, i, c[i], where(g > high, whole, part))
