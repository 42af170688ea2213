"""Verdicts of every mode, against answers worked out by hand and against enumeration."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import hybrid_verifier as hv
import tiny
from differential import SETTINGS, close_call, faults, question_of, trial
from enumeration import Case, Oracle
from hybrid_encodings.task import SolverResult, SolverStatus
from hybrid_verifier.options import Options
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.answer import Answer, Reason, Verdict
from hybrid_verifier.solving import leaf
from search.asking import ask, checked, enumerated, smooth
from solving.oracles import SOLVERS, TRAPS, gurobi_refusal

# Cat scores 0.2 + relu(a + b − 0.5), and the other class relu(a − b).
APRIL = np.array([[1, 1], [1, -1]]), np.zeros((2, 2)), [-0.5, 0], np.eye(2), [0.2, 0]
CAT = np.array([[0.5, 0.5]])


def test_april_s_interval_bound_is_looser_than_his_least_margin():
    model = tiny.relu_network(*APRIL)
    assert hv.bounds(model, CAT, 0.1, method="interval").margin_lower == pytest.approx(
        0.3, abs=1e-5
    )
    for demand, verdict in [(0.5 - 1e-9, "verified"), (0.5 + 1e-9, "falsified")]:
        question = robustness(model, region_around(CAT, 0.1), min_margin=demand)
        assert ask(question).verdict == verdict


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_the_oracle_finds_april_s_least_margin(norm):
    """Where a > b the margin is 2b − 0.3, and b falls to 0.4 in every norm."""
    found = Oracle(Case("relu", *APRIL, CAT, norm, 0.1)).minimum()
    assert found.low <= found.high
    assert [float(found.low), float(found.high)] == pytest.approx([0.5, 0.5], abs=1e-3)


def test_the_oracle_objects_to_each_kind_of_wrong_answer():
    case, least = enumerated(0, safe=False)
    right = ask(question_of(case))
    wrong = [
        Answer(Verdict.VERIFIED),
        Answer(Verdict.UNKNOWN, Reason.PRECISION),
        replace(right, witness=replace(right.witness, x=case.x + 2 * case.eps)),
        replace(right, margin_lower=0.0),
        replace(right, margin_upper=2 * float(least.low)),
    ]
    counts = [len(list(faults(case, least, Options.of(), a))) for a in [right, *wrong]]
    assert counts == [0, 1, 1, 1, 1, 1]


def test_a_slice_of_the_differential_campaign(monkeypatch):
    if gurobi_refusal():
        monkeypatch.delitem(SETTINGS, "solver, Gurobi", raising=False)
    counts = sum(map(trial, range(50)), Counter())
    assert not [key for key in counts if key[1] == "disagreements"]
    assert all(counts[name, verdict] for name in SETTINGS for verdict in ("verified", "falsified"))


@pytest.mark.parametrize("seed", [792, 2328, 2484])
def test_a_witness_within_a_rounding_of_a_ball_s_corner_is_found(seed):
    case, least = close_call(seed)
    assert not list(faults(case, least, Options.of(), ask(question_of(case), depth=0)))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tie_one_rounding_deep_is_found_on_the_floats(solver):
    case, _ = close_call(6405)
    assert ask(question_of(case), mode="solver", solver=solver).verdict == "falsified"


def test_a_witness_between_a_solver_s_rejected_points_is_found(monkeypatch):
    notch = tiny.relu_network([[1], [-1]], np.zeros((2, 2)), [-0.5, 0.5], [[1, 1], [0, 0]], [0, 0])
    question = robustness(notch, region_around(np.zeros((1, 1)), 1.0), label=0)
    points = tuple(question.program.evaluate(np.array([[x]])) for x in (0.25, 0.75))
    monkeypatch.setattr(
        leaf, "run", lambda task, _: (task.backend, SolverResult(SolverStatus.FOUND, points))
    )
    assert ask(question, mode="solver", solver="z3").witness.x == 0.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_weights_near_the_tolerance_beside_a_cone_hide_no_counterexample(solver):
    case, _ = close_call(3693)
    assert ask(question_of(case), mode="solver", solver=solver).verdict == "falsified"


@pytest.mark.parametrize("name", TRAPS)
def test_traps(name):
    question, expected = TRAPS[name]
    answer = ask(question)
    assert (answer.reason or answer.verdict) == expected
    assert ask(question, mode="refine").verdict in (expected, "unknown")


@pytest.mark.parametrize("safe", [True, False])
def test_some_cases_need_splits(safe):
    answers = (
        checked(seed, safe, mode="refine")
        for seed in range(300)
        if checked(seed, safe, mode="bounds").verdict == "unknown"
    )
    answer = next(
        answer for answer in answers if answer.verdict != "unknown" and answer.statistics.splits
    )
    assert answer.verdict == ("verified" if safe else "falsified")
    assert not answer.solvers


@pytest.mark.parametrize("safe", [True, False])
def test_some_cases_need_a_milp_leaf(safe):
    seed = next(
        seed
        for seed in range(1000)
        if checked(seed, safe, mode="refine", depth=1).verdict == "unknown"
    )
    answer = checked(seed, safe, depth=1)
    assert (answer.verdict, answer.stage) == ("verified" if safe else "falsified", "milp")


@pytest.mark.parametrize("mode", ["complete", "solver"])
@pytest.mark.parametrize("kind", tiny.SMOOTH)
def test_smooth_models_are_decided_on_both_sides(kind, mode):
    units = 1 if mode == "solver" else 2
    answers = [ask(smooth(kind, safe, units=units), mode=mode) for safe in (True, False)]
    assert [answer.verdict for answer in answers] == ["verified", "falsified"]
    assert mode == "complete" or {answer.stage for answer in answers} == {"milp"}
