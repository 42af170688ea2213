"""The line or plane that `alpha` picks for a unit, as `bounding/lines.py` defines it.

Tensors are `[rows, width]`, and `shape` holds the node's four constants.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, where

from hybrid_verifier.kernel.balls import TINY
from hybrid_verifier.kernel.packing import RAMP, RECTIFIER

Shape = Sequence[float]

Line = tuple[Tensor, Tensor, Tensor]
"""The slope, the offset, and a product's second slope or the point on which a line turns."""


def activate(kind: int, shape: Shape, y: Tensor) -> Tensor:
    if kind == RECTIFIER:
        return torch.maximum(y, y * shape[0])
    if kind == RAMP:
        left, right, bottom, top = shape
        return bottom + (y.clamp(left, right) - left) * ((top - bottom) / (right - left))
    return shape[1] + shape[0] * torch.tanh(y * shape[0])


def unary_line(
    kind: int, shape: Shape, c: Tensor, low: Tensor, high: Tensor, alpha: Tensor
) -> Line:
    line = {RECTIFIER: _rectifier_line, RAMP: _ramp_line}.get(kind, _curve_line)
    return line(shape, c > 0, low, high, alpha)


def product_plane(
    c: Tensor, x_low: Tensor, x_high: Tensor, y_low: Tensor, y_high: Tensor, alpha: Tensor
) -> Line:
    x_from, x_to = where(c > 0, x_low, x_high), where(c > 0, x_high, x_low)
    on_x, on_y = y_low + alpha * (y_high - y_low), x_from + alpha * (x_to - x_from)
    return on_x, (alpha - 1) * x_from * y_low - alpha * x_to * y_high, on_y


def _rectifier_line(shape: Shape, below: Tensor, low: Tensor, high: Tensor, alpha: Tensor) -> Line:
    leak, crossing = shape[0], (low < 0) & (high > 0)
    share = where(crossing, where(below, alpha, high / (high - low)), high > 0)
    slope = leak + share * (1 - leak)
    return slope, where(crossing & ~below, (leak - slope) * low, 0), torch.zeros_like(slope)


def _ramp_line(shape: Shape, below: Tensor, low: Tensor, high: Tensor, alpha: Tensor) -> Line:
    pivot = where(below, shape[0], shape[1]).clamp(low, high)
    near, far = where(below, low, high), where(below, high, low)
    value = activate(RAMP, shape, pivot)
    chord = abs(activate(RAMP, shape, far) - value) / (abs(far - pivot) + TINY)
    slope = where(pivot == near, chord, alpha * chord)
    return slope, value - slope * pivot, pivot


def _curve_line(shape: Shape, below: Tensor, low: Tensor, high: Tensor, alpha: Tensor) -> Line:
    k, middle = shape[:2]
    stretch = where(below, k, -k)
    start, end = where(below, low, high) * stretch, where(below, high, low) * stretch
    at_end, last = torch.tanh(end), _last_tangent(end)
    point = ((low + alpha * (high - low)) * stretch).minimum(last).maximum(start)
    value = torch.tanh(point)
    chord = ((at_end - value) / (end - start + TINY)).clamp(0, 1)
    slope = where(last < start, chord, 1 - value * value)
    offset = torch.minimum(value - slope * point, at_end - slope * end)
    return slope * (k * k), middle + stretch * offset, point / stretch


def _last_tangent(high: Tensor) -> Tensor:
    square = high * high
    fit = -high / (1 + torch.sqrt(1 + 0.4 * square / torch.sqrt(1 + 0.011 * square)))
    return where(high > 0, fit, high)
