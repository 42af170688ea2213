"""Bisects for the largest radius that one cheap pass of bounds proves."""

import math
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.bounding.costs import forward_pays, level_for
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.enclosure import bound_all_forward
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.notation import shortened
from hybrid_verifier.options import Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.domain import Domain

_RISE, _FALL, _STEEPEST = 1.7, 2.5, 1e3
_DIGITS = 3
_SCOUTED_RADII = 16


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
        if self.proved < self.guess < self.failed:
            return shortened(self.guess, _DIGITS)
        if not self.proved:
            return shortened(self.failed / _FALL / growth, _DIGITS)
        middle = math.sqrt(self.proved) * math.sqrt(self.failed)
        return shortened(min(self.proved * _RISE * growth, middle), _DIGITS)

    def note(self, eps: float, proved: bool) -> None:
        self.guess = 0.0
        if proved:
            self.proved, self._streak = eps, max(self._streak, 0) + 1
        else:
            self.failed, self._streak = eps, min(self._streak, 0) - 1

    def is_within(self, share: float) -> bool:
        return self.proved > 0 and self.failed <= self.proved * (1 + share)

    def scout(self, question: Question, options: Options, deadline: Deadline) -> None:
        """Has a GPU, if one is in use, bound many radii at once. The best is the next guess."""
        problem = Problem(question)
        if not (self.proved and self.failed < math.inf and forward_pays(problem)):
            return
        level = level_for(question.program, options.timeout)
        if level.whole and (accelerator := accelerator_for(options.device, [problem])):
            radii = np.geomspace(self.proved, self.failed, _SCOUTED_RADII + 2)[1:-1].tolist()
            domains = [Domain(question.at(eps)) for eps in radii]
            bound_all_forward(domains, level, Engine(deadline, accelerator=accelerator))
            margins = np.array([domain.box.lower[question.program.outputs] for domain in domains])
            held = np.append((question.rival_margins(margins) > 0).all(axis=1), False).argmin()
            self.guess, self.failed = [0.0, *radii][held], [*radii, self.failed][held]
