"""What each technique adds on the hard list: each line of the table has one more than the last.

An undecided row counts as the timeout.
"""

import math
from contextlib import ExitStack
from statistics import geometric_mean
from unittest.mock import patch

import lists
from hybrid_verifier.search import branching, decide, leaf_bounds, strategies
from hybrid_verifier.search.context import Context


def _one_turn(context: Context) -> list[float]:
    strategies.attack_harder(context)
    return [math.inf]


_NO_NARROWING = leaf_bounds.BetaCrown, "narrowed", lambda self, before: before
_NO_REPEATS = leaf_bounds, "worth_repeating", lambda before, after, gain: after < -math.inf
_NO_REFINEMENT = decide, "turns", _one_turn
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
    parser = lists.parser(__doc__, timeout=1)
    parser.add_argument("--lines", type=int, nargs="+", help="which to run, counted from 1")
    given = parser.parse_args()
    lists.header("Technique", "ReLU decided", "Smooth decided", "Seconds, geometric mean")
    for line, (name, (chosen, changes)) in enumerate(_STEPS.items(), 1):
        if given.lines and line not in given.lines:
            continue
        options = lists.on_one_core(timeout=given.timeout, **chosen)
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            results = lists.run(lists.instances(given.suite / "hard.csv", options, given.only))
        decided = {result.id: result.seconds for result in lists.decided(results)}
        relu = sum("relu" in key for key in decided)
        seconds = geometric_mean(decided.get(result.id, given.timeout) for result in results)
        lists.row(name, relu, len(decided) - relu, f"{seconds:.2f}")


if __name__ == "__main__":
    main()
