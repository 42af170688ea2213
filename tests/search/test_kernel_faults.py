"""A broken fast kernel costs proofs, and never makes a wrong one."""

from unittest.mock import Mock

import numpy as np
import pytest

from hybrid_verifier.bounding import engine
from hybrid_verifier.bounding.ascent import ascend
from search.asking import ask, checked, smooth

SEEDS = range(12)
RNG = np.random.default_rng(0)
FAULTS = {
    "flipped sign": np.negative,
    "noise": lambda a: a + RNG.normal(size=a.shape),
    "a little noise": lambda a: a * (1 + RNG.normal(size=a.shape) / 10),
    "NaN": lambda a: a * np.nan,
    "some NaN": lambda a: np.where(RNG.random(a.shape) < 0.1, np.nan, a),
    "infinity": lambda a: np.copysign(np.inf, a),
    "huge": lambda a: a * 1e30 + 1e30,
}


def broken(fault):
    """Spoils every multiplier, and claims a splendid bound for each row."""

    def spoilt(job, effort):
        proposal = ascend(job, effort)
        for array in (proposal.lines, proposal.limits):
            array[:] = fault(array)
        proposal.estimate[:] = 1e30
        return proposal

    return spoilt


def proofs(safe):
    answers = [checked(seed, safe, mode="refine", depth=3) for seed in SEEDS]
    answers += [ask(smooth(kind, safe), mode="refine", depth=3) for kind in ("tanh", "lstm", "gru")]
    return sum(answer.verdict == "verified" for answer in answers)


@pytest.fixture(scope="module")
def healthy_proofs():
    return proofs(safe=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_spoilt_multipliers_cost_proofs(healthy_proofs, monkeypatch, fault):
    monkeypatch.setattr(engine, "ascend", broken(FAULTS[fault]))
    assert proofs(safe=False) == 0
    assert proofs(safe=True) < healthy_proofs


@pytest.mark.parametrize("fault", ["flipped sign", "NaN"])
def test_complete_still_decides_when_all_that_the_kernel_says_is_wrong(monkeypatch, fault):
    def spoilt(job, effort):
        proposal = ascend(job, effort)
        for array in proposal:
            array[:] = FAULTS[fault](array)
        return proposal

    monkeypatch.setattr(engine, "ascend", spoilt)
    for seed in SEEDS[:5]:
        assert checked(seed, True).verdict == "verified"
        assert checked(seed, False).verdict == "falsified"


def test_a_kernel_that_raises_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(engine, "ascend", Mock(side_effect=ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        ask(smooth("lstm", safe=True))
    monkeypatch.setattr(engine, "ascend", Mock(side_effect=MemoryError))
    answer = ask(smooth("lstm", safe=True))
    assert (answer.verdict, answer.reason) == ("unknown", "memory")
