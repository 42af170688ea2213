"""The ascent on the CPU: every step for a tile of rows, while the tile is in cache. Untrusted."""

from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounds.intervals import Box
from hybrid_verifier.bounds.layout import Layout
from hybrid_verifier.bounds.lines import curve_ends
from hybrid_verifier.bounds.problem import Effort, Job, Proposal
from hybrid_verifier.bounds.rows import NO_ANCHOR, Leaves, Multipliers, Rows
from hybrid_verifier.bounds.sweeps import *
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry, routine
from hybrid_verifier.kernel.curves import FLOAT32_TERMS, activate
from hybrid_verifier.kernel.lanes import LANES, Lanes, any_lane, full, view, where, gather, scatter
from hybrid_verifier.kernel.packing import S_CURVE, PackedProgram, PackedRegion

TUNE = np.array([1, 0.6, 0.3, 0.5, 0.5, 0.3, 0.6, 1, 0, 0], np.float32)
GOAL, WEIGHT, ANCHORED, SPARE = range(4)


class _Scratch(NamedTuple):
    c: Floats
    y: Floats
    lower: Floats
    upper: Floats
    units: Floats
    slots: Floats
    rows: Floats
    limited: Flags
    chosen: Any
    """`[2, LANES]`: each lane's row, and its leaf. Lanes past the last row repeat it."""


def ascend(job: Job, effort: Effort) -> Proposal:
    fast, layout, count = job.problem.fast, job.layout, len(job.rows.leaf)
    units, slots, size = len(layout.units.members), len(layout.slots.members), len(job.box.lower)
    kept, tiles = count if effort.for_search else 0, job.rows.tiles
    proposal = Proposal(
        estimate=np.empty(tiles * LANES, np.float32),
        multipliers=Multipliers(lanes.empty(tiles, units, 2), lanes.empty(tiles, slots)),
        alpha=np.empty((kept, units), np.float32),
        beta=np.empty((kept, slots), np.float32),
        gain=np.empty((kept, slots), np.float32),
        points=np.empty(
            (count * effort.with_points, job.problem.question.program.inputs), np.float32
        ),
    )
    records = lanes.empty(units * UNIT_FIELDS), lanes.empty(slots * SLOT_FIELDS), lanes.empty(4)
    scratch = _Scratch(
        *lanes.empty(4, size), *records, np.zeros(size, bool), np.empty((2, LANES), np.int64)
    )
    _ascend(
        fast.program,
        fast.region,
        job.box,
        layout,
        job.leaves,
        job.rows,
        effort,
        scratch,
        proposal,
        TUNE,
    )
    return proposal._replace(estimate=proposal.estimate[:count])


@entry
def _ascend(
    program: PackedProgram,
    region: PackedRegion,
    box: Box,
    layout: Layout,
    leaves: Leaves,
    rows: Rows,
    effort: Effort,
    scratch: _Scratch,
    proposal: Proposal,
    tune: Any,
) -> None:
    tile = Tile(
        view(scratch.c),
        view(scratch.y),
        view(scratch.lower),
        view(scratch.upper),
        view(scratch.units),
        view(scratch.slots),
        scratch.limited,
    )
    for v in range(program.nodes[layout.nodes - 1].stop):
        tile.c[v], tile.y[v], tile.lower[v], tile.upper[v] = 0, 0, box.lower[v], box.upper[v]
    for index in range(len(proposal.multipliers.lines)):
        _load_rows(rows, index * LANES, scratch)
        nodes = _last_node(program, rows, scratch) + 1
        _load_slots(box, layout, leaves, rows, scratch, tile)
        _load_units(program, layout, leaves, scratch, tile)
        bound = _climb(program, region, layout, nodes, rows, effort, scratch, tile, tune)
        view(proposal.estimate)[index] = bound
        _save_multipliers(layout, rows, index, scratch, tile, proposal.multipliers)
        count = min(LANES, len(rows.leaf) - index * LANES)
        if effort.with_points:
            for i in range(region.steps * region.features):
                scatter(proposal.points, index * LANES, count, i, tile.y[i])
        if effort.for_search:
            _save_for_search(program, layout, index * LANES, count, tile, proposal, tune)


@routine
def _load_rows(rows: Rows, first: int, scratch: _Scratch) -> None:
    for lane in range(LANES):
        row = min(first + lane, len(rows.leaf) - 1)
        scratch.chosen[0, lane], scratch.chosen[1, lane] = row, rows.leaf[row]
        scratch.rows[GOAL, lane], scratch.rows[WEIGHT, lane] = rows.goal[row], rows.weight[row]
        scratch.rows[ANCHORED, lane] = rows.anchor[row] != NO_ANCHOR


@routine
def _last_node(program: PackedProgram, rows: Rows, scratch: _Scratch) -> int:
    last = 0
    for row in scratch.chosen[0]:
        while program.nodes[last].stop <= max(rows.target[row], rows.anchor[row]):
            last += 1
    return last


@routine
def _load_slots(
    box: Box, layout: Layout, leaves: Leaves, rows: Rows, scratch: _Scratch, tile: Tile
) -> None:
    chosen = scratch.chosen[1]
    for k, v in enumerate(layout.slots.members):
        slot = slot_record(tile, layout, v)
        low, high = gather(leaves.lower, chosen, k), gather(leaves.upper, chosen, k)
        raised, lowered = low > box.lower[v], high < box.upper[v]
        tile.lower[v], tile.upper[v] = low, high
        tile.limited[v] = any_lane(raised | lowered)
        slot[NOW] = slot[BEST] = (
            gather(leaves.beta, chosen, k) if tile.limited[v] else full(slot, 0)
        )
        slot[MEAN] = slot[SQUARE] = 0
        slot[FLOOR], slot[CEILING] = where(raised, low, -inf), where(lowered, high, inf)
    for lane, row in enumerate(scratch.chosen[0]):
        # A limit on what is being bounded would only hand back that limit.
        for v in (rows.target[row], rows.anchor[row]):
            if v != NO_ANCHOR and holds(layout.slots, v):
                record = scratch.slots[layout.slots.rank[v] * SLOT_FIELDS :]
                record[NOW, lane] = record[BEST, lane] = 0
                record[FLOOR, lane], record[CEILING, lane] = -inf, inf


@routine
def _load_units(
    program: PackedProgram, layout: Layout, leaves: Leaves, scratch: _Scratch, tile: Tile
) -> None:
    for n in range(layout.nodes):
        node, shape = program.nodes[n], program.shapes[n]
        for v in within(layout.units, node.start, node.stop):
            unit, a = unit_record(tile, layout, v), v - node.start + node.first
            low, high = tile.lower[a], tile.upper[a]
            unit[NOW] = unit[BEST] = gather(leaves.alpha, scratch.chosen[1], layout.units.rank[v])
            unit[MEAN] = unit[SQUARE] = unit[SLOPE] = unit[SECOND] = unit[GAIN] = 0
            if node.kind == S_CURVE:
                unit[ENDS], unit[ENDS + 1], unit[ENDS + 2], unit[ENDS + 3] = curve_ends(
                    shape, low, high
                )
                tile.lower[v] = shape[1] + shape[0] * unit[ENDS]
                tile.upper[v] = shape[1] + shape[0] * unit[ENDS + 1]
            elif node.kind != PRODUCT and program.is_operand[v]:
                tile.lower[v] = activate(node.kind, shape, low, FLOAT32_TERMS)
                tile.upper[v] = activate(node.kind, shape, high, FLOAT32_TERMS)


@routine
def _climb(
    program: PackedProgram,
    region: PackedRegion,
    layout: Layout,
    nodes: int,
    rows: Rows,
    effort: Effort,
    scratch: _Scratch,
    tile: Tile,
    tune: Any,
) -> Lanes:
    """Leaves the tile at each row's best multipliers, and returns the bounds that they give."""
    by_row = view(scratch.rows)
    best, best_weight, anchored = full(by_row, -inf), by_row[WEIGHT], by_row[ANCHORED] > 0
    means = squares = 0.0
    rate, step, blends = 1.0, 0, 0.0
    stride, pushed = full(by_row, tune[4]), full(by_row, 0)
    while True:
        _seed(layout, rows, scratch, tile)
        bound = backward(program, region, layout, nodes, tile) / by_row[WEIGHT]
        at_best = bound >= best
        best, best_weight = where(at_best, bound, best), where(at_best, by_row[WEIGHT], best_weight)
        if step >= effort.steps or not any_lane(best <= by_row[GOAL]):
            if step > effort.steps or not any_lane(~at_best):
                return bound
            _return_to_best(tile.units, len(layout.units.members), UNIT_FIELDS, at_best)
            _return_to_best(tile.slots, len(layout.slots.members), SLOT_FIELDS, at_best)
            by_row[WEIGHT], step = best_weight, effort.steps + 1
            continue
        means, squares = means * tune[2] + 1, squares * tune[3] + 1
        size = full(by_row, rate * sqrt(squares) / means)
        blends = blends * (1 - tune[5]) + 1
        sizes = Step(size * effort.alpha_rate, size * effort.beta_rate, at_best, 1 / blends, tune)
        forward(program, region, layout, nodes, tile, sizes)
        if any_lane(anchored):
            for lane, row in enumerate(scratch.chosen[0]):
                scratch.rows[SPARE, lane] = scratch.y[max(rows.anchor[row], 0), lane]
            # Where the minimiser keeps the margin positive, the margin deserves more of the weight.
            push = where(by_row[SPARE] > 0, -1, 1)
            stride = where(push * pushed < 0, stride * tune[6], stride * tune[7])
            factor = where(push > 0, 1 + stride, 1 / (1 + stride))
            by_row[WEIGHT], pushed = by_row[WEIGHT] * where(anchored, factor, 1), push
        rate, step = rate * effort.decay, step + 1


@routine
def _seed(layout: Layout, rows: Rows, scratch: _Scratch, tile: Tile) -> None:
    for v in layout.live.members:
        tile.c[v] = 0
    for lane, row in enumerate(scratch.chosen[0]):
        scratch.c[rows.target[row], lane] = rows.sign[row] * scratch.rows[WEIGHT, lane]
        if rows.anchor[row] != NO_ANCHOR:
            scratch.c[rows.anchor[row], lane] += 1


@routine
def _return_to_best(records: Any, count: int, fields: int, at_best: Any) -> None:
    for k in range(0, count * fields, fields):
        records[k + NOW] = where(at_best, records[k + NOW], records[k + BEST])


@routine
def _save_multipliers(
    layout: Layout, rows: Rows, index: int, scratch: _Scratch, tile: Tile, multipliers: Multipliers
) -> None:
    """Dividing by the weight makes the anchor one more limit on a plain bound of the target."""
    lines, beta = view(multipliers.lines[index]), view(multipliers.beta[index])
    for k in range(len(layout.units.members)):
        unit = skip(tile.units, k * UNIT_FIELDS)
        lines[2 * k], lines[2 * k + 1] = unit[SLOPE], unit[SECOND]
    share = 1 / view(scratch.rows)[WEIGHT]
    for k in range(len(layout.slots.members)):
        beta[k] = tile.slots[k * SLOT_FIELDS + NOW] * share
    for lane, row in enumerate(scratch.chosen[0]):
        if rows.anchor[row] != NO_ANCHOR:
            slot = layout.slots.rank[rows.anchor[row]]
            multipliers.beta[index, slot, lane] = -1 / scratch.rows[WEIGHT, lane]


@routine
def _save_for_search(
    program: PackedProgram,
    layout: Layout,
    first: int,
    count: int,
    tile: Tile,
    proposal: Proposal,
    tune: Any,
) -> None:
    gain = tile.y
    for v in layout.live.members:
        gain[v] = 0
    for n in range(layout.nodes - 1, -1, -1):
        node, shape = program.nodes[n], program.shapes[n]
        for v in within(layout.units, node.start, node.stop):
            unit, c = unit_record(tile, layout, v), tile.c[v]
            a, b = v - node.start + node.first, v - node.start + node.second
            low, high = tile.lower[a], tile.upper[a]
            scatter(proposal.alpha, first, count, layout.units.rank[v], unit[NOW])
            y = clamp(unit[GAIN], low, high)
            if node.kind == PRODUCT:
                slack = abs(c) * (high - low) * (tile.upper[b] - tile.lower[b]) * 0.25
                gain[a] += slack * 0.5
                gain[b] += slack * 0.5
                continue
            at_mean = c * (
                activate(node.kind, shape, y, FLOAT32_TERMS) - unit[SLOPE] * y - unit[OFFSET]
            )
            if node.kind == RECTIFIER:
                slack = -c * unit[OFFSET]
            else:
                y = (low + high) * 0.5
                slack = c * (
                    activate(node.kind, shape, y, FLOAT32_TERMS) - unit[SLOPE] * y - unit[OFFSET]
                )
            slack = abs(slack) * (1 - tune[8]) + abs(at_mean) * tune[8]
            gain[a] += slack + (gain[v] if not holds(layout.slots, v) else full(gain, 0))
    for k, v in enumerate(layout.slots.members):
        scatter(proposal.gain, first, count, k, gain[v])
        scatter(proposal.beta, first, count, k, tile.slots[k * SLOT_FIELDS + NOW])
