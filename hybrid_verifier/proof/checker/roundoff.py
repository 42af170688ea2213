"""How far a floating-point run can miss each operation's exact result. docs/trust.md has why."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.norms import KNOWN_RANGE
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary
from hybrid_verifier.proof.checker.curves import curve_of

_FLOATS = {"float32": (2.0**-24, 2.0**-126, 2.0**126), "float64": (2.0**-53, 2.0**-600, 2.0**1022)}
"""The unit roundoff, what one underflow loses, and a size below which nothing overflows."""
_OF_A_TERM, _OF_A_PRODUCT, _OF_A_FOLDED_FACTOR = 6, 4, 8
"""Numbers of roundings."""
_SPARE = 1 + 2.0**-24
"""Covers the float64 arithmetic here, and in what `allowance` is given."""


def as_run(program: Program) -> Program:
    """Without the clips that only state a range of real values, which a rounded run can leave."""

    def unclipped(node: Node) -> Node:
        if not (isinstance(node, Unary) and node.place.gate == KNOWN_RANGE):
            return node
        copy = Term(0, node.source, np.ones(node.width))
        return Affine(node.start, node.width, node.place, (copy,), ())

    return replace(program, nodes=tuple(map(unclipped, program.nodes)))


class Roundoff:
    """For a program that ends in margins, which are exact but for its `ending`."""

    def __init__(self, program: Program, arithmetic: str) -> None:
        unit, tiny, self.largest = _FLOATS[arithmetic]
        self._rates, self._limits = np.zeros((3, program.size)), np.full(program.size, np.inf)
        sums = _Sums(program)
        for node in program.nodes[:-1]:
            fixed, on_mass, on_result = self._rates[:, node.values]
            if isinstance(node, Product):
                fixed[:], on_mass[:], on_result[:] = tiny, tiny, _OF_A_PRODUCT * unit
            elif isinstance(node, Unary):
                if node.activation == RELU and node.source >= program.inputs:
                    continue  # it is exact, unless it has to cast an input
                f = curve_of(node.activation)
                fixed[:], on_mass[:], on_result[:] = (rate * unit for rate in f.roundoffs)
                fixed += f.cutoff
                self._limits[node.values] = f.limit
            else:
                # Each addition errs by a partial sum's roundoff, of at most (mass + result) / 2.
                (count, weights), own = sums.summands(node), sums.roundings(node)
                additions = np.maximum(count - 1, 0)
                room = 1 - (own + additions) * unit
                each = np.where((room > 0.5) & (weights < self.largest), unit / room, np.inf)
                fixed[:], on_result[:] = tiny * (2 * count + weights), additions / 2 * each
                on_mass[:] = on_result + own * each
        self._rates[0, program.outputs] = program.ending * unit
        self._rates *= _SPARE

    def allowance(self, node: Node, mass: Floats, result: Floats) -> Floats:
        """`mass` is the total size of a sum's terms, or of any other operation's operands, and
        `result` the size of the exact result. Infinite where the run may overflow."""
        fixed, on_mass, on_result = self._rates[:, node.values]
        fits = (np.maximum(mass, result) < self.largest) & (result < self._limits[node.values])
        return np.where(fits, fixed + on_mass * mass + on_result * result, np.inf)


class _Sums:
    """The affine nodes by their first values, and which of them read each other."""

    def __init__(self, program: Program) -> None:
        self._nodes = {node.start: node for node in program.nodes if isinstance(node, Affine)}
        self._beside: dict[int, set[int]] = defaultdict(set)
        self._of_weights: dict[int, Floats] = {}
        starts = [0, *(node.start for node in program.nodes)]
        for start, node in self._nodes.items():
            for term in node.terms:
                if (source := starts[bisect_right(starts, term.source) - 1]) in self._nodes:
                    self._beside[start].add(source)
                    self._beside[source].add(start)

    def summands(self, node: Affine) -> Floats:
        """For each row, how many terms and biases are not zero, and its weights' total size."""
        found = np.zeros((2, node.width))
        found[0] = sum((bias != 0 for bias in node.biases), 0)
        for term in node.terms:
            if (key := id(term.weight)) not in self._of_weights:
                sizes = abs(term.weight).reshape(len(term.weight), -1)
                self._of_weights[key] = np.array([(sizes > 0).sum(1), sizes.sum(1)])
            found[:, term.rows] += self._of_weights[key]
        return found

    def roundings(self, node: Affine) -> float:
        """Of each term. Folded into a layer up to two nodes away, it joins two of its sums."""
        if not node.folds:
            return _OF_A_TERM + node.roundings
        near = self._beside[node.start]
        near = near.union({node.start}, *(self._beside[start] for start in near))
        longest = max(float(self.summands(self._nodes[start])[0].max()) for start in near)
        return _OF_A_TERM + node.roundings + _OF_A_FOLDED_FACTOR + 2 * longest
