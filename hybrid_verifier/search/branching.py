"""Which operand of each leaf to split. A rule scores them; the highest positive score wins."""

import math
from collections.abc import Callable

import numpy as np

from hybrid_verifier.arrays import Array, Floats, like, on_host
from hybrid_verifier.options import Branching
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import NO_SPLIT, LeafBatch

Rule = Callable[[LeafBatch, Array], Array]
"""From leaves and their operands' gains to scores, both `[leaves, operands]`."""

_PAPER_CANDIDATES = 5
_PAPER_BACKGROUNDS = 50


def by_gain(_: LeafBatch, gain: Array) -> Array:
    return gain


def make_rule(bounder: Bounder) -> Rule:
    context, cuts, deadline = bounder.context, bounder.cuts, bounder.engine.deadline
    problem, options = context.problem, context.options
    rng = np.random.default_rng(options.seed)
    if options.branching == Branching.GAIN:
        return by_gain
    if options.branching == Branching.SHAP_GAIN:
        size = context.shap_sizes[cuts.output]
        context.tally.attribute(cuts.output, size)
        weights = 1 + size / max(size.max(), np.finfo(np.float32).tiny)
        return lambda _, gain: gain * like(weights, gain)
    if options.branching == Branching.SHAP:
        from hybrid_verifier.search.explainer import shap_values

        backgrounds = problem.fast.lift(problem.fast.scatter(_PAPER_BACKGROUNDS, rng))
        values = shap_values(problem.question, backgrounds, options.seed, deadline)
        importance = np.abs(values[cuts.output])
        context.tally.attribute(cuts.output, importance)
    else:
        importance = rng.random(len(cuts.output))
    return _in_time_order(bounder, importance)


def _in_time_order(bounder: Bounder, importance: Floats) -> Rule:
    """The paper's rule: of the most important crossing units, the earliest that still crosses.

    Each is split at most once on the way to a leaf.
    """
    context, cuts, kept = bounder.context, bounder.cuts, bounder.layout.operands.members
    program, options, root = context.problem.question.program, context.options, context.state.root
    crossing = np.flatnonzero(cuts.crossing(root.box.lower[kept], root.box.upper[kept]))
    count = _PAPER_CANDIDATES
    if options.select_ratio:
        count = max(1, math.ceil(options.select_ratio * len(crossing)))
    selected = crossing[np.argsort(-importance[crossing], kind="stable")[:count]]
    steps = [program.locate(value)[0].step for value in cuts.output[selected]]
    order = np.argsort([math.inf if step is None else step for step in steps], kind="stable")
    priority = np.zeros(len(importance), np.float32)
    priority[selected[order]] = np.arange(len(selected), 0, -1)

    def rule(batch: LeafBatch, gain: Array) -> Array:
        later = priority < np.where(batch.last != NO_SPLIT, priority[batch.last], np.inf)[:, None]
        return like(priority * (later & cuts.crossing(*on_host(*bounder.intervals(batch)))), gain)

    return rule
