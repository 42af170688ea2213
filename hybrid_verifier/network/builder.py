"""Writes a program, one operation at a time, without ever multiplying two weights together."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.network.activations import RELU, Activation
from hybrid_verifier.network.constant_errors import ConstantErrors
from hybrid_verifier.network.program import Affine, Node, Place, Product, Program, Term, Unary
from hybrid_verifier.network.signal import Signal


class Builder:
    """Collects nodes. New nodes are filed under `place`, which the caller moves along."""

    def __init__(self, steps: int, features: int) -> None:
        limits.STEPS.check(steps, "The sequence")
        limits.UNITS.check(features, "The input")
        limits.check_unrolled(steps * features, 0)
        self.steps, self.features = steps, features
        self.frames = [Signal.of_values(step * features, features) for step in range(steps)]
        self.place, self.constant_errors = Place(), ConstantErrors()
        self._nodes: list[Node] = []
        self._size = steps * features
        self._stored: dict[Signal, Signal] = {}
        self._by_address: dict[object, tuple[Floats, Floats]] = {}
        self._by_content: dict[object, Floats] = {}
        self._ones: dict[tuple[int, int], Floats] = {}

    @property
    def extent(self) -> tuple[int, int]:
        """The numbers of values and of nodes so far."""
        return self._size, len(self._nodes)

    def dense(self, weight: Floats, signal: Signal, *biases: Floats) -> Signal:
        """`weight @ signal + Σ biases`, for a weight of shape `[outputs, signal.width]`."""
        if weight.ndim != 2 or weight.shape[1] != signal.width:
            raise ValueError(f"a {weight.shape} weight cannot read {signal.width} values")
        terms = tuple(
            Term(0, term.source, weight[:, term.rows]) for term in self.selection(signal).terms
        )
        return sum(map(Signal.constant, biases), Signal(len(weight), terms))

    def scale(self, factors: Floats | float, signal: Signal) -> Signal:
        """`factors ⊙ signal`."""
        vector = np.broadcast_to(np.asarray(factors, np.float64), signal.width)
        self.constant_errors.require_ones(vector)
        terms = self.selection(signal).terms
        return Signal(signal.width, tuple(replace(t, weight=vector[t.rows]) for t in terms))

    def divide(self, signal: Signal, divisors: Floats | float) -> Signal:
        """`signal / divisors`, exactly: no float64 is a fifth."""
        vector = np.broadcast_to(np.asarray(divisors, np.float64), signal.width)
        terms = (Term(0, self._start_of(signal), self._shared(1 / vector)),)
        node = Affine(self._size, signal.width, self.place, terms, (), self._shared(vector))
        return self._append(node)

    def mean(self, vectors: Sequence[Signal]) -> Signal:
        return self.divide(Signal.total(vectors), len(vectors))

    def maximum(self, vectors: Sequence[Signal]) -> Signal:
        """Of each entry, exactly: `max(a, b) = a + relu(b − a)`, in rounds of pairs.

        Of ReLUs, it is the ReLU of their operands' maximum. That has fewer units, and no ties
        between dead ones, which no split could settle.
        """
        if len(vectors) > 1 and all(operands := [self._before_relu(v) for v in vectors]):
            return self.apply(RELU, self.maximum([each for each in operands if each]))
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=False)
            larger = [self.store(a + self.apply(RELU, b - a, "maximum")) for a, b in pairs]
            vectors = [*larger, *vectors[2 * len(larger) :]]
        return vectors[0]

    def absolute(self, signal: Signal) -> Signal:
        """`|y| = 2·relu(y) − y`, which one split decides."""
        signal = self.store(signal)
        return self.scale(2.0, self.apply(RELU, signal, "absolute")) - signal

    def sums(self, signal: Signal, parts: int = 1) -> Signal:
        """The sum of each of so many equal runs of entries."""
        return self.dense(self._blocks(parts, signal.width // parts), signal)

    def spread(self, signal: Signal, width: int) -> Signal:
        """Each entry repeated, in a run of its own, until there are `width`."""
        if width == signal.width:
            return signal
        return self.dense(self._blocks(signal.width, width // signal.width).T, signal)

    def apply(self, activation: Activation | None, signal: Signal, gate: str = "") -> Signal:
        """`activation(signal)`. None is the identity."""
        if activation is None:
            return signal
        source = self._start_of(signal)
        place = replace(self.place, gate=gate)
        return self._append(Unary(self._size, signal.width, place, source, activation))

    def multiply(self, left: Signal, right: Signal, gate: str = "") -> Signal:
        """`left ⊙ right`."""
        if left.width != right.width:
            raise ValueError(f"cannot multiply signals of widths {left.width} and {right.width}")
        for constant, other in ((left, right), (right, left)):
            if not constant.terms:
                return sum((self.scale(b, other) for b in constant.biases), Signal(left.width))
        operands = self._start_of(left), self._start_of(right)
        place = replace(self.place, gate=gate)
        return self._append(Product(self._size, left.width, place, *operands))

    def store(self, signal: Signal, gate: str = "") -> Signal:
        """The same vector as one run of values, so that all its readers share one interval."""
        if signal.is_selection and [term.rows for term in signal.terms] == [slice(0, signal.width)]:
            return signal
        if signal not in self._stored:
            self._stored[signal] = self._append_affine(signal, gate)
        return self._stored[signal]

    def selection(self, signal: Signal) -> Signal:
        """The same vector as the program's values, which need not be one run."""
        return signal if signal.is_selection else self.store(signal)

    def finish(self, outputs: Signal) -> Program:
        """The program that computes `outputs`, without the nodes that they do not depend on."""
        self._append_affine(outputs, "output")
        if not all(np.isfinite(array).all() for array in self._by_content.values()):
            raise InputError("The model's weights hold NaN or infinity: save a trained model.")
        nodes = self.constant_errors.charged(_prune(self._nodes, self.steps * self.features))
        return Program(self.steps, self.features, nodes, notes=self.constant_errors.notes)

    def _before_relu(self, signal: Signal) -> Signal | None:
        """The operands, if each entry is a ReLU's output."""
        terms = []
        for term in signal.terms:
            at = bisect_right(self._nodes, term.source, key=lambda node: node.start)
            node = self._nodes[at - 1] if at else None
            if not (isinstance(node, Unary) and node.activation == RELU):
                return None
            terms.append(replace(term, source=term.source - node.start + node.source))
        whole = signal.is_selection and sum(len(term.weight) for term in terms) == signal.width
        return Signal(signal.width, tuple(terms)) if whole else None

    def _blocks(self, count: int, length: int) -> Floats:
        """`[count, count · length]`, with a run of ones in each row."""
        if (count, length) not in self._ones:
            self._ones[count, length] = np.eye(count).repeat(length, axis=1)
        return self._ones[count, length]

    def _start_of(self, signal: Signal) -> int:
        return self.store(signal).terms[0].source

    def _append_affine(self, signal: Signal, gate: str) -> Signal:
        terms = tuple(replace(term, weight=self._shared(term.weight)) for term in signal.terms)
        biases = tuple(self._shared(bias) for bias in signal.biases)
        place = replace(self.place, gate=gate)
        rounding = signal.roundings, signal.folds
        node = Affine(self._size, signal.width, place, terms, biases, None, *rounding)
        return self._append(node)

    def _append(self, node: Node) -> Signal:
        if not node.width:
            raise UnsupportedModelError("The model has a layer with no units: remove it.")
        limits.UNITS.check(node.width, "The model")
        limits.check_unrolled(self._size + node.width, len(self._nodes) + 1)
        self._nodes.append(node)
        self._size += node.width
        return Signal.of_values(node.start, node.width)

    def _shared(self, array: Floats) -> Floats:
        """One read-only float64 copy for all the steps that use the same numbers."""
        address = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if address not in self._by_address:
            content = array.shape, np.asarray(array, np.float64).tobytes()
            shared = np.frombuffer(content[1]).reshape(array.shape)
            # Holding `array` keeps its address from being given to other numbers.
            self._by_address[address] = array, self._by_content.setdefault(content, shared)
        return self._by_address[address][1]


def _reads(node: Node) -> list[slice]:
    if isinstance(node, Affine):
        return [term.sources for term in node.terms]
    return [node.run_from(start) for start in node.operands]


def _prune(nodes: list[Node], inputs: int) -> tuple[Node, ...]:
    """Drops the nodes that the last one does not depend on, and closes the gaps."""
    needed = np.zeros(nodes[-1].values.stop, bool)
    needed[:inputs] = needed[nodes[-1].values] = True
    for node in reversed(nodes):
        if needed[node.values].any():
            needed[node.values] = True
            for run in _reads(node):
                needed[run] = True
    index = np.cumsum(needed) - 1

    def renumber(node: Node) -> Node:
        start = int(index[node.start])
        if isinstance(node, Affine):
            terms = tuple(replace(term, source=int(index[term.source])) for term in node.terms)
            return replace(node, start=start, terms=terms)
        if isinstance(node, Unary):
            return replace(node, start=start, source=int(index[node.source]))
        return replace(node, start=start, left=int(index[node.left]), right=int(index[node.right]))

    return tuple(renumber(node) for node in nodes if needed[node.start])
