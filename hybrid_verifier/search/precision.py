"""Whether rounding alone could undo a margin, so that no search can prove it. An estimate."""

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.gradient import differentiate, evaluate, every_value
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import view
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.trusted.matrices import Subset
from hybrid_verifier.trusted.packing import PackedProgram


class TooFine(Exception):
    """The claim may hold for the real-valued model, and cannot be proved for its rounded runs."""


@np.errstate(all="ignore")
def rounding_could_undo(problem: Problem, point: Floats) -> bool:
    """To first order, for the nearest rival at a `[1, inputs]` point of the fast problem."""
    question, program = problem.question, problem.question.program
    x = problem.fast.lift(point)[0]
    values, box = program.evaluate(x), Box.around(program, x, x)
    box.lower[:] = box.upper[:] = values
    propagate(problem.program, box, 0, len(program.nodes))
    margins = question.margins_of([int(question.rival_margins(values[program.outputs]).argmin())])
    margin = margins[values[margins].argmax()]
    y, c = lanes.empty(2, program.size)
    y[: program.inputs], c[:] = point.T, 0
    c[margin] = 1
    _gradient(problem.fast.program, every_value(program.size), 0, y, c)
    return not values[margin] > np.abs(c[:, 0]) @ box.allowance


@entry
def _gradient(program: PackedProgram, values: Subset, first: int, y: Floats, c: Floats) -> None:
    evaluate(program, values, first, view(y))
    differentiate(program, values, first, view(y), view(c))
