"""Launches on a device that may run out of memory, and whole searches through them."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import tiny
from hybrid_verifier.accelerated import accelerator as accelerating
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.options import Options
from hybrid_verifier.proof.checking import check
from hybrid_verifier.search import decide, refinement, strategies
from hybrid_verifier.search.answer import Stage, Verdict
from proof.proofs import written
from samples import leaf_job

EFFORT = Effort(steps=2, for_search=True, with_points=True)


@pytest.fixture
def card(monkeypatch):
    """A device that holds only so many `tiles`, and keeps the size of each launch."""
    card, climb = SimpleNamespace(tiles=1000, sizes=[]), accelerating.climb

    def limited(job, *given):
        card.sizes.append(job.rows.tiles)
        if job.rows.tiles > card.tiles:
            raise torch.OutOfMemoryError
        return climb(job, *given)

    monkeypatch.setattr(accelerating, "climb", limited)
    return card


def assert_as_on_the_cpu(accelerator, rows):
    job = leaf_job(tiny.question(1, eps=0.7), rows)
    job.rows.known[LANES : 2 * LANES] = 1e6
    found = Engine(accelerator=accelerator).run(job, EFFORT)
    assert accelerator
    assert np.array_equal(np.isfinite(found.proved), job.rows.known < 0)
    for ours, theirs in zip(found[:6], Engine().run(job, EFFORT)[:6], strict=True):
        assert ours.shape == theirs.shape
        assert np.isclose(ours, theirs, 1e-3, 1e-3).mean() > 0.9


def test_launches_fit_the_budget(device, card):
    tile = accelerating._BYTES_A_VALUE * LANES * tiny.question(1).program.size
    assert_as_on_the_cpu(Accelerator(device, budget=3 * tile), 6 * LANES + 1)
    assert card.sizes == [3, 3, 1]


def test_launches_shrink_when_memory_runs_out_and_stay_small(device, card):
    accelerator, card.tiles = Accelerator(device), 3
    for _ in range(2):
        assert_as_on_the_cpu(accelerator, 8 * LANES)
    assert card.sizes == [8, 4] + [2] * 8


def search(monkeypatch, accelerator, question, **options):
    monkeypatch.setattr(decide, "accelerator_for", lambda *_: accelerator)
    return decide.decide(question, Options.of(attack=False, solver="scip", **options))


SEARCHES = [
    (4, "hard_tanh", "1", 0.29, 0.36),
    (2, "gru", "2", 0.45, 0.9),
]
"""A radius that takes splits to prove, and one at which there is a counterexample."""


@pytest.mark.parametrize(("seed", "kind", "norm", "holds", "breaks"), SEARCHES)
def test_a_whole_search_gives_the_right_verdicts(
    device, monkeypatch, seed, kind, norm, holds, breaks
):
    robust, broken = (tiny.question(seed, kind, eps, norm) for eps in (holds, breaks))
    answer = search(monkeypatch, Accelerator(device), robust)
    assert (answer.verdict, answer.stage, answer.device) == (Verdict.VERIFIED, Stage.REFINE, "cuda")
    assert search(monkeypatch, Accelerator(device), broken).verdict == Verdict.FALSIFIED


def test_a_certificate_of_its_proof_is_accepted(device, monkeypatch):
    accelerator = Accelerator(device)
    monkeypatch.setattr(decide, "accelerator_for", lambda *_: accelerator)
    monkeypatch.setattr(accelerating, "climb", climb := Mock(wraps=accelerating.climb))
    proof = written(tiny.question(4, "hard_tanh", 0.29, "1"))
    assert accelerator
    assert climb.called
    assert check(proof, tiny.network(4, "hard_tanh")).verdict == "verified"


def refined(monkeypatch, accelerator):
    """The margins' lower ends before and after trees for every end."""
    monkeypatch.setattr(decide, "accelerator_for", lambda *_: accelerator)
    context = decide.Search(tiny.question(1, eps=0.6, steps=4, units=6), Options.of()).context
    strategies.alpha_crown(context)
    before = context.state.rival_bounds
    with np.errstate(all="ignore"):
        refinement.Refinement(context).run(4)
    return before, context.state.rival_bounds


def test_trees_gain_as_much_as_on_the_cpu(device, monkeypatch):
    before, found = refined(monkeypatch, accelerator := Accelerator(device))
    assert accelerator
    assert found.min() > before.min() + 0.1
    assert found.min() == pytest.approx(refined(monkeypatch, None)[1].min(), rel=0.05)
