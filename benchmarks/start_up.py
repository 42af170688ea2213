"""What one easy `verify` costs from the shell, kernels cached, for each kind of model file.

    python benchmarks/start_up.py --against CHECKOUT

CHECKOUT is a folder with another version's sources, such as `git worktree add` makes. The two take
turns. The figures are medians over the turns. The ratio is of CPU seconds, which a busy machine
changes least.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file

import lists
from hybrid_verifier import demo

HERE = Path(__file__).parents[1]


class Digits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = torch.nn.RNN(28, 16, nonlinearity="relu", batch_first=True)
        self.out = torch.nn.Linear(16, 10)
        self.load_state_dict(load_file(demo.MODEL))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.out(self.rnn(x)[0][:, -1])


def models(folder: Path) -> dict[str, list[object]]:
    """The demo's model in each format, with the flags that it needs."""
    module, weights, graph = Digits().eval(), folder / "rnn.pt", folder / "rnn.onnx"
    torch.save(module.state_dict(), weights)
    torch.onnx.export(module, (torch.zeros(1, 7, 28),), graph, dynamo=False)
    return {
        ".safetensors": [demo.MODEL],
        ".pt": [weights, "--activation", "relu", "--readout", "last"],
        ".onnx": [graph],
    }


def seconds(sources: Path, model: list[object]) -> tuple[float, float]:
    """On the wall clock, and of CPU time."""
    easy = [demo.DIGITS, "--index", 0, "--eps", 0.001]
    command = map(str, [sys.executable, "-m", "hybrid_verifier", "verify", *model, *easy])
    env = os.environ | {"PYTHONPATH": str(sources / "encodings"), "PYTHONDONTWRITEBYTECODE": ""}
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command], cwd=sources, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=Path, required=True, metavar="CHECKOUT")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    versions = HERE.resolve(), given.against.resolve()
    for sources in versions:
        seconds(sources, [demo.MODEL])  # compiles the kernels
    lists.header("Model", "Wall s", "CPU s", "The other's wall s", "Its CPU s", "Times sooner")
    with TemporaryDirectory() as folder:
        for kind, model in models(Path(folder)).items():
            turns = [[seconds(v, model) for v in versions] for _ in range(given.repeats)]
            sooner = np.median([other / own for (_, own), (_, other) in turns])
            lists.row(kind, *(f"{x:.2f}" for x in (*np.median(turns, axis=0).ravel(), sooner)))


if __name__ == "__main__":
    main()
