"""Made-up jobs like the search's, on which two ascents can be compared or timed."""

import numpy as np

from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.bounding.layout import Layout, plan
from hybrid_verifier.bounding.problem import BoundJob, Problem
from hybrid_verifier.bounding.root import whole
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.domain import BoundStep, Domain
from hybrid_verifier.trusted.intervals import Box

_SPLITS = 3
_SLACK = 0.04
"""On an exact interval many gradients are zero, and rounding then picks a full step's direction."""


def leaf_job(question: Question, count: int, seed: int = 0, constrained: bool = False) -> BoundJob:
    """A row for each of `count` random leaves: for a margin or, if `constrained`, an operand."""
    rng, problem = np.random.default_rng(seed), Problem(question)
    box = enclose([question], Method.LINEAR, Device.CPU)[0].copy()
    slack = rng.uniform(0.5, 1, (2, len(box.lower))) * _SLACK * (box.upper - box.lower)
    box.lower[:], box.upper[:] = box.lower - slack[0], box.upper + slack[1]
    margins = question.margins_of(range(len(question.rivals)))
    layout = plan(problem.program, box, margins, for_leaves=True)
    leaf, operands = np.arange(count), layout.operands.members
    leaves = whole(problem, box, layout).take(0 * leaf)
    leaves.alpha[:] = rng.uniform(size=leaves.alpha.shape)
    for operand in rng.integers(len(operands), size=(_SPLITS, count)):
        low, high = leaves.lower[leaf, operand], leaves.upper[leaf, operand]
        point, above = low + rng.uniform(0.3, 0.7, count) * (high - low), rng.random(count) < 0.5
        leaves.lower[leaf, operand] = np.where(above, point, low)
        leaves.upper[leaf, operand] = np.where(above, high, point)
        leaves.beta[leaf, operand] = np.where(above, 0.1, -0.1) * rng.integers(2, size=count)
    rows = Rows.of(rng.choice(margins, count), leaf=leaf)
    if constrained and len(inner := np.setdiff1d(operands, margins)):
        leaves.upper[leaf, layout.operands.rank[rows.target]] = 0
        sign, weight = rng.choice([-1.0, 1.0], count), rng.uniform(0.5, 2, count)
        rows = Rows.of(rng.choice(inner, count), sign, leaf, constraint=rows.target, weight=weight)
    return made_up_job(problem, box, layout, leaves, rows)


def made_up_job(problem: Problem, box: Box, layout: Layout, leaves: Leaves, rows: Rows) -> BoundJob:
    """Its step takes the box and the leaves on trust, and enters what it proves nowhere."""
    domain = Domain(problem.question)
    for own, given in zip(domain._box, box, strict=True):
        own[:] = given
    intervals = LeafIntervals(layout.operands.members, leaves.lower, leaves.upper)
    step = BoundStep(domain, np.arange(len(leaves.lower)), intervals, lambda _: None)
    return BoundJob(problem, domain.box, layout, leaves, rows, step)
