"""A proof by cases, for a set with a budget: each choice of the rows that move is a question.

A row is either still or chosen, and once the budget is spent all the others are still. So the
cases that wait and those that are accepted always cover the set.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.question.question import Question
from hybrid_verifier.verdicts import Trust, Verdict

if TYPE_CHECKING:
    from hybrid_verifier.trusted.state import ProofState


class RowChoice(NamedTuple):
    """The `chosen` rows move, and the `undecided` may. In a discrete set, each has its entry."""

    chosen: tuple[tuple[int, int], ...]
    undecided: frozenset[int]


class CaseStep:
    """Holds a stack of cases. Every step acts on the last."""

    def __init__(
        self,
        question: Question,
        start: Callable[[Question], "ProofState"],
        enter: Callable[[Floats, set[Trust], list[Any]], None],
    ) -> None:
        region, (lower, upper) = question.region, question.region.outer_box
        if region.budget is None:
            raise ValueError("that set has no cases")
        self._question, self._start, self._enter, self._budget = (
            question,
            start,
            enter,
            region.budget,
        )
        self._movable = (lower < upper)[: region.counted]
        self._cases = [self._case((), frozenset(np.flatnonzero(self._movable.any(1)).tolist()))]
        self._latest: ProofState | None = None
        self._least = np.full(len(question.rivals), np.inf)
        self._trusts: set[Trust] = set()
        self._tree: list[Any] = []

    @property
    def waiting(self) -> RowChoice | None:
        return self._cases[-1] if self._cases else None

    def begin(self) -> "ProofState":
        """A fresh proof for the case. Its set is convex, and is exact if no row is undecided."""
        chosen, undecided = self._cases[-1]
        region = self._question.region.case(dict(chosen), undecided)
        self._latest = self._start(replace(self._question, region=region))
        return self._latest

    def split(self, row: int) -> None:
        """Replaces the case by those in which the row moves and, last, that where it is still."""
        chosen, undecided = self._cases[-1]
        if row not in undecided:
            raise ValueError("that row is decided")
        ways = (
            np.flatnonzero(self._movable[row]).tolist() if self._question.region.discrete else [0]
        )
        moved = [self._case((*chosen, (row, way)), undecided - {row}) for way in reversed(ways)]
        self._cases[-1:] = [*moved, self._case(chosen, undecided - {row})]
        self._latest = None
        self._tree.append(int(row))

    def accept(self) -> None:
        """Takes the proof that was begun last, and goes on to the next case."""
        state, self._latest = self._latest, None
        if state is None or state.verdict != Verdict.VERIFIED or state.trust is None:
            raise ValueError("that case is not proved")
        self._least = np.minimum(self._least, state.rival_bounds)
        self._trusts.add(state.trust)
        self._tree.append(state.transcript and (state.root.question, state.transcript))
        self._cases.pop()
        if not self._cases:
            self._enter(self._least, self._trusts, self._tree)

    def _case(self, chosen: tuple[tuple[int, int], ...], undecided: frozenset[int]) -> RowChoice:
        return RowChoice(chosen, undecided if len(chosen) < self._budget else frozenset())
