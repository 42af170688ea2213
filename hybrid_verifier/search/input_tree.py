"""Steers a `Cover`: which parts are split, and which are bounded next, nearest to the centre first.

Where one to three inputs move, or a part is a short list of texts, it is bounded on a grid, whose
points also find the counterexamples. Any other part gets Taylor models.
"""

import math
import time
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.costs import forward_seconds
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.part_shapes import axes_of, free_rows, on_grids, texts_in
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.trusted.cover import MOST_AXES, Cover, Part
from hybrid_verifier.verdicts import Reason, Stage

_POINTS = 2, 33, 13, 7
"""Along each axis of a grid, by the number of axes."""
_TEXTS, _WORTH_LISTING = 32, 2000
"""The most on one grid, and about as many as take the time of a few passes of Taylor models."""
_GRID_ENTRIES, _TAYLOR_ENTRIES, _MOST_PARTS = 2**18, 2**17, 64
"""Of a batch: its largest arrays stay near the cache."""
_POOLED_BATCHES = 8
"""So many are sorted together by the first row that moves: a batch shares the steps before."""
_SHELL = 4.0
"""A grid reaches at most so many times as far as it starts, or as far as the input is large."""
_AFTER_A_MISS, _AFTER_A_BLOW_UP, _AFTER_TAYLOR = 0.6, 0.3, 0.88
"""Shares of a part's load: the limit for what it is split into."""
_HOPE, _DOUBT = 1.02, 0.95
"""What one outcome of Taylor models does to the limit for all parts."""
_FINEST = 2.0**-44
"""Unless rounding is coarser, the least width that is split, as a share of the input's value."""
BEYOND = 1 + 2.0**-20
"""Far more than a rounded distance can be off by."""
_TAYLOR = -1


class _Waiting(NamedTuple):
    """An open part. `height` is minus its number of cuts. Its load is to be at most `limit`."""

    distance: float
    height: int
    number: int
    limit: float


class InputTree:
    """Closes the parts within `radius`, which may be lowered at any time.

    `limit` is the load up to which Taylor models tend to succeed, and `seconds` their time a part.
    `stuck` has the distance of the nearest part that may be split no further, and the reason.
    """

    def __init__(self, question: Question, options: Options) -> None:
        program, self._region = question.program, question.region
        self.question, self._most_cuts = question, options.depth
        self.cover = Cover(question, forward_plan(program, TIGHT), options.certify)
        self.influence = Influence(question, self._region.discrete or not on_grids(question))
        self.radius, self.limit = self._region.eps, math.inf
        self.seconds = forward_seconds(program, TIGHT)
        self.stuck: tuple[float, Reason] | None = None
        self._waiting = [_Waiting(0.0, 0, 0, math.inf)]
        self._splits = self._deepest = 0
        self._width = max(node.width for node in program.nodes)

    @property
    def nearest(self) -> float:
        """The distance of the nearest open part."""
        first = self._waiting[0].distance if self._waiting else math.inf
        return min(first, self.stuck[0]) if self.stuck else first

    @property
    def has_work(self) -> bool:
        return bool(self._waiting) and self._waiting[0].distance <= self.radius * math.sqrt(BEYOND)

    def advance(self, deadline: Deadline, most: int = _MOST_PARTS) -> Floats | None:
        """Bounds the next parts. Returns the nearest violation that it met, in floating point."""
        ready = self._ready(most, deadline)
        found = []
        try:
            while ready:
                kind, size = ready[0][:2]
                batch = [entry for other, _, entry in ready if other == kind][:size]
                found += (
                    self._taylor(batch, deadline) if kind < 0 else self._grid(batch, kind, deadline)
                )
                ready = [each for each in ready if each[2] not in batch]
        finally:
            for *_, entry in ready:
                heappush(self._waiting, entry)
        return min(found, key=self._distance, default=None)

    def passes_to(self, radius: float) -> float:
        """About how many passes of Taylor models it takes to close all within `radius`."""
        entries = [entry for entry in self._waiting if entry.distance <= radius]
        if not entries:
            return 0.0
        boxes = np.stack([self.cover.open[entry.number].box for entry in entries])
        widths = np.ptp(boxes.clip(*self._region.at(radius).outer_box), axis=1)
        limits = np.minimum([entry.limit for entry in entries], self.limit)
        return self.influence.leaves(widths.reshape(len(entries), -1), limits)

    def settle_choices(self, deadline: Deadline) -> None:
        """Splits until it is known of each part which of its rows move."""
        entries, self._waiting = self._waiting, []
        while entries:
            deadline.check()
            if halves := self._choose(entry := entries.pop()):
                entries += self._entries(halves, entry.height, entry.limit)
            else:
                heappush(self._waiting, entry)

    def count(self, tally: Tally) -> None:
        tally.statistics.splits += self._splits
        tally.statistics.leaves += 2 * self._splits + 1
        tally.statistics.depth = max(tally.statistics.depth, self._deepest)
        tally.stages.add(Stage.REFINE if self._splits else Stage.BOUNDS)

    def _ready(self, most: int, deadline: Deadline) -> list[tuple[int, int, _Waiting]]:
        """Parts that need no split, each with its kind of pass and that kind's size of batch."""
        ready: list[tuple[int, int, _Waiting]] = []
        room = 1.0
        while self.has_work and room > 1e-9 and (not ready or deadline.remaining):
            deadline.check()
            if self._split(entry := self._waiting[0]):
                continue
            heappop(self._waiting)
            kind, points = self._kind(self.cover.open[entry.number])
            entries = _TAYLOR_ENTRIES if kind < 0 else _GRID_ENTRIES
            size = max(1, min(most, entries // (self._width * max(points, self._width // 2))))
            ready.append((kind, size, entry))
            room -= 1 / size / (_POOLED_BATCHES if kind >= 0 and self._region.budget else 1)
        return sorted(ready, key=lambda each: min(self.cover.open[each[2].number].moved, default=0))

    def _kind(self, part: Part) -> tuple[int, int]:
        """The axes of its grid, or `_TAYLOR`, and the number of points."""
        if self._region.discrete:
            texts = texts_in(self._region, part)
            return (0, _TEXTS) if texts <= _TEXTS else (_TAYLOR, 1)
        axes = axes_of(part)
        return (axes, _POINTS[axes] ** axes) if axes <= MOST_AXES else (_TAYLOR, 1)

    def _split(self, entry: _Waiting) -> bool:
        """Splits the first part that waits, or sets it aside, unless it is ready."""
        part = self.cover.open[entry.number]
        if halves := self._choose(entry) or self._clip(entry, part):
            height = entry.height
        else:
            widths = np.ptp(part.box, axis=0).ravel()
            is_taylor = self._kind(part)[0] == _TAYLOR
            if self.influence.load(widths) <= min(entry.limit, self.limit if is_taylor else np.inf):
                return False
            halves, height = self._halve(entry, part, widths), entry.height - 1
        heappop(self._waiting)
        for half in self._entries(halves, height, entry.limit):
            heappush(self._waiting, half)
        return True

    def _choose(self, entry: _Waiting) -> tuple[int, ...]:
        """On the first row that is free, where the budget binds or the texts are worth listing."""
        region, part = self._region, self.cover.open[entry.number]
        if region.budget is None or not (free := free_rows(region, part)):
            return ()
        wanted = len(part.moved) + len(free) > region.budget
        if region.discrete:
            texts = texts_in(region, part)
            wanted = texts > _TEXTS and (wanted or texts <= _WORTH_LISTING)
        return self.cover.choose(entry.number, free[0]) if wanted else ()

    def _clip(self, entry: _Waiting, part: Part) -> tuple[int, ...]:
        """Cuts off what lies past the radius, or past a grid's shell."""
        radius = self.radius * BEYOND
        if axes_of(part) <= MOST_AXES:
            radius = min(radius, max(_SHELL * entry.distance, self._region.size))
        if self._region.discrete or not radius < self._region.eps < math.inf:
            return ()
        for end in self._region.at(radius).outer_box:
            for value in np.flatnonzero((part.box[0] < end) & (end < part.box[1]))[:1]:
                return self.cover.cut(entry.number, value, end.flat[value])
        return ()

    def _halve(self, entry: _Waiting, part: Part, widths: Floats) -> tuple[int, ...]:
        value = int(self.influence.widest(widths))
        low, high = part.box.reshape(2, -1)[:, value]
        finest = max(_FINEST, self.question.program.arithmetic.unit)
        middle, span = low / 2 + high / 2, max(-low, high, finest * self.influence.widths[value])
        if -entry.height == self._most_cuts:
            reason = Reason.DEPTH
        elif low < middle < high and high - low > finest * span:
            return self.cover.cut(entry.number, value, middle)
        else:
            reason = Reason.PRECISION
        self.stuck = min(self.stuck or (math.inf, reason), (entry.distance, reason))
        return ()

    def _entries(self, halves: tuple[int, ...], height: int, limit: float) -> list[_Waiting]:
        self._splits, self._deepest = self._splits + bool(halves), max(self._deepest, -height)
        center, parts = self._region.center, self.cover.open
        return [
            _Waiting(self._distance(center.clip(*parts[half].box)), height, half, limit)
            for half in halves
        ]

    def _distance(self, x: Floats) -> float:
        """Texts are taken in any order."""
        return 0.0 if self._region.discrete else float(self._region.distances(x).max())

    def _grid(self, batch: list[_Waiting], axes: int, deadline: Deadline) -> list[Floats]:
        found = self.cover.bound_on_grids([each.number for each in batch], _POINTS[axes], deadline)
        margins = found.margins.reshape(-1, *found.radius.shape)
        bounded = (found.radius <= np.abs(margins).max(axis=(0, 2))[:, None]).all(axis=1)
        self._put_back(batch, np.where(bounded, _AFTER_A_MISS, _AFTER_A_BLOW_UP))
        return list(found.points[self.question.rival_margins(found.margins).min(axis=-1) <= 0])

    def _taylor(self, batch: list[_Waiting], deadline: Deadline) -> list[Floats]:
        started, numbers = time.monotonic(), [entry.number for entry in batch]
        boxes = np.stack([self.cover.open[number].box for number in numbers])
        self.cover.bound(numbers, Heuristics(self.question.program), deadline)
        failed = np.array([number in self.cover.open for number in numbers])
        if not failed.all():
            self.seconds = (time.monotonic() - started) / len(batch)
        loads = self.influence.load(np.ptp(boxes, axis=1).reshape(len(batch), -1))
        for load, missed in zip(loads.tolist(), failed, strict=True):
            self.limit = min(self.limit, load * _DOUBT) if missed else max(self.limit, load * _HOPE)
        self._put_back(batch, np.full(len(batch), _AFTER_TAYLOR))
        lower, upper, center = *boxes[failed].swapaxes(0, 1), self._region.center
        far = np.where(center - lower > upper - center, lower, upper)
        points = [self._region.project(x, np.float64) for x in (*far, *(lower / 2 + upper / 2))]
        margins = self.question.margin_at(np.array(points)) if points else ()
        return [x for x, margin in zip(points, margins, strict=True) if margin <= 0]

    def _put_back(self, batch: list[_Waiting], shares: Floats) -> None:
        """Those that stayed open, with a limit below their load."""
        for entry, share in zip(batch, shares.tolist(), strict=True):
            if part := self.cover.open.get(entry.number):
                load = float(self.influence.load(np.ptp(part.box, axis=0).ravel()))
                heappush(self._waiting, entry._replace(limit=share * load if load else -1.0))
