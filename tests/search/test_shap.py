"""The batched SHAP terms against the library's values, and the paper's preset."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.program import Unary
from hybrid_verifier.search.attributions import shap_terms
from hybrid_verifier.search.explainer import shap_values
from search.asking import ask, checked, smooth


@pytest.mark.parametrize(("kind", "norm"), [("relu", "inf"), ("tanh", "2"), ("lstm", "1")])
def test_batched_terms_average_to_the_library_s_values(kind, norm):
    question = tiny.question(2, kind, 1.5, norm, steps=2, features=4)
    problem = Problem(question)
    backgrounds = problem.fast.scatter(2, np.random.default_rng(0))
    shares = (np.arange(LANES) + 0.5) / LANES
    terms = [shap_terms(problem, np.tile(b, (LANES, 1)), shares, NEVER).copy() for b in backgrounds]
    ours = np.mean(terms, axis=(0, 2))
    theirs = shap_values(question, problem.fast.lift(backgrounds), 0, NEVER, samples=2000)
    units = np.r_[*(node.values for node in question.program.nodes if isinstance(node, Unary))]
    assert np.abs(theirs).max() > 0.05
    assert ours[units] == pytest.approx(theirs[units], abs=0.08 * np.abs(theirs).max())


def test_the_paper_s_preset_recovers_by_splits_what_its_bounds_miss():
    answers = (
        checked(seed, True, mode="refine", preset="paper")
        for seed in range(200)
        if checked(seed, True, mode="bounds", preset="paper").verdict == "unknown"
    )
    answer = next(answer for answer in answers if answer.verdict == "verified")
    assert (answer.stage, answer.trust, answer.solvers) == ("refine", "rounding-safe", ())
    assert 1 <= answer.statistics.depth <= 5
    assert set(answer.statistics.splits_at) <= set(answer.statistics.shap_at)


@pytest.mark.parametrize("safe", [True, False])
def test_the_paper_s_preset_is_complete_with_solver_leaves(safe):
    for seed in range(4):
        assert checked(seed, safe, preset="paper").verdict == ("verified" if safe else "falsified")


@pytest.mark.parametrize("kind", ["tanh", "lstm"])
def test_the_paper_s_preset_splits_smooth_units_within_its_budget(kind):
    state = np.random.get_state()[1].copy()
    answer = ask(smooth(kind, safe=True, gap=1e-3), mode="refine", preset="paper")
    assert answer.verdict != "falsified"
    assert 1 <= answer.statistics.depth <= 5
    assert np.array_equal(np.random.get_state()[1], state)
