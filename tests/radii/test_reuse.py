"""A search that goes on from one that was cut short gives the verdict of a fresh one."""

import itertools

import numpy as np
import pytest

import tiny
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.options import Options
from hybrid_verifier.radii.bracket import bracket
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.exact import ExactLeaves
from hybrid_verifier.search.falsifier import Falsifier

OPTIONS = Options.of(solver="scip", device="cpu", attack=False, timeout=10)
NEED_TREES = [(5, "relu", "inf", 6, 12), (5, "relu", "2", 6, 12), (7, "tanh", "inf", 5, 8)]


@pytest.fixture(scope="module", autouse=True)
def one_tree():
    """No refinement of the root, whose turns go by the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hybrid_verifier.search.decide.turns", lambda _: [np.inf])
        yield


@pytest.fixture(scope="module", params=NEED_TREES, ids=str)
def known(request):
    """A question that needs a tree, and its bracket."""
    seed, kind, norm, steps, units = request.param
    grid = RadiusGrid(
        tiny.question(seed, kind, norm=norm, steps=steps, features=4, units=units), 0.01
    )
    found = bracket(grid, Options.of(solver="scip", device="cpu"))
    assert found.proof.answer.statistics.splits > 10, "too easy: use a larger network"
    return grid, found


def cut_short(question, looks, monkeypatch):
    """A search that meets no witness, and stops at that look at the clock or at a solver."""
    counter = itertools.count()

    def check(_, now=False):
        if next(counter) >= looks or now:
            raise OutOfTimeError

    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "check", check)
        patch.setattr(Falsifier, "from_points", lambda *_, **__: None)
        patch.setattr(ExactLeaves, "finish", lambda *_: check(None, now=True))
        search = Search(question, OPTIONS)
        return search, search.answer(thorough=True), next(counter)


@pytest.mark.parametrize("share", [0.05, 0.6, 0.8, 0.97])
@pytest.mark.parametrize("keep_tree", [False, True])
def test_going_on_changes_no_verdict(known, share, keep_tree, monkeypatch):
    grid, found = known
    *_, looks = cut_short(grid.at(found.lower), np.inf, monkeypatch)
    earlier, answer, _ = cut_short(grid.at(found.upper * 1.01), share * looks, monkeypatch)
    assert answer.reason == "timeout"
    for eps, verdict in ((found.lower, "verified"), (found.upper * 1.008, "falsified")):
        later = earlier.shrunk(eps, OPTIONS, keep_tree=keep_tree)
        assert later.answer(thorough=True).verdict == verdict


def test_the_leaves_that_are_handed_on_hold_the_witness(known, monkeypatch):
    grid, found = known
    *_, looks = cut_short(grid.at(found.lower), np.inf, monkeypatch)
    earlier, *_ = cut_short(grid.at(found.upper * 1.01), looks - 3, monkeypatch)
    state, witness = earlier.context.state.shrunk(found.upper, True), found.nearest.witness
    operands = earlier._layout.operands.members
    leaves = state.open_leaves(operands)
    (lower, upper), (rivals, depths) = state.intervals(leaves), state.rivals_and_depths(leaves)
    values = grid.question.program.evaluate(witness.x.astype(float))[operands]
    inside = ((lower <= values + 1e-9) & (values - 1e-9 <= upper)).all(axis=1)
    assert depths.any()
    assert grid.question.rivals.index(witness.rival) in rivals[inside]


def test_a_tree_that_is_kept_saves_splits(known, monkeypatch):
    grid, found = known
    eps = 0.97 * found.lower  # so that no leaf needs a solver
    _, whole, looks = cut_short(grid.at(eps), np.inf, monkeypatch)
    earlier, *_ = cut_short(grid.at(eps), looks - 3, monkeypatch)
    rest = earlier.shrunk(eps, OPTIONS, keep_tree=True).answer(thorough=True)
    assert whole.verdict == rest.verdict == "verified"
    assert rest.statistics.splits < whole.statistics.splits


def test_nothing_is_handed_on_to_a_larger_radius():
    with pytest.raises(ValueError, match="larger"):
        Search(tiny.question(0, eps=0.2), OPTIONS).shrunk(0.21, OPTIONS, keep_tree=True)
