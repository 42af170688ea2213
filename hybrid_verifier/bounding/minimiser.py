"""The point of the input set at which a linear function of the input is least. Untrusted."""

from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, View, full, greater, lesser, where
from hybrid_verifier.trusted.input_sets import TINY, ball_multiplier, distance_to_box
from hybrid_verifier.trusted.matrices import at
from hybrid_verifier.trusted.packing import L2, LINF, PackedRegion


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
    stride = 1 / (ball_multiplier(region, start, c)[1] + TINY)
    for i in range(start, start + region.width):
        distance = abs(c[i]) * stride * at(region.scale, i) ** 2
        x[i] = _move(region, i, c[i], lesser(distance_to_box(region, i, c[i]), distance))


@formula
def _steepest_entries_first(region: PackedRegion, start: int, c: View, x: View) -> None:
    low, high = ball_multiplier(region, start, c)
    left = full(c, region.eps)
    for i in range(start, start + region.width):
        steep = abs(c[i]) * at(region.scale, i) > high
        left -= where(steep, distance_to_box(region, i, c[i]) * at(region.unscale, i), 0)
    for i in range(start, start + region.width):
        g, whole = abs(c[i]) * at(region.scale, i), distance_to_box(region, i, c[i])
        part = where((g >= low) & (g <= high), lesser(whole, left * at(region.scale, i)), 0)
        left = greater(left - part * at(region.unscale, i), 0)
        x[i] = _move(region, i, c[i], where(g > high, whole, part))
