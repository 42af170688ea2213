"""Sound intervals for every value of a question, with no splitting."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hybrid_verifier.arrays import Flags
from hybrid_verifier.bounding.costs import crown_seconds, forward_pays, has_gates, level_for
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import Level, forward_plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline, OutOfTimeError
from hybrid_verifier.limits import CROWN_VALUES
from hybrid_verifier.network.program import Program, Unary
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.intervals import Box

_PASSES = {
    Method.INTERVAL: [],
    Method.FORWARD: [],
    Method.LINEAR: [CrownPass(Effort(steps=0), everything=True)],
    Method.OPTIMISED: [
        CrownPass(Effort(steps=0), everything=True),
        CrownPass(Effort(steps=20, decay=0.88), everything=True),
    ],
}
_QUICK_CROWN = 0.5
"""Seconds for one pass, of which α-CROWN takes some twenty."""


def bound_forward(domain: Domain, level: Level, deadline: Deadline) -> None:
    """Narrows the domain's intervals by one forward pass, unless that overflows."""
    program = domain.question.program
    domain.forward(forward_plan(program, level), Heuristics(program), deadline)


def enclose(
    questions: Sequence[Question],
    method: Method,
    device: Device = Device.AUTO,
    deadline: Deadline = NEVER,
) -> list[Box]:
    """A box for each question. Questions on one unrolled network are bounded as one batch."""
    boxes, batches = [], defaultdict(list)
    for question in questions:
        domain, problem, program = Domain(question), Problem(question), question.program
        forward = method == Method.FORWARD or (method == Method.OPTIMISED and forward_pays(problem))
        if forward:
            bound_forward(domain, level_for(program, deadline.remaining, 2), deadline)
        domain.propagate()
        if _PASSES[method] and (not forward or _backward_adds(problem, deadline)):
            CROWN_VALUES.check(program.size, f"Unrolled to {program.size:,} values, the model")
            batches[program.nodes[-2], forward].append((problem, domain))
        boxes.append(domain.box)
    for (_, forward), batch in batches.items():
        engine = Engine(deadline, accelerator=accelerator_for(device, [pair[0] for pair in batch]))
        # What a forward pass has proved is an answer already.
        with suppress(*[OutOfTimeError] * forward):
            for how in _PASSES[method]:
                tighten(batch, how, engine)
    return boxes


def _backward_adds(problem: Problem, deadline: Deadline) -> bool:
    """After a forward pass, α-CROWN gains little on gates, and is run there only if it is quick."""
    program = problem.question.program
    worth = min(deadline.remaining, _QUICK_CROWN if has_gates(program) else math.inf)
    return program.size <= CROWN_VALUES.most and crown_seconds(problem) < worth


def crossing(program: Program, box: Box) -> Flags:
    """Marks, `[size]`, the activations whose operand's interval holds a kink, or zero if smooth."""
    marks = np.zeros(program.size, bool)
    for node in program.nodes:
        if isinstance(node, Unary):
            lower, upper = (side[node.run_from(node.source)] for side in (box.lower, box.upper))
            for kink in node.activation.kinks or (0,):
                marks[node.values] |= (lower < kink) & (kink < upper)
    return marks
