"""A full search goes on from what its triage did in the same process."""

import pickle
from unittest.mock import Mock

import pytest

import tiny
from hybrid_verifier.options import Options
from hybrid_verifier.proof.checking import check
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Begun, Instance
from hybrid_verifier.runs.scheduling import schedule
from hybrid_verifier.search import decide, falsifier
from runs.toys import run

NETWORK = tiny.network(5, "relu", 4, units=12)
X = tiny.question(5, features=4, steps=6).region.center
OPTIONS = Options.of(device="cpu", solver="scip", certify=True)


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(decide, "_TRIAGE_SECONDS", 30)


def jobs():
    return [
        Instance(id=str(k), index=k, network=NETWORK, x=X, claim=Claim(eps=eps), options=OPTIONS)
        for k, eps in enumerate((1e-3, 0.19, 5.0))
    ]


@pytest.mark.parametrize(("room", "searches"), [(1 << 27, 3), (0, 4)])
def test_the_verdicts_and_certificates_are_those_of_a_fresh_search(room, searches, monkeypatch):
    monkeypatch.setattr(schedule, "_BEGUN_BYTES", room)
    monkeypatch.setattr(decide, "ProofState", states := Mock(wraps=decide.ProofState))
    results = sorted(run(jobs()).results, key=lambda result: result.index)
    assert [result.verdict for result in results] == ["verified", "verified", "falsified"]
    assert states.call_count == searches
    assert check(results[1].certificate, NETWORK).accepted


def test_another_process_gets_nothing_of_it():
    assert isinstance(begun := jobs()[1].begin(), Begun)
    assert pickle.loads(pickle.dumps(begun)) is None


def test_a_triage_that_ran_out_of_time_is_not_kept(monkeypatch):
    monkeypatch.setattr(decide, "_TRIAGE_SECONDS", 1e-9)
    assert jobs()[1].begin() is None


@pytest.mark.parametrize("steps", [0, 5])
def test_nor_is_one_whose_attack_was_cut_short(steps, monkeypatch):
    monkeypatch.setattr(falsifier, "steps_in_time", lambda *_: steps)
    assert jobs()[1].begin() is None
