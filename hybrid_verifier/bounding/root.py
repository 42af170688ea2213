"""CROWN and α-CROWN for the pre-activation bounds, node by node in the program's order."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import Layout, linear_piece, plan
from hybrid_verifier.bounding.problem import BoundJob, Problem
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.trusted.domain import BoundStep, Domain
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.matrices import within
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, RECTIFIER, S_CURVE, PackedProgram

_RUNAWAY = 2.0**20
"""Through linear steps, plain intervals grow without end, and the rounding allowance with them."""


@dataclass(frozen=True)
class CrownPass:
    """How one pass over the program tightens its values. With no steps of ascent it is plain CROWN.

    With `everything` each affine value is tightened, and otherwise the operands of relaxed units.
    Without `margins`, those follow from the logits' intervals. With `parallel`, a ReLU's two lines
    have one slope. With a `horizon`, sweeps go back so many steps and no further.
    """

    effort: Effort
    everything: bool = False
    margins: bool = True
    parallel: bool = False
    horizon: int | None = None


FAST_LIN = CrownPass(Effort(steps=0), everything=True, margins=False, parallel=True)


def tighten(
    problem: Problem, domain: Domain, how: CrownPass, engine: Engine, first: int = 0
) -> None:
    """Narrows the domain's intervals from node `first` on."""
    program = problem.program
    kinds = program.nodes["kind"]
    for n in tightened_nodes(program, first):
        engine.deadline.check()
        every = how.everything and kinds[n] == AFFINE and (how.margins or n < len(kinds) - 1)
        domain.propagate(first, n + 1)
        if len(values := loose_values(problem, box := domain.box, n, every)):
            far = problem.far_from(n, how.horizon) if how.horizon else None
            job = root_job(problem, box, values, 2, domain.bound(), how.parallel, far)
            engine.run(job, how.effort)
        first = n + 1


def tightened_nodes(program: PackedProgram, first: int = 0) -> list[int]:
    """From `first` on, the sums, and the products that a unit reads."""
    kinds, read = program.nodes["kind"], program.is_operand
    read = np.logical_or.reduceat(read, program.nodes["start"])
    stops = (kinds == AFFINE) | (kinds == PRODUCT) & read
    return list((first + np.flatnonzero(stops[first:])).tolist())


def loose_values(problem: Problem, box: Box, n: int, every: bool = False) -> Integers:
    node = problem.question.program.nodes[n]
    loose = np.full(node.width, every)
    _mark_loose(problem.program, box, n, loose)
    return loose.nonzero()[0] + node.start


def root_job(
    problem: Problem,
    box: Box,
    values: Integers,
    sides: int,
    step: BoundStep,
    parallel: bool = False,
    far: Flags | None = None,
) -> BoundJob:
    """Rows for the lower bounds of `values` on the box, and with two `sides` the upper too."""
    rows = Rows.of(values.repeat(sides), known=box.lower[values].repeat(sides))
    if sides == 2:
        rows.sign[1::2], rows.known[1::2] = -1, -box.upper[values]
    layout = plan(problem.program, box, values, far=far)
    return BoundJob(problem, box, layout, whole(problem, box, layout, parallel), rows, step)


def whole(problem: Problem, box: Box, layout: Layout, parallel: bool = False) -> Leaves:
    """The box as a single leaf, with CROWN's lines to start from."""
    kept = layout.operands.members[None]
    alpha = np.empty((1, len(layout.units.members)), np.float32)
    _first_lines(problem.program, box, layout, parallel, alpha[0])
    return Leaves(box.lower[kept], box.upper[kept], alpha, np.zeros(kept.shape, np.float32))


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
    program: PackedProgram, box: Box, layout: Layout, parallel: bool, alpha: Floats
) -> None:
    for node in program.nodes[: layout.nodes]:
        for v in within(layout.units, node.start, node.stop):
            source = v - node.start + node.first
            low, high, choice = box.lower[source], box.upper[source], 0.5
            if node.kind == RECTIFIER:
                choice = high / (high - low) if parallel else 1.0 * (high > -low)
            elif node.kind == S_CURVE and parallel and low < 0 < high:
                # At zero, from where each line slides to its last tangent.
                choice = -low / (high - low)
            alpha[layout.units.rank[v]] = choice
