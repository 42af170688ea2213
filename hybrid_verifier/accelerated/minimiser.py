"""The point of the region at which a linear function is least, as on the CPU."""

import torch
from torch import Tensor, where

from hybrid_verifier.trusted.device_inputs import TensorRegion, by_frame
from hybrid_verifier.trusted.input_sets import TINY
from hybrid_verifier.trusted.packing import L2, LINF


def minimiser(region: TensorRegion, c: Tensor) -> Tensor:
    """`c` and the point are `[steps, width, rows]`."""
    if region.packed.norm == LINF:
        return where(c > 0, region.lower, region.upper)
    to_box = region.distance_to_box(c)
    g, reach = abs(c) * region.scale, to_box * region.unscale
    low, high = region.ball_multiplier(g, reach)
    if region.packed.norm == L2:
        move = g / (high + TINY)
    else:  # the steepest entries first
        steep, level = g > high, (g >= low) & (g <= high)
        asked = where(level, reach, 0)
        left = region.packed.eps - by_frame(where(steep, reach, 0)) - (asked.cumsum(1) - asked)
        move = where(steep, reach, where(level, left.clamp(min=0), 0))
    distance = torch.minimum(to_box, move * region.scale)
    return region.center + where(c > 0, -distance, distance)
