"""As `test_corruption.py`, for what steers the splits of the input: grids, covers and cases."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest

from changing import SYNONYMS, Toy
from forward.test_covers import shifted
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.deadline import NEVER, OutOfTimeError
from hybrid_verifier.question.question import Question
from hybrid_verifier.search import cases, input_splits, input_tree
from hybrid_verifier.search.decide import Search
from hybrid_verifier.trusted.cases import CaseStep
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.verdicts import Verdict
from search import test_corruption
from search.test_corruption import OPTIONS, REFUSALS, after, blind_and_brief, instead  # noqa: F401

CLAIMS = {
    "a grid": {"eps": 0.5, "fault": "drift", "scale": [1, 0]},
    "frames": {"eps": 0.4, "max_frames": 1, "scale": [1, 0]},
    "words": {"synonyms": SYNONYMS, "max_words": 2},
    "Taylor models": {"eps": 0.1, "frames": [2, 3]},
}
GRIDS, CASES = ["a grid", "frames", "words"], ["frames", "words"]


@cache
def broken(name):
    """A question that brute force just falsifies."""
    toy, claim = Toy(1, "tanh", text=name == "words"), CLAIMS[name]
    asked = toy.instance(**claim).claim.pose(toy.network, toy.x)
    return shifted(asked, toy.least_margin(claim) + 1e-4)


@pytest.fixture(autouse=True)
def blind_to_points(monkeypatch):
    monkeypatch.setattr(test_corruption, "LOOKS", 400)
    monkeypatch.setattr(Question, "least_margin", lambda _, margins: np.ones(margins.shape[:-1]))
    monkeypatch.setattr(input_splits, "admit", lambda *_: None)


def by_a_cover(search):
    input_splits.split_inputs(search.context, search.context.engine.deadline)


def misplaced(name, other):
    """A fault that gives a split another last argument."""

    def install(monkeypatch, rng):
        real = getattr(Cover, name)
        monkeypatch.setattr(Cover, name, lambda *given: real(*given[:-1], other(given[-1], rng)))

    return install


FAULTS = {
    "the survey": (after(input_tree, "survey"), GRIDS[:2]),
    "the grids' margins": (after(Cover, "_bound_grid", lambda _, found: found), GRIDS),
    "the cuts": (misplaced("cut", lambda point, rng: point + rng.normal() / 100), GRIDS[:2]),
    "the rows": (misplaced("choose", lambda row, rng: row + rng.integers(2)), CASES),
    "the parabolas": (after(Heuristics, "fit"), ["Taylor models"]),
    "the ellipsoids": (after(Heuristics, "weights"), ["Taylor models"]),
    "their axes": (after(Heuristics, "axis"), ["Taylor models"]),
    "parts are lost": (instead(input_tree, "heappush", lambda *_: None), CLAIMS),
}


@np.errstate(all="ignore")
def verdicts(names, step, install, monkeypatch):
    """Read from the proof's state, whether or not it refused a step."""
    counts = Counter()
    for seed, name in enumerate(names):
        search = Search(broken(name), replace(OPTIONS, seed=seed))
        with monkeypatch.context() as patch, suppress(*REFUSALS, OutOfTimeError):
            install(patch, np.random.default_rng(seed))
            step(search)
        counts[search.context.state.verdict] += 1
    return counts


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_in_steering_a_cover_verifies(fault, monkeypatch):
    install, names = FAULTS[fault]
    assert set(verdicts(names, by_a_cover, install, monkeypatch)) == {"unknown"}


def test_a_small_fault_inside_the_cover_would(monkeypatch):
    real = Cover._close
    generous = instead(Cover, "_close", lambda own, k, low, rest: real(own, k, low + 0.01, rest))
    assert verdicts(CLAIMS, by_a_cover, generous, monkeypatch) == {"verified": len(CLAIMS)}


PROVED = Mock(verdict=Verdict.VERIFIED, witness=None)
IN_CASES = {
    "the order of the rows": after(cases, "_effects", lambda _, effects: effects),
    "every case seems exact": instead(cases, "_is_exact", lambda *_: True),
    "every probe seems to prove": instead(Search, "probe", lambda _: PROVED),
    "every search seems to prove": instead(Search, "answer", lambda *_, **__: PROVED),
}


@pytest.mark.parametrize("fault", IN_CASES)
def test_no_fault_in_steering_the_cases_verifies(fault, monkeypatch):
    assert set(verdicts(CASES, Search._search_cases, IN_CASES[fault], monkeypatch)) == {"unknown"}


def test_a_case_that_goes_missing_inside_the_proof_would(monkeypatch):
    real = CaseStep.split

    def forgetful(step, row):
        real(step, row)
        del step._cases[:-1]

    found = verdicts(
        CASES, Search._search_cases, instead(CaseStep, "split", forgetful), monkeypatch
    )
    assert found == {"verified": len(CASES)}


@pytest.mark.parametrize("name", CASES)
def test_no_order_of_steps_passes_over_the_case_with_the_counterexample(name):
    """Among them, accepting a proof that was begun for an earlier case."""
    state, rng, accepted = ProofState(broken(name), OPTIONS), np.random.default_rng(0), 0
    step = state.cases()
    for action in rng.integers(3, size=150):
        with suppress(*REFUSALS):
            if action == 0:
                step.split(rng.integers(-1, 5))
            elif action == 1:
                Search((case := step.begin()).root.question, OPTIONS, case, NEVER).probe()
            else:
                step.accept()
                accepted += 1
    assert accepted
    assert step.waiting
    assert state.verdict == "unknown"
