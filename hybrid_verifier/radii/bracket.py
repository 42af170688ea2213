"""Closes in on the nearest counterexample. Every proof is a search's, and every witness the gate's.

Where the attack finds the nearest counterexample, one proof just short of it closes the bracket, so
that is tried first. Only if it takes too long are smaller radii proved, from below.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.options import Options
from hybrid_verifier.question.witness import Witness
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.ladder import Ladder
from hybrid_verifier.radii.nearest import Nearest, NearWitness
from hybrid_verifier.search.answer import Answer, Reason, Stage, Verdict
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.falsifier import Falsified, Falsifier

_DIRECT_SHARE, _FIRST_PATIENCE = 1 / 4, 1 / 32
"""Shares of the time: for closing the bracket at once, and for the first radius from below."""

_TREE_KEPT = 0.95
"""Below this share of the radius that it grew at, a tree is more work than a new one."""


class Proof(NamedTuple):
    """A `verified` answer, and its radius."""

    eps: float
    answer: Answer


@dataclass
class Bracket:
    """No counterexample lies within `lower`, unless that is 0, and one lies within `upper`.

    `reason` says why the two are further apart than the tolerance. `answers` has every search's.
    """

    proof: Proof | None = None
    nearest: NearWitness | None = None
    reason: Reason | None = None
    answers: list[Answer] = field(default_factory=list)

    @property
    def lower(self) -> float:
        return self.proof.eps if self.proof else 0.0

    @property
    def upper(self) -> float:
        return self.nearest.distance if self.nearest else math.inf


@np.errstate(all="ignore")  # overflow costs proofs and witnesses, and is no fault
def bracket(grid: RadiusGrid, options: Options) -> Bracket:
    return _Closing(grid, options).run()


@np.errstate(all="ignore")
def clean_violation(grid: RadiusGrid, deadline: Deadline) -> Witness | None:
    """The clean input, if it is its own counterexample."""
    falsifier = Falsifier(Problem(grid.at(0.0)), False, np.random.default_rng(0), deadline)
    try:
        falsifier.try_clean_input(Stage.BOUNDS)
    except Falsified as falsified:
        return falsified.witness
    return None


class _Closing:
    """`searches` holds, by radius, those that proved less than all: smaller ones build on them."""

    def __init__(self, grid: RadiusGrid, options: Options) -> None:
        self.grid, self.options = grid, options
        self.deadline = Deadline.after(options.timeout)
        rng = np.random.default_rng(options.seed)
        self.nearest = Nearest(grid, options.attack, rng, self.deadline)
        self.ladder = Ladder(grid, options.timeout * _FIRST_PATIENCE)
        self.found = Bracket()
        self.searches: dict[float, Search] = {}

    @property
    def closed(self) -> bool:
        found = self.found
        return not found.upper or bool(found.proof and found.lower >= self.grid.enough(found.upper))

    def run(self) -> Bracket:
        reason = Reason.TIMEOUT
        with suppress(OutOfTimeError):
            clean = clean_violation(self.grid, self.deadline)
            self.found.nearest = NearWitness(clean, 0.0) if clean else self.nearest.find()
            reason = self._close_in()
        return replace(self.found, reason=None if self.closed else reason)

    def _close_in(self) -> Reason:
        """Why it stopped, if the bracket is still open."""
        found, ladder = self.found, self.ladder
        direct = Deadline.after(self.deadline.remaining * _DIRECT_SHARE)
        while not self.closed:
            self.deadline.check()
            if (eps := ladder.next_radius(found.lower, found.upper)) is None:
                return ladder.reason(found.lower)
            seconds = ladder.allowance(self.deadline.remaining)
            self._try(eps, seconds if ladder.waited else max(seconds, direct.remaining))
        return Reason.TIMEOUT

    def _try(self, eps: float, seconds: float) -> None:
        search = self._search(eps, replace(self.options, timeout=seconds))
        answer = search.answer(thorough=True)
        self.ladder.note(eps, answer)
        self.found.answers.append(replace(answer, transcript=None))
        if answer.verdict == Verdict.VERIFIED:
            self.found.proof = Proof(eps, answer)
        else:
            self.searches[eps] = search
        if answer.witness:
            distance = self.grid.distance(answer.witness.x, inside=eps)
            self.found.nearest = NearWitness(answer.witness, distance)
            with suppress(OutOfTimeError):
                self.found.nearest = self.nearest.improve(self.found.nearest)
        if self.found.proof and not self.found.lower < self.found.upper:
            raise RuntimeError(f"radius {self.found.lower} is proved, and holds a counterexample")
        self._forget()

    def _search(self, eps: float, options: Options) -> Search:
        larger = min((radius for radius in self.searches if radius >= eps), default=None)
        if larger is None:
            return Search(self.grid.at(eps), options)
        return self.searches[larger].shrunk(eps, options, keep_tree=eps >= _TREE_KEPT * larger)

    def _forget(self) -> None:
        """Drops the searches that no radius inside the bracket would start from."""
        lower, upper = self.found.lower, self.found.upper
        last = min((eps for eps in self.searches if eps >= upper), default=math.inf)
        self.searches = {eps: kept for eps, kept in self.searches.items() if lower < eps <= last}
