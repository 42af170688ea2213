"""Sets the times to write and to check a certificate beside that of the search that found it.

The rows are those of `exact.csv` and `hard.csv`, and the first input of each everyday model: under
noise at an eighth of the radius that breaks it, under an offset of half that radius, and with one
frame moving as far. Only those that are verified in time count. Times are CPU seconds of this
process, and the search keeps its log. Exits 1 if a certificate is rejected.
"""

import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hybrid_verifier as hv
import lists
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.search.decide import decide


class Run(NamedTuple):
    """`work` is what the checker says that it did, or None if it rejected the certificate."""

    search: float
    write: float
    check: float
    megabytes: float
    work: str | None


def questions(suite: Path) -> Iterator[tuple[str, str, Path, Any, Claim]]:
    """Each one's group, name, model, input and claim."""
    for name in ("exact.csv", "hard.csv", "everyday/broken.csv"):
        folder = (suite / name).parent
        for row in lists.records(suite / name):
            x, eps = np.load(folder / row["inputs"])[int(row["index"])], float(row["eps"])
            claims = {name: Claim(eps=eps, norm=row["norm"])}
            if folder != suite:
                claims = {
                    "noise": Claim(eps=eps / 8),
                    "offset": Claim(eps=eps / 2, fault="offset"),
                    "one frame": Claim(eps=eps / 2, max_frames=1),
                }
            wanted = row.get("expected") != "falsified" and (folder == suite or row["index"] == "0")
            for group, claim in claims.items() if wanted else ():
                yield group, f"{row['id']}, {group}", folder / row["model"], x.astype(float), claim


def measure(model: Path, x: Any, claim: Claim, timeout: float) -> Run | None:
    network, started = hv.load(model), time.process_time()
    question = claim.pose(network, x)
    answer = decide(question, lists.on_one_core(certify=True, timeout=timeout))
    if answer.verdict != "verified" or answer.transcript is None:
        return None
    searched = time.process_time()
    content = certificate(question, answer.transcript, {})
    written = time.process_time()
    checked = hv.check(content, model)
    times = searched - started, written - searched, time.process_time() - written
    work = checked.lines[-1].removeprefix("Checked: ") if checked.accepted else None
    return Run(*times, len(content) / 1e6, work)


def summarise(group: str, runs: list[Run]) -> None:
    ratios = [run.check / run.search for run in runs]
    lists.row(
        group,
        f"{sum(run.work is not None for run in runs)} of {len(runs)}",
        *(f"{sum(run[k] for run in runs):.1f}" for k in range(3)),
        f"{statistics.median(ratios):.1f}",
        f"{max(ratios):.1f}",
        f"{max(run.megabytes for run in runs):.2f}",
    )


def main() -> int:
    given = lists.parser(__doc__, timeout=10).parse_args()
    measure(*next(questions(given.suite))[2:], 300)  # loads the kernels
    groups, times = defaultdict(list), ("Search, s", "Write, s", "Check, s")
    lists.header("Row", *times, "MB", "Checked")
    for group, name, model, x, claim in questions(given.suite):
        if re.search(given.only, name) and (run := measure(model, x, claim, given.timeout)):
            groups[group].append(run)
            lists.row(name, *(f"{number:.3f}" for number in run[:4]), run.work or "REJECTED")
    print()
    lists.header("Rows", "Accepted", *times, "Check over search, median", "At most", "MB at most")
    for group, runs in groups.items():
        summarise(group, runs)
    return int(any(run.work is None for runs in groups.values() for run in runs))


if __name__ == "__main__":
    sys.exit(main())
