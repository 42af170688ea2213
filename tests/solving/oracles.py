"""What the solvers' tests measure against: plain interval arithmetic, and enumeration."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import linprog

from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import Ramp
from hybrid_verifier.network.program import Affine, Unary
from hybrid_verifier.options import Solver
from hybrid_verifier.solving.leaf import solve_leaf


@cache
def gurobi_refusal():
    try:
        import gurobipy

        gurobipy.Env(params={"OutputFlag": 0}).dispose()
    except Exception as error:
        return f"Gurobi is unusable: {error}"
    return ""


needs_gurobi = pytest.mark.skipif(bool(gurobi_refusal()), reason=gurobi_refusal())
MILP_SOLVERS = [Solver.SCIP, pytest.param(Solver.GUROBI, marks=needs_gurobi)]
SOLVERS = [*MILP_SOLVERS, Solver.Z3]


def matrix_of(node, size):
    matrix = np.zeros((node.width, size))
    for term in node.terms:
        weight = np.diag(term.weight) if term.weight.ndim == 1 else term.weight
        matrix[term.rows, term.sources] += weight
    return matrix


@np.errstate(all="ignore")
def intervals(question, box=None):
    """`[size]` lower and upper bounds, widened far beyond their rounding."""
    program = question.program
    lower, upper = np.zeros((2, program.size))
    ends = question.region.outer_box if box is None else box
    lower[: program.inputs], upper[: program.inputs] = (end.ravel() for end in ends)
    for node in program.nodes:
        if isinstance(node, Affine):
            matrix = matrix_of(node, program.size)
            ends = np.where(matrix == 0, 0, [matrix * lower, matrix * upper])
            low, high = ends.min(0).sum(1) + node.bias, ends.max(0).sum(1) + node.bias
            size = np.abs(ends).max(0).sum(1) + sum(np.abs(bias) for bias in node.biases)
        elif isinstance(node, Unary):
            low, high = (node.activation(end[node.run_from(node.source)]) for end in (lower, upper))
            size = np.maximum(-low, high) + (str(node.activation) not in ("relu", "tanh"))
        else:
            left, right = node.run_from(node.left), node.run_from(node.right)
            corners = [a[left] * b[right] for a in (lower, upper) for b in (lower, upper)]
            low, high, size = np.min(corners, 0), np.max(corners, 0), np.abs(corners).max(0)
        lower[node.values] = np.fmax(low - 1e-13 * size, -np.inf)
        upper[node.values] = np.fmin(high + 1e-13 * size, np.inf)
    return lower, upper


def solve(question, solver, bounds=None, rival=0, seconds=30, **options):
    lower, upper = intervals(question) if bounds is None else bounds
    deadline = Deadline.after(seconds)
    return solve_leaf(
        question, question.rivals[rival], lower, upper, solver=solver, deadline=deadline, **options
    )


def verdict(outcome):
    assert [outcome.trust, outcome.witness, outcome.reason].count(None) == 2
    return "verified" if outcome.trust else "falsified" if outcome.witness else outcome.reason


def minimum_margin(question, sides=256):
    """The least first margin, by one linear program for each feasible activation pattern.

    Frames have two features. An L2 ball is taken as the polygon of `sides` sides around it.
    """
    program, region = question.program, question.region
    count = {"inf": 0, "1": 4, "2": sides}[region.norm]
    angles = np.pi / 4 + 2 * np.pi * np.arange(count) / max(count, 1)
    normals = np.stack([np.cos(angles), np.sin(angles)], 1) * (2**0.5 if count == 4 else 1)
    planes = (
        np.kron(np.eye(program.steps), normals) / np.where(region.scale, region.scale, 1).ravel()
    )
    region_rows = np.column_stack([planes, -planes @ region.center.ravel() - region.eps])
    box = np.column_stack([end.ravel() for end in region.outer_box])
    one = np.eye(program.inputs + 1)[-1]

    def least(cost, rows):
        found = linprog(cost[:-1], rows[:, :-1], -rows[:, -1], bounds=box)
        return found.fun + cost[-1] if found.status == 0 else np.inf

    def walk(forms, rows):
        """`forms` gives each value so far in the inputs and 1, and `rows` must be at most zero."""
        if len(forms) == program.size:
            return least(forms[program.outputs.start], rows)
        node = next(node for node in program.nodes if node.values.stop > len(forms))
        if isinstance(node, Affine):
            added = matrix_of(node, len(forms)) @ forms + np.outer(node.bias, one)
            return walk(np.vstack([forms, added]), rows)
        y, f, best = forms[node.source + len(forms) - node.start], node.activation, np.inf
        low, high = y[-1] + np.sort(y[:-1, None] * box).sum(0)
        for a, b in pairwise([-64, *((f.left, f.right) if isinstance(f, Ramp) else (0,)), 64]):
            narrowed = np.vstack([rows, a * one - y, y - b * one])
            if a <= high and low <= b and (a < low <= high < b or least(one, narrowed) < np.inf):
                at_a, at_b = f(np.array([a, b], float))
                line = at_a * one + (y - a * one) * (at_b - at_a) / (b - a)
                best = min(best, walk(np.vstack([forms, line]), narrowed))
        return best

    return walk(np.eye(program.inputs, program.inputs + 1), region_rows)
