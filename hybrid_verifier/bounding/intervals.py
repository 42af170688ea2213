"""Interval propagation in float64, rounded outwards. Trusted."""

import math
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import entry, formula, routine
from hybrid_verifier.kernel.curves import TANH_ERROR
from hybrid_verifier.kernel.matrices import at
from hybrid_verifier.kernel.packing import AFFINE, PRODUCT, RAMP, RECTIFIER, PackedProgram
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.question import Question

UNIT = 2.0**-52
"""Twice the error of one rounding. The spare half covers second-order terms and errs upwards."""

UNDERFLOW = 2.0**-480
"""More than all that underflow can lose in a sweep, in squares too, per unit of the top mass."""


class Box(NamedTuple):
    """An interval for every value, as three `[size]` arrays.

    `mass[v]` is at least |v|, and at least the sum of the absolute values of whatever is added up
    to get v. Rounding errors are bounded by a multiple of it. NaN or infinity there proves nothing.
    """

    lower: Floats
    upper: Floats
    mass: Floats

    @classmethod
    def around(cls, program: Program, low: Floats, high: Floats) -> "Box":
        """Inputs between `low` and `high`, with every other value unbounded."""
        lower, upper, mass = np.full((3, program.size), [[-np.inf], [np.inf], [np.inf]])
        lower[: program.inputs], upper[: program.inputs] = low.ravel(), high.ravel()
        mass[: program.inputs] = np.maximum(np.abs(low), np.abs(high)).ravel()
        return cls(lower, upper, mass)

    @classmethod
    def around_inputs(cls, question: Question) -> "Box":
        return cls.around(question.program, *question.region.outer_box)

    def copy(self) -> "Box":
        return Box(self.lower.copy(), self.upper.copy(), self.mass.copy())


@entry
def propagate(program: PackedProgram, box: Box, first: int, stop: int) -> None:
    """Narrows the intervals of nodes `first` to `stop`, in place, by those of what they read."""
    for n in range(first, stop):
        node, shape = program.nodes[n], program.shapes[n]
        for v in range(node.start, node.stop):
            a, b = v - node.start + node.first, v - node.start + node.second
            if node.kind == AFFINE:
                low, high, mass = _affine(program, box, node, v)
            elif node.kind == PRODUCT:
                low, high, mass = _product(box, a, b)
            else:
                low, high, mass = _activation(node.kind, shape, box.lower[a], box.upper[a])
            # Every comparison with NaN is false, which leaves the interval as it was.
            if low > box.lower[v] and low < math.inf:
                box.lower[v] = low
            if high < box.upper[v] and high > -math.inf:
                box.upper[v] = high
            box.mass[v] = mass


@formula
def _size(low: float, high: float) -> float:
    return max(abs(low), abs(high))


@routine
def _affine(program: PackedProgram, box: Box, node: Any, v: int) -> tuple[float, float, float]:
    low = high = program.bias[v]
    mass = program.bias_mass[v]
    for term in program.terms[node.first : node.second]:
        row = v - term.row
        if 0 <= row < term.rows:
            count = 1 if term.diagonal else term.sources
            source = term.source + (row if term.diagonal else 0)
            for k in range(count):
                weight = at(program.weights, term.offset + row * count + k)
                a, b = weight * at(box.lower, source + k), weight * at(box.upper, source + k)
                low += a if a < b else b
                high += b if a < b else a
                mass += abs(a) + abs(b)
    error = program.roundings * UNIT * mass + UNDERFLOW
    return low - error, high + error, mass + error


@formula
def _product(box: Box, a: int, b: int) -> tuple[float, float, float]:
    p, q = box.lower[a] * box.lower[b], box.lower[a] * box.upper[b]
    r, s = box.upper[a] * box.lower[b], box.upper[a] * box.upper[b]
    mass = abs(p) + abs(q) + abs(r) + abs(s)
    error = 2 * UNIT * mass + UNDERFLOW
    return min(p, q, r, s) - error, max(p, q, r, s) + error, mass + error


@routine
def _activation(kind: int, shape: Floats, low: float, high: float) -> tuple[float, float, float]:
    """Every activation rises, so the ends map to the ends."""
    if kind == RECTIFIER:
        leak = shape[0]
        return _leak(low, leak, -1), _leak(high, leak, 1), _size(low, high)
    if kind == RAMP:
        left, right, bottom, top = shape[0], shape[1], shape[2], shape[3]
        slope = (top - bottom) / (right - left)
        mass = abs(bottom) + abs(top) + slope * (abs(left) + abs(right))
        error = 8 * UNIT * mass + UNDERFLOW
        least = (
            top if low >= right else max(bottom, bottom + (max(low, left) - left) * slope - error)
        )
        most = (
            bottom if high <= left else min(top, bottom + (min(high, right) - left) * slope + error)
        )
        return least, most, mass + slope * _size(low, high)
    k, middle = shape[0], shape[1]
    least = max(middle - k, middle + k * math.tanh(k * low) - TANH_ERROR)
    most = min(middle + k, middle + k * math.tanh(k * high) + TANH_ERROR)
    return least, most, 1 + _size(low, high)


@formula
def _leak(y: float, leak: float, direction: int) -> float:
    """A leaky ReLU, rounded in `direction`. A plain ReLU is exact, so dead units are exactly 0."""
    if y >= 0:
        return y
    return 0.0 if leak == 0 else leak * y + direction * (2 * UNIT * abs(leak * y) + UNDERFLOW)
