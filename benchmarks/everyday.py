"""LSTMs and GRUs of everyday size: the radius that is proved, and what a forward pass costs.

radii:  the share of each radius in `everyday/broken.csv` that `radius` proves.
passes: one forward pass at each level, beside `bounds --method linear`.
steps:  one forward pass over 100 and over 1,000 steps of a random LSTM.
wide:   one over 1,000 steps of two layers of 256 units. This runs only if it is named.

A peer's file has a line for each bound that was tried, with the columns tool, id, eps, verdict
(verified, unknown, timeout or memory) and seconds. Passes are timed in CPU seconds on one thread.
"""

import argparse
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

import hybrid_verifier as hv
import lists
from hybrid_verifier.bounding.enclosure import bound_forward, enclose
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHT, TIGHTEST, Level
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.network.cells import LstmCell, Weights
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Recurrent
from hybrid_verifier.options import Device, Method, Readout
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.warming import warm_kernels
from hybrid_verifier.trusted.domain import Domain

PARTS = "radii", "passes", "steps", "wide"
LEVELS = {"quick": QUICK, "tight": TIGHT, "tightest": TIGHTEST}
TIMED_MODEL, TIMED_SHARE = "motions_lstm_m100_h64", 0.01
"""At this share of the broken radius, no pass overflows and so ends early."""
FEATURES, CLASSES, RANDOM_EPS = 6, 4, 0.001

Row = dict[str, str]


def grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def model_of(row: Row) -> str:
    return row["id"].split("-")[0]


def proved_share(folder: Path, row: Row, timeout: float) -> float:
    files = folder / row["model"], folder / row["inputs"]
    found = hv.radius(
        *files, index=int(row["index"]), norm=row["norm"], timeout=timeout, **lists.ONE_CORE
    )
    if found.lower >= float(row["eps"]):
        raise SystemExit(f"{row['id']}: {found.lower} is proved, but {row['eps']} is broken.")
    return found.lower / float(row["eps"])


def radii(folder: Path, rows: list[Row], timeouts: list[float]) -> dict[str, float]:
    """Returns each row's share at the last timeout."""

    def show(name: str, members: list[Row]) -> None:
        columns = zip(*(shares[row["id"]] for row in members), strict=True)
        lists.row(name, len(members), *(f"{f(c):.3f}" for c in columns for f in (median, min)))

    names = (name for timeout in timeouts for name in (f"Median in {timeout:g} s", "Least"))
    lists.header("Model", "Inputs", *names)
    shares = {}
    for model, members in grouped(rows, model_of).items():
        for row in members:
            shares[row["id"]] = [proved_share(folder, row, timeout) for timeout in timeouts]
        show(model, members)
    show("All", rows)
    return {name: each[-1] for name, each in shares.items()}


def peer_bracket(tries: list[Row], broken: float) -> tuple[float, float]:
    """The largest share that a peer's bound proves, and the least at which one ends unproved."""
    shares = {
        verdict: [float(row["eps"]) / broken for row in tries if row["verdict"] == verdict]
        for verdict in ("verified", "unknown")
    }
    return max(shares["verified"], default=0), min(shares["unknown"], default=math.inf)


def beside_peers(records: list[Row], rows: list[Row], ours: dict[str, float]) -> None:
    """Medians over the inputs that a peer was given. Ahead: we prove a radius at which it fails."""
    broken = {row["id"]: float(row["eps"]) for row in rows}
    shared = (record for record in records if record["id"] in ours)
    lists.header(
        *("Peer, model", "Inputs", "It proves", "It fails at", "Seconds a bound", "Unfinished"),
        *("We prove", "Ahead", "Behind"),
    )
    for name, tries in sorted(grouped(shared, lambda r: f"{r['tool']}, {model_of(r)}").items()):
        by_input = grouped(tries, lambda record: record["id"])
        proves, fails = np.array([peer_bracket(by_input[k], broken[k]) for k in by_input]).T
        we = np.array([ours[k] for k in by_input])
        ended = [float(r["seconds"]) for r in tries if r["verdict"] in ("verified", "unknown")]
        lists.row(
            *(name, len(by_input), share_text(median(proves)), share_text(median(fails))),
            *(f"{median(ended):.1f}" if ended else "", len(tries) - len(ended)),
            *(share_text(median(we)), (we >= fails).sum(), (we < proves).sum()),
        )


def share_text(share: float) -> str:
    return f"{share:.3f}" if 0 < share < math.inf else ""


def timed_pass(question: Question, level: Level | None) -> tuple[float, float]:
    """Seconds, and the bound on the least margin. With no level, the bounds are linear."""
    warm_kernels()
    with threadpool_limits(1):
        started = time.process_time()
        if level is None:
            (box,) = enclose([question], Method.LINEAR, Device.CPU)
        else:
            bound_forward(domain := Domain(question), level, NEVER)
            box = domain.box
        seconds = time.process_time() - started
    margin = float(box.lower[question.program.outputs].min())
    if not math.isfinite(margin):
        raise SystemExit("A pass overflowed, so its time says nothing.")
    return seconds, margin


def passes(folder: Path, row: Row) -> None:
    x = np.load(folder / row["inputs"])[int(row["index"])]
    region = region_around(x, TIMED_SHARE * float(row["eps"]), row["norm"])
    question = robustness(hv.load(folder / row["model"]), region)
    lists.header(f"Bounds on {row['id']}", "Seconds", "Times as fast", "Margin at least")
    linear, margin = timed_pass(question, None)
    lists.row("linear", f"{linear:.2f}", 1, f"{margin:.3f}")
    for name, level in LEVELS.items():
        seconds, margin = min(timed_pass(question, level) for _ in range(3))
        lists.row(f"forward, {name}", f"{seconds:.2f}", f"{linear / seconds:.0f}", f"{margin:.3f}")


def random_lstm_pass(steps: int, units: int, layers: int, level: Level) -> tuple[float, float]:
    """The weights are drawn as torch draws them before training."""
    rng = np.random.default_rng(0)

    def drawn(*shape: int) -> np.ndarray:
        return rng.uniform(-1, 1, shape) / units**0.5

    stack = []
    for k, inputs in enumerate([FEATURES] + [units] * (layers - 1)):
        cell = LstmCell(Weights(*(drawn(4 * units, *s) for s in ([inputs], [units], [], []))))
        stack.append(Recurrent(f"lstm{k}", cell, readout=Readout.LAST if k == layers - 1 else None))
    head = Dense("out", drawn(CLASSES, units), drawn(CLASSES))
    network = LayeredNetwork(features=FEATURES, layers=(*stack, head))
    region = region_around(rng.normal(size=(steps, FEATURES)), RANDOM_EPS, "inf")
    return timed_pass(robustness(network, region), level)


def lengths(units: int, layers: int, steps: list[int], levels: list[str]) -> None:
    """Ratios are to the first length."""
    columns = "Steps", "Seconds", "Ratio", "Peak MB", "Ratio", "Margin at least"
    lists.header(f"LSTM, {layers} × {units} units", *columns)
    for name in levels:
        first = None
        for count in steps:
            task = count, units, layers, LEVELS[name]
            (seconds, margin), peak = lists.with_peak_megabytes(random_lstm_pass, *task)
            first = first or (seconds, peak)
            lists.row(
                *(name, f"{count:,}", f"{seconds:.2f}", f"{seconds / first[0]:.1f}"),
                *(f"{peak:,.0f}", f"{peak / first[1]:.1f}", f"{margin:.3f}"),
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path, help="the folder that holds everyday/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--only", default="", help="a regular expression for the ids to run")
    parser.add_argument("--timeout", nargs="+", type=float, default=[1, 10], help="for `radius`")
    parser.add_argument("--peer", type=Path, help="results to set beside the last timeout's")
    given = parser.parse_args()
    folder = given.suite / "everyday"
    rows = [row for row in lists.records(folder / "broken.csv") if re.search(given.only, row["id"])]
    if not rows:
        parser.error(f"no id of broken.csv matches {given.only!r}")
    records = lists.records(given.peer) if given.peer else []
    for part in given.parts:
        if part == "radii":
            ours = radii(folder, rows, given.timeout)
            if records:
                print()
                beside_peers(records, rows, ours)
        elif part == "passes":
            passes(folder, next((row for row in rows if model_of(row) == TIMED_MODEL), rows[0]))
        elif part == "steps":
            lengths(units=64, layers=1, steps=[100, 1000], levels=["quick", "tight"])
        else:
            lengths(units=256, layers=2, steps=[1000], levels=["quick"])
        print()


if __name__ == "__main__":
    main()
