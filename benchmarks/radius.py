"""Sets `radius` beside plain bisection over `verify`, on the inputs of the suite's `exact.csv`.

Both close to the same tolerance on one core. Times are CPU seconds of this process, so they leave
out a solver's own process; the table says whether any ran. Exits 1 if a bracket contradicts the
list or the other bracket, or if `radius` leaves one open.
"""

import math
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hybrid_verifier as hv
import lists

FIRST_GUESS = 0.1


class Run(NamedTuple):
    lower: float
    upper: float
    searches: int
    solver_leaves: int
    seconds: float


def by_radius(model: Any, x: Any, norm: str, tolerance: float, timeout: float) -> Run:
    started = time.process_time()
    found = hv.radius(model, x, norm=norm, tolerance=tolerance, timeout=timeout, **lists.ONE_CORE)
    counts = found.statistics["searches"], found.statistics["solver_leaves"]
    return Run(found.lower, found.upper, *counts, time.process_time() - started)


def by_bisection(model: Any, x: Any, norm: str, tolerance: float, timeout: float) -> Run:
    """Doubles the radius until it is falsified, and then halves the bracket."""
    started, end = time.process_time(), time.monotonic() + timeout
    lower, upper, searches, solver_leaves = 0.0, math.inf, 0, 0
    while upper > lower * (1 + tolerance) and (left := end - time.monotonic()) > 0:
        eps = (lower + upper) / 2 if upper < math.inf else 2 * lower or FIRST_GUESS
        result = hv.verify(model, x, eps, norm=norm, timeout=left, **lists.ONE_CORE)
        searches, solver_leaves = searches + 1, solver_leaves + result.statistics["solver_leaves"]
        if result.verdict == "unknown":
            break
        lower, upper = (eps, upper) if result.verdict == "verified" else (lower, eps)
    return Run(lower, upper, searches, solver_leaves, time.process_time() - started)


def listed_brackets(suite: Path, pattern: str) -> dict[tuple[str, ...], list[float]]:
    """For each model, inputs, index and norm: the list's verified and falsified radius."""
    brackets: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, math.inf])
    for row in lists.records(suite / "exact.csv"):
        if re.search(pattern, row["id"]):
            key = row["model"], row["inputs"], row["index"], row["norm"]
            brackets[key][row["expected"] == "falsified"] = float(row["eps"])
    return brackets


def main() -> int:
    parser = lists.parser(__doc__, timeout=60)
    parser.set_defaults(only="mnist")
    parser.add_argument("--tolerance", type=float, default=0.01)
    given = parser.parse_args()
    if not (listed := listed_brackets(given.suite, given.only)):
        parser.error(f"no id of exact.csv matches {given.only!r}")
    lists.header(
        "Model", "Input", "Norm", "Bracket", "Agrees", "`radius`", "Bisection", "Searches", "Ratio"
    )
    pairs, good = [], True
    for (path, inputs, index, norm), (safe, broken) in listed.items():
        model, x = hv.load(given.suite / path), np.load(given.suite / inputs)[int(index)]
        task = model, x, norm, given.tolerance, given.timeout
        by_radius(model, x, norm, 0.5, 0.2)  # fills the caches that both share
        ours, plain = by_radius(*task), by_bisection(*task)
        agrees = max(safe, ours.lower, plain.lower) < min(broken, ours.upper, plain.upper)
        good &= agrees and ours.upper <= ours.lower * (1 + given.tolerance)
        pairs.append((ours, plain))
        lists.row(
            *(Path(path).stem, index, norm, f"{ours.lower:g} to {ours.upper:g}"),
            *("yes" if agrees else "NO", f"{ours.seconds:.3f} s", f"{plain.seconds:.3f} s"),
            *(f"{ours.searches} : {plain.searches}", f"{plain.seconds / ours.seconds:.1f}"),
        )
    typical = statistics.geometric_mean(plain.seconds / ours.seconds for ours, plain in pairs)
    print(f"\nBisection takes {typical:.1f} times as long (geometric mean).")
    for name, runs in zip(("`radius`", "Bisection"), zip(*pairs, strict=True), strict=True):
        closed = sum(run.upper <= run.lower * (1 + given.tolerance) for run in runs)
        print(
            f"{name} closes {closed} of {len(runs)} in {sum(run.seconds for run in runs):.2f} s, "
            f"with {sum(run.solver_leaves for run in runs)} solver leaves."
        )
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
