"""Time, memory and threads. Deadlines here are generous: they catch a hang, not a slow machine."""

import os
import time
from unittest.mock import Mock

import numpy as np
import pytest

import tiny
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.search import branch_and_bound, decide, leaf_bounds, strategies
from hybrid_verifier.solving.solvers import POOL
from search.asking import ask
from solving.oracles import SOLVERS, TRAPS, shifted

PATIENCE = 5.0


@pytest.fixture
def one_tree(monkeypatch):
    """No refinement of the root, whose turns go by the clock."""
    monkeypatch.setattr(decide, "turns", lambda _: [np.inf])


def hard(kind="relu", eps=0.5, steps=10, units=20):
    """Far from broken, and far beyond what bounds can show."""
    question = tiny.question(0, kind, eps, steps=steps, features=8, units=units, classes=2)
    return shifted(
        question, -1e4 if kind == "relu" else question.margin_at(question.region.center) - 0.5
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_timeout_ends_a_solver_and_leaves_it_idle_or_dead(solver):
    easy = TRAPS["blunt needle"][0]
    assert ask(easy, mode="solver", solver=solver).verdict == "verified"
    before = POOL.process_ids
    answer = ask(hard(), mode="solver", solver=solver, timeout=0.7)
    assert (answer.verdict, answer.reason) == ("unknown", "timeout")
    assert answer.seconds < 0.7 + PATIENCE
    for pid in set(before) - set(POOL.process_ids):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    # A process still at work on the last leaf would keep this one waiting.
    assert ask(easy, mode="solver", solver=solver, timeout=30).verdict == "verified"
    assert len(POOL.process_ids) <= len(before)


def test_a_long_lstm_ends_at_its_timeout():
    question = tiny.question(0, "lstm", 0.05, steps=200, features=8, units=32)
    ask(TRAPS["needle"][0])  # compiles the kernels, which no clock should count
    started = time.monotonic()
    answer = ask(question, timeout=2)
    assert time.monotonic() - started < 2 + PATIENCE
    assert (answer.verdict, answer.reason) == ("unknown", "timeout")


def test_a_model_too_large_to_bound_in_time_is_still_attacked(monkeypatch):
    monkeypatch.setattr(strategies, "tighten", Mock(side_effect=OutOfTimeError))
    question = tiny.question(0, "lstm", 2.0, steps=100, features=8, units=32)
    answer = ask(question, attack=True)
    assert (answer.verdict, answer.stage) == ("falsified", "attack")


@pytest.mark.usefixtures("one_tree")
def test_a_full_frontier_is_unknown_for_memory(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "FRONTIER_BYTES", 20_000)
    answer = ask(hard())
    assert (answer.verdict, answer.reason) == ("unknown", "memory")
    assert answer.statistics.splits


@pytest.mark.parametrize(("kind", "eps"), [("relu", 0.01), ("relu", 0.1), ("gru", 0.02)])
def test_threads_that_share_rows_change_nothing(kind, eps, monkeypatch):
    monkeypatch.setattr(leaf_bounds, "_SMALL_SWEEP", 0)
    question = tiny.question(1, kind, eps, steps=4, features=8, units=24)
    one, two = (ask(question, mode="refine", depth=4, threads=threads) for threads in (1, 2))
    assert (one.verdict, one.margin_lower) == (two.verdict, two.margin_lower)
    assert one.statistics == two.statistics


@pytest.mark.usefixtures("one_tree")
@pytest.mark.parametrize(
    ("kind", "eps", "slack", "verdict"),
    [
        ("relu", 0.5, 0.02, "verified"),
        ("relu", 0.5, -0.02, "falsified"),
        ("tanh", 0.15, 0.008, "verified"),
    ],
)
def test_threads_that_take_whole_leaves_give_the_verdict(kind, eps, slack, verdict, monkeypatch):
    monkeypatch.setattr(leaf_bounds, "_LEAVES_A_THREAD", 1)
    in_parts = Mock(side_effect=leaf_bounds.BetaCrown._in_parts)
    monkeypatch.setattr(leaf_bounds.BetaCrown, "_in_parts", lambda *given: in_parts(*given))
    question = tiny.question(2, kind, eps, steps=4, features=1, units=12, classes=2)
    axes = np.linspace(*question.region.inner_box, 15).reshape(15, -1).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 4, 1)
    question = shifted(question, question.margin_at(grid).min() - slack)
    assert ask(question, attack=False, threads=2).verdict == verdict
    assert in_parts.called or verdict == "falsified"


@pytest.mark.usefixtures("one_tree")
def test_a_violation_between_corners_is_found_with_no_attack_and_no_solver():
    question = tiny.question(2, "tanh", 0.15, steps=4, features=1, units=12, classes=2)
    axes = np.linspace(*question.region.inner_box, 15).reshape(15, -1).T
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    question = shifted(question, question.margin_at(grid.reshape(-1, 4, 1)).min() + 0.02)
    assert question.margin_at(grid[::14, ::14, ::14, ::14].reshape(-1, 4, 1)).min() > 0
    assert ask(question, attack=False, mode="refine", depth=40).verdict == "falsified"
