"""Bounds a *cell*: elementwise operations of one width, such as an LSTM's gates and memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from hybrid_verifier.arrays import Array, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Node, Product, Term
from hybrid_verifier.trusted.lifting import lifted
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.taylor import Arithmetic, Limits, Polynomial, Taylor
from hybrid_verifier.trusted.zonotopes import (
    BALL,
    BOX,
    Block,
    Blocks,
    Rows,
    Zonotope,
    enclosing,
    precision,
    stacked,
    support,
)

MOST_PINCH = 1.875


class Choices(Protocol):
    """What a forward pass leaves open. Any answers of the right shapes give true bounds."""

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        """`[..., columns]`, for `enclosing`. `first` is the first value of the cell or merge."""

    def fit(self, f: Activation, samples: Array, reach: Array) -> Array:
        """`[2, ..., units]`: see `taylor.Fit`."""

    def axis(self, quadratic: Array, inner: Array) -> Array:
        """`[..., variables · units + 1]`: e as a sum of the variables, and the pinch: `lifted`."""


class Cell:
    """`models` has each node's Taylor model, by its first value.

    `read` gives an earlier run of values, and `add_up` the sum of some of a node's terms.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        read: Callable[[slice], Rows],
        add_up: Callable[[Affine, Sequence[Term]], Zonotope],
        choices: Choices,
    ) -> None:
        self._choices, self._width = choices, nodes[0].width
        inside = {node.start for node in nodes if node.width == self._width}
        operands = []
        for node in nodes:
            if not isinstance(node, Affine):
                runs = (node.run_from(start) for start in _operands(node) if start not in inside)
                operands += map(read, runs)
            elif outer := [term for term in node.terms if not _within(term, node, inside)]:
                operands.append(Rows(add_up(node, outer)))
        if len(inside) < len(nodes):
            raise ValueError("a cell's nodes all have one width")
        self._enclose(nodes[0].start, stacked(operands), len(operands))
        count = len(operands) + len(nodes)
        owns = like(np.eye(count), self._scale).reshape(count, count, *[1] * self._scale[0].ndim)
        variables = iter([self._variable(k, rows, owns[k]) for k, rows in enumerate(operands)])
        self.models: dict[int, Taylor] = {}
        for node, own in zip(nodes, owns[len(operands) :], strict=True):
            self.models[node.start] = self._model(node, inside, variables, own)

    def outputs(self, starts: Sequence[int], serial: int) -> list[Rows]:
        """The nodes' values, with a new ball for their curvature and a new box for their errors."""
        xp, models = namespace(self._scale), [self.models[start] for start in starts]
        curvature = [self._tensor(models, name, order) for name, order in _CURVED]
        center = xp.stack([model.center + model.parts.offset for model in models], -1)
        error = xp.stack([m.error + self._precision * m.limits.mass for m in models], -1)
        linear = xp.stack([self._along(m.parts.linear + m.parts.tilt) for m in models], -2)
        *batch, units, count = center.shape
        center, error = (array.reshape(*batch, units * count) for array in (center, error))
        generators = [linear.reshape(*batch, units * count, linear.shape[-1])]
        blocks = self._operands.blocks
        if curvature[0].any():
            chosen = self._choices.axis(curvature[0], self._inner)
            pinch = xp.clip(chosen[..., -1], 1, MOST_PINCH)
            direction = (chosen[..., :-1] / self._flat_scale)[..., None, :] @ self._outer
            direction = direction / support(direction, (Block(0, direction.shape[-1], BALL),))[..., None]
            axis = (self._outer @ direction.mT)[..., 0] / self._flat_scale
            shift, ball = lifted(*curvature, self._inner, axis, pinch, self._precision)
            center, blocks = center + shift, (*blocks, Block(serial, units * count, BALL))
            generators.append(ball)
        error = error + 2 * UNIT * abs(center)
        generators.append(error[..., None] * like(np.eye(units * count), error))
        blocks = (*blocks, Block(serial + 1, units * count, BOX))
        whole = Zonotope(center, xp.concatenate(generators, -1), blocks, 0 * error)
        return [Rows(whole, slice(k, None, count)) for k in range(count)]

    def _enclose(self, first: int, operands: Zonotope, count: int) -> None:
        """Puts the operands in one ellipsoid, and scales each to a half-width of at most 1."""
        xp, generators, blocks = namespace(operands.center), operands.generators, operands.blocks
        *batch, rows, columns = generators.shape
        self._operands, self._precision = operands, precision(columns + rows)
        self._outer = enclosing(generators, blocks, self._choices.weights(first, generators, blocks))
        self._flat_scale = scale = support(self._outer, (Block(0, columns, BALL),))
        self._inner = self._outer @ self._outer.mT
        self._inner /= scale[..., None]
        self._inner /= scale[..., None, :]
        self._scale = xp.moveaxis(scale.reshape(*batch, count, self._width), -2, 0)
        pairs = self._inner.reshape(*batch, count, self._width, count, self._width)
        margin = like(np.eye(count), scale).reshape(count, count, *[1] * scale.ndim)
        local = xp.einsum("...ajbj->ab...j", pairs) + count * self._precision / 8 * margin
        self._arithmetic = Arithmetic(local, self._precision * count)

    def _variable(self, number: int, operand: Rows, own: Array) -> Taylor:
        zonotope, rows = operand
        scale, slack, radius = self._scale[number], zonotope.slack[..., rows], zonotope.radius[..., rows]
        parts = Polynomial(linear=own[: len(self._scale)] * scale, errors=own * slack)
        limits = Limits(radius, 0 * scale, 0 * scale, scale + radius + slack)
        return Taylor(zonotope.center[..., rows], parts, limits)

    def _model(
        self, node: Node, inside: set[int], variables: Iterator[Taylor], own: Array
    ) -> Taylor:
        arithmetic = self._arithmetic
        if not isinstance(node, Affine):
            read = [self.models[k] if k in inside else next(variables) for k in _operands(node)]
            if isinstance(node, Product):
                return arithmetic.product(read[0], read[1], own)
            return arithmetic.activation(node.activation, read[0], self._choices.fit, own)
        inner = [term for term in node.terms if _within(term, node, inside)]
        terms = [(like(term.weight, own), self.models[term.source]) for term in inner]
        if len(inner) < len(node.terms):
            terms.append((1.0, next(variables)))
        model = arithmetic.combination(terms, [like(bias, own) for bias in node.biases], own)
        # The linear parts of a sum may cancel.
        linear = support(self._along(model.parts.linear), self._operands.blocks)
        linear = linear + self._precision * model.limits.mass
        linear = namespace(own).minimum(linear, model.limits.linear)
        return replace(model, limits=model.limits._replace(linear=linear))

    def _along(self, linear: Array) -> Array:
        """The generators, `[..., units, columns]`, of a linear function of the variables."""
        *batch, _, columns = (generators := self._operands.generators).shape
        generators = generators.reshape(*batch, len(linear), self._width, columns)
        return namespace(linear).einsum("a...j,...ajk->...jk", linear / self._scale, generators)

    def _tensor(self, models: Sequence[Taylor], name: str, order: int) -> Array:
        """One part of all the models, as `[..., units, outputs, *variables]`."""
        xp, axes = namespace(self._scale), tuple(range(order))
        zero = 0 * self._scale * like(np.ones([len(self._scale)] * order), self._scale).reshape(*[len(self._scale)] * order, *[1] * self._scale[0].ndim)
        parts = xp.stack([zero + getattr(model.parts, name) for model in models], -1)
        return xp.moveaxis(parts, axes, tuple(axis - order for axis in axes))


_CURVED = (("quadratic", 2), ("cubic", 3))


def _operands(node: Node) -> list[int]:
    return [node.left, node.right] if isinstance(node, Product) else [node.source]


def _within(term: Term, node: Affine, inside: set[int]) -> bool:
    return term.source in inside and term.weight.shape == (node.width,)
