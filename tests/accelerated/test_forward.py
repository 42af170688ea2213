"""Batches of forward passes on a device, as proofs."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
import tiny
from forward.programs import question
from hybrid_verifier.accelerated import accelerator
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.bounding import costs, devices, enclosure
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHT, forward_plan
from hybrid_verifier.deadline import NEVER, OutOfTimeError
from hybrid_verifier.proof.checking import check
from hybrid_verifier.runs.scheduling import schedule
from hybrid_verifier.runs.scheduling.workers import Workers
from hybrid_verifier.search import input_tree, lower_end, strategies
from hybrid_verifier.trusted import cover
from hybrid_verifier.trusted.domain import Domain, forward_together
from hybrid_verifier.trusted.forward_step import TapedPass


@pytest.mark.parametrize("level", [QUICK, TIGHT])
@pytest.mark.parametrize(("name", "norm"), [("stacked", "inf"), ("mean", "2"), ("own_hard", "1")])
def test_each_set_gets_its_own_bounds_and_an_overflow_none(device, name, norm, level):
    asked = [question(name, eps, norm) for eps in (0.001, 1e200, 0.01)]
    domains, program = [*map(Domain, asked)], asked[0].program
    forward_together(domains, forward_plan(program, level), Heuristics(program), NEVER, device)
    for each, found in zip(asked[::2], domains[::2], strict=True):
        enclosure.bound_forward(expected := Domain(each), level, NEVER)
        np.testing.assert_allclose(found.box[:2], expected.box[:2], atol=1e-4)
        values = program.evaluate(tiny.sample(each.region, 200))
        assert ((found.box.lower <= values + 1e-12) & (values - 1e-12 <= found.box.upper)).all()
    assert not (domains[1].box.lower[program.outputs] > -1e100).any()


def test_sets_of_other_programs_or_norms_are_refused(device):
    first = question("lstm", 0.01, "inf")
    plan, choices = forward_plan(first.program, QUICK), Heuristics(first.program)
    for other in (question("lstm", 0.01, "2"), question("mean", 0.01, "inf")):
        with pytest.raises(ValueError, match=r"too many|more than their margins"):
            forward_together([Domain(first), Domain(other)], plan, choices, NEVER, device)


def test_bounds_of_a_test_set_are_one_batch(device, monkeypatch):
    model, x = tiny.network(2, "lstm"), np.random.default_rng(0).normal(size=(12, 3, 2))
    asked = {"eps": 0.05, "method": "forward"}
    expected, accelerator = hv.bounds(model, x, **asked), Accelerator(device)
    monkeypatch.setattr(enclosure, "accelerator_for", lambda *_: accelerator)
    monkeypatch.setattr(enclosure, "forward_together", batches := Mock(wraps=forward_together))
    found = hv.bounds(model, x, **asked)
    assert accelerator
    assert [len(call.args[0]) for call in batches.call_args_list] == [12]
    assert len({each.label for each in found}) > 1
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.rival_margins_lower == pytest.approx(theirs.rival_margins_lower, abs=1e-5)


@pytest.fixture
def test_set(monkeypatch):
    """What is asked of inputs of which a pass verifies some, and an attack falsifies others."""
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # so that forward bounds come first
    x = np.random.default_rng(0).normal(size=(8, 3, 2))
    return partial(hv.verify, tiny.network(2, "lstm"), x, 0.1, jobs=1)


def test_a_test_set_s_first_passes_are_one_batch_and_certified(gpu, monkeypatch, test_set):
    expected = [result.verdict for result in test_set(device="cpu")]
    monkeypatch.setattr(enclosure, "forward_together", batches := Mock(wraps=forward_together))
    monkeypatch.setattr(strategies, "bound_forward", alone := Mock())
    found = test_set(device="cuda", certify=True)
    assert gpu
    assert ([len(call.args[0]) for call in batches.call_args_list], alone.called) == ([8], False)
    assert [(result.verdict, result.device) for result in found] == [(v, "cuda") for v in expected]
    assert set(expected) == {"verified", "falsified"}
    assert [check(each.certificate, test_set.args[0]).verdict for each in found] == expected


def take_the_cpu_for_a_gpu():
    """In a worker, which ends with the test."""
    gpu, costs._A_TILE_PRODUCT = Accelerator(torch.device("cpu")), 1.0
    accelerator.on_the_gpu, devices._what_is_missing = lambda: gpu, lambda: None
    enclosure.forward_together = Mock(wraps=forward_together)


def batch_sizes():
    return [len(call.args[0]) for call in enclosure.forward_together.call_args_list]


def test_a_worker_process_batches_the_inputs_that_it_is_sent(gpu, monkeypatch, test_set):
    expected, pool = [result.verdict for result in test_set(device="cpu")], Workers(1)
    monkeypatch.setattr(schedule._Schedule, "_triage_here", lambda *_: 0)
    monkeypatch.setattr(schedule, "Workers", lambda *_: pool)
    monkeypatch.setattr(pool, "shutdown", lambda: None)
    try:
        pool.submit(take_the_cpu_for_a_gpu).result()
        found = test_set(device="cuda")
        assert pool.submit(batch_sizes).result() == [8]
    finally:
        Workers.shutdown(pool)
    assert [(result.verdict, result.device) for result in found] == [(v, "cuda") for v in expected]


@pytest.mark.parametrize("error", [OutOfTimeError, RuntimeError])
def test_inputs_whose_batch_fails_are_searched_alone(gpu, monkeypatch, test_set, error):
    expected = [result.verdict for result in test_set(device="cpu")]
    monkeypatch.setattr(enclosure, "forward_together", Mock(side_effect=error))
    assert [result.verdict for result in test_set(device="cuda")] == expected
    assert bool(gpu) == (error is OutOfTimeError)


def test_a_batch_that_runs_out_of_time_is_bounded_one_by_one(device, monkeypatch):
    model, x = tiny.network(2, "lstm"), np.random.default_rng(0).normal(size=(5, 3, 2))
    expected = hv.bounds(model, x, 0.05, method="forward")
    monkeypatch.setattr(enclosure, "accelerator_for", lambda *_: Accelerator(device))
    monkeypatch.setattr(enclosure, "forward_together", late := Mock(side_effect=OutOfTimeError))
    assert list(hv.bounds(model, x, 0.05, method="forward").margin_lower) == list(
        expected.margin_lower
    )
    assert late.call_count == 1


def test_a_split_input_is_proved_there_and_certified(device, monkeypatch, tmp_path):
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # so that forward bounds come first
    accelerator = Accelerator(device)
    monkeypatch.setattr(input_tree, "accelerator_for", lambda *_: accelerator)
    monkeypatch.setattr(cover, "TapedPass", passes := Mock(wraps=TapedPass))
    model = tiny.network(2, "lstm", features=1, units=6, classes=2)
    x = np.random.default_rng([2, 1]).uniform(-1, 1, (4, 1))
    result = hv.verify(model, x, eps=0.5, certify=True)
    assert (result.verdict, result.stage) == ("verified", "refine")
    assert accelerator
    assert any(call.args[3] for call in passes.call_args_list)
    assert check(result.certificate, model).verdict == "verified"


def test_many_radii_at_once_find_the_radius_with_fewer_searches(device, monkeypatch):
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)
    model, x, accelerator = tiny.network(2, "lstm"), np.zeros((5, 2)), Accelerator(device)
    alone = hv.radius(model, x, mode="bounds")
    monkeypatch.setattr(lower_end, "accelerator_for", lambda *_: accelerator)
    helped = hv.radius(model, x, mode="bounds")
    assert accelerator
    assert helped.lower == pytest.approx(alone.lower, rel=0.03)
    assert helped.statistics["searches"] < alone.statistics["searches"]
