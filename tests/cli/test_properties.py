"""`verify` with a VNN-LIB file or an output range, and VNN-COMP's scripts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import hybrid_verifier as hv
import properties
from cli.commands import PATIENCE, invoke, saved
from hybrid_verifier.deadline import Deadline

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Exporting a model"
)

SCRIPTS = Path(__file__).parents[2] / "vnncomp"
CENTER = np.linspace(-1, 1.5, 6).round(1)
QUIET = ("--jobs", 1, "--device", "cpu")


class Forecaster(nn.Module):
    """Takes its features before its steps, so that a file numbers them unlike our frames."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rnn = nn.RNN(2, 8, nonlinearity="relu", batch_first=True)
        self.out = nn.Linear(8, 3)

    def forward(self, x):
        return self.out(self.rnn(x.transpose(1, 2))[0][:, -1])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    torch.onnx.export(Forecaster(), (torch.zeros(1, 2, 3),), path, input_names=["x"], dynamo=False)
    return path


def outputs(model, flat):
    x = np.reshape(flat, (1, 2, 3)).astype(np.float32)
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0][0]


def spec(folder, model, rise, version=1):
    """Unsafe if the first output can rise so far above its value at the box's centre."""
    box = properties.box((CENTER - 0.1).round(1), (CENTER + 0.1).round(1))
    limit = outputs(model, CENTER)[0] + rise
    text = f"(assert {box}) (assert (or (>= Y_0 {limit:.6f}) (<= Y_1 -99.0)))"
    (folder / "a.vnnlib").write_text(properties.text(text, version, steps=2, features=3))
    return folder / "a.vnnlib"


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_file_holds_a_witness_that_onnxruntime_confirms(version, model, tmp_path):
    answer = tmp_path / "answer.txt"
    path = spec(tmp_path, model, 0.002, version)
    ran = invoke("verify", model, "--vnnlib", path, "--result-file", answer, *QUIET)
    assert (ran.status, "where Y" in ran.words) == (3, True)
    verdict, *lines = answer.read_text().splitlines()
    if version == 1:
        pairs = re.findall(r"\(([XY]_\d) (\S+?)\)", "".join(lines))
        assert [name for name, _ in pairs][5:7] == ["X_5", "Y_0"]
        lines = [value for _, value in pairs]
    else:
        assert (lines.pop(7), lines.pop(0)) == ("Y float32 [1,3]", "X float32 [1,2,3]")
    x, y = np.split(np.array(lines, float), [6])
    assert verdict == "sat"
    assert np.array_equal(x, x.astype(np.float32))
    assert np.abs(x - CENTER).max() <= 0.1
    np.testing.assert_allclose(outputs(model, x), y, atol=1e-6)
    assert y[0] >= outputs(model, CENTER)[0] + 0.002


def test_a_saved_result_answers_only_the_same_file(model, tmp_path):
    answer, out = tmp_path / "answer.txt", tmp_path / "out"
    for rise, status, word in [(0.002, 3, "sat"), (5, 0, "unsat"), (0.002, 3, "sat")]:
        path = spec(tmp_path, model, rise)
        flags = ("--result-file", answer, "--out", out, "--json", *QUIET)
        ran = invoke("verify", model, "--vnnlib", path, *flags)
        assert (ran.status, answer.read_text().split()[0]) == (status, word)
        assert ran.lines == saved(out)


def test_a_timeout_and_an_error_replace_an_earlier_answer(model, tmp_path, monkeypatch):
    answer, path = tmp_path / "answer.txt", spec(tmp_path, model, 5)
    command = ("verify", model, "--vnnlib", path, "--result-file", answer, *QUIET)
    monkeypatch.setattr(Deadline, "remaining", 0.0)
    assert (invoke(*command).status, answer.read_text()) == (4, "timeout\n")
    path.write_text("(assert")
    assert (invoke(*command).status, answer.read_text()) == (2, "error\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vnnlib a.vnnlib --eps 0 --target 0", "leave out --eps, --target"),
        ("x.npy --vnnlib a.vnnlib --min-margin 1", "leave out x.npy, --min-margin"),
        ("--vnnlib a.vnnlib --result-file a.vnnlib", "would overwrite"),
        ("a.vnnlib", "write --vnnlib before it"),
        ("x.npy --eps 1 --result-file r", "answers a VNN-LIB property"),
        ("x.npy --eps 1 --output-range 0 1 --labels y.npy", "leave out --labels"),
        ("", "give a file of inputs, or --vnnlib"),
    ],
)
def test_options_that_do_not_go_together_are_named(words, message, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = invoke("verify", model, *words.split())
    assert (ran.status, message in ran.err) == (2, True)
    assert not list(tmp_path.iterdir())


class Policy(Forecaster):
    def __init__(self, squash):
        super().__init__()
        self.value, self.squash = nn.Linear(8, 1), squash
        nn.init.constant_(self.value.bias, -50)

    def forward(self, x):
        h = self.rnn(x)[0][:, -1]
        return self.squash(self.out(h)), self.value(h)


@pytest.mark.parametrize("squash", [nn.Tanh(), nn.Softmax(-1)])
def test_several_outputs_are_numbered_in_the_models_order(squash, tmp_path):
    model, path, result = tmp_path / "policy.onnx", tmp_path / "a.vnnlib", tmp_path / "result"
    names = {"input_names": ["x"], "output_names": ["action", "value"]}
    torch.onnx.export(Policy(squash), (torch.zeros(1, 3, 2),), model, dynamo=False, **names)
    box = f"(assert {properties.box(0, 0.1)})"

    def answer(text, *flags):
        path.write_text(text)
        invoke("verify", model, "--vnnlib", path, "--result-file", result, *flags, *QUIET)
        return result.read_text()

    assert answer(properties.text(f"{box} (assert (>= Y_3 -9))", outputs=4)) == "unsat\n"
    found = answer(properties.text(f"{box} (assert (<= Y_3 -9))", outputs=4))
    x, y = np.split(np.array(re.findall(r"_\d (\S+?)\)", found), np.float32), [6])
    theirs = onnxruntime.InferenceSession(model).run(None, {"x": x.reshape(1, 3, 2)})
    np.testing.assert_allclose(np.hstack(theirs)[0], y, atol=1e-4)

    alone = properties.text(f"{box} (assert (>= Y_0 -9))", outputs=1)
    assert (answer(alone), answer(alone, "--output", "value")) == ("error\n", "unsat\n")
    one = "(declare-output Y float32 [1,3])"
    for declared in (
        f"{one} (declare-output V float32 [1,1])",
        '(declare-output V float32 [1,1] "value") (declare-output Y float32 [1,3] "action")',
        '(declare-output V float32 [1,1] "value")',
    ):
        text = properties.text(f"{box} (assert (>= V[0,0] -9))", 2).replace(one, declared)
        assert answer(text) == "unsat\n"
        assert answer(text.replace("(>= V", "(<= V")).startswith("sat")


def test_an_output_range_needs_no_file(model, tmp_path):
    x = CENTER.reshape(2, 3).T
    np.save(tmp_path / "x.npy", x)
    top = float(outputs(model, CENTER).max())
    for high, verdict in ((top + 0.002, "falsified"), (top + 1, "verified")):
        flags = ("--eps", 0.1, "--output-range", "-inf", high, "--json", *QUIET)
        (line,) = invoke("verify", model, tmp_path / "x.npy", *flags).lines
        result = hv.verify(model, x, 0.1, output_range=(-np.inf, high), jobs=1, device="cpu")
        assert line["verdict"] == result.verdict == verdict
        if verdict == "falsified":
            assert outputs(model, result.counterexample.T).max() >= high


def test_the_competitions_script_exits_0_with_an_answer(model, tmp_path):
    def run(*words):
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        command = [SCRIPTS / "run_instance.sh", *words]
        return subprocess.run(command, env=os.environ | path, timeout=PATIENCE).returncode

    answer = tmp_path / "an answer.txt"
    assert run("v1", "any", model, spec(tmp_path, model, 0.002), answer, "60.5") == 0
    assert answer.read_text().startswith("sat\n((X_0 ")
    assert run("v2", "any", model, "a.vnnlib", answer, "60") == 2


def test_the_timeout_covers_reading_the_property(model, tmp_path):
    answer, path = tmp_path / "answer.txt", spec(tmp_path, model, 9.0)
    ran = invoke("verify", model, "--vnnlib", path, "--result-file", answer, "--timeout", 1e-9)
    assert (ran.status, answer.read_text()) == (4, "timeout\n")
    assert "while the property was being read" in ran.words
