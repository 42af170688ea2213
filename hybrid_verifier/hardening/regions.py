"""A training batch of input sets, and their kernel: the farthest point along a direction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.question.region import Norm, Region

_TINY = 1e-20


class Regions(NamedTuple):
    """Regions of one length, with `[batch, steps, features]` tensors, and their labels.

    `y` is `[batch]` classes, or `[batch, outputs]` sides: 1 is above the threshold and 0 below.
    """

    x: Tensor
    y: Tensor
    radii: Tensor
    floor: Tensor
    ceiling: Tensor
    norm: Norm

    @classmethod
    def of(cls, regions: Sequence[Region], y: Tensor, like: Tensor) -> "Regions":
        parts = [(r.center, r.eps * r.scale, r.floor, r.ceiling) for r in regions]
        x, radii, floor, ceiling = like.new_tensor(np.array(parts)).unbind(1)
        return cls(x, y, radii, floor, ceiling, regions[0].norm)

    def farthest(self, direction: Tensor) -> Tensor:
        """The point of each frame's ball that lies farthest along `direction`, clipped."""
        pull = direction * self.radii
        pull = pull.where(self.x != self.ceiling.where(pull > 0, self.floor), 0)
        pull = pull / pull.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(pull.dtype).tiny)
        if self.norm == Norm.L2:
            move = pull / pull.norm(dim=-1, keepdim=True).clamp(min=_TINY)
        elif self.norm == Norm.L1:
            move = pull.sign() * torch.zeros_like(pull).scatter(-1, pull.abs().argmax(-1, True), 1)
        else:
            move = pull.sign()
        return (self.x + move * self.radii).clamp(self.floor, self.ceiling)
