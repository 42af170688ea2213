"""What each technique adds on the hard list: each line of the table has one more than the last.

The deficit is how far the margin's bound is below 0: a geometric mean over the rows that stay open.
"""

import math
from contextlib import ExitStack
from statistics import geometric_mean
from unittest.mock import patch

import lists
from hybrid_verifier.search import branch_and_bound, branching, decide, leaf_bounds

_NO_NARROWING = leaf_bounds.BetaCrown, "narrowed", lambda self, before, _: before
_NO_REPEATS = branch_and_bound, "worth_repeating", lambda before, after, gain: after < -math.inf
_NO_REFINEMENT = decide, "turns", lambda context: [math.inf]
_NO_WEIGHTS = decide, "make_rule", lambda bounder: branching.by_gain
_GAIN = {"branching": "gain"}
_STEPS = {
    "The paper's bounds": ({"mode": "bounds", "preset": "paper"}, []),
    "Optimised bounds on the margin": ({"mode": "bounds"}, [_NO_NARROWING]),
    "Splits by gain": (_GAIN, [_NO_REFINEMENT, _NO_NARROWING]),
    "Narrowing, once a leaf": (_GAIN, [_NO_REFINEMENT, _NO_REPEATS]),
    "Narrowing again while it pays": (_GAIN, [_NO_REFINEMENT]),
    "Refinement, with splits shared evenly": (_GAIN, []),
    "Shared by Shapley values of the slack": ({}, [_NO_WEIGHTS]),
    "SHAP weights in the margins' trees (the default)": ({}, []),
}


def main() -> None:
    given = lists.parser(__doc__, timeout=3).parse_args()
    runs = {}
    for name, (chosen, changes) in _STEPS.items():
        options = lists.on_one_core(timeout=given.timeout, **chosen)
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            runs[name] = lists.run(lists.instances(given.suite / "hard.csv", options, given.only))
    deficits = {
        name: {r.id: -r.margin_lower for r in results if -math.inf < (r.margin_lower or 0) < 0}
        for name, results in runs.items()
    }
    unknown = ({r.id for r in results if r.verdict == "unknown"} for results in runs.values())
    common = set.intersection(*unknown, *map(set, deficits.values()))
    lists.header("Technique", "ReLU decided", "Smooth decided", f"Deficit, on {len(common)} rows")
    for name, results in runs.items():
        decided = lists.decided(results)
        relu = sum("relu" in result.id for result in decided)
        deficit = geometric_mean(deficits[name][key] for key in common) if common else math.nan
        lists.row(name, relu, len(decided) - relu, f"{deficit:.1f}")


if __name__ == "__main__":
    main()
