"""The bounds that multipliers prove, for many at once.

For each row, `objective ≥ total + Σ c[v]·values[v]` stays true on the row's box while the values
are removed from last to first. `c` holds floats, worked out with ordinary rounding. Whatever that
rounding changes is found again in balls and charged to `total`, so no float needs to be right.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_mat
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.activations import Activation, Ramp, Rectifier
from hybrid_verifier.network.program import Affine, Product, Unary
from hybrid_verifier.proof.checker.balls import below, column, matrix
from hybrid_verifier.proof.checker.model import Model
from hybrid_verifier.proof.checker.region import Frame
from hybrid_verifier.proof.checker.units import least_product


class Row(NamedTuple):
    """Step `step` says that `sign · values[target] ≥ bound` for the region's inputs in `box`.

    The box is not empty, and is finite up to the target and up to every value in `limits`.
    """

    step: int
    target: int
    sign: int
    bound: float
    lines: NDArray[Any]
    limits: NDArray[Any]
    box: Floats


def proved(model: Model, frames: list[Frame], rows: list[Row]) -> list[float]:
    """The bound that each row's multipliers prove, or minus infinity."""
    sweep = _Sweep(model, rows)
    for node in reversed(model.program.nodes):
        if len(live := sweep.using(node.values)):
            if isinstance(node, Affine):
                sweep.remove_affine(node, live)
            elif isinstance(node, Unary):
                sweep.remove_unary(node, live)
            else:
                sweep.remove_product(node, live)
    for step, frame in enumerate(frames):
        inputs = slice(step * len(frame.center), (step + 1) * len(frame.center))
        if len(live := sweep.using(inputs)):
            sweep.total[live] += frame.least(sweep.c[live, inputs]).entries()
    finite = np.isfinite(sweep.c).all(axis=1)
    return [
        below(total) if fine else -math.inf for total, fine in zip(sweep.total, finite, strict=True)
    ]


class _Sweep:
    """Arrays are `[rows, values]`. A removed value keeps its coefficient, which is not used."""

    def __init__(self, model: Model, rows: list[Row]) -> None:
        self.model, self.boxes = model, np.stack([row.box for row in rows])
        self.total = np.full(len(rows), arb(0), object)
        self.c, self.second = np.zeros((2, *self.boxes.shape[:2]))
        self.first = np.full_like(self.c, np.nan)
        for r, row in enumerate(rows):
            self.first[r, row.lines["value"]] = row.lines["first"]
            self.second[r, row.lines["value"]] = row.lines["second"]
            self.c[r, row.target] = row.sign
            for value, weight in row.limits.tolist():
                self._remove_limit(r, value, weight)

    def using(self, values: slice) -> Integers:
        return np.flatnonzero((self.c[:, values] != 0).any(axis=1))

    def _remove_limit(self, r: int, value: int, weight: float) -> None:
        """Takes about `weight · value` out of the objective, at the least that it can be."""
        old, (low, high) = float(self.c[r, value]), self.boxes[r, value].tolist()
        self.c[r, value] = old - weight
        taken = arb(old) - float(self.c[r, value])
        self.total[r] += (taken * low).min(taken * high)

    def remove_affine(self, node: Affine, live: Integers) -> None:
        """Replaces the node's values by their definition."""
        own = cache(lambda start, stop: matrix(self.c[live, start:stop]))
        added = arb_mat(len(live), 1)
        for bias in node.biases:
            added += own(node.start, node.values.stop) * column(bias)
        for rows, sources, weight in self.model.blocks(node):
            old = self.c[live, sources]
            new = self.c[live, sources] = old + self.c[live, rows] @ weight.floats
            lost = own(rows.start, rows.stop) * weight.balls - matrix(new)
            if old.any():
                lost += matrix(old)
            sizes = np.abs(self.boxes[live, sources]).max(axis=(0, 2))
            added += lost * arb_mat(len(sizes), 1, [arb(0, size) for size in sizes.tolist()])
        self.total[live] += added.entries()

    def remove_unary(self, node: Unary, live: Integers) -> None:
        """`c·f(y) = a·y + (c·f(y) − a·y)`, where `a` is what `y`'s coefficient gains."""
        f, c, sources = node.activation, self.c[live, node.values], node.run_from(node.source)
        low, high = np.moveaxis(self.boxes[live, sources], 2, 0)
        slope = self.first[live, node.values]
        slope = np.where(np.isnan(slope), _proposed_slope(f, low / 2 + high / 2), slope)
        old, new = self._pass_on(live, sources, c * slope)
        vanishes = (c == 0) & (new == old)
        if isinstance(f, Rectifier):
            # The least is exactly 0 for an active unit, a dead one, and a line through the kink.
            vanishes |= (low >= 0) & (old == 0) & (new == c)
            if f.leak == 0:
                vanishes |= (high <= 0) & (new == old)
                vanishes |= (low <= 0) & (high >= 0) & (old == 0) & (new >= 0) & (new <= c)
        least, hint = self.model.curve(f).least, self.second[live, node.values]
        for r, weight, before, after, *rest in _each(~vanishes, live, c, old, new, low, high, hint):
            self.total[r] += least(weight, _gain(before, after), *rest)

    def remove_product(self, node: Product, live: Integers) -> None:
        """The same, with a gain for each operand."""
        c, left, right = self.c[live, node.values], *map(node.run_from, (node.left, node.right))
        x_old, x_new = self._pass_on(live, left, c * np.nan_to_num(self.first[live, node.values]))
        y_old, y_new = self._pass_on(live, right, c * self.second[live, node.values])
        vanishes = (c == 0) & (x_new == x_old) & (y_new == y_old)
        arrays = c, x_old, x_new, y_old, y_new, self.boxes[live, left], self.boxes[live, right]
        for r, weight, x0, x1, y0, y1, xs, ys in _each(~vanishes, live, *arrays):
            self.total[r] += least_product(weight, _gain(x0, x1), _gain(y0, y1), xs, ys)

    def _pass_on(self, live: Integers, sources: slice, amounts: Floats) -> tuple[Floats, Floats]:
        old = self.c[live, sources]
        new = self.c[live, sources] = old + amounts
        return old, new


def _gain(old: float, new: float) -> arb:
    return arb(new) - old if old else arb(new)


def _each(chosen: NDArray[np.bool_], live: Integers, *arrays: Floats) -> Any:
    """For each chosen entry of `[live, units]`, its row and what the arrays hold there."""
    rows = live[np.nonzero(chosen)[0]].tolist()
    return zip(rows, *(array[chosen].tolist() for array in arrays), strict=True)


def _proposed_slope(f: Activation, middle: Floats) -> Floats | float:
    """For a unit that has no line. Any slope is sound, and this one is exact on a linear piece."""
    if isinstance(f, Rectifier):
        return np.where(middle >= 0, 1.0, f.leak)
    if isinstance(f, Ramp):
        return np.where((f.left < middle) & (middle < f.right), f.slope, 0.0)
    return 0.0
