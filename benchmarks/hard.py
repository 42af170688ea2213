"""The hard list beside another verifier's results: counts, speed-up, and decided against time.

A peer's file has the columns id, verdict and seconds. Recorded times drift between machines, so
take the speed-up from a file made on this one.
"""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

import lists
from hybrid_verifier.runs.result import Result

PEER, PEER_TIMEOUT = "α,β-CROWN", 60


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("--peer", type=Path, help="default: reference/hard.abcrown.csv")
    parser.add_argument("--out", type=Path, help="a folder for the results")
    parser.add_argument("--plot", type=Path, help="an image file to write")
    given = parser.parse_args()
    options = lists.on_one_core(timeout=given.timeout)
    results = lists.run(lists.instances(given.suite / "hard.csv", options, given.only), given.out)
    records = lists.records(given.peer or given.suite / "reference" / "hard.abcrown.csv")
    peer = {record["id"]: record for record in records}
    shared = [result for result in results if result.id in peer]
    theirs = {
        result.id: float(peer[result.id]["seconds"])
        for result in shared
        if peer[result.id]["verdict"] in lists.DECIDED
    }
    both = [result for result in lists.decided(shared) if result.id in theirs]
    if differing := [r.id for r in both if r.verdict != peer[r.id]["verdict"]]:
        raise SystemExit(f"{PEER} gave the other verdict on {', '.join(differing)}")

    lists.header("Rows", "Of", "Decided", f"{PEER} decided")
    for name, norm in (("L∞", "inf"), ("L2", "2")):
        part = [result for result in results if result.norm == norm]
        lists.row(name, len(part), len(lists.decided(part)), "")
    lists.row(f"Run by {PEER}", len(shared), len(lists.decided(shared)), len(theirs))
    print(f"\nDecided by {PEER} alone: {len(theirs) - len(both)}.")
    if ratios := [theirs[result.id] / result.seconds for result in both]:
        print(
            f"On the {len(both)} rows that both decide: {geometric_mean(ratios):.0f} times sooner "
            f"by geometric mean, from {min(ratios):.0f} to {max(ratios):.0f}."
        )
    if given.plot:
        plot(shared, list(theirs.values()), given.timeout).savefig(given.plot, dpi=130)


def plot(shared: list[Result], theirs: list[float], timeout: float) -> Figure:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    ours = [result.seconds for result in lists.decided(shared)]
    for name, seconds, end in (("hybrid-verifier", ours, timeout), (PEER, theirs, PEER_TIMEOUT)):
        counts = [*range(1, len(seconds) + 1), len(seconds)]
        axes.step([*sorted(seconds), end], counts, where="post", label=f"{name}: {len(seconds)}")
    axes.set(xscale="log", xlabel="Seconds for one instance, on one core", ylim=(0, None))
    axes.set(ylabel=f"Decided, of {len(shared)}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="upper left")
    return figure


if __name__ == "__main__":
    main()
