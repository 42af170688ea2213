"""What the benchmarks over lists of instances share: running one on one core, and tables."""

import argparse
import csv
import re
import resource
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.listing import Listing
from hybrid_verifier.runs.job import Job
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.store import Store
from hybrid_verifier.runs.watcher import Collector

DECIDED = ("verified", "falsified")
ONE_CORE: dict[str, Any] = {"solver": "scip", "device": "cpu", "jobs": 1}
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def parser(description: str | None, timeout: float) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("suite", type=Path, help="the folder that holds the lists")
    made.add_argument("--only", default="", help="a regular expression for the ids to run")
    made.add_argument("--timeout", type=float, default=timeout, help="seconds for each instance")
    return made


def on_one_core(**given: object) -> Options:
    """Gurobi's free licence forbids published timings, so the solver is always SCIP."""
    return Options.of(solver="scip", device="cpu", **given)


def instances(path: Path, options: Options, only: str = "") -> list[Job]:
    return [job for job in Listing(path, options, {}).jobs if re.search(only, job.blank.id)]


def run(jobs: Sequence[Job], folder: Path | None = None) -> list[Result]:
    """As `hybrid-verifier run --jobs 1` does it. A `folder` keeps the results, and resumes."""
    collector = Collector()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    work(jobs, collector, store=Store(folder) if folder else None)
    if errors := [result for result in collector.results if result.verdict == "error"]:
        raise SystemExit(f"{errors[0].id}: {errors[0].reason}")
    return collector.results


def decided(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.verdict in DECIDED]


def with_peak_megabytes(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """Calls it in a process of its own. A spawned one would inherit this one's peak."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        found = process.submit(function, *arguments).result()
        usage = process.submit(resource.getrusage, resource.RUSAGE_SELF).result()
    return found, usage.ru_maxrss * MAXRSS_BYTES / 1e6


def records(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    row("---", *["---:"] * (len(names) - 1))
