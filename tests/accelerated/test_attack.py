"""The attack's steps on a device, beside the compiled ones."""

from unittest.mock import Mock

import numpy as np
import pytest

import hybrid_verifier as hv
import tiny
from hybrid_verifier.accelerated import attack as on_tensors
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.search import attack


@pytest.fixture(autouse=True)
def every_model_is_wide(monkeypatch):
    monkeypatch.setattr(attack, "_WORTH_A_LAUNCH", 0)


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_it_reaches_the_cpu_s_points(device, kind, norm):
    problem, rivals = Problem(tiny.question(1, kind, 0.5, norm, clip=(-1, 1))), np.arange(20) % 2
    starts = problem.fast.scatter(20, np.random.default_rng(0))
    found, expected = (attack.descend(problem, rivals, starts, 4, on) for on in (device, None))
    assert np.isclose(found.points, expected.points, atol=1e-3).all(axis=1).mean() >= 0.9
    assert found.margins.mean() < attack.descend(problem, rivals, starts, 0).margins.mean()


def test_a_search_on_a_device_attacks_there(gpu, monkeypatch):
    monkeypatch.setattr(on_tensors, "lowest_points", steps := Mock(wraps=on_tensors.lowest_points))
    result = hv.verify(tiny.network(4), tiny.question(4).region.center, 2.0, device="cuda")
    assert (result.verdict, result.stage, result.device) == ("falsified", "attack", "cuda")
    assert steps.called
