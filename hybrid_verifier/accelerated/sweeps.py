"""The two sweeps of one ascent step, a whole node at a time.

The formulas are the CPU's. Only the walk is written again: the CPU visits one value at a time and
skips the dead ones, with 16 rows in cache, whereas a GPU needs few and large matrix products.
"""

from typing import NamedTuple

import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.formulas import on_tensors
from hybrid_verifier.accelerated.launch import TensorNode
from hybrid_verifier.accelerated.minimiser import minimiser
from hybrid_verifier.accelerated.rows import Iterate, Spread
from hybrid_verifier.bounding.lines import (
    Line,
    line_ends,
    product_plane,
    rectifier_line,
    unary_line,
)
from hybrid_verifier.bounding.steps import line_gradient, plane_gradient
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, RAMP, RECTIFIER


class LinearBound(NamedTuple):
    """A backward sweep's `[rows, 1]` bound, and by value, `[rows, size]`, what it went through.

    `c` is the coefficient, `typical` its mean size in the value's node, and `x` the bound's
    minimiser, followed by zeros. The other three are the `Line`.
    """

    bound: Tensor
    c: Tensor
    typical: Tensor
    x: Tensor
    slope: Tensor
    offset: Tensor
    second: Tensor


def backward(rows: Spread, at: Iterate) -> LinearBound:
    """The lower bound on `constraint + weight · target` that these multipliers give."""
    c = rows.constraint + at.weight * rows.target
    typical, slope, offset, second = (torch.zeros_like(c) for _ in range(4))

    def apply_limits(v: slice) -> Tensor:
        live = rows.live[:, v]
        typical[:, v] = _total(where(live, abs(c[:, v]), 0)) / _total(live).clamp(min=1)
        c[:, v] -= at.beta[:, v]
        return c[:, v].clone()

    for node in reversed(rows.nodes):
        v = node.values
        mine = apply_limits(v)
        if node.kind == AFFINE:
            offset[:, v] = rows.bias[:, v]
            for outs, sources, weight in node.terms:
                part = mine[:, outs.start - v.start : outs.stop - v.start]
                c[:, sources] += part * weight if weight.ndim == 1 else part @ weight
        else:
            line = _line(rows, node, mine, at.alpha[:, v])
            slope[:, v], offset[:, v], second[:, v] = line
            c[:, node.a] += mine * line[0]
            if node.kind == PRODUCT:
                c[:, node.b] += mine * line[2]
    apply_limits(rows.inputs)
    x, matters = rows.center.clone(), rows.frames(rows.live).any(-1, keepdim=True)
    least = minimiser(rows.balls, rows.frames(c).detach())
    rows.frames(x).copy_(where(matters, least, rows.balls.center))
    limits = where(at.beta == 0, 0, at.beta * where(at.beta > 0, rows.lower, rows.upper))
    return LinearBound(_total(c * (offset + x) + limits), c, typical, x, slope, offset, second)


def _line(rows: Spread, node: TensorNode, c: Tensor, alpha: Tensor) -> Line:
    """A unit's line is its own choice. Any other value is linear on the root's box."""
    kind, shape, v, a, b, _ = node
    low, high = rows.lower[:, a], rows.upper[:, a]
    if kind == PRODUCT:
        line = on_tensors(product_plane)(c, low, high, rows.lower[:, b], rows.upper[:, b], alpha)
    elif kind == RECTIFIER:
        line = *on_tensors(rectifier_line)(shape, c, low, high, alpha), 0.0
    else:
        ends = None if kind == RAMP else on_tensors(line_ends)(kind, shape, low, high)
        line = on_tensors(unary_line)(kind, shape, c, low, high, alpha, ends)
    unit = rows.units.holds[:, v]
    return (
        where(unit, line[0], rows.slope[:, v]),
        where(unit, line[1], rows.offset[:, v]),
        where(unit, line[2], 0.0),
    )


def forward(rows: Spread, linear: LinearBound) -> Tensor:
    """Every value, `[rows, size]`, when the minimiser runs through the lines."""
    y = linear.x + linear.offset
    for kind, _, v, a, b, terms in rows.nodes:
        for outs, sources, weight in terms:
            y[:, outs] += y[:, sources] * weight if weight.ndim == 1 else y[:, sources] @ weight.T
        if kind != AFFINE:
            y[:, v] += linear.slope[:, v] * y[:, a]
        if kind == PRODUCT:
            y[:, v] += linear.second[:, v] * y[:, b]
    return y


def alpha_gradient(rows: Spread, alpha: Tensor, linear: LinearBound, y: Tensor) -> Tensor:
    """Up to a positive factor for each unit, which Adam ignores."""
    gradient = torch.zeros_like(y)
    for kind, _, v, a, b, _ in rows.nodes:
        if kind == AFFINE:
            continue
        c, operand = linear.c[:, v], (y[:, a], rows.lower[:, a], rows.upper[:, a])
        if kind == PRODUCT:
            other = y[:, b], rows.lower[:, b], rows.upper[:, b]
            gradient[:, v] = on_tensors(plane_gradient)(c, *operand, *other)
        else:
            pivot = linear.second[:, v]
            gradient[:, v] = on_tensors(line_gradient)(kind, c, *operand, alpha[:, v], pivot)
    return where(rows.units.holds, gradient, 0)


def _total(terms: Tensor) -> Tensor:
    return terms.sum(1, keepdim=True)
