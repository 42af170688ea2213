"""Which slot of each leaf to split. A rule scores the slots; the highest positive score wins."""

import math
from collections.abc import Callable

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.program import Program
from hybrid_verifier.options import Branching, Options
from hybrid_verifier.search.attack import scattered
from hybrid_verifier.search.attributions import shap_terms
from hybrid_verifier.search.frontier import Batch
from hybrid_verifier.search.ledger import Ledger
from hybrid_verifier.search.splits import Operands

Rule = Callable[[Batch, Floats], Floats]
"""From leaves and their slots' gains to scores, both `[leaves, slots]`."""

_PAPER_CANDIDATES = 5
_PAPER_BACKGROUNDS = 50


def by_gain(_: Batch, gain: Floats) -> Floats:
    return gain


def make_rule(
    problem: Problem,
    operands: Operands,
    root: Batch,
    options: Options,
    deadline: Deadline,
    ledger: Ledger,
) -> Rule:
    rng = np.random.default_rng(options.seed)
    if options.branching == Branching.GAIN:
        return by_gain
    if options.branching == Branching.SHAP_GAIN:
        shares = (np.arange(LANES) + 0.5) / LANES
        terms = shap_terms(problem, scattered(problem, LANES, rng), shares, deadline)
        size = np.nan_to_num(np.abs(terms[operands.output]).mean(axis=1), posinf=0)
        ledger.attribute(operands.output, size)
        weights = 1 + size / max(size.max(), np.finfo(np.float32).tiny)
        return lambda _, gain: gain * weights
    if options.branching == Branching.SHAP:
        from hybrid_verifier.search.explainer import shap_values

        backgrounds = problem.fast.lift(scattered(problem, _PAPER_BACKGROUNDS, rng))
        values = shap_values(problem.question, backgrounds, options.seed, deadline)
        importance = np.abs(values[operands.output])
        ledger.attribute(operands.output, importance)
    else:
        importance = rng.random(len(operands.output))
    return _in_time_order(problem.question.program, importance, operands, root, options)


def _in_time_order(
    program: Program, importance: Floats, operands: Operands, root: Batch, options: Options
) -> Rule:
    """The paper's rule: of the most important crossing units, the earliest that still crosses.

    Each is split at most once on the way to a leaf.
    """
    crossing = np.flatnonzero(operands.crossing(root.lower[0], root.upper[0]))
    count = _PAPER_CANDIDATES
    if options.select_ratio:
        count = max(1, math.ceil(options.select_ratio * len(crossing)))
    selected = crossing[np.argsort(-importance[crossing], kind="stable")[:count]]
    steps = [program.locate(value)[0].step for value in operands.output[selected]]
    order = np.argsort([math.inf if step is None else step for step in steps], kind="stable")
    priority = np.zeros(len(importance), np.float32)
    priority[selected[order]] = np.arange(len(selected), 0, -1)

    def rule(batch: Batch, _: Floats) -> Floats:
        later = priority < np.where(batch.depth > 0, priority[batch.last], np.inf)[:, None]
        return priority * (later & operands.crossing(batch.lower, batch.upper))

    return rule
