"""The ascent on the CPU: every step for a tile of rows, while the tile is in cache. Untrusted."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import BoundJob, Problem, Proposal
from hybrid_verifier.bounding.rows import UNCONSTRAINED, Leaves, Rows
from hybrid_verifier.bounding.schedule import MEAN_DECAY, SQUARE_DECAY, WEIGHT_STRIDE, Effort
from hybrid_verifier.bounding.sketch import NO_SKETCH, Sketch, least_on_frames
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
    least_on_inputs,
)
from hybrid_verifier.bounding.tiles import (
    CONSTRAINED,
    CONSTRAINT_VALUE,
    GOAL,
    WEIGHT,
    Scratch,
    load_operands,
    load_rows,
    load_units,
    open_tile,
    save_for_search,
    save_multipliers,
    weigh_operands,
)
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry, formula, routine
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
from hybrid_verifier.trusted.matrices import within
from hybrid_verifier.trusted.packing import PackedProgram, PackedRegion, read_only


class Relaxation(NamedTuple):
    """What an ascent maximises over. With a `sketch`, the last sweep may still be `confirmed`."""

    program: PackedProgram
    region: PackedRegion
    box: Box
    layout: Layout
    sketch: Sketch
    confirmed: bool

    @classmethod
    def of(cls, problem: Problem, box: Box, layout: Layout, effort: Effort) -> "Relaxation":
        sketch, fast = problem.sketch, problem.fast
        if effort.with_points or not (effort.rough or sketch.exactly):
            sketch = NO_SKETCH
        confirmed = effort.for_search and not sketch.exactly
        return cls(fast.program, fast.region, box, layout, sketch, confirmed)


def ascend(job: BoundJob, effort: Effort) -> Proposal:
    layout, count, tiles = job.layout, len(job.rows.leaf), job.rows.tiles
    units, operands = len(layout.units.members), len(layout.operands.members)
    searched, inputs = count * effort.for_search, job.problem.question.program.inputs
    lines, limits = lanes.parts(tiles * units * 2, tiles * operands)
    proposal = Proposal(
        estimate=np.empty(tiles * LANES, np.float32),
        lines=lines.reshape(tiles, units, 2, LANES),
        limits=limits.reshape(tiles, operands, LANES),
        alpha=np.empty((searched, units), np.float32),
        beta=np.empty((searched, operands), np.float32),
        gain=np.empty((searched, operands), np.float32),
        points=np.empty((count * effort.with_points, inputs), np.float32),
    )
    lower_ends, upper_ends = (read_only(ends.view()) for ends in job.leaves[:2])
    leaves = Leaves(lower_ends, upper_ends, *job.leaves[2:])  # one type, so one compiled kernel
    relaxation = Relaxation.of(job.problem, job.box, layout, effort)
    _ascend(relaxation, leaves, job.rows, effort, Scratch.of(layout), proposal)
    if not (relaxation.sketch.exactly or relaxation.confirmed):
        proposal.estimate[:] = np.inf
    return proposal._replace(estimate=proposal.estimate[:count])


@entry
def _ascend(
    relaxation: Relaxation,
    leaves: Leaves,
    rows: Rows,
    effort: Effort,
    scratch: Scratch,
    proposal: Proposal,
) -> None:
    program, region, box, layout = relaxation[:4]
    tile = open_tile(program, region, box, layout, scratch)
    for index in range(len(proposal.lines)):
        first, last = index * LANES, len(rows.leaf) - 1
        for lane in range(LANES):  # lanes past the last row repeat it
            scratch.row[lane] = min(first + lane, last)
            scratch.leaf[lane] = rows.leaf[scratch.row[lane]]
        load_operands(box, layout, leaves, rows, scratch, tile)
        load_units(program, layout, leaves.alpha, scratch, tile)
        view(proposal.estimate)[index] = climb(relaxation, rows, effort, scratch, tile)
        save_multipliers(layout, rows, index, scratch, tile, proposal)
        for i in range(program.nodes[0].start if effort.with_points else 0):
            scatter(proposal.points, scratch.row, i, tile.y[i])
        if effort.for_search:
            weigh_operands(program, layout, tile)
            save_for_search(layout, scratch.row, tile, proposal)


@routine
def climb(
    relaxation: Relaxation, rows: Rows, effort: Effort, scratch: Scratch, tile: Tile
) -> Lanes:
    """Leaves the tile at each row's best multipliers, and returns the bounds that they give."""
    program, region, _, layout, sketch, confirmed = relaxation
    nodes, row = load_rows(program, rows, scratch), view(scratch.rows)
    best, best_weight = full(row, -inf), row[WEIGHT]
    stride, pushed = full(row, WEIGHT_STRIDE), full(row, 0)
    step, rate, means, squares = 0, 1.0, 0.0, 0.0
    while True:
        sketched = len(sketch.terms) > 0 and not (confirmed and step > effort.steps)
        first = program.nodes[0].start if sketched else 0
        _seed(layout, first, rows, scratch, tile)
        bound = backward(program, layout, nodes, first, tile)
        if sketched:
            stop = program.nodes[nodes - 1].stop
            bound += least_on_frames(sketch, layout.live, stop, tile.c, tile.drive)
        else:
            bound += least_on_inputs(region, layout, tile)
        bound = bound / row[WEIGHT]
        at_best = bound >= best
        best, best_weight = where(at_best, bound, best), where(at_best, row[WEIGHT], best_weight)
        if step > effort.steps:
            return bound
        if step == effort.steps or not any_lane(best <= row[GOAL]):
            if not (confirmed or any_lane(~at_best)):
                return bound
            _return_to_best(tile.units, len(layout.units.members), UNIT_FIELDS, at_best)
            _return_to_best(tile.operands, len(layout.operands.members), OPERAND_FIELDS, at_best)
            row[WEIGHT], step = best_weight, effort.steps + 1
            continue
        means, squares = means * MEAN_DECAY + 1, squares * SQUARE_DECAY + 1
        size = full(row, rate * sqrt(squares) / means)
        newest = full(row, 0.5 if step else 1.0)
        sizes = StepSizes(size * effort.alpha_rate, size * effort.beta_rate, at_best, newest)
        forward(program, layout, nodes, first, tile, sizes)
        stride, pushed = _move_weight(rows, scratch, stride, pushed)
        step, rate = step + 1, rate * effort.decay


@formula
def _seed(layout: Layout, first: int, rows: Rows, scratch: Scratch, tile: Tile) -> None:
    for v in within(layout.live, first, len(scratch.limited)):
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
