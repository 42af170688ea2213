"""A program's values as arrays, and interval arithmetic over it.

`ends` are `[2, values]`: the lower and the upper end of an interval for each value. They hold for
the real-valued model and for every run in the claim's arithmetic.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary
from hybrid_verifier.proof.checker.curves import curve_of
from hybrid_verifier.proof.checker.midrad import UNIT
from hybrid_verifier.proof.checker.roundoff import Roundoff, times

UNDERFLOW = 2.0**-900
"""More than underflow takes from any sum of products."""


class ProvedBox(NamedTuple):
    """`mass` is at least the size of each value and of all that is worked out to bound it. A run
    misses its operation's exact result by at most `allowance`. Both rest on earlier values alone.
    """

    ends: Floats
    mass: Floats
    allowance: Floats


class Units(NamedTuple):
    """Values of one activation, or else products, and their `[1 or 2, values]` operands."""

    activation: Activation | None
    values: Integers
    operands: Integers


class CheckedProgram:
    """`units` come after those whose values they read, unless a sum or product lies between.

    No value is a sum of more than `roundings` terms, and no more than so many read it.
    """

    def __init__(self, program: Program, roundoff: Roundoff | None = None) -> None:
        self.program, self.roundoff = program, roundoff
        self.bias, self.bias_mass, added, readers = np.zeros((4, program.size))
        self.is_operand, depth = np.zeros(program.size, bool), np.zeros(program.size, int)
        self._sizes: dict[int, Floats] = {}
        groups: dict[tuple[int, Activation | None], list[Integers]] = defaultdict(list)
        for node in program.nodes:
            if isinstance(node, Affine):
                for bias in node.biases:
                    self.bias[node.values] += bias
                    self.bias_mass[node.values] += abs(bias)
                added[node.values] += len(node.biases) + 1  # one for a rounded reciprocal
                for term in node.terms:
                    rows, columns = term.weight.shape if term.weight.ndim == 2 else (1, 1)
                    added[node.values][term.rows] += columns
                    readers[term.sources] += rows
                continue
            runs = np.add.outer([node.start, *node.operands], np.arange(node.width))
            for run in map(node.run_from, node.operands):
                self.is_operand[run] = True
                readers[run] += 1
            if isinstance(node, Unary):
                depth[node.values] = level = depth[runs[1]].max() + 1
                groups[level, node.activation].append(runs)
            else:
                groups[program.size, None].append(runs)
        joined = {key: np.hstack(groups[key]) for key in sorted(groups, key=lambda key: key[0])}
        self.units = [Units(f, runs[0], runs[1:]) for (_, f), runs in joined.items()]
        self.roundings = float(max(added.max(), readers.max()))

    def propagated(self, ends: Floats) -> ProvedBox:
        """Narrows `ends`, in place, to what each value's operands allow. NaN narrows nothing."""
        size = abs(ends).max(0)
        box = ProvedBox(ends, size + UNDERFLOW, np.zeros(len(size)))
        for node in self.program.nodes:
            read = self.read_by(node, size)
            if isinstance(node, Affine):
                least, most = self._sum(node, ends, mass := read)
            elif isinstance(node, Product):
                left, right = map(node.run_from, node.operands)
                corners = (ends[:, None, left] * ends[:, right]).reshape(4, -1)
                mass = size[left] * size[right]
                error = UNIT * mass + UNDERFLOW
                least, most = corners.min(0) - error, corners.max(0) + error
            else:
                f, source = curve_of(node.activation), node.run_from(node.source)
                least, most, mass = f.image(*ends[:, source])
                if f.slope:
                    mass = np.maximum(mass, np.maximum(*map(f.steepness, ends[:, source])) * read)
            if self.roundoff:
                result = np.maximum(-least, most)
                allowance = self.roundoff.allowance(node, read, result)
                box.allowance[node.values], mass = allowance, mass + allowance
                allowance = allowance + UNIT * (result + allowance)
                least, most = least - allowance, most + allowance
            low, high = ends[:, node.values]
            np.fmax(low, least, out=low, where=least < np.inf)
            np.fmin(high, most, out=high, where=most > -np.inf)
            size[node.values], box.mass[node.values] = np.maximum(-low, high), mass + UNDERFLOW
        return box

    def sizes_of(self, term: Term) -> Floats:
        """All the steps share their weights, which the program keeps alive."""
        if id(term.weight) not in self._sizes:
            self._sizes[id(term.weight)] = abs(term.weight)
        return self._sizes[id(term.weight)]

    def read_by(self, node: Node, size: Floats) -> Floats:
        """The total size of a sum's terms, or of another node's operands, from each value's."""
        if not isinstance(node, Affine):
            return sum((size[node.run_from(k)] for k in node.operands), np.zeros(node.width))
        mass = self.bias_mass[node.values].copy()
        for term in node.terms:
            mass[term.rows] += times(self.sizes_of(term), size[term.sources])
        return mass

    def _sum(self, node: Affine, ends: Floats, mass: Floats) -> tuple[Floats, Floats]:
        # In this order, the error overflows before the centre or the radius can. It covers both,
        # since an interval's middle and half its width add up to its size.
        radius = mass * (self.roundings + 4) * UNIT + UNDERFLOW
        center = self.bias[node.values].copy()
        for term in node.terms:
            low, high = ends[:, term.sources]
            center[term.rows] += times(term.weight, high + low) / 2
            radius[term.rows] += times(self.sizes_of(term), high - low) / 2
        return center - radius, center + radius
