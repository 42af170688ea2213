"""Where an open part of the inputs is split before it is bounded, if anywhere."""

import math
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.part_shapes import TEXTS, free_rows, grid_axes, texts_in
from hybrid_verifier.search.survey import INTERVALS, SurveyLine
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.verdicts import Reason

BEYOND = 1 + 2.0**-20
"""Far more than a rounded distance can be off by."""
_WORTH_LISTING = 2000
"""About as many texts as take the time of a few passes of Taylor models."""
_SHELL = 4.0
_FINEST = 2.0**-44
"""Unless rounding is coarser, the least width that is split, as a share of the input's value."""


def shell_around(region: InputSet, distance: float) -> float:
    """How far from the centre a grid may reach, if it starts at this distance."""
    return max(_SHELL * distance, region.size)


@dataclass(frozen=True, order=True)
class Waiting:
    """An open part, in a queue that takes the nearest to the centre first, and then the deepest.

    `height` is minus the number of cuts that were made to lower its load, as `pacing.py` has it.
    `limit`, on its load by `Influence`, is finite after a miss. A grid's own `load` is infinite
    until a survey has shown it, or for texts until they are to be bounded alone.
    """

    distance: float
    height: int
    number: int
    limit: float = math.inf
    load: float = math.inf


class Stuck(Exception):
    """A part is too heavy, and may be split no further."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


@dataclass(frozen=True, eq=False)
class Cutter:
    """Each method splits a part of the cover and returns the halves, or returns none."""

    question: Question
    cover: Cover
    influence: Influence
    most_cuts: int | None

    def choose(self, entry: Waiting) -> tuple[int, ...]:
        """On the first row that is free, where the budget binds or the texts are worth listing."""
        region, part = self.question.region, self.cover.open[entry.number]
        if region.budget is None or not (free := free_rows(region, part)):
            return ()
        wanted = len(part.moved) + len(free) > region.budget
        if region.discrete:
            texts = texts_in(region, part)
            wanted = texts > TEXTS and (wanted or texts <= _WORTH_LISTING)
        return self.cover.choose(entry.number, free[0]) if wanted else ()

    def clip(self, entry: Waiting, radius: float) -> tuple[int, ...]:
        """Cuts off what lies past the radius, or past a grid's shell."""
        region, part, radius = self.question.region, self.cover.open[entry.number], radius * BEYOND
        if region.discrete:
            return ()
        if grid_axes(region, part) is not None:
            radius = min(radius, shell_around(region, entry.distance))
        if not radius < region.eps < math.inf:
            return ()
        for end in region.at(radius).outer_box:
            for value in np.flatnonzero((part.box[0] < end) & (end < part.box[1]))[:1]:
                return self.cover.cut(entry.number, value, end.flat[value])
        return ()

    def lighten(self, entry: Waiting, limit: float) -> tuple[int, ...]:
        """Halves the weightiest input."""
        box = self.cover.open[entry.number].box.reshape(2, -1)
        if self.influence.load(widths := box[1] - box[0]) <= limit:
            return ()
        value = int(self.influence.widest(widths))
        return self._cut(entry, value, [(box[:, value] / 2).sum()])

    def divide(
        self, entry: Waiting, lines: list[SurveyLine], limit: float
    ) -> tuple[list[int], float]:
        """Cuts the longest line into pieces of about that limit. Returns them, and their load."""
        line = max(lines, key=lambda line: line.load)
        if entry.limit < math.inf:  # a miss may have a cause that no survey measures
            widest = self.influence.widest(np.ptp(self.cover.open[entry.number].box, 0).ravel())
            line = next(line for line in lines if line.value == widest)
        elif line.load <= limit:
            return [entry.number], line.load
        length = float(line.lengths.sum())
        pieces = max(2, math.ceil(length / limit))
        if self.most_cuts is not None:
            pieces = 2
        elif pieces > INTERVALS:  # finer than the survey, so each piece gets its own
            pieces = min(pieces // INTERVALS + 1, INTERVALS)
        load = max([length / pieces, *(other.load for other in lines if other is not line)])
        return [*self._cut(entry, line.value, line.cuts(pieces))], load

    def _cut(self, entry: Waiting, value: int, points: list[float]) -> tuple[int, ...]:
        if -entry.height == self.most_cuts:
            raise Stuck(Reason.DEPTH)
        low, high = self.cover.open[entry.number].box.reshape(2, -1)[:, value]
        finest = max(_FINEST, self.question.program.arithmetic.unit)
        span = max(-low, high, finest * self.influence.widths[value])
        if not ((np.diff([low, *points, high]) > 0).all() and high - low > finest * span):
            raise Stuck(Reason.PRECISION)
        pieces = [entry.number]
        for point in points:
            pieces += self.cover.cut(pieces.pop(), value, point)
        return tuple(pieces)
