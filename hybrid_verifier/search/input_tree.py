"""Steers a `Cover`: which of its parts are bounded next, nearest to the centre first.

Where one to three inputs move, or a part is a short list of texts, it is bounded on a grid, whose
points also find the counterexamples. Any other part gets Taylor models.
"""

import math
import time
from collections import Counter, defaultdict
from dataclasses import replace
from heapq import heappop, heappush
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
    BY_TAYLOR,
    ON_GRIDS,
    Cutter,
    Pace,
    Stuck,
    Waiting,
    shell_around,
)
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.part_shapes import TEXTS, grid_axes, on_grids
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.verdicts import Reason, Stage

_POINTS = TEXTS, 25, 11, 7
"""Along each axis of a grid, by the number of axes."""
_GRID_ENTRIES, _TAYLOR_ENTRIES, _MOST_PARTS = 2**20, 2**17, 64
"""Of a batch's largest arrays."""
_MOST_VALUES, _PARTS_ON_A_DEVICE = 2**23, 1024
_SCOUTS = 6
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
        self.taylor, self.seconds = Pace(window=1), forward_seconds(program, TIGHT)
        self.stuck: tuple[float, Reason] | None = None
        self._cutter = Cutter(question, self.cover, self.influence, options.depth)
        self._accelerator = accelerator_for(options.device, [Problem(question)])
        self._waiting = [Waiting(0.0, 0, 0)]
        self._missed: dict[int, Waiting] = {}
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
        """Bounds the next parts. Stops at a violation, in floating point, and returns it."""
        taken: list[Waiting] = []
        try:
            for axes, entries in self._ready(taken, deadline).items():
                entries.sort(key=lambda entry: sorted(self.cover.open[entry.number].moved))
                batches = -(-len(entries) // self._batch_size(axes))
                for batch in np.array_split(np.array(entries), batches):
                    if found := self._bound(batch.tolist(), axes, deadline):
                        return min(found, key=self._distance)
        finally:
            for entry in taken:
                if entry.number in self.cover.open:
                    heappush(self._waiting, self._missed.pop(entry.number, entry))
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

    def _ready(self, taken: list[Waiting], deadline: Deadline) -> dict[int | None, list[Waiting]]:
        """Parts that need no split, by their grids' axes. All that stop waiting join `taken`."""
        ready, tried, room = defaultdict(list), Counter[Pace](), 1.0
        horizon = shell_around(self._region, self._waiting[0].distance if self._waiting else 0.0)
        while self.has_work and room > 1e-9:
            deadline.check()
            if self._waiting[0].distance >= horizon and tried.total() >= _SCOUTS:
                break
            entry = heappop(self._waiting)
            axes = grid_axes(self._region, self.cover.open[entry.number])
            pace = self.taylor if axes is None else entry.pace
            if tried[pace] >= pace.window:
                taken.append(entry)
                room *= pace is not self.taylor
            elif not self._split(entry, pace):
                taken.append(entry)
                ready[axes].append(entry)
                tried[pace] += 1
                pooled = _POOLED_BATCHES if axes is not None and self._region.budget else 1
                room -= 1 / self._batch_size(axes) / pooled
        return ready

    def _batch_size(self, axes: int | None) -> int:
        if axes is None and self._accelerator:
            return _PARTS_ON_A_DEVICE
        return self._size_on_a_core(axes)

    def _size_on_a_core(self, axes: int | None) -> int:
        entries = _TAYLOR_ENTRIES if axes is None else _GRID_ENTRIES
        columns = max(self._width // 2, 0 if axes is None else _POINTS[axes] ** max(axes, 1))
        return max(1, min(_MOST_PARTS, entries // (self._width * max(columns, 1))))

    def _split(self, entry: Waiting, pace: Pace) -> bool:
        """Splits a part or sets it aside, unless it is ready. Each case and shell has a pace."""
        try:
            if halves := self._cutter.choose(entry):
                entries = [replace(half, pace=Pace()) for half in self._entries(halves, entry)]
            elif halves := self._cutter.clip(entry, self.radius):
                near, far = sorted(self._entries(halves, entry))
                entries = [near, replace(far, pace=Pace())]
            elif halves := self._cutter.lighten(entry, min(entry.limit, pace.limit)):
                entries = self._entries(halves, replace(entry, height=entry.height - 1))
            else:
                return False
        except Stuck as stuck:
            if self._load(self.cover.open[entry.number].box) <= entry.limit:  # it has not missed
                return False
            reached = entry.distance, stuck.reason
            self.stuck, entries = min(self.stuck or reached, reached), []
        for half in entries:
            heappush(self._waiting, half)
        return True

    def _entries(self, halves: tuple[int, ...], parent: Waiting) -> list[Waiting]:
        self._splits, self._deepest = self._splits + 1, max(self._deepest, -parent.height)
        nearest = (self._region.center.clip(*self.cover.open[half].box) for half in halves)
        return [
            replace(parent, distance=self._distance(x), number=half)
            for half, x in zip(halves, nearest, strict=True)
        ]

    def _distance(self, x: Floats) -> float:
        """Texts are taken in any order."""
        return 0.0 if self._region.discrete else float(self._region.distances(x).max())

    def _load(self, box: Floats) -> float:
        return float(self.influence.load(np.ptp(box, axis=0).ravel()))

    def _bound(self, batch: list[Waiting], axes: int | None, deadline: Deadline) -> list[Floats]:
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
            points, margins, _ = self.cover.bound_on_grids(numbers, _POINTS[axes], deadline)
            found = list(points[self.question.rival_margins(margins).min(axis=-1) <= 0])
            if np.isnan(margins).all():
                unseen = [not entry.pace.has_succeeded and entry.limit == np.inf for entry in batch]
                found = self._violations(points[..., unseen, :, :], deadline)
        rule = BY_TAYLOR if axes is None else ON_GRIDS
        loads: dict[Pace, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for entry, box in zip(batch, boxes, strict=True):
            load, is_open = self._load(box), entry.number in self.cover.open
            loads[self.taylor if axes is None else entry.pace][is_open].append(load)
            if is_open:
                self._missed[entry.number] = replace(entry, limit=rule.own * load if load else -1.0)
        for pace, (closed, stayed) in loads.items():
            pace.note(closed, stayed, rule)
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
