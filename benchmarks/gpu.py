"""Times the fused kernel beside the torch reference on the same card, and beside one CPU core.

Rates are leaves a second, for ascents of 20 steps on random leaves of questions from `hard.csv`.
The last two columns add what the host does: both copies, and the float64 check of every leaf.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import torch

import lists
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.choice import checked_kernel
from hybrid_verifier.accelerated.launch import launch_of
from hybrid_verifier.accelerated.samples import leaf_job
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Job
from hybrid_verifier.bounding.schedule import Effort
from kernel import EFFORT, hard_question, seconds

MODELS = "mnist_relu_m28_h32", "strokes_relu_m45_h64", "cifar_tanh_m24_h64", "mnist_lstm_m7_h32"
ROWS_ON_A_CORE = 512
COLUMNS = (
    *("Model", "Fused", "Reference", "One core", "Fused / reference", "Fused / core"),
    *("Fused, checked", "Fused / core, both checked"),
)

wall_seconds = partial(seconds, clock=time.perf_counter)


def rate_on_the_device(accelerator: Accelerator, job: Job, effort: Effort) -> float:
    launch = launch_of([job], accelerator.device)
    # Reading a number waits for the device.
    taken = wall_seconds(lambda: accelerator.climb(launch, effort).estimate[0].item())
    return len(job.rows.leaf) / taken


def checked_rate(engine: Engine, job: Job, effort: Effort) -> float:
    return len(job.rows.leaf) / wall_seconds(partial(engine.run, [job], effort))


def cells(fused: Accelerator, job: Job, effort: Effort) -> list[str]:
    few = job._replace(rows=job.rows.take(slice(ROWS_ON_A_CORE)))
    fast, plain = (rate_on_the_device(a, job, effort) for a in (fused, Accelerator(fused.device)))
    core = len(few.rows.leaf) / wall_seconds(partial(ascend, few, effort))
    checked = checked_rate(Engine(accelerator=fused), job, effort)
    return [
        *(f"{rate:,.0f}" for rate in (fast, plain, core)),
        *(f"{fast / plain:.1f}", f"{fast / core:.0f}"),
        *(f"{checked:,.0f}", f"{checked / checked_rate(Engine(), few, effort):.1f}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--leaves", type=int, default=16384)
    parser.add_argument("--steps", type=int, default=EFFORT.steps)
    parser.add_argument("--device", default="cuda", help="cpu, with TRITON_INTERPRET=1: a dry run")
    given = parser.parse_args()
    device = torch.device(given.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch finds none.")
    if not (fused := checked_kernel(device)):
        raise SystemExit("This benchmark needs Triton, and a kernel that passes its self-check.")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "A dry run", end="\n\n")
    lists.header(*COLUMNS)
    effort = EFFORT._replace(steps=given.steps, for_search=True)
    for model in given.models:
        job = leaf_job(hard_question(given.suite, model), given.leaves)
        lists.row(model, *cells(fused, job, effort))


if __name__ == "__main__":
    main()
