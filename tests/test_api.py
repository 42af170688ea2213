"""The Python functions, the manual's examples of them, and the pytest example."""

import doctest
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
import torch
from torch import nn

import hybrid_verifier as hv
from cli.commands import DIGITS, answers, invoke, saved, torch_logits
from hybrid_verifier.search import decide

ROOT = Path(__file__).parents[1]
MODEL, INPUTS = DIGITS
X = np.load(INPUTS)["x"]


@pytest.fixture(scope="module")
def model():
    return hv.load(MODEL)


def test_every_public_name_exists():
    assert [getattr(hv, name).__name__ for name in hv.__all__] == dir(hv)
    assert not hasattr(hv, "prove")


def test_the_keywords_mirror_the_options(tmp_path):
    words = ("--eps", "0.01,0.5", "--norm", 2, "--index", "3-4", "--frames", "2-6", "--clip", 0, 1)
    invoke("verify", *DIGITS, *words, "--mode", "bounds", "--out", tmp_path / "shell")
    keywords = {"norm": 2, "index": [3, 4], "frames": range(2, 7), "clip": (0, 1), "mode": "bounds"}
    hv.verify(MODEL, INPUTS, np.array([0.01, 0.5]), **keywords, out=tmp_path / "python")
    assert answers(saved(tmp_path / "python")) == answers(saved(tmp_path / "shell"))


def test_one_instance_gives_a_result_and_more_give_a_tuple(model):
    for one in (X[6], X[6].tolist(), torch.tensor(X[6], requires_grad=True)):
        assert isinstance(hv.verify(model, one, 0.001), hv.Result)
    assert hv.verify(model, INPUTS, np.float32(0.001), index=6).index == 6
    assert len(hv.verify(model, X[6:7], 0.001)) == len(hv.verify(model, X[6], [0.001])) == 1
    results = hv.verify(model, X[5:7], [0.001, 0.1])
    assert [(r.index, r.eps) for r in results] == [(0, 0.001), (0, 0.1), (1, 0.001), (1, 0.1)]
    assert (results.verdict, results.counts) == ("falsified", {"verified": 2, "falsified": 2})
    assert "the label stays the top class. The labels are the model's own" in repr(results)
    assert torch_logits(results.counterexample).argmax() != torch_logits(X[5]).argmax()


def test_no_answer_has_a_truth_value(model):
    for function in (hv.verify, hv.bounds):
        for x in (X[6], X[5:7]):
            with pytest.raises(TypeError, match="true"):
                bool(function(model, x, 0.1))


def test_only_a_proof_passes_for_true(model):
    proof, refutation = hv.verify(model, X[6], [0.001, 0.1], certify=True, jobs=1)
    assert hv.check(proof.certificate, model)
    checked = hv.check(refutation.certificate, model)
    assert (checked.accepted, checked.verdict) == (True, "falsified")
    with pytest.raises(TypeError, match="refutes"):
        bool(checked)


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor])
@pytest.mark.parametrize("features", [2, 3, 6])
def test_radii_as_many_as_the_features_are_not_taken_for_questions(features, kind):
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(4 * features, 2)), torch.ones(4, features)
    radii = [0.125 * k for k in range(1, features + 1)]
    with pytest.raises(hv.InputError, match="scale="):
        hv.verify(module, x, kind(radii))
    assert len(hv.bounds(module, x, ",".join(map(str, radii)))) == features


def test_a_misspelt_keyword_is_not_ignored(model):
    for function in (hv.verify, hv.bounds):
        with pytest.raises(TypeError, match="treshold"):
            function(model, X[0], 0.1, treshold=0.5)


def test_a_resumed_result_has_its_counterexample(model, tmp_path, monkeypatch):
    first = hv.verify(model, X[6], 0.1, out=tmp_path)
    monkeypatch.delattr(decide, "Search")
    again = hv.verify(model, X[6], 0.1, out=tmp_path)
    assert again.to_json() == first.to_json()
    assert (again.counterexample == first.counterexample).all()


def test_bounds_at_radius_zero_are_the_logits(model):
    batch = hv.bounds(model, X[:2], 0, arithmetic="real")
    logits = np.array([torch_logits(x) for x in X[:2]])
    assert batch.logits_lower == pytest.approx(logits)
    assert batch.logits_upper == pytest.approx(logits)
    margin = np.diff(np.sort(logits[0]))[-1]
    assert batch[0].margin_lower == pytest.approx(margin)
    assert margin - 0.01 < hv.bounds(model, X[0], 0).margin_lower < batch[0].margin_lower


def test_libraries_get_one_thread_and_then_their_own_back(model, monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    hv.verify(model, X[0], 0)
    seen, real = [], decide.decide
    monkeypatch.setattr(decide, "decide", lambda *args: seen.append(threads()) or real(*args))
    with threadpoolctl.threadpool_limits(2):
        before = threads()
        hv.verify(model, X[0], 0, jobs=1)
        assert (seen, threads()) == ([{1}], before)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"eps": -1}, "zero or more"),
        ({"eps": []}, "No radius"),
        ({"eps": None}, "radius"),
        ({"x": X[0, :, :5]}, "28"),
        ({"x": [[[1, 2], [3]]]}, "one length"),
        ({"label": 10}, "no label 10"),
        ({"label": 1, "labels": [1]}, "one of them"),
        ({"labels": [1, 2]}, "labels|array"),
        ({"target": 2}, "own label"),
        ({"eps": np.full(28, 0.01)}, "scale="),
        ({"eps": [0.01] * 28}, "scale="),
        ({"eps": torch.linspace(0, 1, 7)}, "scale="),
        ({"eps": [0, 0, 0, 0.1, 0.1, 0, 0]}, "scale="),
        ({"eps": np.full((7, 28), 0.01)}, "scale="),
        ({"eps": np.full(7 * 28, 0.01)}, "scale="),
        ({"eps": {0: 0.01, 1: 0.02}}, "scale="),
        ({"frames": [0, 1, 1, 0, 0, 0, 0]}, "mask"),
        ({"mode": "fast"}, "unknown"),
        ({"jobs": 1.5}, "whole number"),
        ({"model": nn.Softsign()}, "cannot be read"),
    ],
)
def test_bad_input_raises_input_error(given, cause, model):
    with pytest.raises(hv.InputError, match=cause):
        hv.verify(**{"model": model, "x": X[0], "eps": 0.01} | given)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").symlink_to(MODEL.parent)
    text = (ROOT / "docs/python.md").read_text().replace("```", "")
    examples = doctest.DocTestParser().get_doctest(text, {}, "python.md", None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert (failed, tried > 10) == (0, True)


def test_the_pytest_example_passes_and_can_fail(tmp_path):
    example = (ROOT / "examples/test_stays_verified.py").read_text()
    (tmp_path / "test_robust.py").write_text(example)
    (tmp_path / "test_fragile.py").write_text(example.replace("EPS = 0.01", "EPS = 0.5"))
    command = [sys.executable, "-m", "pytest", "--tb=no"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "test_robust.py ........ " in shown
    assert "test_fragile.py FFFFFFFF " in shown
