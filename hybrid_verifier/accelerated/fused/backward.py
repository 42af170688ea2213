"""The backward sweep, as `bounding/sweeps.py` defines it. A bound's terms add up in a block."""

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.balls import minimise
from hybrid_verifier.accelerated.fused.lines import product_plane, unary_line
from hybrid_verifier.accelerated.fused.matrices import apply_terms
from hybrid_verifier.accelerated.fused.tile import (
    AFFINE,
    BLOCK,
    LANES,
    PRODUCT,
    RECTIFIER,
    Block,
    Blocks,
    Frames,
    Outputs,
    Planes,
    add,
    blank,
    count,
    interval,
    member,
    node,
    outputs,
    read,
    run,
    shape_of,
    write,
)
from hybrid_verifier.accelerated.launch import Network, Roots


@triton.jit
def backward(network: Network, nodes: Block, root: Roots, frames: Frames, planes: Planes) -> Block:
    """The bound on `c·values`. Leaves its minimiser in `y`, and every coefficient in `c`."""
    total = blank()
    for done in range(nodes):
        n = nodes - 1 - done
        kind, start, stop, first, second = node(network, n)
        total += _apply_limits(root, planes, n + 1, start, stop)
        if kind == AFFINE:
            for block in range(start, stop, BLOCK):
                v, inside = run(block, stop)
                bias = tl.load(root.bias + v, inside, other=0.0)
                total += read(planes.by_value.c, v, inside) * bias
            apply_terms(network, first, second, planes.by_value.c, True)
        else:
            shape = shape_of(network, n)
            for block in range(start, stop, BLOCK):
                out = outputs(root, block, stop, first - start, second - start)
                total += _through_lines(root, planes, kind, shape, out)
    total += _apply_limits(root, planes, 0, 0, frames.steps * frames.features)
    return tl.sum(total + minimise(root, frames, planes.by_value), 0)


@triton.jit
def _through_lines(root: Roots, planes: Planes, kind: Block, shape: Blocks, out: Outputs) -> Block:
    """Chooses these values' lines, and hands their coefficients on to the operands `a` and `b`."""
    values, lines = planes.by_value, planes.lines
    v, a, b, inside, k, unit = out
    c, alpha = read(values.c, v, inside), read(planes.alpha.now, k, unit)
    low, high = interval(values, a, unit)
    if kind == PRODUCT:
        other_low, other_high = interval(values, b, unit)
        slope, offset, second = product_plane(c, low, high, other_low, other_high, alpha)
        add(values.c, b, c * second, unit)
        tl.debug_barrier()  # the two operands may be the same values
    else:
        slope, offset, second = unary_line(kind, shape, c, low, high, alpha)
    write(lines.slope, k, slope, unit)
    write(lines.offset, k, offset, unit)
    if kind != RECTIFIER:
        write(lines.second, k, second, unit)
    slope = tl.where(unit, slope, tl.load(root.slope + v, inside, other=0.0))
    offset = tl.where(unit, offset, tl.load(root.offset + v, inside, other=0.0))
    add(values.c, a, c * slope, inside)
    tl.debug_barrier()
    return c * offset


@triton.jit
def _apply_limits(root: Roots, planes: Planes, entry: Block, start: Block, stop: Block) -> Block:
    """Subtracts `β·(v − limit)` for these values, and notes their coefficients' typical size."""
    total = blank()
    if count(root.slots, start, stop) > 0:
        sizes = blank()
        for block in range(start, stop, BLOCK):
            v, inside = run(block, stop)
            k, slot = member(root.slots, v, inside)
            _, live = member(root.live, v, inside)
            c, beta = read(planes.by_value.c, v, live | slot), read(planes.beta.now, k, slot)
            # Only one of the two is read, and the other is zero.
            limit = read(planes.by_value.lower, v, beta > 0) + read(
                planes.by_value.upper, v, beta < 0
            )
            write(planes.by_value.c, v, c - beta, slot)
            sizes += tl.where(live, tl.abs(c), 0.0)
            total += beta * limit
        typical = tl.sum(sizes, 0) / tl.maximum(count(root.live, start, stop), 1)
        tl.store(planes.typical + entry * LANES + tl.arange(0, LANES), typical)
        tl.debug_barrier()
    return total
