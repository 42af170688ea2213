"""A certificate is accepted only for the change that it proves or refutes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from changing import SYNONYMS, Toy
from hybrid_verifier import check
from hybrid_verifier.proof.certificate import read_certificate


@cache
def certified(name, verdict, preset=None):
    """The first toy with this verdict, whose claim fails once more may change."""
    claim, wider = {
        "drift": ({"fault": "drift", "eps": 0.5}, {"fault": "offset"}),
        "state": ({"fault": "gain", "eps": 0.1, "state_eps": 0.01}, {"state_eps": 5}),
        "frames": ({"max_frames": 1, "eps": 0.25}, {"max_frames": 4}),
        "words": ({"synonyms": SYNONYMS, "max_words": 1}, {"max_words": 4}),
    }[name]
    for seed in range(300):
        toy = Toy(seed, text=name == "words")
        if toy.least_margin(claim) > 0.01 and toy.least_margin(claim | wider) < 0:
            asked = claim if verdict == "verified" else claim | wider
            instance = toy.instance({"certify": True, "preset": preset}, **asked)
            result = instance.decide(instance.options)
            assert check(result.certificate, toy.network).verdict == verdict
            return toy, read_certificate(result.certificate, name)
    raise AssertionError("no toy has such a claim")


def checked(toy, given, change=None, **fields):
    forged = replace(given, change=given.change | (change or {}), **fields)
    return check(forged.to_bytes(), toy.network)


@pytest.mark.parametrize(
    ("name", "verdict", "change"),
    [
        ("drift", "verified", {"fault": "offset"}),
        ("drift", "verified", {"fault": "bias"}),
        ("drift", "verified", {"most": 1}),
        ("drift", "verified", {"unheard_of": 1}),
        ("drift", "verified", {"standardise": [[0.0], [1.0]]}),
        ("drift", "falsified", {"fault": "drift"}),
        ("drift", "falsified", {"variables": [[9.0, 9.0]]}),
        ("state", "verified", {"state_eps": 5.0}),
        ("state", "falsified", {"state_eps": 0.01}),
        ("frames", "verified", {"most": 4}),
        ("frames", "falsified", {"most": 1}),
        ("words", "verified", {"most": 4}),
        ("words", "verified", {"tokens": [0, 0, 0, 0]}),
        ("words", "verified", {"synonyms": [[99]] * 4}),
        ("words", "falsified", {"most": 1}),
    ],
)
def test_another_change_is_rejected(name, verdict, change):
    assert not checked(*certified(name, verdict), change).accepted


def test_a_part_of_a_word_is_no_counterexample():
    toy, given = certified("words", "falsified")
    nearly = (np.array(given.change["variables"]) * (1 - 2.0**-30)).tolist()
    assert "outside" in checked(toy, given, {"variables": nearly}).reason


@pytest.mark.parametrize("name", ["frames", "words"])
def test_cases_must_cover_the_set(name):
    toy, given = certified(name, "verified", "paper")  # which splits no inputs
    assert not checked(toy, given, {"most": 4}).accepted
    proofs = [case for case in given.cases if isinstance(case, bytes)]
    assert len(proofs) > 1
    for cases in (given.cases[:-1], proofs[:1], (*given.cases, proofs[0]), (0, 0, *proofs[:3])):
        assert not checked(toy, given, cases=tuple(cases)).accepted


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("drift", "x + a·t/(T−1), for the input's x and one a for each feature"),
        ("state", "each entry of the initial state moves by at most 0.01"),
        ("frames", "at most 1 of the frames move"),
        ("words", "with at most 1 of them replaced"),
    ],
)
def test_the_change_is_printed(name, words):
    assert words in str(checked(*certified(name, "verified")))
