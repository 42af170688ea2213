"""Moves rows into a tile before their ascent, and its findings out, as `bounding/tiles.py` does."""

from typing import NamedTuple

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.lines import activate
from hybrid_verifier.accelerated.fused.tile import (
    AFFINE,
    BLOCK,
    INF,
    LANES,
    PRODUCT,
    RECTIFIER,
    S_CURVE,
    Block,
    Blocks,
    Outputs,
    Planes,
    Records,
    Values,
    add,
    blank,
    clamp,
    interval,
    member,
    node,
    outputs,
    read,
    run,
    shape_of,
    write,
)
from hybrid_verifier.accelerated.launch import Found, Network, Roots, Work


class Tile(NamedTuple):
    """The tile's number, its rows as `[1, LANES]`, and the widths of the launch's tables."""

    number: Block
    row: Block
    leaf: Block
    target: Block
    anchor: Block
    size: Block
    inputs: Block
    units: Block
    slots: Block


@triton.jit
def load_values(tile: Tile, box: Blocks, root: Roots, work: Work, planes: Planes) -> None:
    """Every value's interval on the rows' leaves, and the multipliers that they start from."""
    for block in range(0, tile.size, BLOCK):
        v, inside = run(block, tile.size)
        k, slot = member(root.slots, v, inside)
        cell = tile.leaf * tile.slots + k
        box_low, box_high = tl.load(box[0] + v, inside), tl.load(box[1] + v, inside)
        low = tl.where(slot, tl.load(work.lower + cell, slot), box_low)
        high = tl.where(slot, tl.load(work.upper + cell, slot), box_high)
        write(planes.by_value.lower, v, low, inside)
        write(planes.by_value.upper, v, high, inside)
        write(planes.by_value.y, v, blank() + tl.load(root.center + v, inside), inside)
        # A limit on what is being bounded would only hand back that limit.
        binding = slot & (v != tile.target) & (v != tile.anchor)
        raised, lowered = binding & (low > box_low), binding & (high < box_high)
        write(planes.limits.floor, k, tl.where(raised, low, -INF), slot)
        write(planes.limits.ceiling, k, tl.where(lowered, high, INF), slot)
        _start(planes.beta, k, slot, tl.load(work.beta + cell, raised | lowered, other=0.0))
        j, unit = member(root.units, v, inside)
        _start(planes.alpha, j, unit, tl.load(work.alpha + tile.leaf * tile.units + j, unit))
        write(planes.lines.second, j, blank(), unit)
    tl.debug_barrier()


@triton.jit
def _start(records: Records, k: Block, wanted: Block, multiplier: Block) -> None:
    write(records.now, k, multiplier, wanted)
    write(records.best, k, multiplier, wanted)
    write(records.mean, k, blank(), wanted)
    write(records.square, k, blank(), wanted)


@triton.jit
def follow_activations(network: Network, nodes: Block, root: Roots, values: Values) -> None:
    """A relaxed activation's interval follows from its source's, since every one of them rises."""
    for n in range(nodes):
        kind, start, stop, first, _second = node(network, n)
        if (kind != AFFINE) & (kind != PRODUCT):
            shape = shape_of(network, n)
            for block in range(start, stop, BLOCK):
                v, inside = run(block, stop)
                _, unit = member(root.units, v, inside)
                low, high = interval(values, v - start + first, unit)
                write(values.lower, v, activate(kind, shape, low), unit)
                write(values.upper, v, activate(kind, shape, high), unit)
            tl.debug_barrier()


@triton.jit
def save(
    tile: Tile,
    root: Roots,
    planes: Planes,
    weight: Block,
    found: Found,
    for_search: Block,
    with_points: Block,
) -> None:
    """Dividing by the weight makes the anchor one more limit on a plain bound of the target."""
    lines = found.lines + tile.number * tile.units * (2 * LANES)
    limits = found.limits + tile.number * tile.slots * LANES
    for block in range(0, tile.size, BLOCK):
        v, inside = run(block, tile.size)
        j, unit = member(root.units, v, inside)
        write(lines, 2 * j, read(planes.lines.slope, j, unit), unit)
        write(lines, 2 * j + 1, read(planes.lines.second, j, unit), unit)
        k, slot = member(root.slots, v, inside)
        beta = read(planes.beta.now, k, slot)
        write(limits, k, tl.where(v == tile.anchor, -1.0, beta) / weight[None, :], slot)
        if for_search:
            tl.store(found.alpha + tile.row * tile.units + j, read(planes.alpha.now, j, unit), unit)
            tl.store(found.beta + tile.row * tile.slots + k, beta, slot)
        if with_points:
            point = read(planes.by_value.y, v, v < tile.inputs)
            tl.store(found.points + tile.row * tile.inputs + v, point, v < tile.inputs)
    tl.debug_barrier()


@triton.jit
def save_gains(
    tile: Tile, network: Network, nodes: Block, root: Roots, planes: Planes, found: Found
) -> None:
    """Each unit's coefficient times the gap to its line goes to its operands. Overwrites `y`."""
    gain = planes.by_value.y
    for block in range(0, tile.size, BLOCK):
        v, inside = run(block, tile.size)
        write(gain, v, blank(), inside)
    tl.debug_barrier()
    for done in range(nodes):
        kind, start, stop, first, second = node(network, nodes - 1 - done)
        if kind != AFFINE:
            shape = shape_of(network, nodes - 1 - done)
            for block in range(start, stop, BLOCK):
                out = outputs(root, block, stop, first - start, second - start)
                _hand_down_gain(planes, kind, shape, out)
    for block in range(0, tile.size, BLOCK):
        v, inside = run(block, tile.size)
        k, slot = member(root.slots, v, inside)
        tl.store(found.gain + tile.row * tile.slots + k, read(gain, v, slot), slot)


@triton.jit
def _hand_down_gain(planes: Planes, kind: Block, shape: Blocks, out: Outputs) -> None:
    values, lines = planes.by_value, planes.lines
    v, a, b, _, k, unit = out
    c = read(values.c, v, unit)
    low, high = interval(values, a, unit)
    if kind == PRODUCT:
        other_low, other_high = interval(values, b, unit)
        gain = tl.abs(c) * (high - low) * (other_high - other_low) * 0.125
        add(values.y, b, gain, unit)
        tl.debug_barrier()
    else:
        kink = clamp(tl.where(c > 0, shape[1], shape[0]), low, high)
        y = tl.where(kind == RECTIFIER, 0.0, tl.where(kind == S_CURVE, (low + high) * 0.5, kink))
        line = read(lines.slope, k, unit) * y + read(lines.offset, k, unit)
        gain = tl.abs(c * (activate(kind, shape, y) - line)) + read(values.y, v, unit)
    add(values.y, a, gain, unit)
    tl.debug_barrier()
