"""Other people's models and properties, beside the best verified count published for each group."""

from itertools import groupby
from pathlib import Path

import lists


def main() -> None:
    parser = lists.parser(__doc__, timeout=2)
    parser.add_argument("list", help="starv or speaker")
    parser.add_argument("--out", type=Path, help="a folder for the results")
    given = parser.parse_args()
    published = {
        record.pop("group"): max(int(n) for tool, n in record.items() if n and tool not in _KEYS)
        for record in lists.records(given.suite / "reference" / f"{given.list}.published.csv")
    }
    options = lists.on_one_core(timeout=given.timeout)
    jobs = lists.instances(given.suite / f"{given.list}.csv", options, given.only)
    lists.header("Group", "Best published", "Verified", "Falsified", "Unknown", "Seconds")
    for group, members in groupby(lists.run(jobs, given.out), lambda r: r.id.split("-")[0]):
        verdicts, seconds = zip(*((r.verdict, r.seconds) for r in members), strict=True)
        counts = (verdicts.count(verdict) for verdict in (*lists.DECIDED, "unknown"))
        lists.row(group, published.get(group, ""), *counts, f"{sum(seconds):.1f}")


_KEYS = ("group", "of")

if __name__ == "__main__":
    main()
