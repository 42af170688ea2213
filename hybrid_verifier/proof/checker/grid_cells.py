"""Elementwise operations on a grid, where each value is E[V] + δ. See `grids.py`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Product, Unary
from hybrid_verifier.proof.checker.curves import Profile, clip, curve_of
from hybrid_verifier.proof.checker.midrad import UNIT

FLOOR = 2.0**-400
"""More than an operation loses by underflow, even under a square root."""


class GridValue(NamedTuple):
    """V is `points`, from `low` to `high`, and its standard deviation is at most `spread`.

    δ is the sum of `factors` times the cell's symbols of those numbers, and at most `radius`.
    """

    points: Floats
    low: Floats
    high: Floats
    spread: Floats
    factors: dict[int, Floats]
    radius: Floats

    @property
    def farthest(self) -> Floats:
        return np.maximum(-self.low, self.high)

    @property
    def size(self) -> Floats:
        return self.farthest + self.radius


def over_grid(points: Floats) -> Floats:
    return points.reshape(-1, *points.shape[-2:])


class CellOnGrid:
    """A symbol is an operand's δ or an operation's own error, and is at most its `sizes`."""

    def __init__(self, up: float, between: bool) -> None:
        self.up, self.between = up, between
        self.sizes: list[Floats] = []

    def operand(self, points: Floats, radius: Floats) -> GridValue:
        """By Efron and Stein, each axis adds at most a quarter of its largest step's square."""
        variance = 0 * radius
        for axis in range(points.ndim - 2) if self.between else ():
            if points.shape[axis] > 1:
                variance = variance + over_grid(abs(np.diff(points, axis=axis))).max(0) ** 2 / 4
        return self._made(points, np.sqrt(variance), [], radius)

    def sum(self, terms: Sequence[tuple[Floats, GridValue]]) -> GridValue:
        first, *rest = (weight * a.points for weight, a in terms)
        mass = sum((abs(weight) * a.size for weight, a in terms), np.zeros(1))
        rounding = (len(terms) + 2) * UNIT * mass
        spread = sum((abs(weight) * a.spread for weight, a in terms), rounding)
        return self._made(sum(rest, first), spread, terms, rounding)

    def unit(self, node: Unary | Product, read: Sequence[GridValue]) -> GridValue:
        if isinstance(node, Unary):
            return self._activation(curve_of(node.activation), *read)
        # E[A]·E[B] misses E[A·B] by their covariance.
        (a, b), rounding = read, UNIT * read[0].size * read[1].size
        error = ((b.high - b.low) * a.radius + (a.high - a.low) * b.radius) / 2
        error = error + a.radius * b.radius + a.spread * b.spread + 2 * rounding
        spread = a.farthest * b.spread + b.farthest * a.spread + rounding
        terms = [((b.low + b.high) / 2, a), ((a.low + a.high) / 2, b)]
        return self._made(a.points * b.points, spread, terms, error)

    def widened(self, last: GridValue, error: Floats) -> GridValue:
        """The latest value, with more error of its own."""
        self.sizes[-1] = (self.sizes[-1] + error) * self.up
        return last._replace(radius=(last.radius + error) * self.up)

    def _activation(self, f: Profile, a: GridValue) -> GridValue:
        """δ meets one of the slopes. Those bound `E[f(A)] − f(E[A])`, and so does the curvature."""
        reach = a.radius + UNIT * a.size
        low, high = a.low - reach, a.high + reach
        least, most = _slopes(f, low, high)
        rounding = f.error * np.maximum(f.size(low), f.size(high))
        steepest = np.maximum(-least, most) * self.up
        doubt = (most - least) / 2 + (self.up - 1) * steepest
        smooth = np.maximum(f.curvature(low), f.curvature(high)) * a.spread / 2
        for kink in f.kinks:
            smooth = np.where((low <= kink) & (kink <= high), np.inf, smooth)
        error = doubt * a.radius + np.minimum(doubt, smooth) * a.spread + rounding
        spread = steepest * a.spread + rounding
        return self._made(f.value(a.points), spread, [((least + most) / 2, a)], error)

    def _made(
        self,
        points: Floats,
        spread: Floats,
        terms: Sequence[tuple[Floats, GridValue]],
        error: Floats,
    ) -> GridValue:
        """δ is the sum of each term's factor times its value's, give or take `error`."""
        factors: dict[int, Floats] = {}
        for weight, a in terms:
            error = error + (self.up - 1) * abs(weight) * a.radius
            for symbol, factor in a.factors.items():
                factors[symbol] = factors.get(symbol, 0.0) + weight * factor
        self.sizes.append(error * self.up + FLOOR)
        radius = sum((abs(f) * self.sizes[k] for k, f in factors.items()), self.sizes[-1]) * self.up
        factors[len(self.sizes) - 1], flat = np.ones(1), over_grid(points)
        return GridValue(
            points, flat.min(0), flat.max(0), spread * self.up + FLOOR, factors, radius
        )


def _slopes(f: Profile, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The least and the most. The slope is monotone between kinks and the ends of `f.convex`."""
    turns = [y for y in f.convex if math.isfinite(y)]
    turns += [math.nextafter(kink, side) for kink in f.kinks for side in (-math.inf, math.inf)]
    points = np.stack([low, high, *(clip(y, low, high) for y in turns)])
    if f.slope is None:
        slopes, error = np.take(f.pieces, np.searchsorted(f.kinks, points)), 0.0
    else:
        slopes = f.slope(points, f.value(points))
        error = 2 * f.error * np.maximum(f.steepness(low), f.steepness(high))
    return slopes.min(0) - error, slopes.max(0) + error
