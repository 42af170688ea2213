"""Interval bound propagation (IBP) in float64, rounded outwards."""

import math
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import entry, formula, routine
from hybrid_verifier.network.program import Program
from hybrid_verifier.network.roundoff import Rates
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.images import activation_range
from hybrid_verifier.trusted.matrices import at
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, PackedProgram
from hybrid_verifier.trusted.rounding import UNDERFLOW, UNIT

_ON_ALL = Rates._fields.index("on_all")


class Box(NamedTuple):
    """An interval for every value, as four `[size]` arrays.

    `mass[v]` is at least |v|, and at least the sum of the absolute values of whatever is added up
    to get v. Rounding errors are bounded by a multiple of it. NaN or infinity there proves nothing.

    The intervals hold for every run in the program's arithmetic, in which v misses the exact
    result of its operation by at most `allowance[v]`. See `network/roundoff.py`.
    """

    lower: Floats
    upper: Floats
    mass: Floats
    allowance: Floats

    @classmethod
    def around(cls, program: Program, low: Floats, high: Floats) -> "Box":
        """Inputs between `low` and `high`, with every other value unbounded."""
        lower, upper, mass = np.full((3, program.size), [[-np.inf], [np.inf], [np.inf]])
        lower[: program.inputs], upper[: program.inputs] = low.ravel(), high.ravel()
        mass[: program.inputs] = np.maximum(np.abs(low), np.abs(high)).ravel()
        lost = mass > program.arithmetic.largest  # an input may overflow as it is cast
        lower[lost], upper[lost], mass[lost] = -np.inf, np.inf, np.inf
        allowance = np.full(program.size, np.inf if program.arithmetic.unit else 0.0)
        allowance[: program.inputs] = 0
        return cls(lower, upper, mass, allowance)

    @classmethod
    def around_inputs(cls, question: Question) -> "Box":
        return cls.around(question.program, *question.region.outer_box)

    def copy(self) -> "Box":
        return Box._make(array.copy() for array in self)

    def read_only(self) -> "Box":
        """Views that follow these arrays, and through which they cannot be changed."""
        views = Box._make(array.view() for array in self)
        for array in views:
            array.flags.writeable = False
        return views


@entry
def propagate(program: PackedProgram, box: Box, first: int, stop: int) -> None:
    """Narrows the intervals of nodes `first` to `stop`, in place, by those of what they read."""
    for n in range(first, stop):
        node, shape = program.nodes[n], program.shapes[n]
        masses = _shared_mass(program, box, node) if node.kind == AFFINE else 0.0
        for v in range(node.start, node.stop):
            a, b = v - node.start + node.first, v - node.start + node.second
            if node.kind == AFFINE:
                low, high, mass, read = _affine(program, box, node, v)
            elif node.kind == PRODUCT:
                (low, high, mass), read = _product(box, a, b), _size(box, a) + _size(box, b)
            else:
                low, high, mass = activation_range(node.kind, shape, box.lower[a], box.upper[a])
                read = _size(box, a)
            if len(program.rates):
                box.allowance[v] = allowance = _allowance(program, v, read, masses, low, high)
                low, high, mass = low - allowance, high + allowance, mass + allowance
            # Every comparison with NaN is false, which leaves the interval as it was.
            if low > box.lower[v] and low < math.inf:
                box.lower[v] = low
            if high < box.upper[v] and high > -math.inf:
                box.upper[v] = high
            box.mass[v] = mass


@formula
def _size(box: Box, v: int) -> float:
    return max(-box.lower[v], box.upper[v])


@formula
def _shared_mass(program: PackedProgram, box: Box, node: Any) -> float:
    """The total of a sum's masses, if the allowance of any of its rows depends on that."""
    total = 0.0
    for v in range(node.start, min(node.stop, len(program.rates))):
        if program.rates[v, _ON_ALL]:
            for row in range(node.start, node.stop):
                total += _affine(program, box, node, row)[3]
            break
    return total


@formula
def _allowance(
    program: PackedProgram, v: int, mass: float, masses: float, low: float, high: float
) -> float:
    """`Rates.allowance`, and enough more to cover its own addition to `low` and `high`."""
    fixed, on_mass, on_result, on_all, limit = program.rates[v]
    if not (mass < program.largest and masses < math.inf and -low < limit and high < limit):
        return math.inf
    result = max(abs(low), abs(high))
    allowance = fixed + on_mass * mass + on_result * result + on_all * masses
    return allowance + UNIT * result if allowance else 0.0


@routine
def _affine(
    program: PackedProgram, box: Box, node: Any, v: int
) -> tuple[float, float, float, float]:
    """The least, the most, the mass, and the sum of the terms' and biases' largest sizes."""
    low = high = program.bias[v]
    mass = sizes = program.bias_mass[v]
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
                sizes += max(abs(a), abs(b))
    error = program.roundings * UNIT * mass + UNDERFLOW
    return low - error, high + error, mass + error, sizes + error


@formula
def _product(box: Box, a: int, b: int) -> tuple[float, float, float]:
    p, q = box.lower[a] * box.lower[b], box.lower[a] * box.upper[b]
    r, s = box.upper[a] * box.lower[b], box.upper[a] * box.upper[b]
    mass = abs(p) + abs(q) + abs(r) + abs(s)
    error = 2 * UNIT * mass + UNDERFLOW
    return min(p, q, r, s) - error, max(p, q, r, s) + error, mass + error
