"""The kind of input set in which each frame lies in a norm ball, cut to a box."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.replay import rational

_UNDERFLOW = 1e-150
"""More than a rounded norm can lose when its squares underflow."""


class Norm(StrEnum):
    INF = "inf"
    L2 = "2"
    L1 = "1"

    def of(self, frames: Floats) -> Floats:
        """The size of each frame of `[..., features]`."""
        return np.linalg.norm(frames, ord=float(self), axis=-1)

    @property
    def dual(self) -> "Norm":
        return {Norm.INF: Norm.L1, Norm.L2: Norm.L2, Norm.L1: Norm.INF}[self]


@dataclass(frozen=True, eq=False)
class Region(InputSet):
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

    @property
    def hull(self) -> "Region":
        return self

    @property
    def size(self) -> float:
        with np.errstate(over="ignore"):
            return float(max(1.0, np.abs(self.center).max()) / (self.scale.max() or np.float64(1)))

    @property
    def farthest(self) -> Floats:
        below = self.center - self.floor > self.ceiling - self.center
        return np.where(self.scale > 0, np.where(below, self.floor, self.ceiling), self.center)

    def at(self, eps: float) -> "Region":
        return replace(self, eps=eps)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """Uniform in a box, and else on the balls' surfaces."""
        lower, upper = self.inner_box
        shares = rng.random((count, *self.center.shape))
        if self.is_box:
            return lower + shares * (upper - lower)
        moves = (2 * shares - 1) * (self.scale > 0)
        moves /= np.maximum(self.norm.of(moves)[..., None], _UNDERFLOW)
        return np.clip(self.center + moves * self.eps * self.scale, lower, upper)

    @cached_property
    def outer_box(self) -> tuple[Floats, Floats]:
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

    @property
    def is_box(self) -> bool:
        return self.norm == Norm.INF or self.eps == 0

    @property
    def is_round(self) -> bool:
        """Whether each frame is a whole Euclidean ball, which rotations leave as it is."""
        return self.norm == Norm.L2 and not self.is_clipped

    def distances(self, x: Floats) -> Floats:
        """How far each frame of `x` lies from the centre, in the units of `eps`. Rounded."""
        moves = np.divide(x - self.center, self.scale, np.zeros(x.shape), where=self.scale > 0)
        return self.norm.of(moves)

    @cached_property
    def balls(self) -> tuple[Floats, float] | None:
        lower, upper = self.outer_box
        with np.errstate(all="ignore"):
            if (
                self.is_box
                or self.distances(self.center + (upper - lower) / 2).max() < 1.01 * self.eps
            ):
                return None
            return np.nextafter(self.eps * self.scale, np.inf), float(self.norm.dual)

    def encode(self) -> dict[str, Any]:
        """The numbers that define it exactly, by their names in a certificate."""
        arrays = {name: getattr(self, name) for name in ("center", "scale", "floor", "ceiling")}
        return {"norm": str(self.norm), "eps": self.eps, **arrays}

    def contains(self, x: Floats) -> bool:
        x = x.astype(np.float64)
        (lower, upper), (sure_lower, sure_upper) = self.outer_box, self.inner_box
        if not (np.isfinite(x) & (lower <= x) & (x <= upper)).all():
            return False
        if math.isinf(self.eps):
            return True
        # The outer box has settled the floor, the ceiling, and the entries that cannot move.
        if self.norm == Norm.INF:
            doubtful = (x < sure_lower) | (x > sure_upper)
        else:
            with np.errstate(all="ignore"):
                rounded = self.distances(x) * (1 + (x.shape[1] + 8) * 2.0**-52) + _UNDERFLOW
            doubtful = (x != self.center) & ~(rounded < self.eps)[:, None]
        eps = rational(self.eps)
        for step in np.flatnonzero(doubtful.any(axis=1)):
            columns = (
                array[step, doubtful[step]].tolist() for array in (x, self.center, self.scale)
            )
            moves = [
                abs(rational(entry) - rational(center)) / rational(scale)
                for entry, center, scale in zip(*columns, strict=True)
            ]
            if self.norm == Norm.L2:
                inside = sum(move * move for move in moves) <= eps * eps
            else:
                inside = (max(moves) if self.norm == Norm.INF else sum(moves)) <= eps
            if not inside:
                return False
        return True

    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        lower, upper = self.inner_box
        x = np.clip(np.asarray(x, np.float64), lower, upper)
        with np.errstate(all="ignore"):
            if self.norm != Norm.INF:
                share = self.eps * (1 - 2.0**-32) / self.distances(x)[:, None]
                pulled = np.nextafter(self.center + (x - self.center) * share, self.center)
                x = np.where(share < 1, np.clip(pulled, lower, upper), x)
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
