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
    Blocks,
    NoiseBlock,
    RowsOf,
    Zonotope,
    enclosing,
    lengths,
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


class TaylorCell:
    """`models` has each node's Taylor model, by its first value.

    `read` gives an earlier run of values, and `add_up` the sum of some of a node's terms.
    With `lift`, all the units' curvature is bounded together, and otherwise each unit's alone.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        read: Callable[[slice], RowsOf],
        add_up: Callable[[Affine, Sequence[Term]], Zonotope],
        choices: Choices,
        lift: bool,
    ) -> None:
        (self._width,) = {node.width for node in nodes}
        self._choices, self._inside = choices, {node.start for node in nodes}
        operands: list[RowsOf] = []
        for node in nodes:
            if not isinstance(node, Affine):
                operands += [read(node.run_from(k)) for k in node.operands if k not in self._inside]
            elif outer := [term for term in node.terms if not self._has(term)]:
                operands.append(RowsOf(add_up(node, outer)))
        self._operands, self._count = stacked(operands), len(operands)
        xp, (*_, rows, columns) = namespace(self._operands.center), self._operands.generators.shape
        self._precision = precision(rows + columns)
        radii = xp.stack([zonotope.radius[..., rows] for zonotope, rows in operands])
        self._scale, gram = self._enclose(nodes[0].start) if lift else (radii, None)
        self._arithmetic = Arithmetic(gram, self._precision * self._count)
        owns = self._identity(self._count + len(nodes))
        variables = map(self._variable, operands, self._scale, radii, owns)
        self.models: dict[int, Taylor] = {}
        for node, own in zip(nodes, owns[self._count :], strict=True):
            self.models[node.start] = self._model(node, variables, own)

    def outputs(self, starts: Sequence[int], serial: int) -> list[RowsOf]:
        """The nodes' values, with a new ball for their curvature and a new box for their errors."""
        xp, models = namespace(self._scale), [self.models[start] for start in starts]
        lift, size = self._arithmetic.gram is not None, self._width * len(models)
        shape = (*self._scale.shape[1:-1], size)
        center = xp.stack([m.center + m.parts.offset for m in models], -1).reshape(shape)
        errors = [
            (m.error if lift else m.nonlinear) + self._precision * m.limits.mass for m in models
        ]
        linear = xp.stack([self._along(m.parts.linear + m.parts.tilt) for m in models], -2)
        generators, blocks = [linear.reshape(*shape, linear.shape[-1])], self._operands.blocks
        error = xp.stack(errors, -1).reshape(shape) + UNIT * abs(center)
        if lift:
            shift, ball = self._curvature(models)
            center, blocks = center + shift, (*blocks, NoiseBlock(serial, size, BALL))
            generators.append(ball)
        generators.append((error + UNIT * abs(center))[..., None] * like(np.eye(size), error))
        blocks = (*blocks, NoiseBlock(serial + 1, size, BOX))
        whole = Zonotope(center, xp.concatenate(generators, -1), blocks, 0 * error)
        return [RowsOf(whole, slice(k, None, len(models))) for k in range(len(models))]

    def _enclose(self, first: int) -> tuple[Array, Array]:
        """Puts all operands in one ellipsoid: its half-widths, and each unit's Gram matrix."""
        generators, blocks = self._operands.generators, self._operands.blocks
        xp, by_unit = namespace(generators), (*generators.shape[:-2], self._count, self._width)
        weights = self._choices.weights(first, generators, blocks)
        self._outer = enclosing(generators, blocks, weights)
        scale = lengths(self._outer)
        self._outer /= scale[..., None]
        self._inner = self._outer @ self._outer.mT
        local = xp.einsum("...ajbj->ab...j", self._inner.reshape(*by_unit, *by_unit[-2:]))
        margin = self._count * self._precision / 8 * self._identity(self._count)
        return xp.moveaxis(scale.reshape(by_unit), -2, 0), local + margin

    def _curvature(self, models: Sequence[Taylor]) -> tuple[Array, Array]:
        quadratic = self._tensor([model.parts.quadratic for model in models], 2)
        cubic = self._tensor([model.parts.cubic for model in models], 3)
        chosen = self._choices.axis(quadratic, self._inner)
        direction = chosen[..., None, :-1] @ self._outer
        axis = (self._outer @ (direction / lengths(direction)[..., None]).mT)[..., 0]
        pinch = namespace(axis).clip(chosen[..., -1], 1, MOST_PINCH)
        return lifted(quadratic, cubic, self._inner, axis, pinch, self._precision)

    def _variable(self, operand: RowsOf, scale: Array, radius: Array, own: Array) -> Taylor:
        center, slack = operand.of.center[..., operand.rows], operand.of.slack[..., operand.rows]
        parts = Polynomial(linear=own[: self._count] * scale, errors=own * slack)
        return Taylor(center, parts, Limits(radius, 0, 0, scale + radius + slack))

    def _model(self, node: Node, variables: Iterator[Taylor], own: Array) -> Taylor:
        arithmetic = self._arithmetic
        if not isinstance(node, Affine):
            read = [self.models[k] if k in self._inside else next(variables) for k in node.operands]
            if isinstance(node, Product):
                return arithmetic.product(read[0], read[1], own)
            return arithmetic.activation(node.activation, read[0], self._choices.fit, own)
        terms = [(like(t.weight, own), self.models[t.source]) for t in node.terms if self._has(t)]
        if len(terms) < len(node.terms):
            terms.append((1.0, next(variables)))
        model = arithmetic.combination(terms, [like(bias, own) for bias in node.biases], own)
        # The linear parts of a sum may cancel.
        linear = support(self._along(model.parts.linear), self._operands.blocks)
        linear = linear + self._precision * model.limits.mass
        linear = namespace(own).minimum(linear, model.limits.linear)
        return replace(model, limits=model.limits._replace(linear=linear))

    def _has(self, term: Term) -> bool:
        """Whether the term reads a node of the cell, unit by unit."""
        return term.source in self._inside and term.weight.shape == (self._width,)

    def _along(self, linear: Array) -> Array:
        """The generators, `[..., units, columns]`, of a linear function of the variables."""
        *batch, _, columns = (generators := self._operands.generators).shape
        generators = generators.reshape(*batch, self._count, self._width, columns)
        return namespace(linear).einsum("a...j,...ajk->...jk", linear / self._scale, generators)

    def _identity(self, size: int) -> Array:
        """An identity matrix whose entries broadcast over the units."""
        center = self._operands.center
        return like(np.eye(size), center).reshape(size, size, *[1] * center.ndim)

    def _tensor(self, parts: Sequence[Array], order: int) -> Array:
        """One part of several models, as `[..., units, outputs, *variables]`."""
        xp, axes = namespace(self._scale), tuple(range(order))
        zero = xp.broadcast_to(0 * self._scale, (*[self._count] * (order - 1), *self._scale.shape))
        stack = xp.stack([zero if isinstance(part, int) else part for part in parts], -1)
        return xp.moveaxis(stack, axes, tuple(axis - order for axis in axes))
