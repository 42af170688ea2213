"""The results of several instances: tuples that also answer for the whole."""

from collections import Counter
from typing import NoReturn

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.runs import notebook
from hybrid_verifier.runs.intervals import Bounds
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.wording import statement
from hybrid_verifier.search.answer import Verdict

_WORST_FIRST = (Verdict.ERROR, Verdict.FALSIFIED, Verdict.UNKNOWN, Verdict.VERIFIED)


def worst(counts: Counter[Verdict]) -> Verdict:
    return min(+counts, key=_WORST_FIRST.index)


class Results(tuple[Result, ...]):
    """One `Result` for each input and radius, input by input."""

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(result.verdict for result in self)

    @property
    def verdict(self) -> Verdict:
        """The first of error, falsified, unknown and verified that any result has."""
        return worst(self.counts)

    @property
    def counterexample(self) -> Floats | None:
        """The first one, if there is any."""
        return next((r.counterexample for r in self if r.counterexample is not None), None)

    def __bool__(self) -> NoReturn:
        raise TypeError('Results are neither true nor false: test `.verdict == "verified"`.')

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.counts.most_common())
        claims = dict.fromkeys(filter(None, map(statement, self)))
        return f"<Results: {counts}. {' '.join(claims)}>"

    def _repr_html_(self) -> str:
        return notebook.many(self)


class BoundsBatch(tuple[Bounds, ...]):
    """One `Bounds` for each input and radius, input by input. The arrays have a row for each."""

    @property
    def logits_lower(self) -> Floats:
        return np.stack([bounds.logits_lower for bounds in self])

    @property
    def logits_upper(self) -> Floats:
        return np.stack([bounds.logits_upper for bounds in self])

    @property
    def margin_lower(self) -> Floats:
        return np.array([bounds.margin_lower for bounds in self])

    def __bool__(self) -> NoReturn:
        raise TypeError("Bounds are neither true nor false: test `(.margin_lower > 0).all()`.")
