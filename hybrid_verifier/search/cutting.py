"""Where an open part of the inputs is split before it is bounded, if anywhere."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.part_shapes import TEXTS, axes_of, free_rows, grid_axes, texts_in
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.verdicts import Reason

BEYOND = 1 + 2.0**-20
"""Far more than a rounded distance can be off by."""
_WORTH_LISTING = 2000
"""About as many texts as take the time of a few passes of Taylor models."""
_SHELL = 4.0
"""A grid reaches at most so many times as far as it starts, or as far as the input is large."""
_STRETCH = 1.15
"""A line is cut into equal pieces, which may be this much heavier than its limit."""
_FINEST = 2.0**-44
"""Unless rounding is coarser, the least width that is split, as a share of the input's value."""


def shell_around(region: InputSet, distance: float) -> float:
    return max(_SHELL * distance, region.size)


class Learning(NamedTuple):
    """Factors on a part's load that give the next limit: after a success, after a miss, after a
    miss with no success before it, and for the part that missed."""

    hope: float
    doubt: float
    blind: float
    own: float


ON_GRIDS, BY_TAYLOR = Learning(1.12, 0.7, 0.3, 0.55), Learning(1.02, 0.95, 0.85, 0.88)


@dataclass(eq=False)
class Pace:
    """What like parts have shown: the load that tends to succeed, and how many to try at once."""

    limit: float = math.inf
    window: int = 2
    has_succeeded: bool = False

    def note(self, closed: list[float], missed: list[float], rule: Learning) -> None:
        """Takes in the loads of one batch."""
        self.has_succeeded |= bool(closed)
        if missed:
            doubt = rule.doubt if self.has_succeeded else rule.blind
            self.limit = min(self.limit, doubt * min(missed))
            self.window = max(2, self.window // 2)
        else:
            self.limit = max(self.limit, max(closed) * min(2, rule.hope ** len(closed)))
            self.window = max(self.window, 2 * len(closed))


@dataclass(frozen=True, order=True)
class Waiting:
    """An open part. `height` is minus its number of halvings. Its load is to be at most `limit`."""

    distance: float
    height: int
    number: int
    limit: float = math.inf
    pace: Pace = field(default_factory=Pace, compare=False)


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
        """Halves the weightiest input. Of a line, it cuts off a piece that is near the centre."""
        part, region = self.cover.open[entry.number], self.question.region
        widths = np.ptp(part.box, axis=0).ravel()
        load, is_line = self.influence.load(widths), axes_of(part) == 1 and not region.discrete
        if load <= limit * (_STRETCH if is_line else 1):
            return ()
        if -entry.height == self.most_cuts:
            raise Stuck(Reason.DEPTH)
        value = int(self.influence.widest(widths))
        low, high = part.box.reshape(2, -1)[:, value]
        point, center = low / 2 + high / 2, region.center.flat[value]
        if is_line and limit > 0 and self.most_cuts is None:
            piece = (high - low) / np.ceil(load / limit / _STRETCH)
            if high <= center:
                point = high - piece
            else:
                point = center - piece / 2 if low < center - piece else low + piece
        finest = max(_FINEST, self.question.program.arithmetic.unit)
        span = max(-low, high, finest * self.influence.widths[value])
        if not (low < point < high and high - low > finest * span):
            raise Stuck(Reason.PRECISION)
        return self.cover.cut(entry.number, value, point)
