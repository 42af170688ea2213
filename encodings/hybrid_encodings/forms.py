"""Affine expressions in a MILP's variables, which keep account of their own rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats, Integers

ROUNDING = 2.0**-50
"""Above the relative error of a step of arithmetic, the rounding of its operands included."""
UNDERFLOW = 2.0**-1000
"""Above the absolute error of any sum of products that underflow."""


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A number within `error` of `constant + weights @ variables[columns]`.

    Every variable lies in [−1, 1], and a column may occur twice. `reach` is the largest scale of a
    row on the way to this number, times the weights since: a solver's tolerance on any one row
    moves the number by about that tolerance times `reach`.
    """

    constant: float = 0.0
    columns: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    error: float = 0.0
    reach: float = 0.0

    @cached_property
    def spread(self) -> float:
        return float(np.abs(self.weights).sum())

    @property
    def size(self) -> float:
        return abs(self.constant) + self.spread + self.error

    @property
    def range(self) -> tuple[float, float]:
        """An interval that holds the number, whatever the variables are."""
        radius = self.spread + self.error + ROUNDING * (len(self.columns) + 1) * self.size
        return self.constant - radius, self.constant + radius

    def at(self, variables: Floats) -> float:
        return self.constant + float(self.weights @ variables[self.columns])

    def within(self, error: float, reach: float = 0.0) -> "LinearForm":
        """The same expression, with more error and at least this reach."""
        reach = max(self.reach, reach)
        return LinearForm(self.constant, self.columns, self.weights, self.error + error, reach)

    def __add__(self, other: "LinearForm | float") -> "LinearForm":
        return total([self, other if isinstance(other, LinearForm) else LinearForm(other)])

    def __sub__(self, other: "LinearForm | float") -> "LinearForm":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "LinearForm":
        if not factor:
            return LinearForm()
        error = abs(factor) * (self.error + ROUNDING * self.size) + UNDERFLOW
        reach = abs(factor) * self.reach
        return LinearForm(factor * self.constant, self.columns, factor * self.weights, error, reach)


def total(forms: Sequence[LinearForm]) -> LinearForm:
    return LinearForm(
        sum(form.constant for form in forms),
        np.concatenate([form.columns for form in forms]),
        np.concatenate([form.weights for form in forms]),
        sum(form.error + ROUNDING * len(forms) * form.size for form in forms),
        max(form.reach for form in forms),
    )


def transform(
    matrix: Floats, forms: Sequence[LinearForm], biases: Sequence[Floats]
) -> list[LinearForm]:
    """`matrix @ forms + Σ biases`, for a `[rows, len(forms)]` matrix and `[rows]` biases."""
    joined = total([LinearForm(), *forms])
    columns, places = np.unique(joined.columns, return_inverse=True)
    owners = np.repeat(np.arange(len(forms)), [len(form.columns) for form in forms])
    spread_out = np.zeros((len(forms), len(columns)))
    np.add.at(spread_out, (owners, places), joined.weights)
    constants, errors, sizes, reaches = np.reshape(
        [(form.constant, form.error, form.size, form.reach) for form in forms], (-1, 4)
    ).T
    magnitudes = np.abs(matrix)
    rounding = ROUNDING * (len(forms) + len(biases))
    error = magnitudes @ errors + rounding * (magnitudes @ sizes + sum(map(np.abs, biases)))
    constant = matrix @ constants + sum(biases)
    reach = (magnitudes * reaches).max(1, initial=0.0)
    return [
        LinearForm(constant[k], columns[row != 0], row[row != 0], error[k] + UNDERFLOW, reach[k])
        for k, row in enumerate(matrix @ spread_out)
    ]
