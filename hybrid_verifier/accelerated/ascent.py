"""The ascent for all of a launch's rows at once, as `bounding/ascent.py` defines it."""

from dataclasses import dataclass
from math import inf, sqrt

import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.formulas import on_tensors
from hybrid_verifier.accelerated.rows import Iterate, Spread
from hybrid_verifier.accelerated.sweeps import LinearBound, alpha_gradient, backward, forward
from hybrid_verifier.bounding.lines import line_gap
from hybrid_verifier.bounding.schedule import (
    CURVE_RATE,
    MEAN_DECAY,
    SQUARE_DECAY,
    WEIGHT_STRIDE,
    Effort,
)
from hybrid_verifier.bounding.steps import adam, beta_gradient, move_beta, weight_step
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, S_CURVE


def climb(rows: Spread, start: Iterate, effort: Effort) -> list[Tensor]:
    """The fields of a `Proposal`, in order, for all the rows."""
    best = _best_multipliers(rows, start, effort)
    linear, units, operands = backward(rows, best), rows.units, rows.operands
    lines = torch.stack([units.collect(linear.slope), units.collect(linear.second)], dim=2)
    # Dividing by the weight makes the constraint one more limit on a plain bound of the target.
    limits = operands.collect((best.beta - rows.constraint) / best.weight)
    for_search = [lines[:0, :, 0], limits[:0], limits[:0]]
    if effort.for_search:
        gain = operands.collect(_gain(rows, linear))
        for_search = [units.collect(best.alpha), operands.collect(best.beta), gain]
    points = linear.x[: None if effort.with_points else 0, rows.inputs]
    return [(linear.bound / best.weight)[:, 0], _tiled(lines), _tiled(limits), *for_search, points]


def _best_multipliers(rows: Spread, now: Iterate, effort: Effort) -> Iterate:
    """A tile stops once all its rows have passed their goals."""
    goal = rows.goal
    best, record = now, torch.full_like(goal, -inf)
    going = torch.ones_like(goal, dtype=torch.bool)
    mover = _Mover(rows, effort)
    for step in range(effort.steps + 1 if effort.steps else 0):
        linear = backward(rows, now)
        bound = linear.bound / now.weight
        at_best = (bound >= record) & going
        record = where(at_best, bound, record)
        best = Iterate(*(where(at_best, *pair) for pair in zip(now, best, strict=True)))
        going = (record <= goal).view(-1, LANES).any(1).repeat_interleave(LANES)[:, None]
        if step == effort.steps or not going.any():
            break
        now = mover.step(now, linear)
    return best


@dataclass
class _Adam:
    mean: Tensor | float = 0.0
    square: Tensor | float = 0.0
    means: float = 0.0
    squares: float = 0.0

    def direction(self, gradient: Tensor) -> Tensor:
        self.mean, self.square, direction = on_tensors(adam)(self.mean, self.square, gradient)
        self.means, self.squares = self.means * MEAN_DECAY + 1, self.squares * SQUARE_DECAY + 1
        return direction * (sqrt(self.squares) / self.means)


class _Mover:
    """Moves the multipliers up their gradients, and remembers the earlier steps."""

    def __init__(self, rows: Spread, effort: Effort) -> None:
        self.rows, self.effort, self.rate = rows, effort, 1.0
        self.for_alpha, self.for_beta = _Adam(), _Adam()
        self.alpha_rates = torch.full_like(rows.lower[0], effort.alpha_rate)
        for node in rows.nodes:
            if node.kind == S_CURVE:
                self.alpha_rates[node.values] *= CURVE_RATE
        self.stride = torch.full_like(rows.lower[:, :1], WEIGHT_STRIDE)
        self.pushed = torch.zeros_like(self.stride)

    def step(self, now: Iterate, linear: LinearBound) -> Iterate:
        y = forward(self.rows, linear)
        moved = Iterate(
            self._alpha(now.alpha, linear, y),
            self._beta(now.beta, linear, y),
            self._weight(now.weight, y),
        )
        self.rate *= self.effort.decay
        return moved

    def _alpha(self, alpha: Tensor, linear: LinearBound, y: Tensor) -> Tensor:
        direction = self.for_alpha.direction(alpha_gradient(self.rows, alpha, linear, y))
        return (alpha + self.rate * self.alpha_rates * direction).clamp(0, 1)

    def _beta(self, beta: Tensor, linear: LinearBound, y: Tensor) -> Tensor:
        rows, limits = self.rows, (self.rows.floor, self.rows.ceiling)
        gradient = on_tensors(beta_gradient)(beta, y, rows.lower, rows.upper, *limits)
        size = self.rate * self.effort.beta_rate * linear.typical
        return on_tensors(move_beta)(beta, size * self.for_beta.direction(gradient), y, *limits)

    def _weight(self, weight: Tensor, y: Tensor) -> Tensor:
        constraint = self.rows.constraint > 0
        broken = (constraint & (y > 0)).any(1, keepdim=True)
        factor, self.stride, self.pushed = on_tensors(weight_step)(broken, self.stride, self.pushed)
        return weight * where(constraint.any(1, keepdim=True), factor, 1)


def _gain(rows: Spread, linear: LinearBound) -> Tensor:
    """Each unit's coefficient times the gap to its line, handed down to the unit's operands."""
    gain = torch.zeros_like(linear.c)
    for kind, shape, v, a, b, _ in reversed(rows.nodes):
        if kind == AFFINE:
            continue
        c, unit = linear.c[:, v], rows.units.holds[:, v]
        low, high = rows.lower[:, a], rows.upper[:, a]
        if kind == PRODUCT:
            area = (high - low) * (rows.upper[:, b] - rows.lower[:, b])
            half = where(unit, abs(c) * area * 0.125, 0)
            gain[:, a] += half
            gain[:, b] += half
            continue
        line = linear.slope[:, v], linear.offset[:, v]
        gap = on_tensors(line_gap)(kind, shape, c, low, high, *line)
        gain[:, a] += where(unit, abs(c) * gap + gain[:, v], 0)
    return gain


def _tiled(by_row: Tensor) -> Tensor:
    """`[rows, ...]` to `[tiles, ..., LANES]`."""
    return by_row.unflatten(0, (-1, LANES)).movedim(1, -1)
