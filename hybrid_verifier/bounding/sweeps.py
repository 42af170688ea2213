"""The two sweeps of one ascent step, over a tile of rows. Float32, and untrusted.

The backward sweep is CROWN, with α-CROWN's lines and β-CROWN's multipliers for the splits. The
forward sweep runs that bound's minimiser through the same lines, which gives the gradient
without any autograd.
"""

from typing import NamedTuple

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.lines import product_plane, rectifier_line, unary_line
from hybrid_verifier.bounding.minimiser import minimise
from hybrid_verifier.bounding.schedule import CURVE_RATE
from hybrid_verifier.bounding.steps import (
    adam,
    beta_gradient,
    line_gradient,
    move_beta,
    plane_gradient,
)
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, Mask, View, full, skip, where
from hybrid_verifier.trusted.curves import clamp
from hybrid_verifier.trusted.matrices import at, holds, pull_back, push_forward, within
from hybrid_verifier.trusted.packing import (
    AFFINE,
    PRODUCT,
    RECTIFIER,
    S_CURVE,
    PackedProgram,
    PackedRegion,
)

# Each multiplier has a record, which starts with its value, its best value and Adam's moments.
NOW, BEST, MEAN, SQUARE = range(4)
SLOPE, OFFSET, SECOND, ENDS = range(4, 8)
AT, SECOND_AT, UNIT_FIELDS = range(ENDS + 4, ENDS + 7)
"""`AT` and `SECOND_AT` are running means of the operands at the minimisers."""
FLOOR, CEILING, SCALE = range(4, 7)
OPERAND_FIELDS = 7


class Tile(NamedTuple):
    """Coefficients, values and intervals by value, then the records of units and of operands.

    `drive` is what sketched frames add to each value. `limited` marks the operands that some row of
    the tile holds tighter than the root does.
    """

    c: View
    y: View
    drive: View
    lower: View
    upper: View
    units: View
    operands: View
    limited: Flags


class StepSizes(NamedTuple):
    """Step sizes, with Adam's correction folded in, the rows that are at their best so far, and the
    weight of this step in running means."""

    alpha: Lanes
    beta: Lanes
    at_best: Mask
    newest: Lanes


@formula
def unit_record(tile: Tile, layout: Layout, v: int) -> View:
    return skip(tile.units, at(layout.units.rank, v) * UNIT_FIELDS)


@formula
def operand_record(tile: Tile, layout: Layout, v: int) -> View:
    return skip(tile.operands, at(layout.operands.rank, v) * OPERAND_FIELDS)


@routine
def backward(program: PackedProgram, layout: Layout, nodes: int, first: int, tile: Tile) -> Lanes:
    """The bound on `c·values`, but for the inputs' part. Leaves the coefficients in `c`.

    Terms that read values before `first` are left out.
    """
    c, total = tile.c, full(tile.c, 0)
    for n in range(nodes - 1, -1, -1):
        node, shape = program.nodes[n], program.shapes[n]
        live = within(layout.live, node.start, node.stop)
        part = _apply_limits(layout, node.start, node.stop, tile)
        if node.kind == AFFINE:
            for v in live:
                part += c[v] * at(program.bias, v) - abs(c[v]) * at(layout.allowance, v)
            for k in range(node.first, node.second):
                if program.terms[k].source >= first:
                    pull_back(
                        program.terms[k : k + 1], program.weights, layout.live, layout.live, c
                    )
        else:
            for v in live:
                a, b = v - node.start + node.first, v - node.start + node.second
                part -= abs(c[v]) * at(layout.allowance, v)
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
    return total


@routine
def least_on_inputs(region: PackedRegion, layout: Layout, tile: Tile) -> Lanes:
    """The inputs' part of the bound. Leaves its minimiser in `y`."""
    inputs = region.steps * region.features
    total = _apply_limits(layout, 0, inputs, tile)
    for start in range(0, inputs, region.features):
        if len(within(layout.live, start, start + region.width)):
            total += minimise(region, start, tile.c, tile.y)
    return total


@formula
def _choose_line(
    kind: int, shape: Floats, c: Lanes, a: int, b: int, unit: View, tile: Tile
) -> None:
    low, high, alpha = tile.lower[a], tile.upper[a], unit[NOW]
    if kind == RECTIFIER:
        unit[SLOPE], unit[OFFSET] = rectifier_line(shape, c, low, high, alpha)
        return
    if kind == PRODUCT:
        line = product_plane(c, low, high, tile.lower[b], tile.upper[b], alpha)
    else:
        ends = unit[ENDS], unit[ENDS + 1], unit[ENDS + 2], unit[ENDS + 3]
        line = unary_line(kind, shape, c, low, high, alpha, ends)
    unit[SLOPE], unit[OFFSET], unit[SECOND] = line


@formula
def _apply_limits(layout: Layout, start: int, stop: int, tile: Tile) -> Lanes:
    """Subtracts `β·(v − limit)`, which the leaf keeps from being negative, for these values."""
    total, scale, scaled = full(tile.c, 0), full(tile.c, 0), False
    for v in within(layout.operands, start, stop):
        if not at(tile.limited, v):
            continue
        if not scaled:
            scale, scaled = _typical_size(tile.c, within(layout.live, start, stop)), True
        operand = operand_record(tile, layout, v)
        total += operand[NOW] * where(operand[NOW] > 0, tile.lower[v], tile.upper[v])
        tile.c[v] -= operand[NOW]
        operand[SCALE] = scale
    return total


@formula
def _typical_size(c: View, values: Integers) -> Lanes:
    """Coefficients grow or shrink exponentially over the steps, and a step of β has to follow."""
    total = full(c, 0)
    for v in values:
        total += abs(c[v])
    return total * (1 / len(values))


@routine
def forward(
    program: PackedProgram, layout: Layout, nodes: int, first: int, tile: Tile, step: StepSizes
) -> None:
    """Runs the minimiser through the lines, and moves every multiplier up its gradient."""
    y = tile.y
    _move_limits(layout, 0, program.nodes[0].start, tile, step)
    for n in range(nodes):
        node = program.nodes[n]
        live = within(layout.live, node.start, node.stop)
        if node.kind == AFFINE:
            for v in live:
                allowance = at(layout.allowance, v)
                y[v] = where(tile.c[v] > 0, -allowance, allowance) + at(program.bias, v)
            for k in range(node.first, node.second):
                terms = program.terms[k : k + 1]
                if terms[0].source >= first:
                    push_forward(terms, program.weights, layout.live, layout.live, y, y)
                else:
                    for v in within(layout.live, terms[0].row, terms[0].row + terms[0].rows):
                        y[v] += tile.drive[v]
        else:
            for v in live:
                a, b = v - node.start + node.first, v - node.start + node.second
                if holds(layout.units, v):
                    _move_unit(node.kind, v, a, b, unit_record(tile, layout, v), tile, step)
                else:
                    y[v] = y[a] * at(layout.slope, v) + at(layout.offset, v)
        _move_limits(layout, node.start, node.stop, tile, step)


@formula
def _move_unit(kind: int, v: int, a: int, b: int, unit: View, tile: Tile, step: StepSizes) -> None:
    c, y, alpha, rate = tile.c[v], tile.y[a], unit[NOW], step.alpha
    low, high = tile.lower[a], tile.upper[a]
    tile.y[v] = unit[SLOPE] * y + unit[OFFSET]
    unit[AT] += step.newest * (y - unit[AT])
    if kind == PRODUCT:
        unit[SECOND_AT] += step.newest * (tile.y[b] - unit[SECOND_AT])
        tile.y[v] += unit[SECOND] * tile.y[b]
        gradient = plane_gradient(c, y, low, high, tile.y[b], tile.lower[b], tile.upper[b])
    else:
        gradient = line_gradient(kind, c, y, low, high, alpha, unit[SECOND])
        rate = rate * CURVE_RATE if kind == S_CURVE else rate
    unit[NOW] = clamp(alpha + rate * _adam(unit, gradient, step.at_best), 0, 1)


@formula
def _move_limits(layout: Layout, start: int, stop: int, tile: Tile, step: StepSizes) -> None:
    for v in within(layout.operands, start, stop):
        if at(tile.limited, v):
            operand, y = operand_record(tile, layout, v), tile.y[v]
            beta, floor, ceiling = operand[NOW], operand[FLOOR], operand[CEILING]
            gradient = beta_gradient(beta, y, tile.lower[v], tile.upper[v], floor, ceiling)
            change = step.beta * operand[SCALE] * _adam(operand, gradient, step.at_best)
            operand[NOW] = move_beta(beta, change, y, floor, ceiling)


@formula
def _adam(record: View, gradient: Lanes, at_best: Mask) -> Lanes:
    """The direction of the next step. The value that it leaves is kept if it is the best."""
    record[BEST] = where(at_best, record[NOW], record[BEST])
    record[MEAN], record[SQUARE], direction = adam(record[MEAN], record[SQUARE], gradient)
    return direction
