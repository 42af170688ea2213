"""Moves rows into a tile before their ascent, and its findings out afterwards. Untrusted."""

from math import inf
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.lines import line_ends, line_gain, plane_gain
from hybrid_verifier.bounding.problem import Proposal
from hybrid_verifier.bounding.rows import UNCONSTRAINED, Leaves, Rows
from hybrid_verifier.bounding.sweeps import (
    AT,
    BEST,
    CEILING,
    ENDS,
    FLOOR,
    MEAN,
    NOW,
    OFFSET,
    OPERAND_FIELDS,
    SECOND,
    SECOND_AT,
    SLOPE,
    SQUARE,
    UNIT_FIELDS,
    Tile,
    operand_record,
    unit_record,
)
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import LANES, any_lane, skip, view, where
from hybrid_verifier.kernel.transposing import gather_run, scatter_run
from hybrid_verifier.trusted.curves import FLOAT32_TERMS
from hybrid_verifier.trusted.images import image
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.matrices import holds, within
from hybrid_verifier.trusted.packing import CURVE, PRODUCT, S_CURVE, PackedProgram, PackedRegion

GOAL, WEIGHT, CONSTRAINED, CONSTRAINT_VALUE = range(4)
ROW_FIELDS = 4


class Scratch(NamedTuple):
    """The arrays behind a `Tile`, a record for the rows, and each lane's row and leaf.

    `changed` marks the values whose intervals may differ from those of the tile before.
    """

    c: Floats
    y: Floats
    drive: Floats
    lower: Floats
    upper: Floats
    units: Floats
    operands: Floats
    rows: Floats
    limited: Flags
    changed: Flags
    row: Integers
    leaf: Integers

    @classmethod
    def of(cls, layout: Layout) -> "Scratch":
        size, units, operands = len(layout.slope), layout.units.members, layout.operands.members
        records = len(units) * UNIT_FIELDS, len(operands) * OPERAND_FIELDS, ROW_FIELDS
        flags, numbers = np.empty((2, size), bool), np.empty((2, LANES), np.int64)
        parts = lanes.parts(size, size, size, size, size, *records)
        return cls._make((*parts, flags[0], flags[1], numbers[0], numbers[1]))


@formula
def open_tile(
    program: PackedProgram, region: PackedRegion, box: Box, layout: Layout, scratch: Scratch
) -> Tile:
    """With the box's intervals in every lane, and no limits."""
    c, y, drive, lower, upper, units, operands = scratch[:7]
    records = view(units), view(operands), scratch.limited
    tile = Tile(view(c), view(y), view(drive), view(lower), view(upper), *records)
    for v in range(program.nodes[layout.nodes - 1].stop):
        tile.c[v], tile.y[v] = 0, region.center[v] if v < len(region.center) else 0
        if program.is_operand[v]:
            tile.lower[v], tile.upper[v] = box.lower[v], box.upper[v]
    scratch.limited[:], scratch.changed[:] = False, True
    return tile


@formula
def load_rows(program: PackedProgram, rows: Rows, scratch: Scratch) -> int:
    """Returns how many nodes the tile's sweeps must cover."""
    nodes = 1
    for lane, row in enumerate(scratch.row):
        scratch.rows[GOAL, lane], scratch.rows[WEIGHT, lane] = rows.goal[row], rows.weight[row]
        scratch.rows[CONSTRAINED, lane] = rows.constraint[row] != UNCONSTRAINED
        while program.nodes[nodes - 1].stop <= max(rows.target[row], rows.constraint[row]):
            nodes += 1
    return nodes


@formula
def load_operands(
    box: Box, layout: Layout, leaves: Leaves, rows: Rows, scratch: Scratch, tile: Tile
) -> None:
    count = len(layout.operands.members)
    gather_run(leaves.lower, scratch.leaf, 0, count, skip(tile.operands, FLOOR), OPERAND_FIELDS)
    gather_run(leaves.upper, scratch.leaf, 0, count, skip(tile.operands, CEILING), OPERAND_FIELDS)
    gather_run(leaves.beta, scratch.leaf, 0, count, skip(tile.operands, NOW), OPERAND_FIELDS)
    for v in layout.operands.members:
        operand = operand_record(tile, layout, v)
        low, high = operand[FLOOR], operand[CEILING]
        raised, lowered = low > box.lower[v], high < box.upper[v]
        tile.lower[v], tile.upper[v], tile.limited[v] = low, high, any_lane(raised | lowered)
        operand[NOW] = operand[BEST] = where(raised | lowered, operand[NOW], 0)
        operand[MEAN] = operand[SQUARE] = 0
        operand[FLOOR], operand[CEILING] = where(raised, low, -inf), where(lowered, high, inf)
    for lane, row in enumerate(scratch.row):
        # A limit on what is being bounded would only hand back that limit.
        for v in (rows.target[row], rows.constraint[row]):
            if v != UNCONSTRAINED and holds(layout.operands, v):
                record = scratch.operands[layout.operands.rank[v] * OPERAND_FIELDS :]
                record[NOW, lane] = record[BEST, lane] = 0
                record[FLOOR, lane], record[CEILING, lane] = -inf, inf


@routine
def load_units(
    program: PackedProgram, layout: Layout, alpha: Floats, scratch: Scratch, tile: Tile
) -> None:
    gather_run(alpha, scratch.leaf, 0, alpha.shape[1], skip(tile.units, NOW), UNIT_FIELDS)
    for n in range(layout.nodes):
        node, shape = program.nodes[n], program.shapes[n]
        for v in within(layout.units, node.start, node.stop):
            unit, a = unit_record(tile, layout, v), v - node.start + node.first
            low, high = tile.lower[a], tile.upper[a]
            unit[BEST], b = unit[NOW], v - node.start + node.second
            unit[AT], unit[SECOND_AT] = (low + high) * 0.5, (tile.lower[b] + tile.upper[b]) * 0.5
            unit[MEAN] = unit[SQUARE] = unit[SLOPE] = unit[OFFSET] = unit[SECOND] = 0
            if node.kind == PRODUCT or not scratch.changed[a]:
                continue
            if node.kind in (S_CURVE, CURVE):
                ends = line_ends(node.kind, shape, low, high)
                unit[ENDS], unit[ENDS + 1], unit[ENDS + 2], unit[ENDS + 3] = ends
            if program.is_operand[v]:
                scratch.changed[v] = True
                tile.lower[v], tile.upper[v] = image(node.kind, shape, low, high, FLOAT32_TERMS)


@formula
def save_multipliers(
    layout: Layout, rows: Rows, index: int, scratch: Scratch, tile: Tile, proposal: Proposal
) -> None:
    """Dividing by the weight makes the constraint one more limit on a plain bound of the target."""
    lines, beta = view(proposal.lines[index]), view(proposal.limits[index])
    for k in range(len(layout.units.members)):
        unit = skip(tile.units, k * UNIT_FIELDS)
        lines[2 * k], lines[2 * k + 1] = unit[SLOPE], unit[SECOND]
    share = 1 / view(scratch.rows)[WEIGHT]
    for k in range(len(layout.operands.members)):
        beta[k] = tile.operands[k * OPERAND_FIELDS + NOW] * share
    for lane, row in enumerate(scratch.row):
        if rows.constraint[row] != UNCONSTRAINED:
            operand = layout.operands.rank[rows.constraint[row]]
            proposal.limits[index, operand, lane] = -1 / scratch.rows[WEIGHT, lane]


@routine
def weigh_operands(program: PackedProgram, layout: Layout, tile: Tile) -> None:
    """Leaves the gains in `y`. A unit's goes to its operands, an activation's to its source."""
    gain = tile.y
    for v in within(layout.live, program.nodes[0].start, len(layout.slope)):
        gain[v] = 0
    for v in within(layout.operands, 0, program.nodes[0].start):
        gain[v] = 0
    for n in range(layout.nodes - 1, -1, -1):
        node, shape = program.nodes[n], program.shapes[n]
        for v in within(layout.units, node.start, node.stop):
            unit = unit_record(tile, layout, v)
            line = unit[SLOPE], unit[OFFSET], unit[SECOND]
            a, b = v - node.start + node.first, v - node.start + node.second
            low, high = tile.lower[a], tile.upper[a]
            if node.kind == PRODUCT:
                ends = low, high, tile.lower[b], tile.upper[b]
                half = plane_gain(tile.c[v], ends, line, unit[AT], unit[SECOND_AT])
                gain[a] += half
                gain[b] += half
            else:
                own = line_gain(node.kind, shape, tile.c[v], low, high, line, unit[AT])
                gain[a] += own + gain[v]


@formula
def save_for_search(layout: Layout, rows: Integers, tile: Tile, proposal: Proposal) -> None:
    units, operands = len(layout.units.members), len(layout.operands.members)
    for v in layout.operands.members:
        operand_record(tile, layout, v)[MEAN] = tile.y[v]
    scatter_run(proposal.alpha, rows, 0, units, skip(tile.units, NOW), UNIT_FIELDS)
    scatter_run(proposal.beta, rows, 0, operands, skip(tile.operands, NOW), OPERAND_FIELDS)
    scatter_run(proposal.gain, rows, 0, operands, skip(tile.operands, MEAN), OPERAND_FIELDS)
