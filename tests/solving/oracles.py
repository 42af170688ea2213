"""What the solvers' tests measure against: interval arithmetic, enumeration and known traps."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import linprog

import tiny
from hybrid_encodings.leaf import Leaf
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import Ramp
from hybrid_verifier.network.program import Affine, Unary
from hybrid_verifier.options import Solver
from hybrid_verifier.question.question import with_margins
from hybrid_verifier.question.robustness import region_around, robustness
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
            valley = node.activation.valley
            inside = (lower < valley) & (valley < upper)
            low, high = np.minimum(low, high), np.maximum(low, high)
            if np.isfinite(valley):
                low = np.where(
                    inside[node.run_from(node.source)], node.activation(np.float64(valley)), low
                )
            size = np.maximum(-low, high) + (str(node.activation) not in ("relu", "tanh"))
        else:
            left, right = node.run_from(node.left), node.run_from(node.right)
            corners = [a[left] * b[right] for a in (lower, upper) for b in (lower, upper)]
            low, high, size = np.min(corners, 0), np.max(corners, 0), np.abs(corners).max(0)
        lower[node.values] = np.fmax(low - 1e-13 * size, -np.inf)
        upper[node.values] = np.fmin(high + 1e-13 * size, np.inf)
    return lower, upper


def solve(question, solver, bounds=None, rival=0, seconds=30, exactly=False, **options):
    lower, upper = intervals(question) if bounds is None else bounds
    deadline = Deadline.after(seconds)
    return solve_leaf(
        question,
        question.rivals[rival],
        lower,
        upper,
        solver=solver,
        deadline=deadline,
        exactly=exactly,
        **options,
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


def shifted(question, level):
    """The question of whether its one margin stays above `level`."""
    return replace(question, program=with_margins(question.program, [[1.0]], [-level]))


def line(w, b, out, bias, *, eps, u=0.0, steps=1, center=0.0, norm="inf"):
    """Is `out · h + bias` positive, where `h = relu(w x + u h + b)`?"""
    model = tiny.relu_network(w, u * np.eye(len(b)), b, [out], [bias])
    region = region_around(np.full((steps, model.features), center), eps, norm)
    return robustness(model, region, label=1)


def _needle(height):
    width = 2.0**-20
    knots = -0.375 + np.array([width, 0, -width])
    return line([[1]] * 3, knots, np.array([-1, 2, -1]) * height / width, 1, eps=1)


def _cancellation(eps):
    return line([[1]] * 3, [2, 1, 2], [2.0**60, -1, -(2.0**60)], 1.25, eps=eps)


def _disc(eps):
    return line([[3, 4]], [9], [1], -13, eps=eps, u=1, steps=2, norm=2)


TRAPS = {
    "needle": (_needle(1.5), "falsified"),
    "blunt needle": (line([[1]] * 3, [0.5, 0, -0.5], [-1, 2, -1], 0.75, eps=1), "verified"),
    "short needle": (_needle(0.75), "verified"),
    "tie": (line([[1]], [2], [1], -3, eps=0.5, u=1, steps=2), "falsified"),
    "near tie": (line([[1]], [2], [1], -3, eps=0.5 - 2.0**-50, u=1, steps=2), "verified"),
    "tie everywhere": (line([[1], [1]], [0, 0], [1, -1], 0, eps=1), "falsified"),
    "tie at a third": (line([[3], [-3]], [-1, 1], [1, 1], 0, eps=1), "precision"),
    "tie on a line": (line([[3, 7], [-3, -7]], [-1, 1], [1, 1], 0, eps=0.25), "falsified"),
    "tie from a third on": (line([[-3]], [1], [1], 0, eps=0.34), "falsified"),
    "no radius, safe": (line([[1]], [0], [1], 0, eps=0, center=1e-300, norm=2), "verified"),
    "no radius, tied": (line([[1]], [0], [1], -1, eps=0, center=1, norm=1), "falsified"),
    "tiny box, safe": (line([[1e12]], [0], [-1], 5, eps=1e-12, center=3e-12), "verified"),
    "tiny box, broken": (line([[1e12]], [0], [-1], 5, eps=3e-12, center=3e-12), "falsified"),
    "huge box, safe": (line([[1e-30]], [0], [-1], 1, eps=0.9e30), "verified"),
    "huge box, broken": (line([[1e-30]], [0], [-1], 1, eps=1.1e30), "falsified"),
    "growth, safe": (line([[1]], [1], [1], -1e14, eps=0.009, u=100, steps=8), "verified"),
    "growth, broken": (line([[1]], [1], [1], -1e14, eps=0.011, u=100, steps=8), "falsified"),
    "cancellation, safe": (_cancellation(0.125), "verified"),
    "cancellation, broken": (_cancellation(0.375), "falsified"),
    "overflow": (line([[1]], [0], [-1], 1, eps=1, u=1e100, steps=6, center=-0.5), "falsified"),
    "dead units": (line([[0], [1]], [0, -9], [5, 5], 1e-9, eps=1), "verified"),
    "a disc a frame, safe": (_disc(0.49), "verified"),
    "a disc a frame, broken": (_disc(0.51), "falsified"),
    "disc, all but touching": (line([[3, 4]], [9], [1], -4, eps=1 - 1e-9, norm=2), "verified"),
    "disc, touching at floats": (line([[3, 4]], [32], [1], -7, eps=5, norm=2), "falsified"),
    "disc, touching elsewhere": (line([[3, 4]], [9], [1], -4, eps=1, norm=2), "precision"),
}
"""Questions built to mislead a solver, and their answers, which follow from the numbers."""


@cache
def hard_leaf():
    """A leaf that no solver finishes in minutes: it is safe, with 200 unstable units."""
    question = shifted(tiny.question(0, eps=0.5, steps=10, features=8, units=20, classes=2), -1e5)
    return Leaf.of(question, question.rivals, *intervals(question))
