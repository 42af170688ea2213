"""The forward sweep, as `bounding/sweeps.py` defines it."""

from typing import NamedTuple

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.matrices import apply_terms
from hybrid_verifier.accelerated.fused.tile import (
    AFFINE,
    BLOCK,
    INF,
    LANES,
    MEAN_DECAY,
    PRODUCT,
    RAMP,
    RECTIFIER,
    S_CURVE,
    SQUARE_DECAY,
    TINY,
    Block,
    Frames,
    Outputs,
    Planes,
    Records,
    blank,
    clamp,
    count,
    interval,
    member,
    node,
    outputs,
    read,
    run,
    write,
)
from hybrid_verifier.accelerated.launch import Network, Roots
from hybrid_verifier.bounding import schedule

_CURVE_RATE = tl.constexpr(schedule.CURVE_RATE)


class Step(NamedTuple):
    """Step sizes, with Adam's correction folded in, and the rows that are at their best so far."""

    alpha: Block
    beta: Block
    at_best: Block


@triton.jit
def forward(
    network: Network, nodes: Block, root: Roots, frames: Frames, planes: Planes, step: Step
) -> None:
    """Runs the minimiser through the lines, and moves every multiplier up its gradient.

    No later node reads a multiplier, so only `y` needs barriers until the sweep's end.
    """
    _move_limits(root, planes, step, 0, 0, frames.steps * frames.features)
    for n in range(nodes):
        kind, start, stop, first, second = node(network, n)
        for block in range(start, stop, BLOCK):
            v, inside = run(block, stop)
            if kind == AFFINE:
                y = blank() + tl.load(root.bias + v, inside, other=0.0)
            else:
                out = outputs(root, block, stop, first - start, second - start)
                y = _move_units(root, planes, step, kind, out)
            write(planes.by_value.y, v, y, inside)
        tl.debug_barrier()
        if kind == AFFINE:
            apply_terms(network, first, second, planes.by_value.y, False)
        _move_limits(root, planes, step, n + 1, start, stop)
    tl.debug_barrier()


@triton.jit
def _move_units(root: Roots, planes: Planes, step: Step, kind: Block, out: Outputs) -> Block:
    """Returns the values `v`. Adam ignores a gradient's scale, so each is given up to a factor."""
    values, lines = planes.by_value, planes.lines
    v, a, b, inside, k, unit = out
    c, y = read(values.c, v, unit), read(values.y, a, inside)
    alpha = read(planes.alpha.now, k, unit)
    slope = tl.where(unit, read(lines.slope, k, unit), tl.load(root.slope + v, inside, other=0.0))
    offset = tl.load(root.offset + v, inside, other=0.0)
    result = slope * y + tl.where(unit, read(lines.offset, k, unit), offset)
    if kind == RECTIFIER:
        gradient = tl.maximum(c, 0.0) * y
    elif kind == RAMP:
        gradient = c * (y - read(lines.second, k, unit))
    else:
        low, high = interval(values, a, unit)
        if kind == PRODUCT:
            other = read(values.y, b, unit)
            other_low, other_high = interval(values, b, unit)
            result += read(lines.second, k, unit) * other
            gradient = c * (y - (low + high) * 0.5) * (other_high - other_low)
            gradient += tl.abs(c) * (other - (other_low + other_high) * 0.5) * (high - low)
        else:
            gradient = tl.abs(c) * (y - (low + alpha * (high - low)))
    rate = step.alpha * tl.where(kind == S_CURVE, _CURVE_RATE, 1.0)
    moved = alpha + rate * _adam(planes.alpha, k, unit, alpha, gradient, step.at_best)
    write(planes.alpha.now, k, clamp(moved, 0.0, 1.0), unit)
    return result


@triton.jit
def _move_limits(
    root: Roots, planes: Planes, step: Step, entry: Block, start: Block, stop: Block
) -> None:
    if count(root.slots, start, stop) > 0:
        typical = tl.load(planes.typical + entry * LANES + tl.arange(0, LANES))
        for block in range(start, stop, BLOCK):
            v, inside = run(block, stop)
            k, slot = member(root.slots, v, inside)
            floor = read(planes.limits.floor, k, slot)
            ceiling = read(planes.limits.ceiling, k, slot)
            limited = slot & ((floor > -INF) | (ceiling < INF))
            beta, y = read(planes.beta.now, k, limited), read(planes.by_value.y, v, limited)
            low, high = interval(planes.by_value, v, limited)
            limit = tl.where(beta == 0, clamp(y, floor, ceiling), tl.where(beta > 0, low, high))
            direction = _adam(planes.beta, k, limited, beta, limit - y, step.at_best)
            moved = beta + step.beta * typical[None, :] * direction
            # β leaves zero only towards a limit that is broken, and stops there on its way back.
            least = tl.where((beta < 0) | ((beta == 0) & (y > ceiling)), moved, 0.0)
            most = tl.where((beta > 0) | ((beta == 0) & (y < floor)), moved, 0.0)
            write(planes.beta.now, k, tl.minimum(least, 0.0) + tl.maximum(most, 0.0), limited)


@triton.jit
def _adam(
    records: Records, k: Block, wanted: Block, now: Block, gradient: Block, at_best: Block
) -> Block:
    """The direction of the next step. The value that it leaves is kept if it is the best."""
    mean = read(records.mean, k, wanted) * MEAN_DECAY + gradient
    square = read(records.square, k, wanted) * SQUARE_DECAY + gradient * gradient
    write(records.best, k, now, wanted & at_best)
    write(records.mean, k, mean, wanted)
    write(records.square, k, square, wanted)
    return mean * tl.rsqrt(square + TINY)
