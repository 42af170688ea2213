"""What each technique adds on the hard list: each row of the table has one more than the last."""

from contextlib import ExitStack
from statistics import geometric_mean
from unittest.mock import patch

import lists
from hybrid_verifier.search import leaf_bounds

_NO_NARROWING = leaf_bounds.BetaCrown, "narrowed", lambda self, before: before
_NO_REPEATS = leaf_bounds, "worth_repeating", lambda before, after, gain: after < -float("inf")
_STEPS = {
    "The paper's bounds": ({"mode": "bounds", "preset": "paper"}, []),
    "Optimised bounds on the margin": ({"mode": "bounds"}, [_NO_NARROWING]),
    "Splits by gain": ({"branching": "gain"}, [_NO_NARROWING]),
    "Narrowing, once a leaf": ({"branching": "gain"}, [_NO_REPEATS]),
    "Narrowing again while it pays": ({"branching": "gain"}, []),
    "SHAP weights (the default)": ({}, []),
}
_FIRST_WITH_SPLITS = 2


def main() -> None:
    given = lists.parser(__doc__, timeout=1).parse_args()
    runs = {}
    for name, (chosen, changes) in _STEPS.items():
        options = lists.on_one_core(timeout=given.timeout, **chosen)
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            results = lists.run(lists.instances(given.suite / "hard.csv", options, given.only))
        runs[name] = {result.id: result for result in lists.decided(results)}
    splitting = list(runs.values())[_FIRST_WITH_SPLITS:]
    common = set.intersection(*map(set, splitting))
    common = {key for key in common if splitting[0][key].statistics["splits"]}
    lists.header("Technique", "ReLU decided", "Smooth decided", f"Leaves, on {len(common)} rows")
    for name, run in runs.items():
        relu = sum("relu" in key for key in run)
        counts = (max(1, run[key].statistics["leaves"]) for key in common)
        leaves = f"{geometric_mean(counts):.0f}" if common and run in splitting else ""
        lists.row(name, relu, len(run) - relu, leaves)


if __name__ == "__main__":
    main()
