"""Steers a `Cover`: which of its parts are bounded next, nearest to the centre first.

Where one to three inputs move, or a part is a short list of texts, it is bounded on a grid, whose
points also find the counterexamples. Any other part gets Taylor models. A part is first split until
its load, which `pacing.py` defines, is low enough: by `survey.py` for a grid, else `influence.py`.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import groupby
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.costs import forward_seconds
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.cutting import (
    BEYOND,
    Cutter,
    Stuck,
    Waiting,
    shell_around,
)
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.pacing import Pace, next_limit
from hybrid_verifier.search.part_shapes import TEXTS, grid_axes, on_grids
from hybrid_verifier.search.survey import INTERVALS, SurveyLine, survey
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.trusted.cover import Cover, OnGrids
from hybrid_verifier.verdicts import Reason, Stage

_POINTS = TEXTS, 25, 11, 7
"""Along each axis of a grid, by the number of axes."""
_FIRST_LIMIT = 1.2
"""Of a grid's load."""
_STRETCH = 1.2
"""A part that was sized for an earlier limit may be this much heavier than the present one."""
_AFTER_A_MISS = 0.88
"""Of a part's load: the limit for its own pieces."""
_MOST_SURVEYED = 256
_TOGETHER = 4
"""At first, so many parts that differ only in their last swap share one grid of texts."""
_GRID_ENTRIES, _TAYLOR_ENTRIES, _MOST_PARTS = 2**19, 2**17, 64
"""Of a batch's largest arrays."""
_MOST_VALUES, _PARTS_ON_A_DEVICE = 2**23, 1024
_SCOUTS = 12
"""Only a batch of fewer takes parts of a later shell, which a violation may make needless."""
_POOLED_BATCHES = 6
"""So many are sorted together by the rows that move, since a batch shares the steps before."""


class InputTree:
    """Closes the parts within `radius`, which may be lowered at any time.

    `taylor` is the pace of all the parts that get Taylor models, and `seconds` their time for one.
    `stuck` has the distance of the nearest part that may be split no further, and the reason.
    """

    def __init__(self, question: Question, options: Options) -> None:
        program, self._region = question.program, question.region
        self.question, self.radius = question, self._region.eps
        self.cover = Cover(question, forward_plan(program, TIGHT), options.certify)
        self.influence = Influence(question, self._region.discrete or not on_grids(question))
        self.taylor, self.seconds = Pace(), forward_seconds(program, TIGHT)
        self.stuck: tuple[float, Reason] | None = None
        self._cutter = Cutter(question, self.cover, self.influence, options.depth)
        self._accelerator = accelerator_for(options.device, [Problem(question)])
        self._waiting = [Waiting(0.0, 0, 0)]
        self._limits = [_FIRST_LIMIT] * len(_POINTS)
        self._together = _TOGETHER if self._region.discrete else 1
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

    def advance(self, deadline: Deadline) -> Floats | None:
        """Surveys or bounds the next parts. Stops at a violation, in floating point, with it."""
        taken: dict[int, Waiting] = {}
        try:
            ready, unsized = self._ready(taken, deadline)
            if unsized:
                return min(self._size(unsized, taken, deadline), key=self._distance, default=None)
            for axes, entries in ready.items():
                entries.sort(key=lambda entry: sorted(self.cover.open[entry.number].moved))
                batches = -(-len(entries) // self._batch_size(axes))
                for batch in np.array_split(np.array(entries), batches):
                    if found := self._bound(batch.tolist(), axes, taken, deadline):
                        return min(found, key=self._distance)
        finally:
            for number, entry in taken.items():
                if number in self.cover.open:
                    heappush(self._waiting, entry)
        return None

    def passes_to(self, radius: float) -> float:
        """About how many passes of Taylor models it takes to close all within `radius`."""
        entries = [entry for entry in self._waiting if entry.distance <= radius]
        if not entries:
            return 0.0
        boxes = np.stack([self.cover.open[entry.number].box for entry in entries])
        widths = np.ptp(boxes.clip(*self._region.at(radius).outer_box), axis=1)
        limits = np.minimum([entry.limit for entry in entries], self.taylor.limit)
        return self.influence.leaves(widths.reshape(len(entries), -1), limits)

    def load_at(self, radius: float) -> float:
        return self._load(np.array(self._region.at(radius).outer_box))

    def settle_choices(self, deadline: Deadline) -> None:
        """Splits until it is known of each part which of its rows move."""
        entries, self._waiting = self._waiting, []
        while entries:
            if deadline.remaining and (halves := self._cutter.choose(entries[-1])):
                entries += self._entries(halves, entries.pop())
            else:
                heappush(self._waiting, entries.pop())

    def count(self, tally: Tally) -> None:
        tally.statistics.splits += self._splits
        tally.statistics.leaves += 2 * self._splits + 1
        tally.statistics.depth = max(tally.statistics.depth, self._deepest)
        tally.stages.add(Stage.REFINE if self._splits else Stage.BOUNDS)

    def _ready(
        self, taken: dict[int, Waiting], deadline: Deadline
    ) -> tuple[dict[int | None, list[Waiting]], list[Waiting]]:
        """Parts that need no split, by their grids' axes, and those that need a survey.

        All that stop waiting join `taken`, by their numbers.
        """
        ready: dict[int | None, list[Waiting]] = defaultdict(list)
        unsized, room = list[Waiting](), 1.0
        horizon = shell_around(self._region, self._waiting[0].distance if self._waiting else 0.0)
        while self.has_work and room > 1e-9 and len(unsized) < _MOST_SURVEYED:
            deadline.check()
            if self._waiting[0].distance >= horizon and len(taken) >= _SCOUTS:
                break
            entry = heappop(self._waiting)
            axes = grid_axes(self._region, self.cover.open[entry.number])
            if axes is None and len(ready.get(None, ())) >= self.taylor.window:
                heappush(self._waiting, entry)
                break
            if self._split(entry, axes):
                continue
            taken[entry.number] = entry
            if axes and entry.load > _STRETCH * self._limits[axes]:
                unsized.append(entry)
            else:
                ready[axes].append(entry)
                pooled = _POOLED_BATCHES if axes is not None and self._region.budget else 1
                room -= 1 / self._batch_size(axes) / pooled
        return ready, unsized

    def _batch_size(self, axes: int | None) -> int:
        if axes is None and self._accelerator:
            return _PARTS_ON_A_DEVICE
        return self._size_on_a_core(axes) * (self._together if axes == 0 else 1)

    def _size_on_a_core(self, axes: int | None) -> int:
        entries = _TAYLOR_ENTRIES if axes is None else _GRID_ENTRIES
        columns = max(self._width // 2, 0 if axes is None else _POINTS[axes] ** max(axes, 1))
        return max(1, min(_MOST_PARTS, entries // (self._width * max(columns, 1))))

    def _split(self, entry: Waiting, axes: int | None) -> bool:
        """Splits a part or sets it aside, unless it is ready or is a survey's to split."""
        limit = min(entry.limit, self.taylor.limit if axes is None else math.inf)
        try:
            if halves := self._cutter.choose(entry) or self._cutter.clip(entry, self.radius):
                entries = self._entries(halves, entry)
            elif not axes and (halves := self._cutter.lighten(entry, limit)):
                entries = self._entries(halves, replace(entry, height=entry.height - 1))
            else:
                return False
        except Stuck as stuck:
            if self._load(self.cover.open[entry.number].box) <= entry.limit:  # it has not missed
                return False
            self._set_aside(entry, stuck)
            return True
        for half in entries:
            heappush(self._waiting, half)
        return True

    def _size(
        self, entries: list[Waiting], taken: dict[int, Waiting], deadline: Deadline
    ) -> list[Floats]:
        """Puts pieces that should close in the place of these parts, and returns violations."""
        program, suspects = self.question.program, []
        boxes = np.stack([self.cover.open[entry.number].box for entry in entries])
        lines = np.less(*boxes.swapaxes(0, 1)).sum()
        runs = min(len(boxes), lines * (INTERVALS + 1) * program.size // _MOST_VALUES + 1)
        for some in np.array_split(np.arange(len(boxes)), runs):
            deadline.check()
            surveyed, points = survey(self.question, boxes[some])
            suspects += list(points)
            for entry, own in zip((entries[k] for k in some), surveyed, strict=True):
                del taken[entry.number]
                taken |= {piece.number: piece for piece in self._pieces(entry, own)}
        return self._violations(np.array(sorted(suspects, key=self._distance)[:_SCOUTS]), deadline)

    def _pieces(self, entry: Waiting, lines: list[SurveyLine]) -> list[Waiting]:
        try:
            numbers, load = self._cutter.divide(entry, lines, self._limits[len(lines)])
        except Stuck as stuck:
            if entry.limit == math.inf:  # it has not missed
                return [replace(entry, load=0.0)]
            self._set_aside(entry, stuck)
            return []
        if len(numbers) == 1:
            return [replace(entry, load=load)]
        return self._entries(numbers, Waiting(0.0, entry.height - 1, 0, load=load))

    def _set_aside(self, entry: Waiting, stuck: Stuck) -> None:
        reached = entry.distance, stuck.reason
        self.stuck = min(self.stuck or reached, reached)

    def _entries(self, pieces: Sequence[int], parent: Waiting) -> list[Waiting]:
        self._splits += len(pieces) - 1
        self._deepest = max(self._deepest, -parent.height)
        nearest = (self._region.center.clip(*self.cover.open[piece].box) for piece in pieces)
        return [
            replace(parent, distance=self._distance(x), number=piece)
            for piece, x in zip(pieces, nearest, strict=True)
        ]

    def _distance(self, x: Floats) -> float:
        """Texts are taken in any order."""
        return 0.0 if self._region.discrete else float(self._region.distances(x).max())

    def _load(self, box: Floats) -> float:
        return float(self.influence.load(np.ptp(box, axis=0).ravel()))

    def _bound(
        self, batch: list[Waiting], axes: int | None, taken: dict[int, Waiting], deadline: Deadline
    ) -> list[Floats]:
        """Learns from what closes and what does not, and returns the violations."""
        numbers, started = [entry.number for entry in batch], time.monotonic()
        boxes = np.stack([self.cover.open[number].box for number in numbers])
        if axes is None:
            self._by_taylor(numbers, deadline)
            missed = np.array([number in self.cover.open for number in numbers])
            if not missed.all():  # a pass that blows up ends early
                self.seconds = (time.monotonic() - started) / len(batch)
            found = self._violations(self._tried_in(boxes[missed]), deadline)
        else:
            if self._region.discrete:
                points, margins, _ = self._on_texts(batch, taken, deadline)
            else:
                points, margins, _ = self.cover.bound_on_grids(numbers, _POINTS[axes], deadline)
            found = list(points[self.question.least_margin(margins) <= 0])
            if not axes and np.isnan(margins).all():
                found = self._violations(points, deadline)
        loads: tuple[list[float], list[float]] = [], []
        for entry, box in zip(batch, boxes, strict=True):
            load, is_open = self._load(box), entry.number in self.cover.open
            loads[is_open].append(entry.load if axes else load)
            if is_open and taken[entry.number] is entry:
                limit = _AFTER_A_MISS * load if load else -1.0
                taken[entry.number] = replace(entry, limit=limit, load=math.inf)
        if axes is None:
            self.taylor.note(*loads)
        elif axes:
            self._limits[axes] = next_limit(self._limits[axes], *loads)
        return found

    def _on_texts(
        self, batch: list[Waiting], taken: dict[int, Waiting], deadline: Deadline
    ) -> OnGrids:
        """A part that misses in a group is tried again alone or, if most do, in a smaller one."""

        def kind(entry: Waiting) -> object:
            return sorted(self.cover.open[entry.number].moved)[:-1] if entry.load else entry.number

        size = self._together
        runs = ([entry.number for entry in run] for _, run in groupby(batch, kind))
        groups = [run[k : k + size] for run in runs for k in range(0, len(run), size)]
        found = self.cover.bound_texts(groups, deadline)
        missed = [k for group in groups if group[1:] for k in group if k in self.cover.open]
        if too_large := len(missed) > len(batch) / 2:
            self._together //= 2
        taken |= {k: replace(taken[k], load=taken[k].load if too_large else 0.0) for k in missed}
        return found

    def _by_taylor(self, numbers: list[int], deadline: Deadline) -> None:
        program, engine = self.question.program, Engine(deadline, accelerator=self._accelerator)

        def bound(some: slice, device: Any) -> None:
            left = [number for number in numbers[some] if number in self.cover.open]
            size = len(numbers) if device else self._size_on_a_core(None)
            for first in range(0, len(left), size):
                self.cover.bound(left[first : first + size], Heuristics(program), deadline, device)

        engine.forward(self.question, forward_plan(program, TIGHT), len(numbers), bound)

    def _tried_in(self, boxes: Floats) -> Floats:
        """The boxes' middles and farthest corners."""
        (lower, upper), region = boxes.swapaxes(0, 1), self._region
        far = np.where(region.center - lower > upper - region.center, lower, upper)
        return np.array([region.project(x, np.float64) for x in (*far, *(lower / 2 + upper / 2))])

    def _violations(self, points: Floats, deadline: Deadline) -> list[Floats]:
        points, found = points.reshape(-1, *self._region.center.shape), []
        most = max(1, _MOST_VALUES // self.question.program.size)
        for some in (points[first : first + most] for first in range(0, len(points), most)):
            deadline.check()
            found += list(some[self.question.margin_at(some) <= 0])
        return found
