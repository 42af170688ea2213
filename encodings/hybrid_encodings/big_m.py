"""Writes a leaf as a MILP that holds every point of it, with binaries for unstable units only."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from hybrid_encodings.budgets import require_budget
from hybrid_encodings.enclosure import Enclosure, enclosure_of
from hybrid_encodings.forms import ROUNDING, UNDERFLOW, LinearForm, total, transform
from hybrid_encodings.input_sets import input_encoding
from hybrid_encodings.leaf import Leaf, matrix, operands, pieces
from hybrid_encodings.milp import TOLERANCE, Milp, OutOfRangeError
from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Product, Unary

CUTOFF = 10 * TOLERANCE
"""A proof must keep a margin above this share of its reach. Nearer to zero is too close to call."""
OBJECTIVE_SCALE = 1e3
"""Lifts objective values near the cutoff well above the solvers' absolute tolerances."""
CLEAR_VIOLATION = -10 * CUTOFF * OBJECTIVE_SCALE
"""A solve that is not thorough stops at this objective, which should survive rounding."""
GAP = 0.25
"""A solve ends within this share of the optimum: only the optimum's sign is in question."""
POINTS = 3
"""How many of the best solutions are returned."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """The objective is the rival's largest margin, each as a share of its reach."""

    milp: Milp
    values: list[LinearForm]

    def point(self, variables: list[float]) -> Floats:
        """The program's `[size]` values at a solution."""
        solution = np.array(variables)
        return np.array([form.at(solution) for form in self.values])


@np.errstate(all="ignore")
def encode(leaf: Leaf, *, cautious: bool = True, deadline: Deadline = NEVER) -> Encoding:
    """A `cautious` encoding is strictly feasible if the leaf holds a violation.

    Its intervals are widened by the tolerance, and its margins may rise to the cutoff, so that
    "infeasible" never hangs on the solver's last digits.
    """
    writer = _MilpWriter(leaf, TOLERANCE if cautious else 0.0)
    for node in leaf.program.nodes:
        deadline.check()
        writer.affine(node) if isinstance(node, Affine) else writer.units(node)
    writer.rivals(CUTOFF if cautious else 0.0)
    return Encoding(writer.milp, writer.values)


class _MilpWriter:
    """`values` has a form for each value that has been written so far."""

    def __init__(self, leaf: Leaf, tolerance: float) -> None:
        self.leaf, self.tolerance, self.milp = leaf, tolerance, Milp()
        self.leftover = np.zeros(leaf.program.size)
        self.values = input_encoding(leaf).forms(self.milp, self.leftover)
        require_budget(leaf, self.milp, self.values)
        self.lower, self.upper, margins = leaf.lower.copy(), leaf.upper.copy(), leaf.margins
        # An interval that already says "at most zero" would take the cutoff's place.
        self.upper[margins] = np.where(self.upper[margins] == 0, np.inf, self.upper[margins])

    def affine(self, node: Affine) -> None:
        sources, weights = matrix(node)
        forms = transform(weights, [self.values[source] for source in sources], node.biases)
        for value, form in enumerate(forms, node.start):
            form = form.within(self.leftover[value] + self.leaf.allowance[value], form.spread)
            low, high = self._confine(value, form)
            if form.spread:
                self.values.append(self.milp.between(low, high).within(0.0, form.reach))
                self.milp.require(form - self.values[value], 0, 0)
            else:
                radius = high / 2 - low / 2 + ROUNDING * max(-low, high)
                self.values.append(LinearForm(low / 2 + high / 2, error=radius + UNDERFLOW))

    def units(self, node: Unary | Product) -> None:
        for value, read in enumerate(operands(node), node.start):
            if isinstance(node, Unary) and node.activation.piecewise_linear:
                form = self._piecewise(node.activation, *read).within(self.leaf.allowance[value])
                self.milp.require(form, *self._confine(value, form))
            else:
                bands = enclosure_of(self.leaf, node, value)
                form = self._smooth(bands, [self.values[source] for source in read], value)
            self.values.append(form)

    def rivals(self, cutoff: float) -> None:
        milp, rivals = self.milp, self.leaf.rivals
        level, margins = milp.between(-1, 1), self.values[self.leaf.program.outputs]
        milp.objective = int(level.columns[0])
        milp.upper[milp.objective] = cutoff
        choices = [milp.binary() for _ in rivals] if len(rivals) > 1 else [LinearForm(1.0)]
        milp.require(total(choices), 1, 1)
        for rival, chosen in zip(rivals, choices, strict=True):
            for k in rival.margins:
                excess = margins[k] - level * margins[k].reach
                if len(rivals) > 1:
                    excess += (chosen - 1) * max(0.0, excess.range[1])
                milp.require(excess, high=0)

    def _confine(self, value: int, form: LinearForm) -> tuple[float, float]:
        """Cuts a value's interval to its form's range, and returns it widened by the tolerance."""
        least, most = form.range
        if not math.isfinite(most - least + form.reach):
            raise OutOfRangeError
        low, high = max(self.lower[value], least), min(self.upper[value], most)
        if low > high:
            self.milp.contradict()
            low, high = least, most
        self.lower[value], self.upper[value] = low, high
        slack = self.tolerance * form.reach
        return max(low - slack, least), min(high + slack, most)

    def _piecewise(self, f: Activation, source: int) -> LinearForm:
        """Each piece fills from empty to full, and a binary lets it start once the last is full.

        For a ReLU these are the big-M rows `h ≤ upper · z` and `h ≤ y − lower · (1 − z)`.
        """
        milp, y = self.milp, self.values[source]
        low, high = self._confine(source, y)
        parts = pieces(f, self.lower[source], self.upper[source])
        slopes = [_rounded(piece[2]) for piece in parts]
        intercept = LinearForm(1.0) * _rounded(parts[0][3])
        if len(parts) == 1:
            return y * slopes[0] + intercept
        ends = [low, *(piece[0] for piece in parts[1:]), high]
        fills = [milp.between(0, 1) for _ in parts]
        for earlier, later in pairwise(fills):
            full = milp.binary()
            milp.require(earlier - full, low=0)
            milp.require(later - full, high=0)
        runs = [fill * (b - a) for fill, (a, b) in zip(fills, pairwise(ends), strict=True)]
        milp.require(total(runs) + low - y, 0, 0)
        rises = [run * slope for run, slope in zip(runs, slopes, strict=True)]
        form = total([LinearForm(low) * slopes[0], intercept, *rises])
        return form.within(0.0, max(map(abs, slopes)) * y.reach)

    def _smooth(self, bands: Enclosure, operands: list[LinearForm], value: int) -> LinearForm:
        """One binary a cell chooses it, and the operands' places in all other cells are zero."""
        milp = self.milp
        if not np.isfinite([bands.low, bands.high]).all() or not np.isfinite(bands.cells).all():
            raise OutOfRangeError
        chosen = [milp.binary() for _ in bands.cells] if len(bands.cells) > 1 else []
        if chosen:
            milp.require(total(chosen), 1, 1)
            places = [[milp.between(0, 1) for _ in chosen] for _ in operands]
            for place, binary in (pair for row in places for pair in zip(row, chosen, strict=True)):
                milp.require(place - binary, high=0)

        def by_cell(numbers: Floats) -> LinearForm:
            # Only differences multiply binaries, so that a large common part costs no precision.
            steps = [z * (n - numbers[0]) for z, n in zip(chosen, numbers, strict=False)]
            return total([LinearForm(numbers[0]), *steps]).within(ROUNDING * np.abs(numbers).max())

        def times(slopes: Floats, axis: int) -> LinearForm:
            """The operand, times the slope of the chosen cell."""
            if not chosen:
                return operands[axis] * slopes[0]
            starts, widths = bands.cells[:, 0, axis], np.diff(bands.cells[..., axis])[:, 0]
            moves = [p * factor for p, factor in zip(places[axis], slopes * widths, strict=True)]
            return total([by_cell(slopes * starts), *moves])

        for axis, operand in enumerate(operands if chosen else []):
            milp.require(times(np.ones(len(chosen)), axis) - operand, 0, 0)
        edges = []
        for band in range(bands.low.shape[1]):
            line = total([times(bands.slopes[:, band, k], k) for k in range(len(operands))])
            edges.append((line + by_cell(bands.low[:, band]), line + by_cell(bands.high[:, band])))
        steepest = np.abs(bands.slopes).max((0, 1))
        reach = max(slope * y.reach for slope, y in zip(steepest, operands, strict=True))
        low, high = max(e[0].range[0] for e in edges), min(e[1].range[1] for e in edges)
        hull = LinearForm(low / 2 + high / 2, error=abs(high - low) / 2, reach=reach)
        form = milp.between(*self._confine(value, hull)).within(0.0, reach)
        for below, above in edges:
            milp.require(form - below, low=0)
            milp.require(form - above, high=0)
        return form


def _rounded(number: Fraction) -> float:
    if number and not UNDERFLOW < abs(number) < 1 / UNDERFLOW:
        raise OutOfRangeError
    return float(number)
