"""The point of the region at which a linear function is least, as `kernel/balls.py` finds it."""

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.tile import (
    BLOCK,
    LANES,
    TINY,
    Block,
    Blocks,
    Frames,
    Values,
    blank,
    count,
    read,
    run,
    write,
)
from hybrid_verifier.accelerated.launch import Roots
from hybrid_verifier.kernel import balls, packing

_LINF, _L2 = tl.constexpr(packing.LINF), tl.constexpr(packing.L2)
_ROUNDS, _BISECTIONS = tl.constexpr(balls._ACTIVE_SET_ROUNDS), tl.constexpr(balls._BISECTIONS)


@triton.jit
def minimise(root: Roots, frames: Frames, values: Values) -> Block:
    """Writes the minimiser of `c·x` to `y`, and returns a block that sums to the minimum."""
    total = blank()
    for step in range(frames.steps):
        start = step * frames.features
        stop = start + frames.width
        if count(root.live, start, stop) > 0:
            if frames.norm == _LINF:
                total += _to_a_corner(root, values, start, stop)
            elif frames.norm == _L2:
                total += _along_the_gradient(root, frames, values, start, stop)
            else:
                total += _steepest_entries_first(root, frames, values, start, stop)
    tl.debug_barrier()
    return total


@triton.jit
def _to_a_corner(root: Roots, values: Values, start: Block, stop: Block) -> Block:
    total = blank()
    for first in range(start, stop, BLOCK):
        i, inside = run(first, stop)
        c = read(values.c, i, inside)
        floor = tl.load(root.floor + i, inside, other=0.0)
        x = tl.where(c > 0, floor, tl.load(root.ceiling + i, inside, other=0.0))
        write(values.y, i, x, inside)
        total += c * x
    return total


@triton.jit
def _room(root: Roots, c: Block, i: Block, inside: Block) -> Block:
    """How far entries can move against their coefficients before they meet the box."""
    center = tl.load(root.center + i, inside, other=0.0)
    down = center - tl.load(root.floor + i, inside, other=0.0)
    return tl.where(c > 0, down, tl.load(root.ceiling + i, inside, other=0.0) - center)


@triton.jit
def _offer(root: Roots, values: Values, first: Block, stop: Block) -> Blocks:
    """In the unit of `eps`: what a move of each entry earns, and how far it can go."""
    i, inside = run(first, stop)
    c = read(values.c, i, inside)
    g = tl.abs(c) * tl.load(root.scale + i, inside, other=0.0)
    return g, _room(root, c, i, inside) * tl.load(root.unscale + i, inside, other=0.0)


@triton.jit
def _move(root: Roots, values: Values, first: Block, stop: Block, wish: Block) -> Block:
    """Moves entries by `wish`, in the unit of `eps`, or up to the box. Returns their `c·x`."""
    i, inside = run(first, stop)
    c, scale = read(values.c, i, inside), tl.load(root.scale + i, inside, other=0.0)
    distance = tl.minimum(_room(root, c, i, inside), wish * scale)
    x = tl.load(root.center + i, inside, other=0.0) + tl.where(c > 0, -distance, distance)
    write(values.y, i, x, inside)
    return c * x


@triton.jit
def _along_the_gradient(
    root: Roots, frames: Frames, values: Values, start: Block, stop: Block
) -> Block:
    squares = blank()
    for first in range(start, stop, BLOCK):
        g, _ = _offer(root, values, first, stop)
        squares += g * g
    price = tl.sqrt(tl.sum(squares, 0)) / (frames.eps + TINY)
    for _round in range(frames.clipped * _ROUNDS):
        free, spent = blank(), blank()
        for first in range(start, stop, BLOCK):
            g, reach = _offer(root, values, first, stop)
            stopped = g > price[None, :] * reach
            free += tl.where(stopped, 0.0, g * g)
            spent += tl.where(stopped, reach * reach, 0.0)
        left = tl.maximum(frames.eps * frames.eps - tl.sum(spent, 0), TINY)
        price = tl.minimum(price, tl.sqrt(tl.sum(free, 0) / left))
    total = blank()
    for first in range(start, stop, BLOCK):
        g, _ = _offer(root, values, first, stop)
        total += _move(root, values, first, stop, g / (price[None, :] + TINY))
    return total


@triton.jit
def _spent_above(root: Roots, values: Values, start: Block, stop: Block, price: Block) -> Block:
    spent = blank()
    for first in range(start, stop, BLOCK):
        g, reach = _offer(root, values, first, stop)
        spent += tl.where(g > price[None, :], reach, 0.0)
    return tl.sum(spent, 0)


@triton.jit
def _steepest_entries_first(
    root: Roots, frames: Frames, values: Values, start: Block, stop: Block
) -> Block:
    high = tl.full((LANES,), 0, tl.float32)
    for first in range(start, stop, BLOCK):
        g, _ = _offer(root, values, first, stop)
        high = tl.maximum(high, tl.max(g, 0))
    low = high * (1 - frames.clipped)
    for _bisection in range(frames.clipped * _BISECTIONS):
        middle = (low + high) * 0.5
        fits = _spent_above(root, values, start, stop, middle) < frames.eps
        low, high = tl.where(fits, low, middle), tl.where(fits, middle, high)
    left, total = frames.eps - _spent_above(root, values, start, stop, high), blank()
    for first in range(start, stop, BLOCK):
        g, reach = _offer(root, values, first, stop)
        steep = g > high[None, :]
        asked = tl.where(~steep & (g >= low[None, :]), reach, 0.0)
        share = tl.minimum(asked, tl.maximum(left[None, :] - (tl.cumsum(asked, 0) - asked), 0.0))
        total += _move(root, values, first, stop, tl.where(steep, reach, share))
        left -= tl.sum(asked, 0)
    return total
