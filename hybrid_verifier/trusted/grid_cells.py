"""Bounds a cell on a grid. `grids.py` says what V, E and δ are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Node
from hybrid_verifier.trusted.cells import CellBounds, Reader
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.zonotopes import (
    FLOOR,
    RowsOf,
    Zonotope,
)


class Sampled(NamedTuple):
    """`center` is V, which lies from `low` to `high` and within `farthest` of 0. `spread` is at
    least its standard deviation under any E. δ is `factors` times the cell's symbols."""

    center: Array
    low: Array
    high: Array
    farthest: Array
    spread: Array
    factors: Array
    radius: Array

    @property
    def size(self) -> Array:
        return self.farthest + self.radius

    def widened(self, error: Array, own: Array) -> "Sampled":
        return Sampled(*self[:5], self.factors + own * error, self.radius + error)


class GridCell(CellBounds[Sampled]):
    """An operand's symbol stands for its whole δ, and a node's for its own error."""

    def __init__(self, nodes: Sequence[Node], reader: Reader, between: bool) -> None:
        super().__init__(nodes, reader)
        points, slack = self._operands.center, self._operands.slack
        self._grid = tuple(range(points.ndim - 2))
        self._slacks = np.stack([self._of(k, slack) for k in range(self._count)])
        self._reaches = np.stack([*map(np.add, self._radii, self._slacks)])
        # The corners are drawn axis by axis, so the variances that the axes add bound the whole.
        variance = 0 * slack
        for axis in self._grid * between:
            if points.shape[axis] > 1:
                steps = abs(np.diff(points, axis=axis)).max(self._grid)
                variance = variance + steps * steps / 4
        self._of_operands = *self._ends(points), np.sqrt(variance)
        self._bound()

    def outputs(self, starts: Sequence[int], serial: int) -> list[RowsOf]:
        found = []
        for model in (self.models[start] for start in starts):
            slopes = model.factors[: self._count] / self._reaches
            slack = (abs(slopes) * self._slacks).sum(0) + abs(model.factors[self._count :]).sum(0)
            slack = slack + self._precision * model.radius
            generators, blocks = self._along(slopes), self._operands.blocks
            found.append(RowsOf(Zonotope(model.center, generators, blocks, slack)))
        return found

    def _variable(self, k: int, own: Array) -> Sampled:
        known = (self._of(k, each) for each in (self._operands.center, *self._of_operands))
        return Sampled._make([*known, own * self._reaches[k], self._reaches[k]])

    def _sum(self, terms: list[tuple[Array, Sampled]], biases: list[Array], own: Array) -> Sampled:
        first, *rest = (factor * model.center for factor, model in terms)
        mass = sum([*(abs(factor) * model.farthest for factor, model in terms), *map(abs, biases)])
        spread = sum(abs(factor) * model.spread for factor, model in terms)
        rounding = (len(terms) + len(biases) + 2) * UNIT * mass
        return self._made(sum([*rest, *biases], first), spread + rounding, terms, rounding, own)

    def _product(self, a: Sampled, b: Sampled, own: Array) -> Sampled:
        """`E[A]·E[B]` misses `E[A·B]` by their covariance."""
        terms = [((b.low + b.high) / 2, a), ((a.low + a.high) / 2, b)]
        error = ((b.high - b.low) * a.radius + (a.high - a.low) * b.radius) / 2
        rounding = UNIT * a.size * b.size
        error = error + a.radius * b.radius + a.spread * b.spread + rounding
        spread = a.farthest * b.spread + b.farthest * a.spread + rounding
        return self._made(a.center * b.center, spread, terms, error, own)

    def _activation(self, f: Activation, a: Sampled, own: Array) -> Sampled:
        """δ meets one of the slopes. Jensen's gap is bounded by those, and by the curvature."""
        reach = a.radius * (1 + self._precision) + UNIT * a.size
        low, high = a.low - reach, a.high + reach
        slopes = _slopes(f, low, high)
        least, most = slopes.min(0), slopes.max(0)
        curvature, rounding = f.on_interval((low + high) / 2, (high - low) / 2 + UNIT * a.size)
        steepest = np.maximum(-least, most) + rounding
        doubt = (most - least) / 2 + rounding + self._precision * steepest
        smooth = curvature * a.spread / 2
        for kink in f.kinks:
            smooth = np.where((low <= kink) & (kink <= high), math.inf, smooth)
        error = doubt * a.radius + np.minimum(doubt, smooth) * a.spread + rounding
        spread = steepest * a.spread + rounding
        return self._made(f(a.center), spread, [((least + most) / 2, a)], error, own)

    def _made(
        self,
        points: Array,
        spread: Array,
        terms: list[tuple[Array, Sampled]],
        error: Array,
        own: Array,
    ) -> Sampled:
        """δ is the sum of each factor times its model's, give or take `error`."""
        mass = sum((abs(factor) * model.radius for factor, model in terms), error)
        error = error + self._precision * len(terms) * mass + FLOOR
        factors = sum((factor * model.factors for factor, model in terms), own * error)
        radius = abs(factors).sum(0) * (1 + len(factors) * UNIT)
        return Sampled(points, *self._ends(points), spread, factors, radius)

    def _ends(self, points: Array) -> tuple[Array, Array, Array]:
        low, high = points.min(self._grid), points.max(self._grid)
        return low, high, np.maximum(-low, high)


def _slopes(f: Activation, low: Array, high: Array) -> Array:
    """The derivative wherever it may be least or greatest: it is monotone between these points."""
    turns = {y for y in (*f.kinks, *f.convex_part) if math.isfinite(y)}
    beside = [math.nextafter(y, side) for y in f.kinks for side in (-math.inf, math.inf)]
    inside = [np.minimum(np.maximum(low, y), high) for y in (*turns, *beside)]
    return f.derivative(np.array([low, high, *inside]))
