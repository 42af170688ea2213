"""A mixed-integer program whose variables lie in [−1, 1] and whose rows have unit scale."""

import math
from dataclasses import dataclass, field

import numpy as np

from hybrid_encodings.forms import ROUNDING, UNDERFLOW, LinearForm
from hybrid_verifier.arrays import Floats, Integers

TOLERANCE = 1e-7
"""What the solvers are told for feasibility and integrality. It lets in too many points."""
_SMALLEST_WEIGHT = 1e-8
"""Solvers treat weights not far below this as zero, so these are removed and widen their row."""
_NEGLIGIBLE = TOLERANCE / 1000
"""An equation that is uncertain by less than this stays an equation. The cutoff covers it."""


class OutOfRangeError(ArithmeticError):
    """A number of the encoding does not fit in a float."""


@dataclass(frozen=True, eq=False)
class Constraint:
    """`low ≤ weights @ variables[columns] ≤ high`, where one side may be infinite."""

    columns: Integers
    weights: Floats
    low: float
    high: float


@dataclass(eq=False)
class Milp:
    """Minimise the variable `objective`. Each of `cones` lists variables of a unit L2 ball."""

    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)
    binaries: set[int] = field(default_factory=set)
    rows: list[Constraint] = field(default_factory=list)
    cones: list[Integers] = field(default_factory=list)
    objective: int = 0

    def columns(self, count: int) -> Integers:
        """New variables."""
        self.lower += [-1.0] * count
        self.upper += [1.0] * count
        return np.arange(len(self.lower) - count, len(self.lower))

    def between(self, low: float, high: float) -> LinearForm:
        """A new variable, stretched over `[low, high]`."""
        radius, error = high / 2 - low / 2, ROUNDING * max(-low, high) + UNDERFLOW
        if not math.isfinite(radius):
            raise OutOfRangeError
        return LinearForm(low / 2 + high / 2, self.columns(1), np.array([radius]), error, radius)

    def binary(self) -> LinearForm:
        column = self.columns(1)
        self.lower[-1] = 0.0
        self.binaries.add(int(column[0]))
        return LinearForm(0.0, column, np.ones(1), reach=1.0)

    def require(self, form: LinearForm, low: float = -math.inf, high: float = math.inf) -> None:
        """Demands `low ≤ form ≤ high`, or a little less where that is better conditioned."""
        least, most = form.range
        if not math.isfinite(most - least + form.reach):
            raise OutOfRangeError
        if least > high or most < low:
            self.contradict()
        elif form.spread and (least < low or most > high):
            self._add(form, -math.inf if low <= least else low, math.inf if high >= most else high)

    def contradict(self) -> None:
        self.rows.append(Constraint(self.columns(1), np.ones(1), 2.0, math.inf))

    def _add(self, form: LinearForm, low: float, high: float) -> None:
        columns, places = np.unique(form.columns, return_inverse=True)
        scale = np.abs(form.weights).max()
        weights = np.bincount(places, form.weights) / scale
        kept = np.abs(weights) >= _SMALLEST_WEIGHT
        error = (form.error + 4 * ROUNDING * form.size) / scale + np.abs(weights[~kept]).sum()
        if error > form.spread / scale:
            return
        if low == high and error < _NEGLIGIBLE:
            error = 0.0
        low, high = (low - form.constant) / scale - error, (high - form.constant) / scale + error
        if len(columns) == 1 and kept[0] and self._narrow(columns[0], weights[0], low, high):
            return
        if kept.any():
            self.rows.append(Constraint(columns[kept], weights[kept], low, high))

    def _narrow(self, column: int, weight: float, low: float, high: float) -> bool:
        """Puts a row of one variable in that variable's bounds, unless they would cross."""
        low, high = sorted((low / weight, high / weight))
        low, high = max(low, self.lower[column]), min(high, self.upper[column])
        if low > high or column in self.binaries:
            return False
        self.lower[column], self.upper[column] = low, high
        return True
