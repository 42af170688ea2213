"""Bisects for the largest radius that one cheap pass of bounds proves."""

import math
from dataclasses import dataclass

from hybrid_verifier.notation import shortened

_RISE, _FALL, _STEEPEST = 1.7, 2.5, 1e3
_DIGITS = 3


@dataclass
class Bisection:
    """`proved` has been proved, unless it is 0, and `failed` has not. `guess` is tried first."""

    guess: float
    proved: float = 0.0
    failed: float = math.inf
    _streak: int = 0

    def next_radius(self) -> float:
        """Strides grow while the outcome stays the same."""
        growth = min(2.0 ** max(0, abs(self._streak) - 2), _STEEPEST)
        if not self.proved:
            eps = min(self.guess, self.failed / _FALL / growth)
        else:
            middle = math.sqrt(self.proved) * math.sqrt(self.failed)
            eps = min(self.proved * _RISE * growth, middle)
        return shortened(eps, _DIGITS, up=False)

    def note(self, eps: float, proved: bool) -> None:
        if proved:
            self.proved, self._streak = eps, max(self._streak, 0) + 1
        else:
            self.failed, self._streak = eps, min(self._streak, 0) - 1

    def is_within(self, share: float) -> bool:
        return self.proved > 0 and self.failed <= self.proved * (1 + share)
