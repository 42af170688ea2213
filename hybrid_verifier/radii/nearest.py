"""A minimum-norm attack. It only proposes: each point that it returns has passed the witness gate.

It attacks ever larger balls until one holds a violation. Then it takes turns to pull the violation
straight towards the clean input, and to attack the ball that just holds it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.question.witness import Witness, admit
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.search.attack import descend, steps_in_time
from hybrid_verifier.search.part_shapes import has_few_variables

_FIRST_BALL = 1e-3
"""Of the input's size. The network is nearly linear there, so the loss of margin extrapolates."""
_LEAST_GROWTH, _MOST_GROWTH, _OVERSHOOT = 1.5, 100.0, 1.1
_OUTWARD_STEPS, _INWARD_STEPS = 5, 20
_MOST_TURNS = 30
_POINTS_ON_A_LINE = 12
_CORNERS, _MOST_VALUES, _NEARER = 256, 2**24, (0.6, 0.95)
"""How many diagonals are tried at once, and at what shares of the nearest violation's distance."""

_CONVERGED, _RESOLVED = 1 / 2, 1 / 16
"""Shares of the tolerance: the gain below which turns end, and the precision of a pull."""

_TIME_SHARE = 0.2
"""Of the time that is left. The rest belongs to the gate and to the proofs."""


class NearWitness(NamedTuple):
    """A witness, and a radius that holds it."""

    witness: Witness
    distance: float


@dataclass(frozen=True, eq=False)
class Nearest:
    """Without `attack` no gradient steps are taken, and witnesses are only pulled in."""

    grid: RadiusGrid
    attack: bool
    rng: np.random.Generator
    deadline: Deadline

    def violations(self) -> list[Floats]:
        """Ever nearer points that violate the property in float64, and have not met the gate."""
        budget = Deadline.after(self.deadline.remaining * _TIME_SHARE)
        x = self._outwards(budget) if self.attack else None
        path = []
        while x is not None:
            path += [x, *self._inwards(x, budget)]
            x = self._among_corners(self.grid.reach(path[-1])) if budget.remaining else None
        return path

    def improve(self, known: NearWitness) -> NearWitness:
        budget = Deadline.after(self.deadline.remaining * _TIME_SHARE)
        x = np.asarray(known.witness.x, np.float64)
        path = self._undone(x, budget) if self.grid.is_whole else self._inwards(x, budget)
        nearer = [y for y in path if self.grid.reach(y) < known.distance]
        return self.admitted(nearer, self.deadline) or known

    def admitted(self, path: list[Floats], deadline: Deadline) -> NearWitness | None:
        """The last point of `path` that the gate admits."""
        for x in reversed(path):
            eps = self.grid.reach(x)
            if witness := admit(self.grid.at(eps), x, deadline):
                return NearWitness(witness, self.grid.distance(witness.x, inside=eps))
        return None

    def _outwards(self, budget: Deadline) -> Floats | None:
        eps = min(self.grid.size * _FIRST_BALL, self.grid.largest)
        while steps := self._steps(_OUTWARD_STEPS, budget):
            x, lost = self._attack(eps, steps)
            if self._violates(x):
                return x
            if eps >= self.grid.largest:
                break
            growth = _OVERSHOOT / lost if lost > 0 else _MOST_GROWTH
            eps = min(eps * min(max(growth, _LEAST_GROWTH), _MOST_GROWTH), self.grid.largest)
        return None

    def _inwards(self, x: Floats, budget: Deadline) -> Iterator[Floats]:
        """Ever nearer points that violate the property in float64."""
        yield (x := self.pulled(x))
        for _ in range(_MOST_TURNS if self.attack else 0):
            if not (steps := self._steps(_INWARD_STEPS, budget)):
                return
            eps = self.grid.reach(x)
            deeper, _ = self._attack(eps, steps, start=x)
            if not self._violates(deeper):
                return
            yield (x := self.pulled(deeper))
            if self.grid.reach(x) * (1 + _CONVERGED * self.grid.tolerance) > eps:
                return

    def _among_corners(self, eps: float) -> Floats | None:
        """A nearer violation on random diagonals. With few variables, descent often misses it."""
        question, region = self.grid.question, self.grid.question.region
        if region.budget is not None or not has_few_variables(question):
            return None
        count = max(LANES, min(_CORNERS, _MOST_VALUES // question.program.size))
        signs = self.rng.choice([-1.0, 1.0], (count, *region.center.shape))
        moves = signs * region.hull.scale
        shares = self.rng.uniform(*_NEARER, count) / region.distances(region.center + moves).max(-1)
        points = region.center + eps * shares[:, None, None] * moves
        points = points.clip(*region.at(eps).outer_box)
        hits = points[question.margin_at(points, np.float32) <= 0]
        return min(hits, key=self.grid.reach, default=None)

    def _undone(self, x: Floats, budget: Deadline) -> Iterator[Floats]:
        """Violations with ever fewer words swapped: each time, the swap that matters least goes."""
        counted = self.grid.question.region.counted
        while len(rows := np.flatnonzero(x[:counted].any(axis=1))) and budget.remaining:
            fewer = x * (np.arange(len(x)) != rows[:, None])[..., None]
            margins = self.grid.question.margin_at(fewer)
            if not margins.min() <= 0:
                return
            yield (x := fewer[margins.argmin()])

    def _steps(self, wanted: int, budget: Deadline) -> int:
        """For the next attack, which may start only within the budget."""
        if not budget.remaining:
            return 0
        return steps_in_time(Problem(self.grid.question), LANES, wanted, self.deadline)

    def _attack(self, eps: float, steps: int, start: Floats | None = None) -> tuple[Floats, float]:
        """The point of the ball that loses the largest share of a clean margin, and that share."""
        problem, rivals = Problem(self.grid.at(eps)), self._rivals.copy()
        starts = problem.fast.scatter(LANES, self.rng)
        starts[: len(self._clean)] = problem.fast.region.center
        if start is not None:
            rivals[-1] = self._margins(start).argmin()
            starts[-1] = problem.fast.lower(start[None])[0]
        margins, points = descend(problem, rivals, starts, steps)
        lost = np.nan_to_num(1 - margins / self._clean[rivals], nan=-np.inf)
        best = int(lost.argmax())
        x = problem.fast.lift(points[best : best + 1])[0]
        return problem.question.region.project(x, np.float64), float(lost[best])

    def pulled(self, x: Floats) -> Floats:
        """The first violation on the way from the clean input to the violation `x`."""
        region, step = self.grid.question.region, _RESOLVED * self.grid.tolerance
        center, safe, broken = region.center.copy(), 0.0, 1.0
        center[region.counted :] = x[region.counted :]  # a moving state is no part of the distance
        for _ in range(_MOST_TURNS):
            self.deadline.check()
            shares = np.linspace(safe, broken, _POINTS_ON_A_LINE + 2)
            hits = self._violates(center + shares[1:-1, None, None] * (x - center))
            first = int(np.append(hits, True).argmax())
            safe, broken = shares[first : first + 2]
            if broken < safe * (1 + step):
                break
        # A point on the very boundary would not survive rounding to float32.
        for share in (broken * (1 + step), broken):
            if share < 1 and self._violates(nearer := center + share * (x - center)):
                return nearer
        return x

    def _margins(self, x: Floats) -> Floats:
        question = self.grid.question
        return question.violation_margins(question.program.run(x))

    def _violates(self, x: Floats) -> Flags:
        return self.grid.question.margin_at(x) <= 0

    @cached_property
    def _clean(self) -> Floats:
        return np.maximum(self._margins(self.grid.question.region.center), np.finfo(float).tiny)

    @cached_property
    def _rivals(self) -> Integers:
        """One for each row of an attack, nearest first."""
        return np.resize(np.argsort(self._clean), LANES)
