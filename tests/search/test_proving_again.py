"""What a MILP solver claims of a leaf is proved in another way, unless its word is to be taken."""

from itertools import islice

import pytest

import tiny
from differential import network_of, question_of
from hybrid_encodings.task import SolverResult, SolverStatus
from hybrid_verifier.bounding import engine
from hybrid_verifier.proof.checking import check
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.search import exact
from hybrid_verifier.solving.solvers import POOL
from search.asking import ask, checked, enumerated, smooth
from solving.oracles import TRAPS


@pytest.mark.parametrize("name", [name for name in TRAPS if TRAPS[name][1] == "verified"])
def test_no_proof_rests_on_a_tolerance(name):
    answer = ask(TRAPS[name][0], mode="solver")
    assert answer.trust in ("rounding-safe", "exact")


@pytest.mark.parametrize("seed", range(4))
def test_a_milp_s_word_is_taken_only_when_asked_for(seed):
    proved, taken = (checked(seed, True, mode="solver", trust_solver=t) for t in (False, True))
    assert (proved.stage, proved.trust) == ("milp", "rounding-safe")
    assert (taken.stage, taken.trust) == ("milp", "solver-tolerance")


def ask_certified(seed):
    return ask(question_of(enumerated(seed, True)[0]), certify=True)


def is_accepted(seed, answer):
    """By the independent checker, which knows only multipliers."""
    case, _ = enumerated(seed, True)
    return check(certificate(question_of(case), answer.transcript, {}), network_of(case)).accepted


@pytest.mark.parametrize("seed", range(8))
def test_a_solver_s_leaf_gets_multipliers(seed):
    answer = checked(seed, True, mode="solver", certify=True)
    assert (answer.verdict, answer.trust) == ("verified", "rounding-safe")
    assert answer.statistics.solver_leaves
    assert is_accepted(seed, answer)


@pytest.mark.parametrize("kind", tiny.SMOOTH)
def test_a_smooth_leaf_gets_multipliers(kind):
    answer = ask(smooth(kind, True, units=1), mode="solver", certify=True)
    assert (answer.verdict, answer.trust, answer.solvers) == (
        "verified",
        "rounding-safe",
        ("scip",),
    )


def test_duals_close_leaves_that_the_ascent_does_not(monkeypatch):
    """An ascent that takes no step leaves every split's multiplier at zero."""
    ascend = engine.ascend
    monkeypatch.setattr(engine, "ascend", lambda job, effort: ascend(job, effort._replace(steps=0)))
    with monkeypatch.context() as without_duals:
        without_duals.setattr(exact, "close_by_duals", lambda *_: False)
        stuck = (s for s in range(100) if ask_certified(s).verdict == "unknown")
        seeds = list(islice(stuck, 8))
    proved = [(seed, a) for seed in seeds if (a := ask_certified(seed)).verdict == "verified"]
    assert len(proved) >= 7
    assert all(is_accepted(*pair) for pair in proved)


def test_a_proof_too_fine_for_multipliers_is_not_certified():
    question = TRAPS["near tie"][0]
    assert ask(question).trust == "exact"
    answer = ask(question, certify=True)
    assert (answer.verdict, answer.reason, answer.transcript) == ("unknown", "precision", None)


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"certify": True}])
def test_a_milp_that_always_says_infeasible_proves_nothing(monkeypatch, options):
    run = POOL.run
    monkeypatch.setattr(
        POOL,
        "run",
        lambda task: run(task) if task.backend == "z3" else SolverResult(SolverStatus.EMPTY),
    )
    for name in ("needle", "tie", "tiny box, broken", "a disc a frame, broken"):
        assert ask(TRAPS[name][0], mode="solver", trust_solver=True).verdict == "verified"
        assert ask(TRAPS[name][0], mode="solver", **options).verdict != "verified"
