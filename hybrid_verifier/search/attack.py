"""A batched gradient attack. It only proposes candidates, which the witness gate then judges.

Each step moves part of the way to the point of the region that the averaged gradient favours most
(Frank–Wolfe). That needs no projection, so one loop serves every norm, with or without clipping.
"""

from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.gradient import differentiate, evaluate, every_value
from hybrid_verifier.bounding.minimiser import minimise
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import LANES, any_lane, full, gather, scatter, view, where
from hybrid_verifier.search.greedy import within_budget
from hybrid_verifier.trusted.matrices import Subset
from hybrid_verifier.trusted.packing import PackedProgram, PackedRegion

_MOMENTUM = 0.5
_FIRST_STRIDE, _LAST_STRIDE = 0.6, 0.03
_SECONDS_A_PRODUCT, _TIME_SHARE = 2e-9, 0.5
_WORTH_A_LAUNCH = 50_000
"""Multiplications by a tile that take a core longer than torch needs to launch one node's work."""


class Descent(NamedTuple):
    """Each row's lowest margin, `[rows]`, and where it was met, in the fast problem's terms."""

    margins: Floats
    points: Floats


def steps_in_time(problem: Problem, rows: int, wanted: int, deadline: Deadline) -> int:
    """A descent cannot be interrupted, so it takes only the steps that fit, at two sweeps each."""
    sweep = -(-rows // LANES) * float(problem.products_until[-1]) * _SECONDS_A_PRODUCT
    return int(min(wanted, max(0, (_TIME_SHARE * deadline.remaining / sweep - 1) / 2)))


def descend(
    problem: Problem, rivals: Integers, starts: Floats, steps: int, device: Any = None
) -> Descent:
    """Attacks rival `rivals[r]` from `starts[r]`. With no steps, only evaluates the starts.

    A torch `device` takes the steps if the model is wide enough. The margins are always the CPU's.
    """
    if steps and problem.question.region.budget is not None:
        on_hull = partial(_on_hull, device=device)
        return Descent(*within_budget(on_hull, problem, rivals, starts, steps))
    return _on_hull(problem, rivals, starts, steps, device)


def _on_hull(
    problem: Problem, rivals: Integers, starts: Floats, steps: int, device: Any
) -> Descent:
    program = problem.question.program
    counted = np.zeros((len(problem.question.rivals), program.nodes[-1].width), np.float32)
    for k, rival in enumerate(problem.question.rivals):
        counted[k, list(rival.margins)] = 1
    padded = np.minimum(np.arange(-(-len(rivals) // LANES) * LANES), len(rivals) - 1)
    fast, scratch = problem.fast, lanes.empty(5, program.size)
    strides = np.geomspace(_FIRST_STRIDE, _LAST_STRIDE, steps) if steps else np.zeros(0)
    products = len(padded) // LANES * problem.products_until[-1]
    if device and steps and products > _WORTH_A_LAUNCH * len(program.nodes):
        from hybrid_verifier.accelerated.attack import lowest_points

        starts = lowest_points(fast, counted[rivals], starts, strides, _MOMENTUM, device)
        strides = strides[:0]
    result = Descent(np.empty(len(padded), np.float32), np.array(starts, np.float32, order="C"))
    _descend(
        fast.program,
        fast.region,
        every_value(program.size),
        counted[rivals],
        padded,
        strides,
        scratch,
        result,
    )
    return Descent(result.margins[: len(rivals)], result.points)


@entry
def _descend(
    program: PackedProgram,
    region: PackedRegion,
    values: Subset,
    counted: Floats,
    rows: Integers,
    strides: Floats,
    scratch: Floats,
    result: Descent,
) -> None:
    y, c, gradient = view(scratch[0]), view(scratch[1]), view(scratch[2])
    corner, best_x = view(scratch[3]), view(scratch[4])
    inputs, margins = region.steps * region.features, program.nodes[-1]
    for first in range(0, len(rows), LANES):
        chosen, best = rows[first : first + LANES], full(y, inf)
        for i in range(inputs):
            y[i] = best_x[i] = corner[i] = gather(result.points, chosen, i)
            gradient[i] = 0
        for step in range(len(strides) + 1):
            evaluate(program, values, 0 * step, y)
            margin = full(y, -inf)
            for v in range(margins.start, margins.stop):
                counts = gather(counted, chosen, v - margins.start) > 0
                margin = where(counts & ~(y[v] <= margin), y[v], margin)
            if any_lane(margin < best):
                for i in range(inputs):
                    best_x[i] = where(margin < best, y[i], best_x[i])
                best = where(margin < best, margin, best)
            if step == len(strides):
                break
            for v in range(margins.stop):
                c[v] = gradient[v] * _MOMENTUM if v < inputs else full(c, 0)
            for v in range(margins.start, margins.stop):
                counts = gather(counted, chosen, v - margins.start) > 0
                c[v] = where(counts & (y[v] == margin), 1, 0)
            differentiate(program, values, 0 * step, y, c)
            for start in range(0, inputs, region.features):
                minimise(region, start, c, corner)
                for i in range(start, start + region.width):
                    gradient[i] = c[i]
                    y[i] += (corner[i] - y[i]) * strides[step]
        view(result.margins)[first // LANES] = best
        for i in range(inputs):
            scatter(result.points, chosen, i, best_x[i])
