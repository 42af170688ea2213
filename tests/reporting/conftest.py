"""One real run of the demo's model, and folders made from it."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from hybrid_verifier import demo
from hybrid_verifier.cli.app import app


@pytest.fixture(scope="session")
def command():
    def run(*words, status=0):
        ran = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert ran.exit_code == status, ran.output
        return ran

    return run


@pytest.fixture(scope="session")
def on_digits(command):
    def run(name, *words, status=0):
        usual = ("--clip", 0, 1, "--jobs", 1, "--device", "cpu")
        return command(name, demo.MODEL, demo.DIGITS, *usual, *words, status=status)

    return run


@pytest.fixture(scope="session")
def finished(on_digits, tmp_path_factory):
    """Eight digits at three radii, with too few splits to decide them all."""
    path = tmp_path_factory.mktemp("finished")
    asked = ("--index", "0-7", "--eps", "0.02,0.05,0.1", "--mode", "refine", "--depth", 2)
    on_digits("verify", *asked, "--out", path, status=3)
    return path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def lines(finished):
    return [json.loads(line) for line in (finished / "results.jsonl").read_text().splitlines()]


@pytest.fixture
def falsified(lines):
    return [line for line in lines if line["verdict"] == "falsified"]


@pytest.fixture
def rewrite(folder):
    """Makes `folder` that of a finished run with these lines."""

    def write(lines):
        (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (folder / "plan.json").write_text(json.dumps({"format": 1, "instances": len(lines)}))

    return write


@pytest.fixture
def sensor(tmp_path, monkeypatch):
    """A named recording of two features, and the words that put a small model to it."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    layers = {"rnn": torch.nn.RNN(2, 4, nonlinearity="relu"), "out": torch.nn.Linear(4, 3)}
    weights = torch.nn.ModuleDict(layers).state_dict()
    save_file(weights | {"out.bias": torch.zeros(3)}, "model.safetensors")
    values = np.random.default_rng(0).normal(size=(12, 2)).round(2)
    rows = (f"{time},{a},{b}\n" for time, (a, b) in enumerate(values, 100))
    (tmp_path / "pump.csv").write_text("time,flow (l/s),heat (K)\n" + "".join(rows))
    (tmp_path / "names.txt").write_text("idle\n<b>running</b>\nblocked\n")
    reading = "--activation", "relu", "--final-activation", "none"
    return "model.safetensors", "pump.csv", "--window", 4, *reading
