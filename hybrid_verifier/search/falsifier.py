"""The search for a counterexample: every candidate, from any source, is tried here."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.question.replay import in_balls, rounded_up
from hybrid_verifier.question.witness import Witness, admit
from hybrid_verifier.search.attack import descend, steps_in_time
from hybrid_verifier.search.precision import TooFine, rounding_could_undo
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.verdicts import Stage

_WORTH_REPLAYING = 1e-5
"""Float32 margins up to this share of the logits' size may be violations. Errs towards replay."""

_SHARP_ENOUGH = 1e-4
_REPLAYS_A_ROUND = 2
_STEPS = 20


class Falsified(Exception):
    """Ends the search with a witness that the gate has admitted."""

    def __init__(self, witness: Witness, stage: Stage) -> None:
        self.witness, self.stage = witness, stage


@dataclass
class Falsifier:
    """Raises `Falsified` as soon as the gate admits a candidate. Only `attack` takes steps.

    It is `hurried` once the deadline has cost an attack some of its steps.
    """

    problem: Problem
    attack: bool
    rng: np.random.Generator
    deadline: Deadline
    device: Any = None
    hurried: bool = False
    _lowest: tuple[float, Floats | None] = (np.inf, None)
    _rejected: set[bytes] = field(default_factory=set)

    def __post_init__(self) -> None:
        question = self.problem.question
        values = question.program.evaluate(question.region.center)
        self.clean = question.rival_margins(values[question.program.outputs])
        self.scale = float(np.abs(values[question.logits]).max())

    @property
    def lowest_margin(self) -> float:
        """In float32, of the points that were tried."""
        return min(float(self._lowest[0]), float(self.clean.min()))

    def try_clean_input(self, stage: Stage) -> None:
        if not self.clean.min() > _WORTH_REPLAYING * self.scale:
            self._replay(self.problem.question.region.center, stage)

    def from_random_points(self, rivals: Integers, rows: int = LANES, steps: int = _STEPS) -> None:
        """Shares the rows among the rivals, nearest first. Each starts once at the clean input."""
        if self._steps(rows, steps):
            ordered = rivals[np.argsort(self.clean[rivals])][:rows]
            starts = self.problem.fast.scatter(rows, self.rng)
            starts[: len(ordered)] = self.problem.fast.region.center
            self.from_points(np.resize(ordered, rows), starts, Stage.ATTACK, steps)

    def from_points(
        self, rivals: Integers, points: Floats, stage: Stage, steps: int = _STEPS
    ) -> None:
        """`points` are in the fast problem's terms, and `stage` is what found them."""
        self.deadline.check()
        steps = self._steps(len(rivals), steps)
        margins, reached = descend(self.problem, rivals, points, steps, self.device)
        order = np.argsort(margins)
        if margins[row := order[0]] < self._lowest[0]:
            self._lowest = margins[row], reached[row : row + 1]
        # A guard's margin may be the lowest, and yet its point violates nothing.
        for row in order[rivals[order] < len(self.problem.question.violations)][:_REPLAYS_A_ROUND]:
            if not margins[row] > _WORTH_REPLAYING * self.scale:
                moved = not np.array_equal(reached[row], points[row])
                x = self.problem.fast.lift(reached[row : row + 1])[0]
                self._replay(x, Stage.ATTACK if moved else stage)

    def _steps(self, rows: int, wanted: int) -> int:
        if not self.attack:
            return 0
        steps = steps_in_time(self.problem, rows, wanted, self.deadline)
        self.hurried |= steps < wanted
        return steps

    def _replay(self, x: Floats, stage: Stage) -> None:
        question, key = self.problem.question, x.tobytes()
        if key in self._rejected:
            return
        if witness := admit(question, x, self.deadline):
            raise Falsified(witness, stage)
        if len(self._rejected) < 256:
            self._rejected.add(key)

    def check_precision(self) -> None:
        """Raises `TooFine` if the lowest point met, or else the clean input, is a close call."""
        problem, points = self.problem, self._lowest[1]
        points = problem.fast.region.center[None] if points is None else points
        if problem.question.program.arithmetic.unit and rounding_could_undo(problem, points):
            raise TooFine

    def margin_reached(self, deadline: Deadline) -> float | None:
        """A margin that the lowest point met, or else the clean input, provably does not exceed."""
        question, points = self.problem.question, self._lowest[1]
        region, program = question.region, question.program
        x = region.center if points is None else self.problem.fast.lift(points)[0]
        x = region.project(x, np.float64)
        if not region.contains(x):
            x = region.center
        box = Box.around(program, x, x)
        packed = self.problem.program
        propagate(packed._replace(rates=packed.rates[:0]), box, 0, len(program.nodes))
        margins = box.upper[program.outputs]
        # Over many steps, intervals spread even from a single point.
        if not (margins - box.lower[program.outputs]).max() < _SHARP_ENOUGH * self.scale:
            try:
                exact = in_balls(program, x, deadline)[program.outputs]
            except OutOfTimeError:
                return None
            margins = np.array([rounded_up(margin) for margin in exact])
        return float(question.violation_margins(margins).min())
