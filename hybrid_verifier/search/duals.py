"""Multipliers for a leaf on which the network is linear, from the duals of its linear program.

The ascent only approaches them. Here each round adds the bound's minimiser to a small LP that
picks the best multipliers for the points met so far, which works alike for every norm. On a smooth
leaf, chords stand in for the curves. The LP only proposes: its multipliers are checked as any are.
"""

import numpy as np

from hybrid_verifier.arrays import Floats, like, on_host
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.program import Program, Unary, evaluate_node
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import LeafBatch
from hybrid_verifier.trusted.intervals import Box

_ROUNDS = 400
_LEAST_MARGIN_SHARE = 1e-6
"""The margin keeps a share of the objective even where the limits alone leave no point."""


def close_by_duals(bounder: Bounder, leaf: LeafBatch) -> bool:
    """Whether a single leaf was closed."""
    from scipy.optimize import linprog

    problem, state = bounder.context.problem, bounder.context.state
    root, box, operands = (
        state.root.box,
        state.box_of(leaf.leaf[0]),
        bounder.layout.operands.members,
    )
    (lower,), (upper,) = on_host(*bounder.intervals(leaf))
    others = operands != leaf.margin[0]
    raised = np.flatnonzero(others & (lower > root.lower[operands]))
    lowered = np.flatnonzero(others & (upper < root.upper[operands]))
    limited = np.concatenate([raised, lowered])
    limit = np.concatenate([lower[raised], upper[lowered]])
    width = (root.upper - root.lower)[operands[limited]]
    weight = np.repeat([1.0, -1.0], [len(raised), len(lowered)]) / width
    shortfalls, unit = [], 0.0
    for _ in range(_ROUNDS):
        bounder.margins(leaf, Effort(steps=0))
        if bounder.close(leaf)[0]:
            return True
        x = problem.fast.lift(bounder.minimisers(leaf))[0]
        values = _on_pieces(problem.question.program, box, x)
        # The LP's tolerances are absolute, so margins count in units of the first one met.
        unit = unit or abs(values[leaf.margin[0]]) or 1.0
        shortfalls.append(
            [values[leaf.margin[0]] / unit, *(weight * (limit - values[operands[limited]]))]
        )
        if not np.isfinite(shortfalls[-1]).all() or shortfalls[-1] in shortfalls[:-1]:
            break
        # Maximise t, over shares that sum to one, with t ≤ shares · shortfall at every point.
        best = linprog(
            c=[-1, *np.zeros(len(limited) + 1)],
            A_ub=np.column_stack([np.ones(len(shortfalls)), -np.array(shortfalls)]),
            b_ub=np.zeros(len(shortfalls)),
            A_eq=[[0, *np.ones(len(limited) + 1)]],
            b_eq=[1],
            bounds=[(None, None), (_LEAST_MARGIN_SHARE, 1), *[(0, 1)] * len(limited)],
        )
        if not (best.success and best.x[0] > 0):
            break
        beta = np.bincount(limited, unit * weight * best.x[2:] / best.x[1], len(operands))
        leaf.beta[:] = like(beta.astype(np.float32), leaf.beta)
    return False


def _on_pieces(program: Program, box: Box, x: Floats) -> Floats:
    """Every value at `x`, with each activation replaced by its linear piece on the box."""
    values = np.zeros(program.size)
    values[: program.inputs] = x.ravel()
    for node in program.nodes:
        if isinstance(node, Unary):
            read = node.run_from(node.source)
            low, high = box.lower[read], box.upper[read]
            start, end = node.activation(low), node.activation(high)
            slope = np.divide(end - start, high - low, np.zeros(node.width), where=high > low)
            values[node.values] = start + slope * (values[read] - low)
        else:
            values[node.values] = evaluate_node(node, values)
    return values
