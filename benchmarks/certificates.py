"""Sets the time of `check` beside that of the search whose certificate it checks.

The ReLU rows are those of `exact.csv` that are verified and match `--only`. The smooth rows are
the first of each tanh, LSTM and GRU model and norm in `paper.csv` and `hard.csv` that the search
verifies within `--timeout`, for models of at most `--units` units. Longer searches give larger
trees, whose checks take far more than their allowance. Times are CPU seconds of this process.
Exits 1 if a certificate is rejected, or if a row listed as verified gives none.
"""

import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hybrid_verifier as hv
import lists

TIMES_THE_SEARCH, ALWAYS_ALLOWED = 10, 2.0
TIMES = "Search, s", "With certificate, s", "Check, s"


class Run(NamedTuple):
    """Seconds for the plain search, for it with its certificate written, and for the check."""

    search: float
    certify: float
    check: float
    kilobytes: float
    accepted: bool

    @property
    def share(self) -> float:
        """Of the time that the check is allowed."""
        return self.check / max(TIMES_THE_SEARCH * self.search, ALWAYS_ALLOWED)


def measure(suite: Path, row: dict[str, str], timeout: float) -> Run | None:
    model, x = hv.load(suite / row["model"]), np.load(suite / row["inputs"])[int(row["index"])]
    asked = {"eps": float(row["eps"]), "norm": row["norm"], **lists.ONE_CORE}
    started = time.process_time()
    if hv.verify(model, x, timeout=timeout, **asked).verdict != "verified":
        return None
    searched = time.process_time()
    certificate = hv.verify(model, x, certify=True, **asked).certificate
    if certificate is None:
        return None
    written = time.process_time()
    checked = hv.check(certificate, suite / row["model"])
    times = searched - started, written - searched, time.process_time() - written
    return Run(*times, len(certificate) / 1000, checked.verdict == "verified")


def smooth_runs(suite: Path, units: int, each: int, timeout: float) -> Iterator[tuple[str, Run]]:
    done: Counter[tuple[str, str]] = Counter()
    for row in lists.records(suite / "paper.csv") + lists.records(suite / "hard.csv"):
        named, group = re.search(r"_(tanh|lstm|gru)_m\d+_h(\d+)", row["model"]), row["model"]
        wanted = named and int(named[2]) <= units and done[group, row["norm"]] < each
        if wanted and (run := measure(suite, row, timeout)):
            done[group, row["norm"]] += 1
            yield row["id"], run


def show(name: str, run: Run) -> Run:
    outcome = "accepted" if run.accepted else "REJECTED"
    lists.row(name, *(f"{seconds:.3f}" for seconds in run[:3]), f"{run.kilobytes:,.0f}", outcome)
    return run


def summarise(name: str, runs: list[Run]) -> None:
    def median(column: str) -> float:
        return float(statistics.median(getattr(run, column) for run in runs))

    lists.row(
        name,
        f"{sum(run.accepted for run in runs)} of {len(runs)}",
        *(f"{median(column):.3f}" for column in ("search", "certify", "check")),
        f"{max(run.check for run in runs):.1f}",
        f"{median('share'):.2f}",
        f"{median('kilobytes'):,.0f}",
    )


def main() -> int:
    parser = lists.parser(__doc__, timeout=0.1)
    parser.add_argument("--units", type=int, default=16, help="of the widest smooth model")
    parser.add_argument("--each", type=int, default=2, help="rows a smooth model and norm")
    given = parser.parse_args()
    exact = lists.records(given.suite / "exact.csv")
    listed = [row for row in exact if row["expected"] == "verified"]
    measure(given.suite, listed[0], 60)  # loads the kernels
    lists.header("Row", *TIMES, "kB", "Outcome")
    relu, missing = [], []
    for row in (row for row in listed if re.search(given.only, row["id"])):
        if run := measure(given.suite, row, 60):
            relu.append(show(row["id"], run))
        else:
            missing.append(row["id"])
    found = smooth_runs(given.suite, given.units, given.each, given.timeout)
    smooth = [show(*pair) for pair in found]
    allowance = f"{TIMES_THE_SEARCH} times its search, or {ALWAYS_ALLOWED:g} s"
    print(f"\nMedians. A check is allowed {allowance}.\n")
    lists.header("Rows", "Accepted", *TIMES, "Longest check, s", "Share of allowance", "kB")
    for name, runs in (("ReLU", relu), ("tanh, LSTM, GRU", smooth)):
        if runs:
            summarise(name, runs)
    for name in missing:
        print(f"\nNo certificate for {name}.")
    return int(bool(missing) or not all(run.accepted for run in relu + smooth))


if __name__ == "__main__":
    sys.exit(main())
