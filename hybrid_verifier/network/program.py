"""The program: an unrolled network, as bounds, attack and encodings all read it.

Every number that the network computes is a *value* with an index. The first `steps · features`
values are the input, frame by frame. Each node then defines the next run of values from earlier
ones. A program stands for the real-valued function that its float64 numbers define exactly.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Array, Floats, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.options import Arithmetic


@dataclass(frozen=True)
class Place:
    """Where a node sits in the network, for reports."""

    layer: str = ""
    step: int | None = None
    gate: str = ""


@dataclass(frozen=True, eq=False)
class Term:
    """Adds `weight @ values[sources]` to a node's `rows`. A 1-D weight is a diagonal."""

    row: int
    source: int
    weight: Floats

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + self.weight.shape[0])

    @property
    def sources(self) -> slice:
        return slice(self.source, self.source + self.weight.shape[-1])


@dataclass(frozen=True, eq=False)
class _Run:
    """The run of values that a node defines."""

    start: int
    width: int
    place: Place

    @property
    def values(self) -> slice:
        return self.run_from(self.start)

    def run_from(self, start: int) -> slice:
        return slice(start, start + self.width)


@dataclass(frozen=True, eq=False)
class Affine(_Run):
    """The sum of its terms and of its `[width]` biases, which stay apart to keep it exact.

    With `[width]` divisors, it is the sources of its one term divided by them. That term's weight
    is then their rounded reciprocals, for code that allows for rounding.

    The last three fields are for `roundoff.py`. `roundings` more relative roundings of each term
    cover a framework that uses another formula. `folds` marks batch normalisation, which a
    framework may merge into the layer before or after it. Where the framework computes some of
    the constants, `errors` are `[3, width]` further unit roundoffs: fixed ones, those of the row's
    mass, and those of all the rows' masses. See `constant_errors.py`.
    """

    terms: tuple[Term, ...]
    biases: tuple[Floats, ...]
    divisors: Floats | None = None
    roundings: int = 0
    folds: bool = False
    errors: Floats | None = None

    @property
    def constants(self) -> object:
        """Equal for the sums of one program that have the same numbers in the same rows."""
        terms = tuple((term.row, id(term.weight)) for term in self.terms)
        return terms, tuple(map(id, self.biases)), id(self.divisors)

    @property
    def bias(self) -> Floats:
        """The biases' sum, rounded."""
        return sum(self.biases, np.zeros(self.width))


@dataclass(frozen=True, eq=False)
class Unary(_Run):
    """`activation(values[source + i])`."""

    source: int
    activation: Activation

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class Product(_Run):
    """`values[left + i] · values[right + i]`."""

    left: int
    right: int

    @property
    def operands(self) -> tuple[int, ...]:
        return self.left, self.right


Node = Affine | Unary | Product


@dataclass(frozen=True, eq=False)
class Program:
    """Nodes in the order of their values. The last is affine, and its values are the outputs.

    A proof also covers the runs in `arithmetic`. There, a final softmax or sigmoid that the program
    leaves out may shift an output by `ending` unit roundoffs. See `roundoff.py`. `notes` say why
    nothing can be proved of such runs, if that is so.
    """

    steps: int
    features: int
    nodes: tuple[Node, ...]
    arithmetic: Arithmetic = Arithmetic.REAL
    ending: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def inputs(self) -> int:
        return self.steps * self.features

    @property
    def size(self) -> int:
        """The number of values, inputs included."""
        return self.outputs.stop

    @property
    def outputs(self) -> slice:
        return self.nodes[-1].values

    def locate(self, value: int) -> tuple[Place, int]:
        """The place of the node that defines `value`, and the value's unit within it."""
        node = self.nodes[bisect_right(self.nodes, value, key=lambda node: node.start) - 1]
        return node.place, value - node.start

    @cached_property
    def activations(self) -> frozenset[Activation]:
        return frozenset(node.activation for node in self.nodes if isinstance(node, Unary))

    @cached_property
    def smooth_parts(self) -> tuple[str, ...]:
        """The names of the operations that are not piecewise linear, for messages."""
        names = {str(f) for f in self.activations if not f.piecewise_linear}
        if any(isinstance(node, Product) for node in self.nodes):
            names.add("product")
        return tuple(sorted(names))

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the function's definition. Names play no part."""
        return hashlib.sha256(repr(list(self._definition())).encode()).hexdigest()

    def _definition(self) -> Iterator[object]:
        known: dict[int, tuple[object, ...]] = {}

        def content(array: Floats) -> tuple[object, ...]:
            if id(array) not in known:
                known[id(array)] = array.shape, hashlib.sha256(array.tobytes()).hexdigest()
            return known[id(array)]

        yield self.steps, self.features
        for node in self.nodes:
            if isinstance(node, Affine):
                terms = [(term.row, term.source, content(term.weight)) for term in node.terms]
                yield node.width, terms, [content(bias) for bias in node.biases]
                if node.divisors is not None:
                    yield "divided by", content(node.divisors)
            elif isinstance(node, Unary):
                corners = [float(number) for number in vars(node.activation).values()]
                yield node.width, node.source, type(node.activation).__name__, corners
            else:
                yield node.width, node.left, node.right

    def evaluate(self, x: Floats, dtype: type[np.floating] = np.float64) -> Floats:
        """Every value, `[..., size]`, at inputs `[..., steps, features]`, in floating point."""
        values = np.zeros((*x.shape[:-2], self.size), dtype)
        with np.errstate(all="ignore"):
            values[..., : self.inputs] = x.reshape(*x.shape[:-2], self.inputs)
            for node in self.nodes:
                values[..., node.values] = evaluate_node(node, values)
        return values

    def run(self, x: Floats, dtype: type[np.floating] = np.float64) -> Floats:
        """The outputs, `[..., outputs]`, at inputs `[..., steps, features]`, in floating point."""
        return self.evaluate(x, dtype)[..., self.outputs].copy()


def evaluate_node(node: Node, values: Array) -> Array:
    """The node's values, from the earlier ones in `[..., values]`, an array or a tensor."""
    if isinstance(node, Unary):
        return node.activation(values[..., node.run_from(node.source)])
    if isinstance(node, Product):
        return values[..., node.run_from(node.left)] * values[..., node.run_from(node.right)]

    def constant(numbers: Floats) -> Array:
        return xp.asarray(like(numbers, values), dtype=values.dtype)

    xp = namespace(values)
    total = xp.zeros((*values.shape[:-1], node.width), dtype=values.dtype)
    for term in node.terms:
        source, weight = values[..., term.sources], constant(term.weight)
        total[..., term.rows] += source * weight if weight.ndim == 1 else source @ weight.T
    return total + constant(node.bias)
