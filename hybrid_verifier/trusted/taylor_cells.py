"""Bounds a cell by Taylor models in its operands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from hybrid_verifier.arrays import Array, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Node
from hybrid_verifier.trusted.cells import CellBounds, Reader
from hybrid_verifier.trusted.lifting import lifted
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.taylor import PartSizes, Polynomial, Taylor, TaylorAlgebra
from hybrid_verifier.trusted.zonotopes import (
    BALL,
    BOX,
    Blocks,
    NoiseBlock,
    RowsOf,
    Zonotope,
    enclosing,
    lengths,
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


class TaylorCell(CellBounds[Taylor]):
    """With `lift`, all the units' curvature is bounded together, and else each unit's alone."""

    def __init__(self, nodes: Sequence[Node], reader: Reader, choices: Choices, lift: bool) -> None:
        super().__init__(nodes, reader)
        self._choices, stack = choices, namespace(self._operands.center).stack
        self._scale, gram = self._enclose(nodes[0].start) if lift else (stack(self._radii), None)
        self._algebra = TaylorAlgebra(gram, self._precision * self._count)
        self._bound()

    def outputs(self, starts: Sequence[int], serial: int) -> list[RowsOf]:
        """The nodes' values, with a new ball for their curvature and a new box for their errors."""
        xp, models = namespace(self._scale), [self.models[start] for start in starts]
        lift, size = self._algebra.gram is not None, self._width * len(models)
        shape = (*self._scale.shape[1:-1], size)
        center = xp.stack([m.center + m.parts.offset for m in models], -1).reshape(shape)
        errors = [
            (m.error if lift else m.nonlinear) + self._precision * m.limits.mass for m in models
        ]
        slopes = [(m.parts.linear + m.parts.tilt) / self._scale for m in models]
        linear = xp.stack([self._along(each) for each in slopes], -2)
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
        self._outer = self._outer / scale[..., None]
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

    def _variable(self, k: int, own: Array) -> Taylor:
        center, slack = (
            self._of(k, each) for each in (self._operands.center, self._operands.slack)
        )
        scale, radius = self._scale[k], self._radii[k]
        parts = Polynomial(linear=own[: self._count] * scale, errors=own * slack)
        return Taylor(center, parts, PartSizes(radius, 0, 0, scale + radius + slack))

    def _sum(self, terms: list[tuple[Array, Taylor]], biases: list[Array], own: Array) -> Taylor:
        model = self._algebra.combination(terms, biases, own)
        if len(terms) == 1:
            return model
        # The linear parts of a sum may cancel.
        linear = support(self._along(model.parts.linear / self._scale), self._operands.blocks)
        linear = linear + self._precision * model.limits.mass
        linear = namespace(own).minimum(linear, model.limits.linear)
        return replace(model, limits=model.limits._replace(linear=linear))

    def _product(self, a: Taylor, b: Taylor, own: Array) -> Taylor:
        return self._algebra.product(a, b, own)

    def _activation(self, f: Activation, a: Taylor, own: Array) -> Taylor:
        return self._algebra.activation(f, a, self._choices.fit, own)

    def _tensor(self, parts: Sequence[Array], order: int) -> Array:
        """One part of several models, as `[..., units, outputs, *variables]`."""
        xp, axes = namespace(self._scale), tuple(range(order))
        zero = xp.broadcast_to(0 * self._scale, (*[self._count] * (order - 1), *self._scale.shape))
        stack = xp.stack([zero if isinstance(part, int) else part for part in parts], -1)
        return xp.moveaxis(stack, axes, tuple(axis - order for axis in axes))
