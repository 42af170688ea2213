"""The kind of input set in which each frame lies in a norm ball, cut to a box."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.replay import rational

_UNDERFLOW = 1e-150
"""More than a rounded norm can lose when its squares underflow."""
_BISECTIONS = 24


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

    def support(self, rows: Floats, first: int = 0) -> Floats:
        # Part of each coefficient goes to the box, and the rest to the ball, where the dual norm
        # bounds it. Any division between the two is sound. No term is negative, so none cancels.
        c = rows.reshape(len(rows), -1, self.center.shape[1])
        frames = slice(first, first + c.shape[1])
        with np.errstate(all="ignore"):
            if self.is_box:
                down, up = (side[frames].ravel() for side in self._distances_to_box)
                total = np.maximum(rows, 0) @ up - np.minimum(rows, 0) @ down
            else:
                size, scale, total = np.abs(c), self.scale[frames], np.zeros(len(rows))
                if self.is_clipped:
                    pull, reach = self._pull_and_reach(c, frames)
                    cap = self._multiplier(pull, reach)[1] * (reach if self.norm == Norm.L2 else 1)
                    to_ball = np.fmin(size, cap / scale)
                    boxed = (size - to_ball) * self._distance_to_box(c, frames)
                    size, total = to_ball, boxed.sum(axis=(1, 2))
                total += self.eps * (self.norm.dual.of(size * scale) + _UNDERFLOW).sum(axis=1)
            return total * (1 + (rows.shape[1] + 8) * 2.0**-52) + _UNDERFLOW

    def minimiser(self, rows: Floats) -> Floats:
        c = -rows.reshape(len(rows), *self.center.shape)
        if self.is_box:
            return np.where(c < 0, *self.outer_box)
        with np.errstate(all="ignore"):
            pull, reach = self._pull_and_reach(c, slice(None))
            low, high = self._multiplier(pull, reach)
            moves = self._moves(pull, reach, high)
            if self.norm == Norm.L1:  # entries that tie with the multiplier share what is left
                tied = self._moves(pull, reach, low) - moves
                left = self.eps - moves.sum(axis=2, keepdims=True)
                moves += tied * np.fmin(left / tied.sum(axis=2, keepdims=True), 1)
        return self.center + np.sign(c) * moves * self.scale

    def encode(self) -> dict[str, Any]:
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

    @cached_property
    def _distances_to_box(self) -> tuple[Floats, Floats]:
        return self.center - self.outer_box[0], self.outer_box[1] - self.center

    def _distance_to_box(self, c: Floats, frames: slice) -> Floats:
        down, up = self._distances_to_box
        return np.where(c > 0, up[frames], down[frames])

    def _pull_and_reach(self, c: Floats, frames: slice) -> tuple[Floats, Floats]:
        """|c|, and the distance to the box in the direction of `c`, in the ball's own units."""
        scale = self.scale[frames]
        return np.abs(c) * scale, self._distance_to_box(c, frames) / np.where(scale > 0, scale, 1)

    def _moves(self, pull: Floats, reach: Floats, multiplier: Floats) -> Floats:
        if self.norm == Norm.L2:
            return np.fmin(np.where(pull > 0, pull / multiplier, 0), reach)
        return reach * (pull > multiplier)

    def _multiplier(self, pull: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """A close bracket of the Lagrange multiplier of each frame's norm constraint."""
        high = self.norm.dual.of(pull)[..., None] / (self.eps if self.norm == Norm.L2 else 1)
        low = high * (0 if self.is_clipped else 1 - 2.0**-_BISECTIONS)
        for _ in range(_BISECTIONS if self.is_clipped else 0):
            middle = (low + high) / 2
            fits = self.norm.of(self._moves(pull, reach, middle))[..., None] <= self.eps
            low, high = np.where(fits, low, middle), np.where(fits, middle, high)
        return low, high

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
