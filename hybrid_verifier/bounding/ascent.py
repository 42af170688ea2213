"""The ascent on the CPU: every step for a tile of rows, while the tile is in cache. Untrusted."""

from math import inf, sqrt

import numpy as np

from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.rows import UNCONSTRAINED, Leaves, Rows
from hybrid_verifier.bounding.schedule import MEAN_DECAY, SQUARE_DECAY, WEIGHT_STRIDE, Effort
from hybrid_verifier.bounding.steps import weight_step
from hybrid_verifier.bounding.sweeps import (
    BEST,
    NOW,
    OPERAND_FIELDS,
    UNIT_FIELDS,
    StepSizes,
    Tile,
    backward,
    forward,
)
from hybrid_verifier.bounding.tiles import (
    CONSTRAINED,
    CONSTRAINT_VALUE,
    GOAL,
    ROW_FIELDS,
    WEIGHT,
    Scratch,
    load_operands,
    load_rows,
    load_units,
    save_for_search,
    save_multipliers,
)
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry, formula
from hybrid_verifier.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    View,
    any_lane,
    full,
    scatter,
    view,
    where,
)
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.packing import PackedProgram, PackedRegion, read_only


def ascend(job: BoundJob, effort: Effort) -> Proposal:
    fast, layout, count, tiles = job.problem.fast, job.layout, len(job.rows.leaf), job.rows.tiles
    units, operands = len(layout.units.members), len(layout.operands.members)
    size = len(job.box.lower)
    searched, inputs = count * effort.for_search, job.problem.question.program.inputs
    proposal = Proposal(
        estimate=np.empty(tiles * LANES, np.float32),
        lines=lanes.empty(tiles, units, 2),
        limits=lanes.empty(tiles, operands),
        alpha=np.empty((searched, units), np.float32),
        beta=np.empty((searched, operands), np.float32),
        gain=np.empty((searched, operands), np.float32),
        points=np.empty((count * effort.with_points, inputs), np.float32),
    )
    c, y, lower, upper, unit_records, operand_records, row_record = lanes.parts(
        size, size, size, size, units * UNIT_FIELDS, operands * OPERAND_FIELDS, ROW_FIELDS
    )
    limited, (row, leaf) = np.zeros(size, bool), np.empty((2, LANES), np.int64)
    scratch = Scratch(
        c, y, lower, upper, unit_records, operand_records, limited, row_record, row, leaf
    )
    lower_ends, upper_ends = (read_only(ends.view()) for ends in job.leaves[:2])
    leaves = Leaves(lower_ends, upper_ends, *job.leaves[2:])  # one type, so one compiled kernel
    _ascend(fast.program, fast.region, job.box, layout, leaves, job.rows, effort, scratch, proposal)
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
    scratch: Scratch,
    proposal: Proposal,
) -> None:
    c, y, lower, upper = view(scratch.c), view(scratch.y), view(scratch.lower), view(scratch.upper)
    tile = Tile(c, y, lower, upper, view(scratch.units), view(scratch.operands), scratch.limited)
    inputs = region.steps * region.features
    for v in range(program.nodes[layout.nodes - 1].stop):
        c[v], y[v] = 0, region.center[v] if v < inputs else 0
        if program.is_operand[v]:
            lower[v], upper[v] = box.lower[v], box.upper[v]
    for index in range(len(proposal.lines)):
        first, count = index * LANES, min(LANES, len(rows.leaf) - index * LANES)
        nodes = load_rows(program, rows, first, scratch)
        load_operands(box, layout, leaves, rows, scratch, tile)
        load_units(program, layout, leaves, scratch, tile)
        view(proposal.estimate)[index] = _climb(
            program, region, layout, nodes, rows, effort, scratch, tile
        )
        save_multipliers(layout, rows, index, scratch, tile, proposal)
        for i in range(inputs if effort.with_points else 0):
            scatter(proposal.points, first, count, i, y[i])
        if effort.for_search:
            save_for_search(program, layout, first, count, tile, proposal)


@formula
def _climb(
    program: PackedProgram,
    region: PackedRegion,
    layout: Layout,
    nodes: int,
    rows: Rows,
    effort: Effort,
    scratch: Scratch,
    tile: Tile,
) -> Lanes:
    """Leaves the tile at each row's best multipliers, and returns the bounds that they give."""
    row = view(scratch.rows)
    best, best_weight = full(row, -inf), row[WEIGHT]
    stride, pushed = full(row, WEIGHT_STRIDE), full(row, 0)
    step, rate, means, squares = 0, 1.0, 0.0, 0.0
    while True:
        _seed(layout, rows, scratch, tile)
        bound = backward(program, region, layout, nodes, tile) / row[WEIGHT]
        at_best = bound >= best
        best, best_weight = where(at_best, bound, best), where(at_best, row[WEIGHT], best_weight)
        if step > effort.steps:
            return bound
        if step == effort.steps or not any_lane(best <= row[GOAL]):
            if not any_lane(~at_best):
                return bound
            _return_to_best(tile.units, len(layout.units.members), UNIT_FIELDS, at_best)
            _return_to_best(tile.operands, len(layout.operands.members), OPERAND_FIELDS, at_best)
            row[WEIGHT], step = best_weight, effort.steps + 1
            continue
        means, squares = means * MEAN_DECAY + 1, squares * SQUARE_DECAY + 1
        size = full(row, rate * sqrt(squares) / means)
        newest = full(row, 0.5 if step else 1.0)
        sizes = StepSizes(size * effort.alpha_rate, size * effort.beta_rate, at_best, newest)
        forward(program, region, layout, nodes, tile, sizes)
        stride, pushed = _move_weight(rows, scratch, stride, pushed)
        step, rate = step + 1, rate * effort.decay


@formula
def _seed(layout: Layout, rows: Rows, scratch: Scratch, tile: Tile) -> None:
    for v in layout.live.members:
        tile.c[v] = 0
    for lane, row in enumerate(scratch.row):
        scratch.c[rows.target[row], lane] = rows.sign[row] * scratch.rows[WEIGHT, lane]
        if rows.constraint[row] != UNCONSTRAINED:
            scratch.c[rows.constraint[row], lane] += 1


@formula
def _move_weight(rows: Rows, scratch: Scratch, stride: Lanes, pushed: Lanes) -> tuple[Lanes, Lanes]:
    for lane, r in enumerate(scratch.row):
        scratch.rows[CONSTRAINT_VALUE, lane] = scratch.y[max(rows.constraint[r], 0), lane]
    row = view(scratch.rows)
    factor, stride, push = weight_step(row[CONSTRAINT_VALUE] > 0, stride, pushed)
    row[WEIGHT] *= where(row[CONSTRAINED] > 0, factor, 1)
    return stride, push


@formula
def _return_to_best(records: View, count: int, fields: int, at_best: Mask) -> None:
    for k in range(0, count * fields, fields):
        records[k + NOW] = where(at_best, records[k + NOW], records[k + BEST])
