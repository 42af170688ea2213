"""With the inputs pinned, each encoding must give the network's own values."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import z3

import tiny
from hybrid_encodings.backends import scip
from hybrid_encodings.big_m import encode
from hybrid_encodings.enclosure import refine
from hybrid_encodings.input_sets import input_encoding, support
from hybrid_encodings.leaf import Leaf
from hybrid_encodings.smt import script
from hybrid_encodings.task import SolverStatus, SolverTask
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network.program import Unary
from hybrid_verifier.options import Solver
from hybrid_verifier.question.replay import replay
from solving.oracles import intervals, needs_gurobi, shifted


def leaf_of(question):
    return Leaf.of(question, question.rivals, *intervals(question))


def always_violated(kind, norm="inf", **shape):
    eps = 2.5 if kind == "hard_sigmoid" else 0.8
    question = shifted(tiny.question(3, kind, eps, norm, steps=2, classes=2, **shape), 100)
    return question, tiny.sample(question.region, 4)[::2]


def solve_pinned(backend, leaf, x, sign):
    """The values at which the MILP's margin is least or, with `sign` −1, greatest."""
    encoding = encode(leaf)
    milp = encoding.milp
    for form, entry in zip(encoding.values, x.ravel(), strict=False):
        milp.require(form, entry, entry)
    level = milp.between(-1000, 1000)
    milp.require(encoding.values[-1] * sign + 100 * sign - level, 0, 0)
    milp.objective = int(level.columns[0])
    module = pytest.importorskip(f"hybrid_encodings.backends.{backend}")
    result = module._optimise(encoding, SolverTask(backend, leaf, thorough=True))
    assert result.status == SolverStatus.FOUND
    return result.points[0]


@pytest.mark.parametrize("backend", [Solver.SCIP, pytest.param(Solver.GUROBI, marks=needs_gurobi)])
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("kind", tiny.PIECEWISE)
def test_the_milp_is_the_network(kind, norm, backend):
    question, points = always_violated(kind, norm)
    for x, sign in zip(points, (1, -1), strict=True):
        found = solve_pinned(backend, leaf_of(question), x, sign)
        np.testing.assert_allclose(found, question.program.evaluate(x), atol=1e-4)


@pytest.mark.parametrize("kind", tiny.PIECEWISE)
def test_the_script_is_the_network_exactly(kind):
    question, (x, _) = always_violated(kind)
    written = script(leaf_of(question))
    (values,) = replay(question.program, x)
    equal = [z3.Real(n) == z3.RealVal(str(v)) for n, v in zip(written.names, values, strict=True)]
    solver = z3.Solver()
    solver.from_string(written.text)
    solver.add(equal[: x.size])
    assert solver.check() == z3.sat
    assert solver.check(z3.Not(z3.And(equal))) == z3.unsat


@pytest.mark.parametrize("kind", tiny.SMOOTH)
def test_a_refined_enclosure_still_holds_the_network(kind):
    question, (x, other) = always_violated(kind, units=2)
    leaf, true = leaf_of(question), question.program.evaluate(x)
    for point in (x, other):
        leaf = refine(leaf, solve_pinned(Solver.SCIP, leaf, point, 1), 0.0)
    encoding = encode(leaf)
    for form, value in zip(encoding.values, true, strict=True):
        encoding.milp.require(form, value - 1e-6, value + 1e-6)
    assert encoding.milp.binaries
    assert scip._optimise(encoding, SolverTask(Solver.SCIP, leaf)).status == SolverStatus.FOUND
    written, solver = script(leaf), z3.Solver()
    solver.from_string(written.text)
    for name, value in zip(written.names, true.tolist(), strict=True):
        solver.add(z3.Abs(z3.Real(name) - z3.RealVal(str(Fraction(value)))) <= 2.0**-30)
    assert solver.check() == z3.sat


def test_an_unknown_node_is_an_error():
    question = tiny.question(0)
    first, *rest = question.program.nodes
    program = replace(question.program, nodes=(SimpleNamespace(**vars(first)), *rest))
    with pytest.raises(UnsupportedModelError, match="No solver can encode"):
        Leaf.of(replace(question, program=program), question.rivals, *intervals(question))


def test_only_unstable_units_get_binaries():
    leaf = leaf_of(tiny.question(0, eps=0.3, units=6, classes=2))
    sources = np.r_[*(n.run_from(n.source) for n in leaf.program.nodes if isinstance(n, Unary))]
    unstable = ((leaf.lower[sources] < 0) & (leaf.upper[sources] > 0)).sum()
    assert 0 < len(encode(leaf).milp.binaries) == unstable < len(sources)


def test_an_uncut_l2_frame_shrinks_to_the_units_that_read_it():
    def cone_sizes(clip):
        question = tiny.question(0, eps=0.9, norm=2, clip=clip, features=40)
        return [len(cone) for cone in encode(leaf_of(question)).milp.cones]

    assert cone_sizes(None) == [3] * 3
    assert cone_sizes((-1, 1)) == [40] * 3


def test_the_reduction_answers_for_its_rounding():
    question = tiny.question(0, eps=1.0, norm=2, steps=1, features=12)
    reduced = input_encoding(leaf_of(question)).reduction(0)
    exact = np.vectorize(Fraction, otypes=[object])
    weight, basis = exact(question.program.nodes[0].terms[0].weight), exact(reduced.basis)
    for row, leftover in zip(weight, map(Fraction, reduced.leftover), strict=True):
        # Over the two balls, the row's extremes are the lengths of these two vectors.
        full, seen = row @ row, (row @ basis) @ (row @ basis)
        assert full <= seen + 2 * leftover
        assert 0 < leftover < 1e-10
        assert seen <= full * (1 + 1e-10)


def test_a_tangent_never_cuts_the_ball():
    assert support(np.array([3.0, -4.0])) == 5
    for direction in np.random.default_rng(0).integers(-(2**26), 2**26, (20, 5)):
        square = sum(int(entry) ** 2 for entry in direction)
        assert square <= support(direction) ** 2 < square + 1
