"""The set of inputs that a question is about."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Flags, Floats


class Norm(StrEnum):
    INF = "inf"
    L2 = "2"
    L1 = "1"

    def of(self, frames: Floats) -> Floats:
        """The size of each frame of `[..., features]`."""
        return np.linalg.norm(frames, ord=float(self), axis=-1)


@dataclass(frozen=True, eq=False)
class Region:
    """Every `x` with `floor ≤ x ≤ ceiling` and, frame by frame, `‖(x − center) / scale‖ ≤ eps`.

    All four arrays are float64 `[steps, features]`, and the region holds its centre. An entry
    whose scale is zero cannot move. `floor`, `ceiling` and, for a plain box, `eps` may be infinite.
    The numbers define the region exactly; the boxes below are rounded, and say in which direction.
    """

    center: Floats
    norm: Norm
    eps: float
    scale: Floats
    floor: Floats
    ceiling: Floats

    @classmethod
    def box(cls, floor: Floats, ceiling: Floats) -> "Region":
        center = np.clip(floor / 2 + ceiling / 2, floor, ceiling)
        return cls(center, Norm.INF, np.inf, np.ones_like(center), floor, ceiling)

    @cached_property
    def outer_box(self) -> tuple[Floats, Floats]:
        """A box that holds the region."""
        return self._box(np.inf)

    @cached_property
    def inner_box(self) -> tuple[Floats, Floats]:
        """A box that the region's own bounding box holds."""
        return self._box(0.0)

    @cached_property
    def is_clipped(self) -> bool:
        """Whether `floor` or `ceiling` may cut into the balls."""
        lower, upper = self.outer_box
        touches: Flags = (lower == self.floor) | (upper == self.ceiling)
        return bool((touches & (self.scale > 0)).any())

    def distances(self, x: Floats) -> Floats:
        """How far each frame of `x` lies from the centre, in the units of `eps`. Rounded."""
        moves = np.divide(x - self.center, self.scale, np.zeros(x.shape), where=self.scale > 0)
        return self.norm.of(moves)

    def pull_inside(self, x: Floats, dtype: type[np.floating]) -> Floats:
        """A point of `dtype` near `x` that should lie inside. Only the gate says that it does."""
        lower, upper = self.inner_box
        x = np.clip(np.asarray(x, np.float64), lower, upper)
        with np.errstate(all="ignore"):
            if self.norm != Norm.INF:
                room = self.eps * (1 - 2.0**-32) / self.distances(x)[:, None]
                pulled = np.nextafter(self.center + (x - self.center) * room, self.center)
                x = np.where(room < 1, np.clip(pulled, lower, upper), x)
            rounded = x.astype(dtype)
            outwards = (rounded - x) * np.sign(x - self.center) > 0
            inward = np.where(x > self.center, -np.inf, np.inf).astype(dtype)
            return np.where(outwards, np.nextafter(rounded, inward), rounded)

    def _box(self, reach_towards: float) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            reach = np.where(self.scale > 0, self.eps * self.scale, 0.0)
            inexact = (self.scale != 0) & (self.scale != 1) & (self.eps != 0)
            reach = np.where(inexact, np.nextafter(reach, reach_towards), reach)
            up = reach_towards > 0
            lower = -_rounded_sum(-self.center, reach, up)
            upper = _rounded_sum(self.center, reach, up)
        return np.maximum(lower, self.floor), np.minimum(upper, self.ceiling)


def _rounded_sum(a: Floats, b: Floats, up: bool) -> Floats:
    """`a + b`, rounded up or down. Knuth's two-sum gives the rounding error exactly."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    if up:
        return np.where(error > 0, np.nextafter(total, np.inf), total)
    return np.where(error < 0, np.nextafter(total, -np.inf), total)
