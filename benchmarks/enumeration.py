"""The least margin of a tiny piecewise-linear RNN, in rationals, using none of the product.

The region is cut at every kink of every unit. The network is affine on each cell that results, so
its least margin lies at a corner of one. L2 balls are approached from outside, by further cuts.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

Point = tuple[fmpq, ...]

KINKS = {"relu": (0,), "leaky": (0,), "hard_tanh": (-1, 1), "hard_sigmoid": (-3, 3)}
_CURVES = {
    "relu": lambda y: max(y, fmpq(0)),
    "leaky": lambda y: max(y, y / 8),
    "hard_tanh": lambda y: min(max(y, fmpq(-1)), fmpq(1)),
    "hard_sigmoid": lambda y: min(max(y / 6 + fmpq(1, 2), fmpq(0)), fmpq(1)),
}
_BRACKET = fmpq(1, 2**12)
"""On L2 balls, the least margin is sought to within this share of the margin's range."""
_MOST_CUTS = 500
"""Beside a cliff in the margin, the bracket stays wider."""


def exact(numbers: Any) -> Any:
    """Floats as rationals, in nested lists."""
    if np.ndim(numbers):
        return [exact(entry) for entry in numbers]
    return fmpq(*float(numbers).as_integer_ratio())


@dataclass(frozen=True, eq=False)
class Case:
    """`h = activation(w x + u h + b)` over the frames of `x`, then `logits = head h + bias`.

    The label is class 0, and the region has one ball a frame.
    """

    activation: str
    w: Any
    u: Any
    b: Any
    head: Any
    bias: Any
    x: Any
    norm: str
    eps: float
    clip: tuple[float, float] | None = None


class Minimum(NamedTuple):
    """The least margin is at least `low`, and the region's point `at` has the margin `high`.

    The two are equal unless the norm is L2. `top` is the largest margin at any corner.
    """

    low: fmpq
    high: fmpq
    at: Point
    top: fmpq


class _Corner(NamedTuple):
    """`planes` has a bit for each plane through the corner. `values` are as `Oracle.run` gives."""

    point: Point
    planes: int
    values: list[fmpq]


class Oracle:
    def __init__(self, case: Case) -> None:
        self.case, self.eps, self.center = case, exact(case.eps), tuple(exact(case.x.ravel()))
        self.cell = exact(np.column_stack([case.w, case.u, case.b]))
        self.head = exact(np.column_stack([case.head, case.bias]))
        self.box = [(c - self.eps, c + self.eps) for c in self.center]
        if case.clip:
            floor, ceiling = exact(case.clip)
            self.box = [(max(low, floor), min(high, ceiling)) for low, high in self.box]
        width = case.x.shape[1]
        self.frames = [slice(start, start + width) for start in range(0, case.x.size, width)]
        self._bits = (1 << k for k in count(2 * case.x.size))

    def run(self, point: Point) -> list[fmpq]:
        """Every unit's value before its activation, step by step, and last the margin."""
        values, state = [], [fmpq(0)] * len(self.cell)
        for frame in self.frames:
            values += (sums := [_dot(row, (*point[frame], *state, 1)) for row in self.cell])
            state = list(map(_CURVES[self.case.activation], sums))
        label, *rivals = (_dot(row, (*state, 1)) for row in self.head)
        return [*values, label - max(rivals)]

    def holds(self, point: Point) -> bool:
        if not all(low <= x <= high for x, (low, high) in zip(point, self.box, strict=True)):
            return False
        if self.case.norm == "inf":
            return True
        power, moves = int(self.case.norm), (self._move(point, f) for f in self.frames)
        return all(sum(abs(d) ** power for d in move) <= self.eps**power for move in moves)

    def is_counterexample(self, x: Any) -> bool:
        point = tuple(exact(np.ravel(x)))
        return self.holds(point) and self.run(point)[-1] <= 0

    def minimum(self) -> Minimum:
        cells, order = list(self._cells()), count()
        top = max(corner.values[-1] for cell in cells for corner in cell)
        # The margin is the least of the rivals' affine functions, so it is concave on a cell.
        queue = sorted((_lowest(cell).values[-1], next(order), cell) for cell in cells)
        best = self.run(self.center)[-1], self.center
        cuts = count()
        while True:
            low, _, cell = heapq.heappop(queue)
            point = _lowest(cell).point
            if self.holds(point):
                return Minimum(low, low, point, top)
            inside = self._pulled_inside(point)
            best = min(best, (self.run(inside)[-1], inside))
            if best[0] - low <= _BRACKET * (top - low) or next(cuts) == _MOST_CUTS:
                return Minimum(low, *best, top)
            frame = max(self.frames, key=lambda frame: _length(self._move(point, frame)))
            normal = [fmpq(round(2**24 * float(d / self.eps))) for d in self._move(point, frame)]
            if cell := self._within(cell, frame, normal, _length(normal)):
                heapq.heappush(queue, (_lowest(cell).values[-1], next(order), cell))

    def _cells(self) -> Iterator[list[_Corner]]:
        region = []
        for point in product(*(sorted({low, high}) for low, high in self.box)):
            touches = (x == end for x, ends in zip(point, self.box, strict=True) for end in ends)
            planes = sum(touch << k for k, touch in enumerate(touches))
            region.append(_Corner(point, planes, self.run(point)))
        for frame in self.frames if self.case.norm == "1" else ():
            for signs in product((-1, 1), repeat=self.case.x.shape[1]):
                region = self._within(region, frame, signs, fmpq(1))
        cells = [region]
        for unit, kink in product(range(len(region[0].values) - 1), KINKS[self.case.activation]):
            cuts = [(cell, [corner.values[unit] - kink for corner in cell]) for cell in cells]
            cells = [cell for cell, heights in cuts if not min(heights) < 0 < max(heights)]
            cells += [
                half for cut in cuts if min(cut[1]) < 0 < max(cut[1]) for half in self._cut(*cut)
            ]
        return iter(cells)

    def _within(self, cell: list[_Corner], frame: slice, normal: Any, reach: fmpq) -> list[_Corner]:
        """The part of the cell where `normal · move ≤ reach · eps`."""
        heights = [_dot(normal, self._move(c.point, frame)) - reach * self.eps for c in cell]
        return self._cut(cell, heights)[0]

    def _cut(self, cell: list[_Corner], heights: list[fmpq]) -> tuple[list[_Corner], list[_Corner]]:
        """The parts below and above zero, of an affine function with these heights."""
        bit, pairs = next(self._bits), list(zip(cell, heights, strict=True))
        below, above = [p for p in pairs if p[1] < 0], [p for p in pairs if p[1] > 0]
        shared = [corner._replace(planes=corner.planes | bit) for corner, y in pairs if y == 0]
        for (a, low), (b, high) in product(below, above):
            planes = a.planes & b.planes
            if planes.bit_count() < len(a.point) - 1:
                continue
            # Two corners span an edge just when no third lies on all the planes that they share.
            if sum(corner.planes & planes == planes for corner in cell) == 2:
                share = low / (low - high)
                point = tuple(p + share * (q - p) for p, q in zip(a.point, b.point, strict=True))
                shared.append(_Corner(point, planes | bit, self.run(point)))
        return [c for c, _ in below] + shared, [c for c, _ in above] + shared

    def _move(self, point: Point, frame: slice) -> list[fmpq]:
        return [x - c for x, c in zip(point[frame], self.center[frame], strict=True)]

    def _pulled_inside(self, point: Point) -> Point:
        moves = [self._move(point, frame) for frame in self.frames]
        shorter = (d * self.eps / max(self.eps, _length(move)) for move in moves for d in move)
        return tuple(c + d for c, d in zip(self.center, shorter, strict=True))


def _length(vector: list[fmpq]) -> fmpq:
    """At least the L2 norm."""
    return exact(math.sqrt(_dot(vector, vector)) * (1 + 2.0**-40))


def _dot(left: Any, right: Any) -> fmpq:
    return sum(a * b for a, b in zip(left, right, strict=True))


def _lowest(cell: list[_Corner]) -> _Corner:
    return min(cell, key=lambda corner: corner.values[-1])
