"""A program with its weights as balls, and interval arithmetic over it.

A *box* is `[values, 2]` floats: the lower and the upper end of an interval for each value.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Affine, Node, Program, Term, Unary
from hybrid_verifier.proof.checker.balls import above, below, column, matrix
from hybrid_verifier.proof.checker.units import UnitRule

_DIAGONAL_BLOCK = 32


class Weight(NamedTuple):
    """A matrix as floats, as balls, and as balls with only its positive entries."""

    floats: Floats
    balls: arb_mat
    positive: arb_mat


class Block(NamedTuple):
    """Adds `weight @ values[sources]` to `values[rows]`."""

    rows: slice
    sources: slice
    weight: Weight


class Model:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.curve, self.blocks = cache(UnitRule), cache(self._blocks)
        self._weights: dict[tuple[int, int], Weight] = {}

    def node_of(self, value: int) -> Node:
        nodes = self.program.nodes
        return nodes[bisect_right(nodes, value, key=lambda node: node.start) - 1]

    def propagate(self, box: Floats, first: int, stop: int) -> None:
        """Narrows these values of one node, in place, to what their operands' intervals allow."""
        node = self.node_of(first)
        for value, (low, high) in enumerate(self._ends(node, box, first, stop), first):
            box[value] = max(box[value, 0], below(low)), min(box[value, 1], above(high))

    def _ends(self, node: Node, box: Floats, first: int, stop: int) -> Iterator[tuple[arb, arb]]:
        units = range(first - node.start, stop - node.start)
        if isinstance(node, Affine):
            ends = self._affine_ends(node, box)
            yield from (ends[unit] for unit in units)
        elif isinstance(node, Unary):
            image = self.curve(node.activation).image
            yield from (image(*box[node.source + unit].tolist()) for unit in units)
        else:
            for unit in units:
                xs, ys = box[node.left + unit].tolist(), box[node.right + unit].tolist()
                p, q, r, s = (arb(x) * y for x in xs for y in ys)
                yield p.min(q).min(r).min(s), p.max(q).max(r).max(s)

    def _affine_ends(self, node: Affine, box: Floats) -> Floats:
        ends = np.full((node.width, 2), arb(0), object)
        for bias in node.biases:
            ends += np.array(column(bias).tolist(), object)
        for rows, sources, weight in self.blocks(node):
            same, swapped = matrix(box[sources]), matrix(box[sources, ::-1])
            added = weight.positive * same + (weight.balls - weight.positive) * swapped
            ends[rows.start - node.start : rows.stop - node.start] += added.tolist()
        return ends

    def _blocks(self, node: Affine) -> list[Block]:
        """The node's terms, with each diagonal cut into small square matrices."""
        blocks = []
        for term in node.terms:
            for offset in (
                range(0, len(term.weight), _DIAGONAL_BLOCK) if term.weight.ndim == 1 else [0]
            ):
                if node.divisors is None:
                    weight = self._weight(term, offset)
                else:
                    weight = _reciprocals(node.divisors[offset : offset + _DIAGONAL_BLOCK])
                row, source = node.start + term.row + offset, term.source + offset
                height, width = weight.floats.shape
                blocks.append(
                    Block(slice(row, row + height), slice(source, source + width), weight)
                )
        return blocks

    def _weight(self, term: Term, offset: int) -> Weight:
        """All the steps share their arrays, which the program keeps alive."""
        floats, key = term.weight, (id(term.weight), offset)
        if key not in self._weights:
            if floats.ndim == 1:
                floats = np.diag(floats[offset : offset + _DIAGONAL_BLOCK])
            self._weights[key] = Weight(floats, matrix(floats), matrix(np.maximum(floats, 0)))
        return self._weights[key]


def _reciprocals(divisors: Floats) -> Weight:
    balls, positive = (arb_mat(len(divisors), len(divisors)) for _ in range(2))
    for k, divisor in enumerate(divisors.tolist()):
        balls[k, k] = 1 / arb(divisor)
        positive[k, k] = balls[k, k] if divisor > 0 else 0
    return Weight(np.diag(1 / divisors), balls, positive)
