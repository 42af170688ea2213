"""A *cell*: elementwise operations of one width, such as an LSTM's gates and memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from hybrid_verifier.arrays import Array, Floats, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Node, Product, Term
from hybrid_verifier.trusted.zonotopes import RowsOf, Zonotope, precision, stacked


class Reader(Protocol):
    """What a cell asks of its pass."""

    def read(self, values: slice) -> RowsOf:
        """An earlier run of values."""

    def add_up(self, node: Affine, terms: Sequence[Term]) -> tuple[Zonotope, Array]:
        """Some of a node's terms, and their total size."""

    def constant(self, numbers: Floats) -> tuple[Array, Array]:
        """A weight or a bias, and its absolute values."""

    def allowance(self, node: Node, mass: Array, result: Array) -> Array:
        """For a floating-point run: see `roundoff.Rates`."""

    @property
    def rounds(self) -> bool:
        """Whether there are such runs to cover."""


class Model(Protocol):
    """A node's value on each unit. It is within `radius` of `center`, and at most `size` from 0."""

    @property
    def center(self) -> Array: ...

    @property
    def radius(self) -> Array: ...

    @property
    def size(self) -> Array: ...

    def widened(self, error: Array, own: Array) -> Any:
        """With more of the error whose symbol is the unit vector `own`."""


M = TypeVar("M", bound=Model)


class CellBounds(ABC, Generic[M]):
    """`models` has each node's model, by its first value.

    The *operands* are what the nodes read from outside. Each operand and each node has a symbol.
    """

    def __init__(self, nodes: Sequence[Node], reader: Reader) -> None:
        (self._width,) = {node.width for node in nodes}
        self._nodes, self._reader, self._inside = nodes, reader, {node.start for node in nodes}
        self._outer_mass: dict[int, Array] = {}
        operands: list[RowsOf] = []
        for node in nodes:
            if not isinstance(node, Affine):
                outside = (k for k in node.operands if k not in self._inside)
                operands += [reader.read(node.run_from(k)) for k in outside]
            elif outer := [term for term in node.terms if not self._has(term)]:
                total, self._outer_mass[node.start] = reader.add_up(node, outer)
                operands.append(RowsOf(total))
        self._operands, self._count = stacked(operands), len(operands)
        self._radii = [zonotope.radius[..., rows] for zonotope, rows in operands]
        self._precision = precision(sum(self._operands.generators.shape[-2:]))
        self.models: dict[int, M] = {}

    @abstractmethod
    def outputs(self, starts: Sequence[int], serial: int) -> list[RowsOf]:
        """The nodes' values. New blocks are numbered `serial` and `serial + 1`."""

    @abstractmethod
    def _variable(self, k: int, own: Array) -> M:
        """Operand k. Here and below, `own` is the unit vector of the model's symbol."""

    @abstractmethod
    def _sum(self, terms: list[tuple[Array, M]], biases: list[Array], own: Array) -> M: ...

    @abstractmethod
    def _product(self, a: M, b: M, own: Array) -> M: ...

    @abstractmethod
    def _activation(self, f: Activation, a: M, own: Array) -> M: ...

    def _bound(self) -> None:
        owns = self._identity(self._count + len(self._nodes))
        variables = map(self._variable, range(self._count), owns)
        for node, own in zip(self._nodes, owns[self._count :], strict=True):
            model, masses = self._model(node, variables, own)
            if self._reader.rounds:
                model = model.widened(self._reader.allowance(node, sum(masses), model.size), own)
            self.models[node.start] = model

    def _model(self, node: Node, variables: Iterator[M], own: Array) -> tuple[M, Iterator[Array]]:
        """With the sizes of what it reads."""
        if not isinstance(node, Affine):
            read = [self.models[k] if k in self._inside else next(variables) for k in node.operands]
            masses = (model.size for model in read)
            if isinstance(node, Product):
                return self._product(read[0], read[1], own), masses
            return self._activation(node.activation, read[0], own), masses
        constant, inner = self._reader.constant, filter(self._has, node.terms)
        terms = [(constant(term.weight)[0], self.models[term.source]) for term in inner]
        biases = [constant(bias)[0] for bias in node.biases]
        sizes = [*(abs(weight) * model.size for weight, model in terms), *map(abs, biases)]
        if node.start in self._outer_mass:
            terms.append((1.0, next(variables)))
            sizes.append(self._outer_mass[node.start])
        return self._sum(terms, biases, own), iter(sizes)

    def _has(self, term: Term) -> bool:
        """Whether the term reads a node of the cell, unit by unit."""
        return term.source in self._inside and term.weight.shape == (self._width,)

    def _of(self, k: int, stack: Array) -> Array:
        """Operand k's part of an array over all their rows."""
        return stack[..., k * self._width : (k + 1) * self._width]

    def _along(self, factors: Array) -> Array:
        """Generators `[..., units, columns]` of the operands times `[operands, ..., units]`."""
        *batch, _, columns = (generators := self._operands.generators).shape
        xp, by_unit = namespace(factors), (*batch, self._count, self._width, columns)
        rows = xp.moveaxis(factors, 0, -1)[..., None, :]
        return (rows @ generators.reshape(by_unit).swapaxes(-3, -2))[..., 0, :]

    def _identity(self, size: int) -> Array:
        """An identity matrix whose entries broadcast over the units."""
        slack = self._operands.slack
        return like(np.eye(size), slack).reshape(size, size, *[1] * slack.ndim)
