"""Before a device works on a network, it does a little of the work beside the CPU.

Each trial raises if the two differ. A device that only weakened bounds would still cost verdicts.
"""

from collections.abc import Sequence

import numpy as np
import torch

from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.arrays import on_host
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.rows import Leaves
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.domain import Domain, forward_together
from hybrid_verifier.trusted.forward import ForwardTask

_TRIAL = Effort(steps=2)
_ASCENTS_APART, _PASSES_APART = 0.02, 1e-3
"""Of the largest bound, and of an interval's width."""


@np.errstate(all="ignore")
def try_ascent(job: BoundJob, device: torch.device) -> None:
    """Half the rows may differ: where a gradient is near zero, rounding steers the steps."""
    rows = job.rows._replace(leaf=np.arange(len(job.rows.leaf)), goal=job.rows.goal + np.inf)
    leaves = Leaves._make(on_host(*job.leaves.take(job.rows.leaf)))
    job = job._replace(leaves=leaves, rows=rows)
    (found,), expected = on_host(climb(job, _TRIAL, device).estimate), ascend(job, _TRIAL).estimate
    near = abs(found - expected) <= _ASCENTS_APART * abs(expected).max()
    if np.isfinite(expected).all() and near.mean() < 0.5:
        raise ArithmeticError("its ascent is not the CPU's")


@np.errstate(all="ignore")
def try_forward(
    question: Question, plan: Sequence[ForwardTask], device: torch.device, deadline: Deadline
) -> None:
    ours, theirs, program = Domain(question), Domain(question), question.program
    ours.forward(plan, Heuristics(program), deadline)
    forward_together([theirs], plan, Heuristics(program), deadline, device)
    expected, found = np.array(ours.box[:2]), np.array(theirs.box[:2])
    apart = _PASSES_APART * np.nan_to_num(np.ptp(expected, axis=0), posinf=0)
    if not ((found == expected) | (abs(found - expected) <= apart + 1e-9 * abs(expected))).all():
        raise ArithmeticError("its forward pass is not the CPU's")
