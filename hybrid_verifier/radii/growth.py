"""A lower end from one tree of splits on the input, which serves every radius at once."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hybrid_verifier.bounding.costs import probe_seconds
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.notation import shortened
from hybrid_verifier.options import Options
from hybrid_verifier.radii.nearest import Nearest, NearWitness
from hybrid_verifier.search.answer import Answer, Reason, Verdict
from hybrid_verifier.search.cutting import BEYOND
from hybrid_verifier.search.input_tree import InputTree
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.trusted.state import ProofState

_SPARE = 1 / 8
"""Of the tolerance: how far short of a part that is too close to call the proof ends."""
_DIGITS = 7
_LONGEST_STRIDE, _SHORTEST_STRIDE = 8.0, 1.02
_PLANNED_SHARE = 0.85
"""Of the time that is left. The rest is for the parts that turn out harder than they seemed."""
_PLANNING_STEPS, _ROUNDS = 8, 4
"""Of the bisection for an aim, and the fewest batches into which the time that is left is cut."""
_HOPELESS = 2.0
_PROBES = 3


@dataclass
class Growth:
    """`answer` proves `radius`, and `reason` says why the tree stopped short of the upper end."""

    radius: float = 0.0
    answer: Answer | None = None
    nearest: NearWitness | None = None
    reason: Reason | None = None


def grow_outwards(nearest: Nearest, options: Options, lower: float, upper: float) -> Growth:
    """On grids. All that is nearer than the nearest open part is proved, whenever the time ends.

    While that is nothing, it leaves the time for a few single passes, and gives no reason.
    """
    grid, deadline = nearest.grid, nearest.deadline
    growing = _Growing(nearest, options, min(upper, grid.largest), upper)
    tree, reserve = growing.tree, _PROBES * probe_seconds(Problem(grid.question))
    with suppress(OutOfTimeError):
        while tree.has_work and tree.radius > lower:
            if not (lower or tree.nearest or deadline.remaining > reserve):
                return replace(growing.outcome(lower), reason=None)
            growing.advance()
    return growing.outcome(lower)


def shrink_to_fit(
    nearest: Nearest, options: Options, lower: float, upper: float, easy: float
) -> Growth:
    """By Taylor models, of which one pass proves the radius `easy`.

    With many inputs, a shell around a box takes more parts than the larger box. So this aims at the
    largest radius that there should be time for, and lowers its aim as it learns.
    """
    grid, deadline = nearest.grid, nearest.deadline
    growing = _Growing(nearest, options, min(upper, grid.largest, lower * _LONGEST_STRIDE), upper)
    tree, least = growing.tree, min(lower * _SHORTEST_STRIDE, growing.tree.radius)
    tree.taylor.limit = tree.load_at(easy)
    tree.settle_choices(deadline)
    with suppress(OutOfTimeError):
        while tree.has_work and tree.radius >= least:
            passes = deadline.remaining / tree.seconds
            if tree.passes_to(least) > _HOPELESS * passes:
                break
            tree.radius = _affordable(tree, least, _PLANNED_SHARE * passes - 1)
            tree.taylor.window = int(min(tree.taylor.window, passes / _ROUNDS + 1))
            growing.advance()
    return growing.outcome(lower)


def _affordable(tree: InputTree, least: float, passes: float) -> float:
    """The largest radius, up to the tree's, that so many passes should prove.

    If even `least` takes more, it is the largest that needs no more passes than `least` does.
    """
    low, high = least, tree.radius
    if tree.passes_to(high) <= (passes := max(passes, tree.passes_to(low))):
        return high
    for _ in range(_PLANNING_STEPS):
        middle = shortened(np.sqrt(low) * np.sqrt(high))
        low, high = (max(low, middle), high) if tree.passes_to(middle) <= passes else (low, middle)
    return low


class _Growing:
    def __init__(self, nearest: Nearest, options: Options, radius: float, upper: float) -> None:
        self._started, self._nearest, self._options = time.perf_counter(), nearest, options
        self._grid, self._upper = nearest.grid, upper
        self._found: NearWitness | None = None
        self.tree = InputTree(self._grid.at(radius), options)
        self._aim()

    def advance(self) -> None:
        x = self.tree.advance(self._nearest.deadline)
        if x is not None and self._grid.reach(x) < self._upper:
            near = self._nearest.admitted([x, self._nearest.pulled(x)], self._nearest.deadline)
            if near and near.distance < self._upper:
                self._found, self._upper = near, near.distance
        self._aim()

    def outcome(self, lower: float) -> Growth:
        tree, growth = self.tree, Growth(nearest=self._found)
        radius = min(tree.radius, shortened(tree.nearest / BEYOND, _DIGITS))
        if radius < self._grid.enough(self._upper):
            growth.reason = tree.stuck[1] if tree.stuck and not tree.has_work else Reason.TIMEOUT
        if radius > lower:
            state = ProofState(question := self._grid.at(radius), self._options)
            state.close_covered(tree.cover)
            tree.count(tally := Tally(question))
            answer = tally.answer(state, None, None)
            growth.answer = replace(answer, seconds=time.perf_counter() - self._started)
            growth.radius = radius
            growth.reason = growth.reason if answer.verdict == Verdict.VERIFIED else None
        return growth

    def _aim(self) -> None:
        """Just short of the nearest violation, and of any part that is too close to call."""
        tree, spare = self.tree, 1 + _SPARE * self._grid.tolerance
        tree.radius = min(tree.radius, self._grid.enough(self._upper))
        if tree.stuck:
            tree.radius = min(tree.radius, shortened(tree.stuck[0] / spare, _DIGITS))
