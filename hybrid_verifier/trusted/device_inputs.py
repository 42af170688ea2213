"""`input_sets.py` for all the frames at once, which are `[steps, width, rows]`."""

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.trusted.device_program import TensorProgram
from hybrid_verifier.trusted.input_sets import ACTIVE_SET_ROUNDS, BISECTIONS, TINY
from hybrid_verifier.trusted.packing import L2, LINF, PackedRegion
from hybrid_verifier.trusted.rounding import UNDERFLOW


class TensorRegion:
    def __init__(self, region: PackedRegion, program: TensorProgram) -> None:
        self.packed, self.inputs = region, region.steps * region.features
        arrays = region.center, region.lower, region.upper, region.scale, region.unscale
        each = map(self.frames, program.numbers(np.array(arrays)[..., None]))
        self.center, self.lower, self.upper, self.scale, self.unscale = each

    def frames(self, by_value: Tensor) -> Tensor:
        """A view of the inputs that are in use."""
        steps, features, width = self.packed.steps, self.packed.features, self.packed.width
        return by_value[: self.inputs].view(steps, features, -1)[:, :width]

    def distance_to_box(self, c: Tensor) -> Tensor:
        return where(c > 0, self.center - self.lower, self.upper - self.center)

    def ball_multiplier(self, g: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        """A bracket of the Lagrange multiplier of each frame's norm constraint. Any is sound.

        `g` is each entry's |coefficient| and `reach` its distance to the box, both as if every
        feature's scale were 1.
        """
        eps, clipped = self.packed.eps, self.packed.clipped
        if self.packed.norm == L2:
            high = by_frame(g * g).sqrt() / (eps + TINY)
            for _ in range(ACTIVE_SET_ROUNDS if clipped else 0):
                stopped = g > high * reach
                left = eps * eps - by_frame(where(stopped, reach * reach, 0))
                free = by_frame(where(stopped, 0, g * g))
                high = torch.fmin(high, (free / left.clamp(min=TINY)).sqrt())
            return high, high
        high = g.amax(1, keepdim=True)
        low = high * (not clipped)
        for _ in range(BISECTIONS if clipped else 0):
            middle = (low + high) * 0.5
            fits = by_frame(where(g > middle, reach, 0)) < eps
            low, high = where(fits, low, middle), where(fits, middle, high)
        return low, high

    def least(self, c: Tensor) -> tuple[Tensor, Tensor | float]:
        """As `least_on_frame`, summed over the frames: the least of `c·x`, and the balls' mass."""
        if self.packed.norm == LINF:
            return (c * where(c > 0, self.lower, self.upper)).sum((0, 1)), 0.0
        is_round, reach = self.packed.norm == L2, self.distance_to_box(c)
        part = size = abs(c)
        if self.packed.clipped:
            limit = self.ball_multiplier(size * self.scale, reach * self.unscale)[1] * self.unscale
            limit = limit * reach * self.unscale if is_round else limit
            part = torch.minimum(size, where(limit > 0, limit, 0))
        total, part = (c * self.center - (size - part) * reach).sum((0, 1)), part * self.scale
        dual = (part * part).sum(1).sqrt() if is_round else part.amax(1)
        ball = self.packed.eps * (dual + UNDERFLOW).sum(0)
        return total - ball, ball


def by_frame(terms: Tensor) -> Tensor:
    return terms.sum(1, keepdim=True)
