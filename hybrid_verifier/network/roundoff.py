"""How far a floating-point run of a program can stray from its real values. Trusted.

A run computes each value from the run's own earlier values, and misses the exact result by at most
that value's *allowance*. A proof covers every such run by treating the misses as free variables.

A sum of n terms takes n − 1 additions, in any order. Each errs by at most the unit roundoff times
a partial sum, which is at most the larger of the terms' positive and negative totals, and that is
`(mass + |result|) / 2`. Each term is also rounded a few times by itself, if only as a product.

Batch normalisation may be folded into the sum before it, which then adds up its constants too, or
into the sums after it. Each of those then rounds by itself the large parts that would cancel.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, Floats, like, namespace
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.norms import KNOWN_RANGE
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary
from hybrid_verifier.options import Arithmetic

_OWN_ROUNDINGS = 6
"""Of a term: its product, the casts of its input and weight, and a GRU's other form of update."""
_FACTOR_ROUNDINGS = 8
"""Of batch normalisation's factor, and of its product with a weight."""
_PRODUCT_ROUNDINGS = 4
_LEAST_OFFSET = 2.0**-200
"""Marks the readers of a batch normalisation that has no constants."""
_NONE = np.zeros(1)
_SPARE = 1 + 2.0**-20
"""Covers the float64 arithmetic that works out an allowance."""


class Rates(NamedTuple):
    """A value's allowance is `fixed + on_mass · mass + on_result · |result|`, and `on_all` times
    the total of its node's masses. Each is `[width]`.

    `result` is the operation's exact result. `mass` is the total size of a sum's terms and
    biases, the size of an activation's operand, or the total size of a product's two factors.
    Where that may reach `Arithmetic.largest`, or the result its `limit`, the run may overflow or
    hold NaN, and nothing is known.
    """

    fixed: Floats
    on_mass: Floats
    on_result: Floats
    on_all: Floats
    limit: Floats

    def allowance(self, mass: Array, result: Array, largest: float) -> Array:
        """From upper bounds on both, `[..., width]`, as arrays or tensors."""
        fixed, on_mass, on_result, on_all, limit = (like(rate, mass) for rate in self)
        if self.on_all.any():
            fixed = fixed + on_all * mass.sum(-1)[..., None]
        fits = (mass < largest) & (result < limit) & (fixed < np.inf)
        return namespace(mass).where(fits, fixed + on_mass * mass + on_result * result, np.inf)


@lru_cache(maxsize=64)
def in_arithmetic(program: Program, arithmetic: Arithmetic, ending: float = 0.0) -> Program:
    """A question's program, with what its proofs must cover. Equal arguments give one object."""
    ending = 0.0 if arithmetic == Arithmetic.REAL else ending
    if (arithmetic, ending) == (program.arithmetic, program.ending):
        return program
    nodes = program.nodes if arithmetic == Arithmetic.REAL else tuple(map(_as_run, program.nodes))
    return replace(program, nodes=nodes, arithmetic=arithmetic, ending=ending)


def _as_run(node: Node) -> Node:
    """A rounded run need not stay within a range that every real value does."""
    if not (isinstance(node, Unary) and node.place.gate == KNOWN_RANGE):
        return node
    return Affine(
        node.start, node.width, node.place, (Term(0, node.source, _ones(node.width)),), ()
    )


@lru_cache(maxsize=32)
def _ones(width: int) -> Floats:
    return np.ones(width)


@lru_cache(maxsize=32)
def rates_of(program: Program) -> dict[int, Rates]:
    """By each node's first value. Empty in real arithmetic. Like nodes share their arrays."""
    if (arithmetic := program.arithmetic) == Arithmetic.REAL:
        return {}
    *inner, margins = program.nodes
    folding = _Folding(program) if any(getattr(n, "folds", False) for n in inner) else None
    known: dict[object, Rates] = {}
    rates = {}
    for node in inner:
        more, offsets = folding.at(node) if folding and isinstance(node, Affine) else (0, _NONE)
        # A ReLU is exact, but an input is cast before it is read.
        exact = (
            isinstance(node, Unary) and node.activation == RELU and node.source >= program.inputs
        )
        if (key := (_likeness(node), node.width, more, offsets.tobytes(), exact)) not in known:
            found = (0.0,) * 4 if exact else _rates(node, arithmetic, more, offsets)
            limit = node.activation.float_limit if isinstance(node, Unary) else np.inf
            known[key] = _of_width(node.width, found, min(limit, arithmetic.largest))
        rates[node.start] = known[key]
    # Outputs are compared exactly, once a final softmax or sigmoid has rounded them.
    ending = program.ending * arithmetic.unit, 0.0, 0.0, 0.0
    return rates | {margins.start: _of_width(margins.width, ending, arithmetic.largest)}


def _of_width(width: int, rates: tuple[Floats | float, ...], limit: float) -> Rates:
    return Rates._make(np.full(width, each) for each in (*(_SPARE * r for r in rates), limit))


def _rates(
    node: Node, arithmetic: Arithmetic, more: int, offsets: Floats
) -> tuple[Floats | float, ...]:
    unit, tiny, largest = arithmetic.unit, arithmetic.tiny, arithmetic.largest
    if isinstance(node, Product):
        return tiny, tiny, _PRODUCT_ROUNDINGS * unit, 0.0
    if not isinstance(node, Affine):
        plain, on_operand, on_result = node.activation.float_error
        fixed = plain * unit + node.activation.cutoff_error
        return fixed, on_operand * unit, on_result * unit, 0.0
    count, (weights, flushed) = _summands(node), np.zeros((2, node.width))
    for term in node.terms:
        sizes = np.abs(term.weight).reshape(len(term.weight), -1)
        weights[term.rows] += sizes.sum(1)
        flushed[term.rows] += ((sizes > 0) & (sizes < tiny)).sum(1)
    own, additions = _OWN_ROUNDINGS + node.roundings + more, np.maximum(count - 1, 0)
    room = 1 - (own + additions) * unit
    each = unit / np.maximum(room, 0.5)
    # Underflow may flush any source, product or partial sum to zero, and a tiny or folded weight.
    flushed += (count + more) * (offsets + more > 0)
    underflow = tiny * (2 * count + weights + 2 * largest * flushed)
    of_biases, on_mass, on_all = np.zeros(3) if node.errors is None else node.errors
    fits = (room > 0.5) & (weights + offsets < largest)
    added = np.where(fits, underflow + ((2 * own + 3 * count) * offsets + of_biases) * each, np.inf)
    return added, (own + additions / 2 + on_mass) * each, additions / 2 * each, on_all * each


def _summands(node: Affine) -> Floats:
    """How many terms and biases each row adds up. A zero is added exactly."""
    count = sum((bias != 0 for bias in node.biases), np.zeros(node.width))
    for term in node.terms:
        count[term.rows] += np.count_nonzero(term.weight.reshape(len(term.weight), -1), axis=1)
    return count


def _likeness(node: Node) -> object:
    if not isinstance(node, Affine):
        return None if isinstance(node, Product) else node.activation
    return node.constants, node.roundings, id(node.errors)


class _Folding:
    """Is shown a program's sums in order, and keeps two numbers for each value.

    `_terms` is how many terms the sum before it has. `_offsets` is, for a batch normalisation, the
    total size of its constants: by that much its operand's share can exceed its own size.
    """

    def __init__(self, program: Program) -> None:
        self._terms, self._offsets = np.zeros((2, program.size))

    def at(self, node: Affine) -> tuple[int, Floats]:
        """The more roundings of each term, and the `[width]` offsets that the node takes in."""
        offsets, before = np.zeros(node.width), 0
        for term in node.terms:
            before = max(before, int(self._terms[term.sources].max()))
            if (read := self._offsets[term.sources]).any():
                sizes = np.abs(term.weight)
                offsets[term.rows] += sizes @ read if sizes.ndim == 2 else sizes * read
        self._terms[node.values] = np.maximum(_summands(node), before * node.folds)
        if node.folds:
            self._offsets[node.values] = sum(map(np.abs, node.biases), offsets + _LEAST_OFFSET)
        return (_FACTOR_ROUNDINGS + before) * node.folds, offsets
