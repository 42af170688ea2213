"""How whole runs scale: with the length of the list, and with a second core.

    python benchmarks/throughput.py SUITE

Each row is one `hybrid-verifier run` into a new folder, start-up included. Memory is the peak of
its largest process. The mixed list shuffles easy instances with the suite's exact.csv and
paper.csv. It needs two idle cores.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import lists

COLUMNS = ("id", "model", "inputs", "index", "norm", "eps")
EASY = {"model": "models/mnist_relu_m4_h16.safetensors", "inputs": "inputs/mnist_m4.npy"}
EASY_INPUTS = 50

Row = dict[str, object]


@dataclass(frozen=True)
class Run:
    instances: int
    cores: int
    decided: int
    seconds: float
    megabytes: float


def easy_rows(count: int) -> list[Row]:
    """No two alike, at radii that plain bounds decide."""
    return [
        EASY
        | {"id": f"easy{k}", "index": k % EASY_INPUTS, "norm": "inf", "eps": (1 + k / count) / 2000}
        for k in range(count)
    ]


def mixed_rows(suite: Path, easy: int, stride: int) -> list[Row]:
    rows = easy_rows(easy)
    for name in ("exact", "paper"):
        listed = lists.records(suite / f"{name}.csv")[::stride]
        rows += [row | {"id": f"{name}:{row['id']}"} for row in listed]
    random.Random(0).shuffle(rows)
    return rows


def measure(suite: Path, rows: list[Row], cores: int, timeout: float) -> Run:
    with TemporaryDirectory() as folder:
        listing, out = Path(folder, "list.csv"), Path(folder, "out")
        with listing.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(row | {name: suite / str(row[name]) for name in EASY} for row in rows)
        command = [sys.executable, "-m", "hybrid_verifier", "run", listing, "--out", out]
        command += ["--jobs", cores, "--timeout", timeout, "--solver", "scip", "--device", "cpu"]
        started = time.monotonic()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        if os.waitstatus_to_exitcode(status) not in (0, 3, 4):
            raise SystemExit("The run failed.")
        with (out / "results.jsonl").open() as lines:
            decided = sum(json.loads(line)["verdict"] != "unknown" for line in lines)
    return Run(len(rows), cores, decided, seconds, usage.ru_maxrss * lists.MAXRSS_BYTES / 1e6)


def show(name: str, run: Run, first: Run) -> None:
    """`first` is the run that the ratios are taken against."""
    speed = (run.instances / run.seconds) / (first.instances / first.seconds)
    lists.row(
        *(name, f"{run.instances:,}", run.cores, f"{run.decided:,}", f"{run.seconds:.1f}"),
        *(f"{run.seconds / first.seconds:.2f}", f"{speed:.2f}", f"{run.megabytes:.0f}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", type=Path)
    parser.add_argument("--easy", type=int, default=1000, help="instances in the shorter easy list")
    parser.add_argument("--stride", type=int, default=1, help="take every Nth row of the suite's")
    parser.add_argument("--timeout", type=float, default=2, help="seconds for each instance")
    given = parser.parse_args()
    suite = given.suite.resolve()
    measure(suite, easy_rows(1), 1, given.timeout)  # compiles the kernels
    mixed = mixed_rows(suite, 6 * given.easy, given.stride)
    pairs = {
        "easy": [(easy_rows(given.easy), 1), (easy_rows(10 * given.easy), 1)],
        "mixed": [(mixed, 1), (mixed, 2)],
    }
    lists.header(
        "List", "Instances", "Cores", "Decided", "Seconds", "Time ratio", "Rate ratio", "Peak MB"
    )
    for name, pair in pairs.items():
        runs = [measure(suite, rows, cores, given.timeout) for rows, cores in pair]
        for run in runs:
            show(name, run, runs[0])


if __name__ == "__main__":
    main()
