"""Intervals for every value over a whole region, found node by node in the program's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounds.engine import Engine
from hybrid_verifier.bounds.intervals import Box, propagate
from hybrid_verifier.bounds.layout import Layout, linear_piece, plan
from hybrid_verifier.bounds.problem import Effort, Job, Problem
from hybrid_verifier.bounds.rows import Leaves, Rows
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.matrices import within
from hybrid_verifier.kernel.packing import AFFINE, PRODUCT, RECTIFIER, S_CURVE, PackedProgram


@dataclass(frozen=True)
class Pass:
    """How one pass over the program tightens its values.

    With `everything` each affine value is tightened, and otherwise the operands of relaxed units.
    As in the `paper`, a ReLU's two lines are parallel, and margins follow from the logits' intervals.
    """

    effort: Effort
    paper: bool = False
    everything: bool = False


PAPER_PASS = Pass(Effort(steps=0), paper=True, everything=True)


def tighten(
    problems: Sequence[Problem], boxes: Sequence[Box], how: Pass, engine: Engine, first: int = 0
) -> None:
    """Narrows the boxes in place, from node `first` on. The problems share their network."""
    nodes = problems[0].program.nodes
    wanted = problems[0].program.is_operand
    for n, (kind, start, stop, *_) in enumerate(nodes[first:].tolist(), first):
        for problem, box in zip(problems, boxes, strict=True):
            propagate(problem.program, box, n, n + 1)
        if kind == AFFINE and how.everything and not (how.paper and n == len(nodes) - 1):
            targets = [np.arange(start, problem.program.nodes[n]["stop"]) for problem in problems]
        elif kind in (AFFINE, PRODUCT) and wanted[start:stop].any():
            targets = [
                _relaxed(p.program, box, start, stop)
                for p, box in zip(problems, boxes, strict=True)
            ]
        else:
            continue
        jobs = [
            root_job(problem, box, _both_sides(values), how.paper)
            for problem, box, values in zip(problems, boxes, targets, strict=True)
            if len(values)
        ]
        narrow(jobs, how.effort, engine)


def narrow(jobs: Sequence[Job], effort: Effort, engine: Engine) -> None:
    """Narrows each job's root box by what its rows prove."""
    for job, bounds in zip(jobs, engine.prove(jobs, effort), strict=True):
        _apply(job.box, job.rows, bounds)


def root_job(problem: Problem, box: Box, rows: Rows, parallel: bool = False) -> Job:
    layout = plan(problem.program, box, rows.target)
    return Job(problem, box, layout, whole(problem, box, layout, parallel), rows)


def whole(problem: Problem, box: Box, layout: Layout, parallel: bool = False) -> Leaves:
    """The box as a single leaf, with the usual lines to start from."""
    slots = layout.slots.members
    alpha = np.empty((1, len(layout.units.members)), np.float32)
    _first_lines(problem.program, box, layout, parallel, alpha[0])
    return Leaves(
        box.lower[slots][None], box.upper[slots][None], alpha, np.zeros((1, len(slots)), np.float32)
    )


def _both_sides(values: Integers) -> Rows:
    signs = np.ones(2 * len(values))
    signs[1::2] = -1
    return Rows.of(values.repeat(2), signs)


def _relaxed(program: PackedProgram, box: Box, start: int, stop: int) -> Integers:
    marks = np.zeros(stop - start, bool)
    _mark_relaxed(program, box, start, marks)
    return marks.nonzero()[0] + start


@entry
def _mark_relaxed(program: PackedProgram, box: Box, start: int, marks: np.ndarray) -> None:
    """Which values from `start` on are read by a unit that is not linear on their interval."""
    for n, node in enumerate(program.nodes):
        if node.kind == AFFINE:
            continue
        for source in (node.first, node.second):
            for v in range(
                max(source, start), min(source + node.stop - node.start, start + len(marks))
            ):
                marks[v - start] |= not linear_piece(
                    node.kind, program.shapes[n], box.lower[v], box.upper[v]
                )[0]


@entry
def _first_lines(
    program: PackedProgram, box: Box, layout: Layout, parallel: bool, alpha: Floats
) -> None:
    for node in program.nodes[: layout.nodes]:
        for v in within(layout.units, node.start, node.stop):
            low, high = (
                box.lower[v - node.start + node.first],
                box.upper[v - node.start + node.first],
            )
            choice = 0.5
            if node.kind == RECTIFIER:
                choice = high / (high - low) if parallel else 1.0 * (high > -low)
            elif node.kind == S_CURVE and parallel and low < 0 < high:
                choice = -low / (high - low)
            alpha[layout.units.rank[v]] = choice


@entry
def _apply(box: Box, rows: Rows, bounds: Floats) -> None:
    for v, sign, bound in zip(rows.target, rows.sign, bounds):  # noqa: B905
        if sign > 0 and bound > box.lower[v]:
            box.lower[v] = bound
        if sign < 0 and -bound < box.upper[v]:
            box.upper[v] = -bound
