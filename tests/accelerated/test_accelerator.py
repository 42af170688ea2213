"""Launches of any size, on a device that may run out of memory, and whole searches through them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tiny
from accelerated.comparing import agreement, propose
from hybrid_verifier.accelerated import accelerator as accelerating
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.options import Options
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search import decide
from hybrid_verifier.search.answer import Reason, Stage, Verdict
from samples import leaf_job

EFFORT = Effort(steps=2, for_search=True, with_points=True)


@pytest.fixture
def card(monkeypatch):
    """A device that holds only so many `tiles`, and keeps each launch that it was given."""
    card, climb = SimpleNamespace(tiles=1000, launches=[], sizes=[]), accelerating.climb

    def limited(rows, start, effort):
        card.launches.append(rows)
        card.sizes.append(len(rows.goal) // LANES)
        if card.sizes[-1] > card.tiles:
            raise torch.OutOfMemoryError
        return climb(rows, start, effort)

    monkeypatch.setattr(accelerating, "climb", limited)
    return card


def jobs_on_one_network(counts, norms):
    model, rng = tiny.network(1), np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (len(counts), 3, 2)).astype(np.float32)
    regions = (region_around(x, rng.uniform(0.4, 1), n) for x, n in zip(inputs, norms, strict=True))
    return [leaf_job(robustness(model, r), n) for r, n in zip(regions, counts, strict=True)]


def assert_as_on_the_cpu(accelerator, jobs):
    for job, found in zip(jobs, propose(accelerator, jobs, EFFORT), strict=True):
        assert agreement(found, ascend(job, EFFORT)) > 0.9


def test_jobs_on_one_network_share_a_launch_if_their_norm_is_the_same(device, card):
    jobs = jobs_on_one_network([5, 20, 40, 16], ["inf", "2", "inf", "inf"])
    assert len({len(job.layout.units.members) for job in jobs}) > 1
    assert_as_on_the_cpu(Accelerator(device), jobs)
    assert card.sizes == [5, 2]


def test_launches_fit_the_budget(device, card):
    jobs = jobs_on_one_network([20, 70], ["inf", "inf"])
    budget = 3 * accelerating._TILE_BYTES * len(jobs[0].box.lower)
    assert_as_on_the_cpu(Accelerator(device, budget=budget), jobs)
    assert card.sizes == [3, 3, 1]


def test_launches_shrink_when_memory_runs_out_and_stay_small(device, card):
    jobs, card.tiles = jobs_on_one_network([8 * LANES], ["inf"]), 3
    accelerator = Accelerator(device)
    assert_as_on_the_cpu(accelerator, jobs)
    assert_as_on_the_cpu(accelerator, jobs)
    assert card.sizes == [8, 4] + [2] * 8


def test_weights_stay_on_the_device(device, card):
    jobs = jobs_on_one_network([5], ["inf"])
    for _ in range(2):
        propose(Accelerator(device), jobs, EFFORT)
    first, second = card.launches
    assert first.nodes[0].terms[0].weight is second.nodes[0].terms[0].weight


def test_small_pieces_prove_what_the_cpu_does_and_only_where_it_is_news(device, monkeypatch):
    monkeypatch.setattr(accelerating, "_CHECKED", 1)
    (job,) = jobs_on_one_network([3 * LANES + 1], ["inf"])
    job.rows.known[LANES : 2 * LANES] = 1e6
    (found,) = Engine(accelerator=Accelerator(device)).run([job], EFFORT)
    assert np.array_equal(np.isfinite(found.proved), job.rows.known < 0)
    assert found.proved == pytest.approx(Engine().run([job], EFFORT)[0].proved, abs=1e-3)


def search(monkeypatch, accelerator, question, **options):
    monkeypatch.setattr(decide, "accelerator_for", lambda *_: accelerator)
    return decide.decide(question, Options.of(attack=False, solver="scip", **options))


def test_a_device_too_small_for_one_tile_leaves_the_question_open(device, card, monkeypatch):
    card.tiles = 0
    answer = search(monkeypatch, Accelerator(device), tiny.question(1))
    assert (answer.verdict, answer.reason) == (Verdict.UNKNOWN, Reason.MEMORY)


SEARCHES = [
    (4, "relu", "2", 0.78, 0.95),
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
    assert (answer.verdict, answer.stage) == (Verdict.VERIFIED, Stage.REFINE)
    assert search(monkeypatch, None, robust).verdict == Verdict.VERIFIED
    assert search(monkeypatch, Accelerator(device), broken).verdict == Verdict.FALSIFIED
