"""Branch and bound on the input, with a forward pass on each box.

It pays where few inputs matter: halving the widest quarters its share of the curvature.
"""

import time

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.program import Unary
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.context import Context
from hybrid_verifier.verdicts import Stage

_MOST_INPUTS, _MOST_ENTRIES = 256, 2**24
"""Of the inputs that can move, and of those times the program's values."""
_NUDGE = 1e-3
_TRIAL_SPLITS, _LEAST_SHRINKING = 6, 0.1
"""So many splits must promise to take this share off the widest pre-activation bounds."""


def split_inputs(context: Context, deadline: Deadline) -> None:
    """Gives up as soon as the tree is plainly too large for the time that is left."""
    question, state = context.problem.question, context.state
    if question.region.balls or (influence := _Influence.of(question)) is None:
        return
    step, started = state.root.forward(forward_plan(question.program, TIGHT)), time.monotonic()
    depths, passes, deepest = [0], 0, 0
    while depths:
        depth, margins = depths.pop(), None
        if depth:
            try:
                margins, passes = step.bound(Heuristics(question.program), deadline), passes + 1
            except OutOfTimeError:
                return
        if margins is not None and (question.rival_margins(margins)[state.open_rivals] > 0).all():
            step.accept()
            continue
        if passes and 2**depth * (time.monotonic() - started) / passes > deadline.remaining * 2:
            return
        lower, upper = step.waiting[-1].reshape(2, -1)
        value = influence.widest(upper - lower)
        step.split(value, lower[value] / 2 + upper[value] / 2)
        depths, deepest = [*depths, depth + 1, depth + 1], max(deepest, depth + 1)
    statistics = context.tally.statistics
    statistics.splits += passes // 2
    statistics.leaves += passes
    statistics.depth = max(statistics.depth, deepest)
    context.tally.stages.add(Stage.REFINE)
    state.close_rivals()


class _Influence:
    """How far each input that can move takes each pre-activation, to first order."""

    def __init__(self, question: Question, moving: Floats, widths: Floats) -> None:
        program, center = question.program, question.region.center
        nudges = _NUDGE * widths[moving, None] * (moving[:, None] == np.arange(center.size))
        moved = program.evaluate(center + nudges.reshape(-1, *center.shape))
        units = (node for node in program.nodes if isinstance(node, Unary))
        operands = np.r_[0, *(node.run_from(node.source) for node in units)]
        slopes = np.abs(moved - program.evaluate(center))[:, operands] / widths[moving, None]
        self._moving, self._slopes = moving, np.nan_to_num(slopes / slopes.max())

    @classmethod
    def of(cls, question: Question) -> "_Influence | None":
        """None where splitting promises too little."""
        lower, upper = question.region.outer_box
        moving = np.flatnonzero(widths := (upper - lower).ravel())
        if not 0 < len(moving) <= min(_MOST_INPUTS, _MOST_ENTRIES / question.program.size):
            return None
        influence = cls(question, moving, widths)
        before = influence._peak(widths)
        for _ in range(_TRIAL_SPLITS):
            widths[influence.widest(widths)] /= 2
        return influence if influence._peak(widths) < (1 - _LEAST_SHRINKING) * before else None

    def widest(self, widths: Floats) -> int:
        """The input that adds the most to the widest pre-activation bounds."""
        reach = (own := widths[self._moving]) @ self._slopes
        return int(self._moving[(own * (self._slopes @ (reach / reach.max()) ** 3)).argmax()])

    def _peak(self, widths: Floats) -> float:
        return float(np.linalg.norm(widths[self._moving] @ self._slopes, 4))
