"""Verdicts on leaves, against networks whose answers are known and against enumeration."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.network.activations import ELU, GELU, GELU_TANH, SILU, SOFTPLUS, Elu, Ramp
from hybrid_verifier.network.layers import Dense, LayeredNetwork
from hybrid_verifier.options import Solver
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.answer import Reason, Stage, Trust
from solving.oracles import (
    MILP_SOLVERS,
    SOLVERS,
    TRAPS,
    intervals,
    line,
    minimum_margin,
    shifted,
    solve,
    verdict,
)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", TRAPS)
def test_traps(name, solver):
    question, expected = TRAPS[name]
    assert verdict(solve(question, solver)) == expected


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["tie", "near tie", "needle", "tiny box, broken"])
def test_traps_with_no_intervals_at_all(name, solver):
    question, expected = TRAPS[name]
    unknown = np.resize([np.nan, np.inf, -np.inf], question.program.size)
    assert verdict(solve(question, solver, (unknown, unknown))) == expected


@pytest.fixture(
    scope="module",
    params=[(kind, norm) for kind in tiny.PIECEWISE for norm in ("inf", "2", "1")],
    ids="-".join,
)
def enumerated(request):
    kind, norm = request.param
    seed = tiny.PIECEWISE.index(kind) * 3 + ["inf", "2", "1"].index(norm)
    eps, clip = (2.5, None) if kind == "hard_sigmoid" else (0.7, (-1, 1) if seed % 2 else None)
    question = tiny.question(seed, kind, eps, norm, steps=2, clip=clip, units=2, classes=2)
    if seed % 4 == 1:
        region = replace(question.region, scale=np.array([[0.5, 1.5], [0.0, 1.0]]))
        question = replace(question, region=region)
    return question, minimum_margin(question)


@pytest.mark.parametrize("solver", SOLVERS)
def test_agrees_with_enumeration(enumerated, solver):
    question, least = enumerated
    assert verdict(solve(shifted(question, least - 0.002), solver)) == "verified"
    assert verdict(solve(shifted(question, least + 0.002), solver)) == "falsified"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("clip", [None, (-0.1, 9)])
def test_a_wide_l2_frame_has_its_closed_form_minimum(solver, clip):
    weight, scale = np.array([1.0, -2, 3, 4, -2, 1]), np.array([1, 1, 0, 0.5, 2, 1])
    model = tiny.relu_network([weight], [[0]], [9], [[1], [0]], [-9, 0])
    question = robustness(model, region_around([[0] * 6], 0.5, 2, scale=scale, clip=clip), label=0)
    # Under the clip, the entries with positive weights rest at -0.1, and the others share the rest.
    least = -0.6 - (20 * (0.25 - 0.06)) ** 0.5 if clip else -0.5 * np.linalg.norm(weight * scale)
    assert verdict(solve(shifted(question, least - 0.05), solver)) == "verified"
    assert verdict(solve(shifted(question, least + 0.05), solver)) == "falsified"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", tiny.SMOOTH)
def test_a_smooth_model_is_decided_on_both_sides(kind, solver):
    units = 1 if solver == Solver.Z3 else 2
    question = tiny.question(1, kind, 0.3, steps=2, features=1, units=units, classes=2)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.3, 0.3, 101)] * 2), -1)[..., None]
    margins = question.margin_at(question.region.center + grid)
    least, gap = margins.min(), np.ptp(margins) / 30
    assert verdict(solve(shifted(question, least - gap), solver)) == "verified"
    assert verdict(solve(shifted(question, least + gap), solver)) == "falsified"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("f", [SOFTPLUS, ELU, Elu(2.5), GELU, GELU_TANH, SILU], ids=str)
def test_each_curve_is_decided_on_both_sides(f, solver):
    """On [−3, 1], where GELU and SiLU are least at neither end."""
    unit = Dense("unit", np.ones((1, 1)), np.zeros(1), f)
    model = LayeredNetwork(features=1, layers=(unit, Dense("out", np.ones((1, 1)), np.zeros(1))))
    question = robustness(model, region_around([[-1.0]], 2.0), label=1)
    least = f(np.linspace(-3, 1, 4001)).min()
    lower, upper = intervals(shifted(question, 0))
    lower[2:], upper[2:] = -100, 100  # only the relaxation can then prove anything
    assert verdict(solve(shifted(question, least - 1e-3), solver, (lower, upper))) == "verified"
    assert verdict(solve(shifted(question, least + 1e-3), solver, (lower, upper))) == "falsified"


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_spurious_point_is_only_a_candidate(solver):
    """tanh(x) − tanh(x) + 0.05, which the first enclosure lets fall below zero."""
    twins = Dense("twins", np.ones((2, 1)), np.zeros(2), tiny.ACTIVATIONS["tanh"])
    head = Dense("out", np.array([[1.0, -1.0]]), np.array([0.05]))
    model = LayeredNetwork(features=1, layers=(twins, head))
    outcome = solve(robustness(model, region_around([[0.0]], 2.0)), solver)
    assert verdict(outcome) == "verified"
    assert {candidate.shape for candidate in outcome.candidates} == {(1, 1)}


def test_a_smooth_margin_within_rounding_of_zero_is_unknown():
    unit = Dense("unit", np.ones((1, 1)), np.zeros(1), tiny.ACTIVATIONS["sigmoid"])
    head = Dense("out", np.ones((1, 1)), np.array([-0.5]))
    region = Region.box(np.array([[1e-30]]), np.array([[1.0]]))
    question = robustness(LayeredNetwork(features=1, layers=(unit, head)), region, label=1)
    assert solve(question, Solver.SCIP).reason == Reason.PRECISION


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_split_confines_the_leaf(solver):
    """0.5 − relu(x) on [−1, 1] is violated on the active side only."""
    question = line([[1]], [0], [-1], 0.5, eps=1)
    source = question.program.nodes[0].start
    lower, upper = intervals(question)
    at_source = np.arange(len(lower)) == source
    assert solve(question, solver, (lower, np.where(at_source, 0, upper))).trust
    assert solve(question, solver, (np.where(at_source, 0, lower), upper)).witness
    crossed = solve(question, solver, (np.where(at_source, 2, lower), upper))
    assert (crossed.trust, crossed.solvers) == (Trust.EXACT, ())


@pytest.mark.parametrize("solver", SOLVERS)
def test_intervals_tightened_onto_a_tie_prove_nothing(solver):
    question, _ = TRAPS["tie"]
    corner = question.region.center - question.region.eps
    values = question.program.evaluate(corner)
    lower, upper = intervals(question)
    inputs = question.program.inputs
    lower[inputs:] = upper[inputs:] = values[inputs:]
    assert np.array_equal(solve(question, solver, (lower, upper)).witness.x, corner)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("gap", "strict", "expected"),
    [
        (0.25, (), "verified"),
        (0, (), "falsified"),
        (0, (1,), "verified"),
        (-0.25, (1,), "falsified"),
    ],
)
def test_a_rival_with_two_margins_on_a_plain_box(solver, gap, strict, expected):
    """x ≤ 0.5 and x ≥ 0.5 + gap."""
    program = tiny.relu_network([[1]], [[0]], [0], [[1]], [0]).unroll(1)
    program = with_margins(program, [[1], [-1]], [-0.5, 0.5 + gap])
    region = Region.box(np.array([[-1.0]]), np.array([[2.0]]))
    question = Question(program, region, (Rival("both", (0, 1), strict),))
    assert verdict(solve(question, solver)) == expected


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_ramp_s_slope_is_not_rounded(solver):
    """A slope of 1/3 rounds down, so a rounded ramp never reaches 0.5 at 1.5."""
    unit = Dense("unit", np.ones((1, 1)), np.zeros(1), Ramp(0, 3, 0, 1))
    head = Dense("out", -np.ones((1, 1)), np.array([0.5]))
    model = LayeredNetwork(features=1, layers=(unit, head))
    assert solve(robustness(model, region_around([[0.0]], 1.5)), solver).witness


@pytest.mark.parametrize("solver", MILP_SOLVERS)
def test_trust_and_stage_say_what_decided(solver):
    clear, close = TRAPS["blunt needle"][0], TRAPS["near tie"][0]
    by_milp = Trust.SOLVER_TOLERANCE, Stage.MILP, (solver,)
    by_smt = Trust.EXACT, Stage.SMT, (solver, "z3")
    outcomes = solve(clear, solver), solve(clear, solver, exactly=True), solve(close, solver)
    assert [(o.trust, o.stage, o.solvers) for o in outcomes] == [by_milp, by_smt, by_smt]
    assert solve(TRAPS["needle"][0], solver, exactly=True).solvers == (solver,)


def test_an_enormous_leaf_is_not_attempted():
    question = tiny.question(0, steps=300, units=128)
    unknown = np.full(question.program.size, np.inf)
    outcome = solve(question, Solver.SCIP, (-unknown, unknown))
    assert (outcome.reason, outcome.solvers) == (Reason.MEMORY, ())
