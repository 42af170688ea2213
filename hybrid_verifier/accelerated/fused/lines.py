"""The line or plane that `alpha` picks for a unit, as `bounding/lines.py` defines it.

A line is its slope, its offset, and a product's second slope or the point on which it turns.
"""

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.tile import (
    RAMP,
    RECTIFIER,
    TINY,
    Block,
    Blocks,
    blank,
    clamp,
)


@triton.jit
def activate(kind: Block, shape: Blocks, y: Block) -> Block:
    if kind == RECTIFIER:
        value = tl.maximum(y, y * shape[0])
    elif kind == RAMP:
        value = _ramp(shape, y)
    else:
        value = shape[1] + shape[0] * _tanh(y * shape[0])
    return value


@triton.jit
def unary_line(
    kind: Block, shape: Blocks, c: Block, low: Block, high: Block, alpha: Block
) -> Blocks:
    if kind == RECTIFIER:
        slope, offset, pivot = _rectifier_line(shape[0], c > 0, low, high, alpha)
    elif kind == RAMP:
        slope, offset, pivot = _ramp_line(shape, c > 0, low, high, alpha)
    else:
        slope, offset, pivot = _curve_line(shape[0], shape[1], c > 0, low, high, alpha)
    return slope, offset, pivot


@triton.jit
def product_plane(
    c: Block, x_low: Block, x_high: Block, y_low: Block, y_high: Block, alpha: Block
) -> Blocks:
    x_from, x_to = tl.where(c > 0, x_low, x_high), tl.where(c > 0, x_high, x_low)
    offset = (alpha - 1) * x_from * y_low - alpha * x_to * y_high
    return y_low + alpha * (y_high - y_low), offset, x_from + alpha * (x_to - x_from)


@triton.jit
def _rectifier_line(leak: Block, below: Block, low: Block, high: Block, alpha: Block) -> Blocks:
    crossing = (low < 0) & (high > 0)
    chosen = tl.where(below, alpha, high / (high - low))
    slope = leak + tl.where(crossing, chosen, tl.where(high > 0, 1.0, 0.0)) * (1 - leak)
    return slope, tl.where(crossing & ~below, (leak - slope) * low, 0.0), blank()


@triton.jit
def _ramp(shape: Blocks, y: Block) -> Block:
    left, right, bottom, top = shape
    return bottom + (clamp(y, left, right) - left) * ((top - bottom) / (right - left))


@triton.jit
def _ramp_line(shape: Blocks, below: Block, low: Block, high: Block, alpha: Block) -> Blocks:
    pivot = clamp(tl.where(below, shape[0], shape[1]), low, high)
    far, value = tl.where(below, high, low), _ramp(shape, pivot)
    chord = tl.abs(_ramp(shape, far) - value) / (tl.abs(far - pivot) + TINY)
    slope = chord * tl.where(pivot == tl.where(below, low, high), 1.0, alpha)
    return slope, value - slope * pivot, pivot


@triton.jit
def _tanh(z: Block) -> Block:
    return 1 - 2 / (tl.exp(2 * clamp(z, -20.0, 20.0)) + 1)


@triton.jit
def _curve_line(
    k: Block, middle: Block, below: Block, low: Block, high: Block, alpha: Block
) -> Blocks:
    """Unlike the CPU, this works the ends out each time: arithmetic is cheaper here than memory."""
    stretch = tl.where(below, k, -k)
    start, end = tl.where(below, low, high) * stretch, tl.where(below, high, low) * stretch
    fit = -end / (1 + tl.sqrt(1 + 0.4 * end * end / tl.sqrt(1 + 0.011 * end * end)))
    last = tl.where(end > 0, fit, end)
    point = tl.maximum(tl.minimum((low + alpha * (high - low)) * stretch, last), start)
    value, at_end = _tanh(point), _tanh(end)
    chord = clamp((at_end - value) / (end - start + TINY), 0.0, 1.0)
    slope = tl.where(last < start, chord, 1 - value * value)
    offset = tl.minimum(value - slope * point, at_end - slope * end)
    return slope * (k * k), middle + stretch * offset, point / stretch
