"""Each kind of layer and file: the share of the witnessed radius that `radius` proves.

It trains a small model for each on the data in the suite's `everyday/data/`, in a few seconds, and
keeps the weights and the exports in the cache. A share is the proved lower end over the witnessed
upper end. Forecasts and reconstructions must stay within 0.5 of those of the clean input.
"""

import gzip
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import hybrid_verifier as hv
import lists
from hybrid_verifier.errors import InputError
from layer_models import EXAMPLES, UNITS, data, trained

MAX_CHANGE = 0.5


def live(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Any:
    return module


def onnx(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Path:
    torch.onnx.export(module, example, path := path.with_suffix(".onnx"), dynamo=False)
    return path


def packed_onnx(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Path:
    content = onnx(module, example, path).read_bytes()
    (path := path.with_suffix(".onnx.gz")).write_bytes(gzip.compress(content))
    return path


class OneStep(nn.Module):
    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.whole.rnn((frame - self.whole.mean) / self.whole.scale, state)[1]
        return self.whole.out(state[0]), state


def streaming(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Path:
    first, path = (example[0][:, :1], torch.zeros(1, 1, UNITS)), path.with_suffix(".onnx")
    names: Any = {"input_names": ["frame", "state"], "output_names": ["logits", "next_state"]}
    torch.onnx.export(OneStep(module).eval(), first, path, dynamo=False, **names)
    return path


def torchscript(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Path:
    torch.jit.trace(module, example).save(path := path.with_suffix(".ts.pt"))
    return path


def exported(module: nn.Module, example: tuple[Tensor, ...], path: Path) -> Path:
    torch.export.save(torch.export.export(module, example), path := path.with_suffix(".pt2"))
    return path


Saver = Callable[[nn.Module, tuple[Tensor, ...], Path], Any]
FILES: dict[str, tuple[str, Saver]] = {
    "streaming export": ("preprocessing", streaming),
    "TorchScript": ("conv2d", torchscript),
    "torch.export": ("additive attention", exported),
    "onnx.gz": ("max", packed_onnx),
}
"""Each kind of file, with the example that is saved in it."""


def brackets(row: str, name: str, save: Saver, given: Any) -> list[Any]:
    folder = given.suite / "everyday" / "data"
    module, test = trained(name, folder, given.cache), data(folder, EXAMPLES[name].data, "test")
    example = tuple(test.arguments(slice(1)))
    with warnings.catch_warnings(action="ignore"):
        model = save(module, example, given.cache / row.replace(".", " "))
    chosen = np.linspace(0, len(test.x) - 1, given.inputs).astype(int)
    x, *lengths = arguments = test.arguments(torch.tensor(chosen))
    asked: dict[str, Any] = {"timeout": given.timeout, **lists.ONE_CORE}
    asked |= {"max_change": MAX_CHANGE} if test.y.is_floating_point() else {}
    asked |= {"lengths": lengths[0].numpy()} if lengths else {}
    asked |= {"readout": "last", "initial_state": "zero"} if save is streaming else {}
    # `expect` makes it an error if the logits are not the framework's.
    return list(hv.radius(model, x.numpy(), expect=module(*arguments).detach().numpy(), **asked))


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("cache", type=Path, help="a folder for the trained models")
    parser.add_argument("--inputs", type=int, default=3, help="how many, of each test set")
    parser.add_argument("--onnx", action="store_true", help="read exports, not live modules")
    given = parser.parse_args()
    torch.set_num_threads(1)
    rows = {name: (name, onnx if given.onnx else live) for name in EXAMPLES} | FILES
    rows["lengths"] = "lengths", live  # torch's exporter fails on this one
    lists.header("Model", "Median lower end", "Median upper end", "Median share", "Least share")
    medians = []
    for row, (name, save) in rows.items():
        if not re.search(given.only, row):
            continue
        try:
            found = brackets(row, name, save, given)
        except InputError as error:
            lists.row(row, f"refused: {error}", "", "", "")
            continue
        lower, upper = np.array([(each.lower, each.upper or np.inf) for each in found]).T
        medians.append(median(shares := lower / upper))
        ends = (f"{median(end):.3g}" for end in (lower, upper))
        lists.row(row, *ends, f"{medians[-1]:.3f}", f"{shares.min():.3f}")
    if medians:
        lists.row("All", "", "", f"{median(medians):.3f}", "")


if __name__ == "__main__":
    main()
