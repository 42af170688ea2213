"""Sound intervals for every value of a question, by IBP, CROWN or α-CROWN, with no splitting."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hybrid_verifier.arrays import Flags
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.network.program import Program, Unary
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.intervals import Box

_PASSES = {
    Method.INTERVAL: [],
    Method.LINEAR: [CrownPass(Effort(steps=0), everything=True)],
    Method.OPTIMISED: [
        CrownPass(Effort(steps=0), everything=True),
        CrownPass(Effort(steps=20, decay=0.88), everything=True),
    ],
}


def enclose(
    questions: Sequence[Question],
    method: Method,
    device: Device = Device.AUTO,
    deadline: Deadline = NEVER,
) -> list[Box]:
    """A box for each question. Questions on one unrolled network are bounded as one batch."""
    boxes, batches = [], defaultdict(list)
    for question in questions:
        domain = Domain(question)
        domain.propagate()
        batches[question.program.nodes[-2]].append((Problem(question), domain))
        boxes.append(domain.box)
    for batch in batches.values():
        engine = Engine(deadline, accelerator=accelerator_for(device, [pair[0] for pair in batch]))
        for how in _PASSES[method]:
            tighten(batch, how, engine)
    return boxes


def crossing(program: Program, box: Box) -> Flags:
    """Marks, `[size]`, the activations whose operand's interval holds a kink, or zero if smooth."""
    marks = np.zeros(program.size, bool)
    for node in program.nodes:
        if isinstance(node, Unary):
            lower, upper = (side[node.run_from(node.source)] for side in (box.lower, box.upper))
            for kink in node.activation.kinks or (0,):
                marks[node.values] |= (lower < kink) & (kink < upper)
    return marks
