"""The four modes side by side on one list: what each decides, and in how many seconds."""

from statistics import median

import lists
from hybrid_verifier.options import Mode


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("--list", default="exact.csv")
    given = parser.parse_args()
    lists.header("Mode", "Verified", "Falsified", "Unknown", "Median seconds", "Total seconds")
    for mode in Mode:
        options = lists.on_one_core(mode=mode, timeout=given.timeout)
        results = lists.run(lists.instances(given.suite / given.list, options, given.only))
        verdicts, seconds = [r.verdict for r in results], [r.seconds for r in results]
        counts = (verdicts.count(verdict) for verdict in (*lists.DECIDED, "unknown"))
        lists.row(f"`{mode}`", *counts, f"{median(seconds):.3f}", f"{sum(seconds):.1f}")


if __name__ == "__main__":
    main()
