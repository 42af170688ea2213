"""The region of inputs, and the least that a linear function can be on it."""

import math

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.certificate import Certificate

_ROUNDS = 6


class CheckedRegion:
    """Each frame's ball, cut to its limits. `box` encloses them, and `ends` is it as `[2, inputs]`.

    Each input is within `reach` of `anchor`, up to rounding, but for what `spread` charges.
    """

    @np.errstate(all="ignore")
    def __init__(self, given: Certificate) -> None:
        self.norm, self.eps = given.norm, math.inf if given.eps is None else given.eps
        self.center, self.scale = given.center, given.scale
        moves = (self.scale > 0) & (self.eps > 0)
        reach = np.where(self.scale == 1, self.eps, np.nextafter(self.eps * self.scale, np.inf))
        upper, below = (_sum_up(x, np.where(moves, reach, 0)) for x in (self.center, -self.center))
        self.box = np.stack([np.maximum(-below, given.floor), np.minimum(upper, given.ceiling)])
        self._clipped = (self.box != [-below, upper]).any()
        self._is_box = self.norm == "inf" or not self.eps
        low, high = self.ends = self.box.reshape(2, -1)
        self.anchor = low / 2 + high / 2 if self._is_box else self.center.ravel()
        self.reach = (high / 2 - low / 2) * self._is_box

    def spread(self, c: Floats, sizes: Floats) -> Floats | float:
        """How far each column of `c`, with these absolute `sizes`, can fall from the anchor.

        Any part of a coefficient may be left to the box, and Hölder's inequality bounds the rest.
        """
        if self._is_box:
            return 0.0
        scale, total = self.scale[..., None], 0.0
        sizes = sizes.reshape(*self.scale.shape, -1)
        if self._clipped:
            down, up = abs(self.box - self.center)[..., None]
            room = np.where(c.reshape(sizes.shape) > 0, down, up)
            part = np.fmin(sizes, abs(self._proposed_for_ball(sizes, room)))
            sizes, total = part, np.einsum("tir,tir->r", sizes - part, room)
        pull = sizes if (scale == 1).all() else sizes * scale
        dual = np.sqrt(np.einsum("tir,tir->tr", pull, pull)) if self.norm == "2" else pull.max(1)
        return total + self.eps * (dual + 2.0**-500).sum(0)  # more than squares lose by underflow

    def _proposed_for_ball(self, sizes: Floats, room: Floats) -> Floats:
        """The most of each coefficient to leave to the ball, from its Lagrange multiplier."""
        scale = self.scale[..., None]
        unscale = np.where(scale > 0, 1 / scale, 0)
        pull, room = sizes * scale, room * unscale
        if self.norm == "1":  # the strongest pulls use up the radius
            order = np.argsort(-pull, axis=1)
            spent = np.take_along_axis(room, order, 1).cumsum(1) >= self.eps
            multiplier = (np.take_along_axis(pull, order, 1) * spent).max(1, keepdims=True)
            return multiplier * unscale
        squares, rooms = pull * pull, room * room
        multiplier = np.sqrt(squares.sum(1, keepdims=True)) / self.eps
        for _ in range(_ROUNDS):
            stopped = pull > multiplier * room
            free = np.einsum("tir,tir->tr", squares, ~stopped)
            left = self.eps**2 - np.einsum("tir,tir->tr", rooms, stopped)
            multiplier = np.fmin(multiplier, np.sqrt(free / left)[:, None])
        return multiplier * room * unscale


def _sum_up(a: Floats, b: Floats) -> Floats:
    """`a + b`, rounded up. Knuth's two-sum gives the rounding error exactly."""
    total = a + b
    lost = (a - (total - (total - a))) + (b - (total - a))
    return np.where(lost <= 0, total, np.nextafter(total, np.inf))
