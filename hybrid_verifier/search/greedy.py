"""An attack on a set with a budget: it takes the moves of single rows that lose the most margin."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.kernel.lanes import LANES

Descend = Callable[[Problem, Integers, Floats, int], tuple[Floats, Floats]]
"""The gradient attack on a problem's hull, which with no steps only evaluates its starts."""

_RIVALS, _MOST_ROUNDS = 2, 6
_SWEEPS_A_STEP = 8
"""For trying moves, for each step that the gradient attack may take."""


def within_budget(
    descend: Descend, problem: Problem, rivals: Integers, starts: Floats, steps: int
) -> tuple[Floats, Floats]:
    """Like `descend`, but only the most promising rivals are attacked, each in one of its rows."""
    fast, center = problem.fast, problem.question.region.center
    loose, points = descend(problem, rivals, starts, steps)
    margins = np.full(len(rivals), np.inf, np.float32)
    reached = fast.lower(np.broadcast_to(center, (len(rivals), *center.shape)))
    order = np.argsort(loose)
    firsts = order[np.sort(np.unique(rivals[order], return_index=True)[1])]
    for row in firsts[:_RIVALS]:
        greedy = _Greedy(descend, problem, int(rivals[row]), steps)
        margins[row], x = greedy.towards(fast.lift(points[row : row + 1])[0])
        reached[row] = fast.lower(x[None])[0]
    return margins, reached


@dataclass(frozen=True)
class _Greedy:
    descend: Descend
    problem: Problem
    rival: int
    steps: int

    def towards(self, loose: Floats) -> tuple[float, Floats]:
        """A point of the set and its margin, given a point of the hull with a low one."""
        region = self.problem.question.region
        rows, moves = self._moves(loose)
        x, budget = loose.copy(), region.budget or 0
        x[: region.counted] = region.center[: region.counted]
        margin = self._margins(x[None])[0]
        rounds = min(_MOST_ROUNDS, max(1, self.steps * _SWEEPS_A_STEP * LANES // max(1, len(rows))))
        for later in range(rounds):
            moved = (x != region.center).any(axis=1)[: region.counted]
            left = budget - int(moved.sum())
            if not len(allowed := np.flatnonzero(moved[rows] | (left > 0))):
                break
            alone = self._each(x, rows[allowed], moves[allowed])
            best = allowed[np.argsort(alone)[: max(1, int((alone < margin).sum()))]]
            best = best[np.sort(np.unique(rows[best], return_index=True)[1])]
            best = best[np.cumsum(~moved[rows[best]]) <= -(-left // (rounds - later))]
            # Moves interact, so every number of the best ones is tried together.
            taken = np.repeat(x[None], len(best), axis=0)
            for count, move in enumerate(best):
                taken[count:, rows[move]] = moves[move]
            if not (together := self._margins(taken)).min() < margin:
                break
            margin, x = together.min(), taken[together.argmin()]
        return self._polished(x, float(margin))

    def _moves(self, loose: Floats) -> tuple[Integers, Floats]:
        """Rows, and a value to try in each."""
        region = self.problem.question.region
        lower, upper = (end[: region.counted] for end in region.outer_box)
        if region.discrete:
            rows, entries = np.nonzero(lower < upper)
            return rows, np.eye(lower.shape[1])[entries]
        rows = np.flatnonzero((lower < upper).any(axis=1))
        mirrored = region.hull.project(2 * region.center - loose, np.float64)
        return np.tile(rows, 2), np.concatenate([loose[rows], mirrored[rows]])

    def _each(self, x: Floats, rows: Integers, moves: Floats) -> Floats:
        """The margin after each move alone."""
        margins = []
        for first in range(0, len(rows), size := 4 * LANES):
            tried = np.repeat(x[None], len(some := rows[first : first + size]), axis=0)
            tried[np.arange(len(some)), some] = moves[first : first + size]
            margins.append(self._margins(tried))
        return np.concatenate(margins)

    def _margins(self, points: Floats) -> Floats:
        rivals = np.full(len(points), self.rival)
        return self.descend(self.problem, rivals, self.problem.fast.lower(points), 0)[0]

    def _polished(self, x: Floats, margin: float) -> tuple[float, Floats]:
        """After gradient steps on the rows that move, and on the state."""
        question, region = self.problem.question, self.problem.question.region
        if region.discrete and region.counted == len(x):
            return margin, x
        moved = np.flatnonzero((x != region.center).any(axis=1)[: region.counted]).tolist()
        case = region.case({row: int(x[row].argmax()) for row in moved}, ())
        problem = Problem(replace(question, region=case))
        starts = problem.fast.scatter(LANES, np.random.default_rng(0))
        starts[0] = problem.fast.lower(x[None])[0]
        margins, points = self.descend(problem, np.full(LANES, self.rival), starts, self.steps)
        best = int(margins.argmin())
        return float(margins[best]), problem.fast.lift(points[best : best + 1])[0]
