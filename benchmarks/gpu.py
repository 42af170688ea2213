"""A GPU beside one core: leaves a second in whole searches, and forward bounds over a test set.

Searches take each model's first row of `hard.csv` that one core leaves open. Test sets are those in
`everyday/data/`. `--stand-in` runs the GPU's code on torch's CPU device, which checks this script
and says nothing of a GPU.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any, cast

import numpy as np
import torch

import hybrid_verifier as hv
import lists
from hybrid_verifier.accelerated import accelerator
from hybrid_verifier.bounding import devices
from hybrid_verifier.options import Device
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.cores import one_thread
from hybrid_verifier.search.decide import prepare

EPS, WARM_UP = 0.01, 8


def leaves_a_second(result: Result, seconds: float) -> float:
    return float(result.statistics["leaves"] + 2 * result.statistics["bound_splits"]) / seconds


def searches(jobs: list[Instance]) -> Iterator[float]:
    lists.header("Search", "One core, leaves/s", "GPU, leaves/s", "Times as fast")
    for _, rows in groupby(jobs, lambda job: job.model):
        for job in rows:
            if (slow := timed_search(job, Device.CPU))[0].verdict not in lists.DECIDED:
                timed_search(replace(job, options=replace(job.options, timeout=1)), Device.CUDA)
                core, gpu = leaves_a_second(*slow), leaves_a_second(*timed_search(job, Device.CUDA))
                if core and gpu:
                    lists.row(job.id, f"{core:,.0f}", f"{gpu:,.0f}", f"{gpu / core:.2f}")
                    yield gpu / core
                else:
                    lists.row(job.id, f"{core:,.0f}", f"{gpu:,.0f}", "left out")
                break


def timed_search(job: Instance, device: Device) -> tuple[Result, float]:
    started = time.monotonic()
    return job.decide(replace(job.options, device=device)), time.monotonic() - started


def forward_bounds(folder: Path, only: str, count: int) -> Iterator[float]:
    lists.header("Forward bounds", "Inputs", "One core, s", "GPU, s", "Times as fast")
    for path in sorted(folder.glob("models/*.safetensors")):
        data = folder / "data" / f"{path.stem.partition('_')[0]}_test.npz"
        if data.exists() and re.search(only, path.stem):
            model, x = hv.load(path), np.load(data)["x"][:count]
            core, expected = timed_bounds(model, x, Device.CPU)
            gpu, found = timed_bounds(model, x, Device.CUDA)
            if not np.allclose(found, expected, 0.01, 0.01):
                raise SystemExit(f"On {path.stem} the two give different bounds.")
            lists.row(path.stem, len(x), f"{core:.2f}", f"{gpu:.2f}", f"{core / gpu:.2f}")
            yield core / gpu


def timed_bounds(model: object, x: np.ndarray, device: Device) -> tuple[float, np.ndarray]:
    asked: dict[str, Any] = {"eps": EPS, "method": "forward", "device": device}
    hv.bounds(model, x[:WARM_UP], **asked)
    started = time.monotonic()
    found = np.asarray(hv.bounds(model, x, **asked).margin_lower)
    return time.monotonic() - started, found


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("--inputs", type=int, default=400, help="the most of each test set")
    parser.add_argument("--stand-in", action="store_true")
    given = parser.parse_args()
    if given.stand_in:
        stand_in = accelerator.Accelerator(torch.device("cpu"))
        vars(accelerator).update(on_the_gpu=lambda: stand_in)
        vars(devices).update(_what_is_missing=lambda: None)
    options = lists.on_one_core(timeout=given.timeout)
    try:
        prepare(replace(options, device=Device.CUDA))
    except hv.InputError as error:
        raise SystemExit(str(error)) from None
    jobs = cast(list[Instance], lists.instances(given.suite / "hard.csv", options, given.only))
    with one_thread():
        for table in (
            searches(jobs),
            forward_bounds(given.suite / "everyday", given.only, given.inputs),
        ):
            ratios = list(table)
            if not accelerator.on_the_gpu():
                raise SystemExit("The GPU failed, so those times are the CPU's.")
            print(f"\nGeometric mean: {geometric_mean(ratios):.2f}\n" if ratios else "\nNo rows.\n")


if __name__ == "__main__":
    main()
