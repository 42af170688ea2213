"""The region of inputs, and the least that a linear function can be on one of its frames."""

import math

import numpy as np
from flint import arb, arb_mat

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.balls import above, below, column, matrix, stepped_up

_BISECTIONS = 80


class Frame:
    """One frame's ball, cut to its limits. `lower` and `upper`, `[features]`, enclose it."""

    def __init__(self, given: Certificate, step: int) -> None:
        self.norm, self.eps = given.norm, math.inf if given.eps is None else given.eps
        self.center, self.scale = given.center[step], given.scale[step]
        reaches = (arb(self.eps) * factor if factor else arb(0) for factor in self.scale.tolist())
        pairs = list(zip(self.center.tolist(), reaches, strict=True))
        lower = np.array([below(center - reach) for center, reach in pairs])
        upper = np.array([above(center + reach) for center, reach in pairs])
        self.lower = np.maximum(lower, given.floor[step])
        self.upper = np.minimum(upper, given.ceiling[step])
        self._clipped = bool(((self.lower > lower) | (self.upper < upper)).any())
        self._center, self._lower, self._upper = map(column, (self.center, self.lower, self.upper))

    def least(self, c: Floats) -> arb_mat:
        """A lower bound on `c·x`, `[rows, 1]`, for each row of `c`.

        `c·x = boxed·x + rest·center + rest·(x − center)`, whatever `boxed` is. The box bounds
        the first term, and Hölder's inequality the last.
        """
        if self.norm == "inf" or self.eps == 0:
            return self._least_on_box(c)
        boxed, total = np.zeros_like(c), matrix(c) * self._center
        if self._clipped:
            boxed = self._proposed_for_box(c)
            total += self._least_on_box(boxed) - matrix(boxed) * self._center
        sizes = stepped_up(stepped_up(np.abs(c - boxed)) * self.scale)
        if self.norm == "1":
            return total - column(sizes.max(axis=1)) * self.eps
        lengths = [(row.transpose() * row)[0, 0].sqrt() for row in map(column, sizes)]
        return total - arb_mat(len(c), 1, lengths) * self.eps

    def _least_on_box(self, c: Floats) -> arb_mat:
        return matrix(np.maximum(c, 0)) * self._lower + matrix(np.minimum(c, 0)) * self._upper

    def _proposed_for_box(self, c: Floats) -> Floats:
        """The best part of `c` to leave to the box, by bisection on the ball's multiplier.

        Soundness does not depend on this: a poor answer only loosens the bound.
        """
        scale, round_ball = np.where(self.scale > 0, self.scale, np.inf), self.norm == "2"
        pull = np.abs(c) * self.scale
        reach = np.where(c > 0, self.center - self.lower, self.upper - self.center) / scale
        high = pull.sum(axis=1, keepdims=True) / (self.eps if round_ball else 1)
        low = np.zeros_like(high)
        for _ in range(_BISECTIONS):
            multiplier = (low + high) / 2
            moves = np.fmin(pull / multiplier, reach) if round_ball else reach * (pull > multiplier)
            fits = np.linalg.norm(moves / self.eps, int(self.norm), axis=1, keepdims=True) <= 1
            low, high = np.where(fits, low, multiplier), np.where(fits, multiplier, high)
        excess = np.abs(c) - high * (reach if round_ball else 1) / scale
        return np.sign(c) * np.fmax(excess, 0)
