"""Intervals for every value over a whole region, found node by node in the program's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import Layout, linear_piece, plan
from hybrid_verifier.bounding.problem import Job, Problem
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.transcript import WHOLE_REGION
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.trusted.matrices import within
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, RECTIFIER, S_CURVE, PackedProgram

_RUNAWAY = 2.0**20
"""Through linear steps, plain intervals grow without end, and the rounding allowance with them."""


@dataclass(frozen=True)
class Pass:
    """How one pass over the program tightens its values.

    With `everything` each affine value is tightened, and otherwise the operands of relaxed units.
    As in the `paper`, a ReLU's two lines are parallel, and margins follow from logits' intervals.
    With a `horizon`, sweeps go back so many steps and no further.
    """

    effort: Effort
    everything: bool = False
    paper: bool = False
    horizon: int | None = None


PAPER_PASS = Pass(Effort(steps=0), everything=True, paper=True)

Bounded = tuple[Problem, Box]


def tighten(
    batch: Sequence[Bounded], how: Pass, engine: Engine, first: int = 0, branch: int = WHOLE_REGION
) -> None:
    """Narrows the boxes in place, from node `first` on. The problems share their network."""
    program = batch[0][0].program
    kinds, starts = program.nodes["kind"], program.nodes["start"]
    read = np.logical_or.reduceat(program.is_operand, starts)
    stops = (kinds == AFFINE) | (kinds == PRODUCT) & read
    for n in (first + np.flatnonzero(stops[first:])).tolist():
        engine.deadline.check()
        every = how.everything and kinds[n] == AFFINE and not (how.paper and n == len(kinds) - 1)
        jobs = []
        for problem, box in batch:
            propagate(problem.program, box, first, n + 1)
            node = problem.question.program.nodes[n]
            loose = np.full(node.width, every)
            _mark_loose(problem.program, box, n, loose)
            if len(values := loose.nonzero()[0] + node.start):
                far = problem.far_from(n, how.horizon) if how.horizon else None
                jobs.append(root_job(problem, box, values, 2, how.paper, branch, far))
        if engine.transcript:
            engine.transcript.propagated(branch, range(first, n + 1))
        narrow(jobs, how.effort, engine)
        first = n + 1


def narrow(jobs: Sequence[Job], effort: Effort, engine: Engine) -> None:
    """Narrows each job's box by what its rows prove."""
    for job, outcome in zip(jobs, engine.run(jobs, effort), strict=True):
        _apply(job.box, job.rows, outcome.proved)


def root_job(
    problem: Problem,
    box: Box,
    values: Integers,
    sides: int,
    paper: bool = False,
    branch: int = WHOLE_REGION,
    far: Flags | None = None,
) -> Job:
    """Rows for the lower bounds of `values` on the box, and with two `sides` the upper too."""
    rows = Rows.of(values.repeat(sides), known=box.lower[values].repeat(sides))
    if sides == 2:
        rows.sign[1::2], rows.known[1::2] = -1, -box.upper[values]
    layout = plan(problem.program, box, values, far=far)
    return Job(problem, box, layout, whole(problem, box, layout, paper), rows, np.array([branch]))


def whole(problem: Problem, box: Box, layout: Layout, paper: bool = False) -> Leaves:
    """The box as a single leaf, with the usual lines to start from."""
    slots = layout.slots.members[None]
    alpha = np.empty((1, len(layout.units.members)), np.float32)
    _first_lines(problem.program, box, layout, paper, alpha[0])
    return Leaves(box.lower[slots], box.upper[slots], alpha, np.zeros(slots.shape, np.float32))


@entry
def _mark_loose(program: PackedProgram, box: Box, n: int, marks: Flags) -> None:
    """Marks node `n`'s values that a unit reads and is not linear on, and those that run away."""
    start, stop = program.nodes[n].start, program.nodes[n].stop
    for v in range(start, stop):
        marks[v - start] |= box.upper[v] - box.lower[v] > _RUNAWAY and not program.is_operand[v]
    for later in range(n + 1, len(program.nodes)):
        node, shape = program.nodes[later], program.shapes[later]
        if node.kind != AFFINE:
            for source in (node.first, node.second):
                for v in range(max(source, start), min(source + node.stop - node.start, stop)):
                    marks[v - start] |= not linear_piece(
                        node.kind, shape, box.lower[v], box.upper[v]
                    )[0]


@entry
def _first_lines(
    program: PackedProgram, box: Box, layout: Layout, paper: bool, alpha: Floats
) -> None:
    for node in program.nodes[: layout.nodes]:
        for v in within(layout.units, node.start, node.stop):
            source = v - node.start + node.first
            low, high, choice = box.lower[source], box.upper[source], 0.5
            if node.kind == RECTIFIER:
                choice = high / (high - low) if paper else 1.0 * (high > -low)
            elif node.kind == S_CURVE and paper and low < 0 < high:
                # At zero, from where each line slides to its last tangent.
                choice = -low / (high - low)
            alpha[layout.units.rank[v]] = choice


@entry
def _apply(box: Box, rows: Rows, proved: Floats) -> None:
    for r in range(len(proved)):
        v = rows.target[r]
        if rows.sign[r] > 0 and proved[r] > box.lower[v]:
            box.lower[v] = proved[r]
        if rows.sign[r] < 0 and -proved[r] < box.upper[v]:
            box.upper[v] = -proved[r]
