"""Branch and bound on the input, with a forward pass on each box.

It pays where few inputs matter: halving the widest quarters its share of the curvature.
"""

import time
from dataclasses import dataclass, field

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.program import Unary
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.context import Context
from hybrid_verifier.trusted.forward_step import frames_of
from hybrid_verifier.verdicts import Reason, Stage

_MOST_INPUTS, _MOST_ENTRIES = 256, 2**24
"""Of the inputs that can move, and of those times the program's values."""
_DEEPEST = 30
"""No tree so deep could be finished, and without a timeout nothing else would end the descent."""
_SCOUTED_LEVELS = 4
_NUDGE = 1e-3
_TRIAL_SPLITS, _LEAST_SHRINKING = 6, 0.1
"""So many splits must promise to take this share off the widest pre-activation bounds."""


def split_inputs(context: Context, deadline: Deadline) -> None:
    question = context.problem.question
    if not question.region.balls and (influence := _Influence.of(question)):
        try:
            _InputTree(context, influence, deadline).search()
        except OutOfTimeError:
            context.tally.reasons.add(Reason.TIMEOUT)


@dataclass
class _InputTree:
    """A box is `[2, steps, features]`. `hopeful` has a GPU's word on whether each one holds.

    `least` has each margin's least bound on the accepted boxes, which is all that the step proves.
    """

    context: Context
    influence: "_Influence"
    deadline: Deadline
    hopeful: dict[bytes, bool] = field(default_factory=dict)
    least: Floats | float = np.inf

    def search(self) -> None:
        """Depth first. Gives up once the tree is plainly too large for the time that is left."""
        program, state = self.context.problem.question.program, self.context.state
        step, started = state.root.forward(forward_plan(program, TIGHT)), time.monotonic()
        depths, boxes, deepest = [0], 0, 0
        while depths:
            depth, box = depths.pop(), step.waiting[-1]
            if depth and self._is_hopeful(box):
                margins = step.bound(Heuristics(program), self.deadline)
                if margins is not None and self._holds(margins):
                    step.accept()
                    self.least = np.minimum(self.least, margins)
                    boxes += 1
                    continue
            if depth in (self.context.options.depth, _DEEPEST):
                return
            each = (time.monotonic() - started) / (boxes + depth or 1)
            if 2**depth * each > 2 * self.deadline.remaining:
                raise OutOfTimeError
            step.split(*self._cut(box))
            depths, deepest = [*depths, depth + 1, depth + 1], max(deepest, depth + 1)
        statistics = self.context.tally.statistics
        statistics.splits += boxes - 1
        statistics.leaves += 2 * boxes - 1
        statistics.depth = max(statistics.depth, deepest)
        self.context.tally.stages.add(Stage.REFINE)
        state.close_rivals()

    def _holds(self, margins: Floats) -> bool:
        """A rival with several margins must lose by the same one on every box."""
        rivals = self.context.problem.question.rival_margins(np.minimum(self.least, margins))
        return bool((rivals[self.context.state.open_rivals] > 0).all())

    def _cut(self, box: Floats) -> tuple[int, float]:
        lower, upper = box.reshape(2, -1)
        value = self.influence.widest(upper - lower)
        return value, lower[value] / 2 + upper[value] / 2

    def _is_hopeful(self, box: Floats) -> bool:
        """A GPU bounds the next levels of the tree at once, and spares the CPU the failures."""
        question, accelerator = self.context.problem.question, self.context.engine.accelerator
        if accelerator and box.tobytes() not in self.hopeful:
            from hybrid_verifier.accelerated.scout import scout

            boxes = [box]
            for parent in range(2**_SCOUTED_LEVELS - 1):
                value, point = self._cut(boxes[parent])
                boxes += [boxes[parent].copy(), boxes[parent].copy()]
                boxes[-2][0].flat[value] = boxes[-1][1].flat[value] = point
            sets = [frames_of(question, *each) for each in boxes]
            found = scout(accelerator, question.program, TIGHT, sets, self.deadline)
            self.hopeful |= {b.tobytes(): self._holds(m) for b, m in zip(boxes, found, strict=True)}
        return self.hopeful.get(box.tobytes(), True)


class _Influence:
    """How far each input that can move takes each pre-activation, to first order."""

    def __init__(self, question: Question, moving: Integers, widths: Floats) -> None:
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
