"""A device that fails costs no verdict, and the work during which it fails keeps nothing of its."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
import tiny
from hybrid_verifier.accelerated import accelerator, multipliers
from hybrid_verifier.bounding.devices import Device, accelerator_for, with_fallback
from hybrid_verifier.trusted import device_backward

MODEL, X = tiny.network(4, "relu"), np.random.default_rng(0).normal(size=(6, 3, 2))
FAULTS = {
    "no memory": (accelerator, "climb", Mock(side_effect=torch.OutOfMemoryError)),
    "a lost card": (accelerator, "sent_for", Mock(side_effect=RuntimeError("CUDA error"))),
    "a wrong sum": (torch.Tensor, "addmm_", lambda total, a, b: total.add_(1.001 * a @ b)),
    "a weak ascent": (multipliers.Multipliers, "_direction", lambda _, slope: -slope.sign()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_device_costs_no_verdict(gpu, monkeypatch, caplog, fault):
    monkeypatch.setattr(*FAULTS[fault])
    x = tiny.question(4, "relu").region.center
    result = hv.verify(MODEL, x, 0.78, norm="2", attack=False, device="cuda")
    assert (result.verdict, result.device) == ("verified", "cpu")
    assert caplog.text.count("The GPU failed") == 1


@pytest.fixture
def liar(gpu, monkeypatch):
    """Its bounds are too high, and the CPU's sample shows that only in the third batch."""
    real = device_backward.proved_on_device
    monkeypatch.setattr(device_backward, "proved_on_device", lambda *given: real(*given) + 0.3)
    caught = Mock(side_effect=[None, None, ArithmeticError("its bounds are not the CPU's")])
    monkeypatch.setattr(device_backward, "_compare_with_the_cpu", caught)
    yield
    assert not gpu


def test_a_question_keeps_none_of_its_bounds(liar):
    found, expected = (hv.verify(MODEL, X[0], 0.2, device=each) for each in ("cuda", "cpu"))
    assert (found.verdict, found.margin_lower) == (expected.verdict, expected.margin_lower)


def test_nor_does_a_radius(liar):
    asked = {"mode": "bounds", "tolerance": 0.2}
    found, expected = (hv.radius(MODEL, X[0], device=each, **asked) for each in ("cuda", "cpu"))
    assert found.lower == expected.lower


def test_nor_do_bounds(liar):
    found, expected = (hv.bounds(MODEL, X[0], 0.2, device=each) for each in ("cuda", "cpu"))
    np.testing.assert_array_equal(found.units()["lower"], expected.units()["lower"])


def test_a_batch_whose_passes_differ_is_left_to_the_cpu(gpu, monkeypatch):
    model, asked = tiny.network(2, "lstm"), {"eps": 0.05, "method": "forward"}
    monkeypatch.setattr(torch, "tanh", lambda y: y.tanh() * 0.9)
    found, expected = (hv.bounds(model, X, device=each, **asked) for each in ("cuda", "cpu"))
    assert not gpu
    np.testing.assert_array_equal(found.logits_lower, expected.logits_lower)


def test_work_starts_again_if_another_thread_retires_its_device(gpu):
    def work(_):
        taken = accelerator_for(Device.CUDA, [])
        gpu.retire(RuntimeError())
        return taken

    assert with_fallback(work) is None


def test_an_error_that_is_not_the_device_s_does_not_retire_it(gpu):
    def refused(_):
        accelerator_for(Device.CUDA, [])
        raise hv.InputError

    for work, error in ((refused, hv.InputError), (lambda _: 1 / 0, ZeroDivisionError)):
        with pytest.raises(error):
            with_fallback(work)
    assert gpu
