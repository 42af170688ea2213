"""How far a floating-point run can miss each operation's exact result. docs/trust.md has why."""

from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.norms import KNOWN_RANGE
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary
from hybrid_verifier.proof.checker.curves import curve_of

_FLOATS = {"float32": (2.0**-24, 2.0**-126, 2.0**63), "float64": (2.0**-53, 2.0**-600, 2.0**500)}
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
        self._rates, self._limits = np.zeros((4, program.size)), np.full(program.size, np.inf)
        of_weights: dict[int, Floats] = {}
        # How many terms a value's sum has, and the size of a batch normalisation's constants.
        terms, constants = np.zeros((2, program.size))
        for node in program.nodes[:-1]:
            fixed, on_mass, on_result, _ = self._rates[:, node.values]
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
                count, weights, flushed, offsets = sums = np.zeros((4, node.width))
                count += sum(bias != 0 for bias in node.biases)
                for term in node.terms:
                    if (key := id(term.weight)) not in of_weights:
                        sizes = abs(term.weight).reshape(len(term.weight), -1)
                        counted = sizes > 0, sizes, (sizes > 0) & (sizes < tiny)
                        of_weights[key] = np.sum(counted, axis=2)
                    sums[:3, term.rows] += of_weights[key]
                    if constants[term.sources].any():  # it may be folded into this sum
                        offsets[term.rows] += times(abs(term.weight), constants[term.sources])
                more, terms[node.values] = 0, count
                if node.folds:  # or into the sum before it
                    before = max((terms[term.sources].max() for term in node.terms), default=0)
                    more = _OF_A_FOLDED_FACTOR + before
                    terms[node.values] = np.maximum(count, before)
                    constants[node.values] = sum(map(abs, node.biases), offsets + 2.0**-200)
                # Each addition errs by a partial sum's roundoff, of at most (mass + result) / 2.
                own, additions = _OF_A_TERM + node.roundings + more, np.maximum(count - 1, 0)
                each = unit / np.maximum(room := 1 - (own + additions) * unit, 0.5)
                flushed += (count + more) * (offsets + more > 0)  # a folded weight may underflow
                fixed[:] = tiny * (2 * count + weights + 2 * self.largest * flushed)
                fixed += (2 * own + 3 * count) * offsets * each
                fixed[~((room > 0.5) & (weights + offsets < self.largest))] = np.inf
                on_result[:], on_mass[:] = additions / 2 * each, (own + additions / 2) * each
                if node.errors is not None:  # of constants that the framework computes
                    self._rates[[0, 1, 3], node.values] += node.errors * each
        self._rates[0, program.outputs] = program.ending * unit
        self._rates *= _SPARE

    def allowance(self, node: Node, mass: Floats, result: Floats) -> Floats:
        """`mass` is the total size of a sum's terms, or of any other operation's operands, and
        `result` the size of the exact result. Infinite where the run may overflow."""
        fixed, on_mass, on_result, on_all = self._rates[:, node.values]
        if on_all.any():
            fixed = fixed + on_all * mass.sum(-1, keepdims=True)
        fits = (np.maximum(mass, result) < self.largest) & (result < self._limits[node.values])
        return np.where(
            fits & (fixed < np.inf), fixed + on_mass * mass + on_result * result, np.inf
        )


def times(weight: Floats, vector: Floats) -> Floats:
    """A term's weight, which may be a diagonal, times a vector."""
    return weight @ vector if weight.ndim == 2 else weight * vector
