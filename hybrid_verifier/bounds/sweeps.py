"""The two sweeps of one ascent step, over a tile of rows. Float32, and untrusted.

The backward sweep picks each unit's line and gives a linear bound. The forward sweep runs that
bound's minimiser through the same lines, which gives the gradient without any autograd.
"""

from math import sqrt
from typing import Any, NamedTuple

from hybrid_verifier.bounds.layout import Layout
from hybrid_verifier.bounds.lines import curve_line, product_plane, ramp_line, rectifier_line
from hybrid_verifier.kernel.balls import TINY, minimise
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.curves import clamp
from hybrid_verifier.kernel.lanes import Lanes, Mask, View, full, greater, lesser, skip, where
from hybrid_verifier.kernel.matrices import at, holds, pull_back, push_forward, within
from hybrid_verifier.kernel.packing import (
    AFFINE,
    PRODUCT,
    RAMP,
    RECTIFIER,
    PackedProgram,
    PackedRegion,
)

# Each multiplier has a record. All records start with its value, its best value and Adam's moments.
NOW, BEST, MEAN, SQUARE = range(4)
SLOPE, OFFSET, SECOND, GAIN, ENDS = range(4, 9)
UNIT_FIELDS = ENDS + 4
FLOOR, CEILING, SCALE = range(4, 7)
SLOT_FIELDS = 7

MEAN_DECAY, SQUARE_DECAY = 0.7, 0.95


class Tile(NamedTuple):
    """Views by value, then the records of units and of slots.

    `limited` marks the slots that some row of the tile holds tighter than the root does.
    """

    c: View
    y: View
    lower: View
    upper: View
    units: View
    slots: View
    limited: Any


class Step(NamedTuple):
    """Step sizes, with Adam's correction folded in, and the rows that are at their best so far."""

    alpha: Lanes
    beta: Lanes
    at_best: Mask
    blend: float
    tune: Any


@formula
def unit_record(tile: Tile, layout: Layout, v: int) -> View:
    return skip(tile.units, at(layout.units.rank, v) * UNIT_FIELDS)


@formula
def slot_record(tile: Tile, layout: Layout, v: int) -> View:
    return skip(tile.slots, at(layout.slots.rank, v) * SLOT_FIELDS)


@routine
def backward(
    program: PackedProgram, region: PackedRegion, layout: Layout, nodes: int, tile: Tile
) -> Lanes:
    """The bound on `c·values`. Leaves its minimiser in `y`, and every coefficient in `c`."""
    c, total = tile.c, full(tile.c, 0)
    for n in range(nodes - 1, -1, -1):
        node, shape = program.nodes[n], program.shapes[n]
        live = within(layout.live, node.start, node.stop)
        part = _apply_limits(layout, node.start, node.stop, tile)
        if node.kind == AFFINE:
            for v in live:
                part += c[v] * at(program.bias, v)
            terms = program.terms[node.first : node.second]
            pull_back(terms, program.weights, layout.live, layout.live, c)
        else:
            for v in live:
                a, b = v - node.start + node.first, v - node.start + node.second
                if holds(layout.units, v):
                    unit = unit_record(tile, layout, v)
                    _choose_line(node.kind, shape, c[v], a, b, unit, tile)
                    c[a] += c[v] * unit[SLOPE]
                    if node.kind == PRODUCT:
                        c[b] += c[v] * unit[SECOND]
                    part += c[v] * unit[OFFSET]
                else:
                    c[a] += c[v] * at(layout.slope, v)
                    part += c[v] * at(layout.offset, v)
        total += part
    total += _apply_limits(layout, 0, region.steps * region.features, tile)
    for step in range(region.steps):
        start = step * region.features
        if len(within(layout.live, start, start + region.width)):
            total += minimise(region, start, c, tile.y)
    return total


@formula
def _choose_line(kind: int, shape: Any, c: Lanes, a: int, b: int, unit: View, tile: Tile) -> None:
    low, high, alpha = tile.lower[a], tile.upper[a], unit[NOW]
    if kind == RECTIFIER:
        unit[SLOPE], unit[OFFSET], _ = rectifier_line(shape, c, low, high, alpha)
        return
    if kind == PRODUCT:
        line = product_plane(c, low, high, tile.lower[b], tile.upper[b], alpha)
    elif kind == RAMP:
        line = ramp_line(shape, c, low, high, alpha)
    else:
        ends = unit[ENDS], unit[ENDS + 1], unit[ENDS + 2], unit[ENDS + 3]
        line = curve_line(shape, c, low, high, alpha, ends)
    unit[SLOPE], unit[OFFSET], unit[SECOND] = line


@routine
def _apply_limits(layout: Layout, start: int, stop: int, tile: Tile) -> Lanes:
    """Subtracts `β·(v − limit)`, which the leaf keeps from being negative, for these values."""
    total, scale, scaled = full(tile.c, 0), full(tile.c, 0), False
    for v in within(layout.slots, start, stop):
        if not at(tile.limited, v):
            continue
        if not scaled:
            scale, scaled = _typical_size(tile.c, within(layout.live, start, stop)), True
        slot = slot_record(tile, layout, v)
        total += slot[NOW] * where(slot[NOW] > 0, tile.lower[v], tile.upper[v])
        tile.c[v] -= slot[NOW]
        slot[SCALE] = scale
    return total


@formula
def _typical_size(c: View, values: Any) -> Lanes:
    """Coefficients grow or shrink exponentially over the steps, and a step of β has to follow."""
    total = full(c, 0)
    for v in values:
        total += abs(c[v])
    return total * (1 / len(values))


@routine
def forward(
    program: PackedProgram, region: PackedRegion, layout: Layout, nodes: int, tile: Tile, step: Step
) -> None:
    """Runs the minimiser through the lines, and moves every multiplier up its gradient."""
    y = tile.y
    _move_limits(layout, 0, region.steps * region.features, tile, step)
    for n in range(nodes):
        node = program.nodes[n]
        live = within(layout.live, node.start, node.stop)
        if node.kind == AFFINE:
            for v in live:
                y[v] = at(program.bias, v)
            terms = program.terms[node.first : node.second]
            push_forward(terms, program.weights, layout.live, layout.live, y)
        else:
            for v in live:
                a, b = v - node.start + node.first, v - node.start + node.second
                if holds(layout.units, v):
                    _move_unit(
                        node.kind,
                        program.shapes[n],
                        v,
                        a,
                        b,
                        unit_record(tile, layout, v),
                        tile,
                        step,
                    )
                elif at(layout.slope, v):
                    y[v] = y[a] * at(layout.slope, v) + at(layout.offset, v)
                else:
                    y[v] = at(layout.offset, v)
        _move_limits(layout, node.start, node.stop, tile, step)


@formula
def _move_unit(
    kind: int, shape: Any, v: int, a: int, b: int, unit: View, tile: Tile, step: Step
) -> None:
    c, y, alpha = tile.c[v], tile.y[a], unit[NOW]
    low, high = tile.lower[a], tile.upper[a]
    value = unit[SLOPE] * y + unit[OFFSET]
    rate = step.alpha
    if kind == RECTIFIER:
        gradient = greater(c, 0) * y
    elif kind == PRODUCT:
        other, other_low, other_high = tile.y[b], tile.lower[b], tile.upper[b]
        value += unit[SECOND] * other
        along = (y - (low + high) * 0.5) * (other_high - other_low)
        gradient = c * along + abs(c) * (other - (other_low + other_high) * 0.5) * (high - low)
        rate = rate * step.tune[0]
    elif kind == RAMP:
        gradient = c * (y - unit[SECOND])
    else:
        gradient = abs(c) * (y - (low + alpha * (high - low)))
        rate = rate * step.tune[1]
    tile.y[v] = value
    unit[NOW] = clamp(alpha + rate * _adam(unit, gradient, step), 0, 1)
    unit[GAIN] += (y - unit[GAIN]) * step.blend


@routine
def _move_limits(layout: Layout, start: int, stop: int, tile: Tile, step: Step) -> None:
    for v in within(layout.slots, start, stop):
        if at(tile.limited, v):
            slot, y = slot_record(tile, layout, v), tile.y[v]
            beta, floor, ceiling = slot[NOW], slot[FLOOR], slot[CEILING]
            limit = where(beta > 0, tile.lower[v], tile.upper[v])
            gradient = where(beta == 0, clamp(y, floor, ceiling), limit) - y
            moved = beta + step.beta * slot[SCALE] * _adam(slot, gradient, step)
            # β may leave zero only towards a limit that is broken, and stops there on its way back.
            least = where((beta < 0) | ((beta == 0) & (y > ceiling)), moved, 0)
            most = where((beta > 0) | ((beta == 0) & (y < floor)), moved, 0)
            slot[NOW] = lesser(least, 0) + greater(most, 0)


@formula
def _adam(record: View, gradient: Lanes, step: Step) -> Lanes:
    """The direction of the next step. The value that it leaves is kept if it is the best."""
    record[BEST] = where(step.at_best, record[NOW], record[BEST])
    record[MEAN] = mean = record[MEAN] * step.tune[2] + gradient
    record[SQUARE] = square = record[SQUARE] * step.tune[3] + gradient * gradient
    return mean / sqrt(square + TINY)
