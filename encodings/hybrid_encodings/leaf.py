"""The one description of a leaf, from which every encoding is written.

Values are numbered from the inputs on, and each node defines the next run of them. The numbers
here are exact: an encoding that rounds them answers for the error.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Block:
    """Adds `weight @ values[source:]` to a sum, from `row` on. A 1-D weight is a diagonal."""

    row: int
    source: int
    weight: Floats


@dataclass(frozen=True, eq=False)
class _Run:
    start: int
    width: int

    @property
    def values(self) -> range:
        return range(self.start, self.start + self.width)


@dataclass(frozen=True, eq=False)
class Sum(_Run):
    """The sum of its blocks and of its `[width]` biases."""

    blocks: tuple[Block, ...]
    biases: tuple[Floats, ...]

    def matrix(self) -> tuple[Indices, Floats]:
        """The `[k]` values that are read, some perhaps twice, and their `[width, k]` weights."""
        sources, weights = [np.zeros(0, np.intp)], [np.zeros((self.width, 0))]
        for block in self.blocks:
            weight = np.diag(block.weight) if block.weight.ndim == 1 else block.weight
            sources.append(block.source + np.arange(weight.shape[1]))
            weights.append(np.zeros((self.width, weight.shape[1])))
            weights[-1][block.row : block.row + len(weight)] = weight
        return np.concatenate(sources), np.hstack(weights)


@dataclass(frozen=True, eq=False)
class _Elementwise(_Run):
    sources: tuple[int, ...]

    def operands(self, value: int) -> list[int]:
        return [source + value - self.start for source in self.sources]


@dataclass(frozen=True, eq=False)
class Piecewise(_Elementwise):
    """A continuous function with one line, a slope and an intercept, on each side of each knot."""

    knots: tuple[float, ...]
    lines: tuple[tuple[Fraction, Fraction], ...]

    def pieces(self, low: float, high: float) -> list[tuple[float, float, Fraction, Fraction]]:
        """The ends and the line of each piece over `[low, high]`. A stable unit has one."""
        first = bisect_right(self.knots, low)
        last = max(first, bisect_left(self.knots, high))
        ends = [low, *self.knots[first:last], high]
        return [(ends[k], ends[k + 1], *self.lines[first + k]) for k in range(len(ends) - 1)]


@dataclass(frozen=True, eq=False)
class Smooth(_Elementwise):
    """A function of one operand, or the product of two."""

    kind: Literal["tanh", "sigmoid", "product"]


Node = Sum | Piecewise | Smooth


@dataclass(frozen=True, eq=False)
class Balls:
    """Every `x` with `floor ≤ x ≤ ceiling` and, frame by frame, `‖(x − center) / scale‖ ≤ eps`.

    The arrays are `[steps, features]`. An entry whose scale is zero cannot move.
    """

    center: Floats
    norm: float
    eps: float
    scale: Floats
    floor: Floats
    ceiling: Floats

    @property
    def is_box(self) -> bool:
        return self.norm == np.inf or self.eps in (0, np.inf)

    def movable(self, step: int) -> Indices:
        """The values of a frame that can move."""
        return step * self.center.shape[1] + np.flatnonzero(self.scale[step])


@dataclass(frozen=True)
class Goal:
    """All the values `margins` are at most zero, and those also in `strict` are below it."""

    margins: tuple[int, ...]
    strict: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Leaf:
    """Is a goal met at an input of `balls` at which every value lies in its interval?

    `lower` and `upper` are `[values]`, and those of the inputs lie within a rounding of the balls'
    box. The last two fields only sharpen the encodings: `cells` holds the partition of each smooth
    value's operands that has been refined, and `tangents` a frame and a direction for each plane
    that stands in for an L2 ball.
    """

    balls: Balls
    nodes: tuple[Node, ...]
    lower: Floats
    upper: Floats
    goals: tuple[Goal, ...]
    cells: Mapping[int, Floats] = field(default_factory=dict)
    tangents: tuple[tuple[int, Floats], ...] = ()

    @property
    def inputs(self) -> int:
        return self.balls.center.size

    @property
    def is_smooth(self) -> bool:
        return any(isinstance(node, Smooth) for node in self.nodes)

    @property
    def has_cones(self) -> bool:
        return self.balls.norm == 2 and not self.balls.is_box

    def input_name(self, value: int) -> str:
        return "x_{}_{}".format(*divmod(value, self.balls.center.shape[1]))
