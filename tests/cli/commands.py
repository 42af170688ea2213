"""Runs the command line, in this process or in one of its own."""

import contextlib
import io
import json
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil
import torch
from safetensors.torch import load_file

from hybrid_verifier import demo
from hybrid_verifier.cli.app import app

DIGITS = (demo.MODEL, demo.DIGITS)
PATIENCE = 300
"""Seconds. Enough to compile the kernels on a busy machine."""


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def words(self):
        """Standard output without its padding."""
        return "\n".join(" ".join(line.split()) for line in self.out.splitlines())


def invoke(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            app(list(map(str, words)), prog_name="hybrid-verifier")
        except SystemExit as end:
            return Ran(end.code, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def started(*words, **more):
    """The command in a process group of its own, as a shell would start it."""
    command = [sys.executable, "-m", "hybrid_verifier", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(command, text=True, start_new_session=True, **pipes | more) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def saved(folder):
    """The whole lines of a folder's results."""
    path = folder / "results.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def answers(lines):
    """All that a result says but its time, in an order that does not depend on the run."""
    return sorted((line | {"seconds": None} for line in lines), key=lambda line: line["id"])


def torch_logits(x):
    """The demo's model, run by torch in float64."""
    layers = {"rnn": torch.nn.RNN(28, 16, nonlinearity="relu"), "out": torch.nn.Linear(16, 10)}
    model = torch.nn.ModuleDict(layers)
    model.load_state_dict(load_file(demo.MODEL))
    model.double().requires_grad_(False)
    return model.out(model.rnn(torch.tensor(x).double())[0][-1]).numpy()
