"""The least of a linear function on an input set, in float64."""

from math import sqrt

from hybrid_verifier.kernel.balls import price, room
from hybrid_verifier.kernel.compiling import routine
from hybrid_verifier.kernel.lanes import Lanes, View, full, greater, lesser, where
from hybrid_verifier.kernel.packing import L2, LINF, PackedRegion
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.rounding import UNDERFLOW


@routine
def least_on_frame(region: PackedRegion, start: int, box: Box, c: View) -> tuple[Lanes, Lanes]:
    """The least of `c·x` on one frame: part of each |c| goes to the ball, and the rest to the box.

    Hölder's inequality bounds the ball's part, so any division between the two is sound.
    """
    total = mass = dual = full(c, 0)
    cap = price(region, start, c)[1] if region.norm != LINF and region.clipped else total
    for i in range(start, start + region.features):
        size = abs(c[i])
        mass += size * box.mass[i]
        if region.norm == LINF:
            total += c[i] * where(c[i] > 0, full(c, region.lower[i]), region.upper[i])
            continue
        part, reach = size, room(region, i, c[i])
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
