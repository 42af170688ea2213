"""Closes in on the nearest counterexample. Every proof is a search's, and every witness the gate's.

One pass of bounds gives a lower end first. On a small network, one proof just short of the attack's
counterexample then often closes the bracket. Otherwise the lower end is raised from below.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.bounding.costs import forward_pays, has_gates, probe_seconds
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.notation import shortened
from hybrid_verifier.options import Options
from hybrid_verifier.question.witness import Witness
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.growth import Growth, grow_outwards, shrink_to_fit
from hybrid_verifier.radii.ladder import Ladder
from hybrid_verifier.radii.nearest import Nearest, NearWitness
from hybrid_verifier.search.answer import Answer, Reason, Stage, Verdict
from hybrid_verifier.search.decide import Search, probe
from hybrid_verifier.search.falsifier import Falsified, Falsifier
from hybrid_verifier.search.lower_end import Bisection
from hybrid_verifier.search.part_shapes import moving_at_once, on_grids
from hybrid_verifier.search.strategies import splits_alone, splits_first, strategy_for

_DIRECT_SHARE, _FIRST_PATIENCE = 1 / 4, 1 / 32
"""Shares of the time: for closing the bracket at once, and for the first radius from below."""

_FIRST_PROBE, _BLIND_PROBE = 0.18, 0.01
"""Shares of the attack's distance or, where none is found, of the input's size."""
_FEW, _HURRIED_PROBE = 4, 1 / 10
"""Where fewer passes fit in the time, the quickest kind first proves this share of that radius."""
_GRACE_SECONDS = 0.5
"""For replaying the attack's point, where the lower end has taken all the time."""
_CLOSE_ENOUGH, _ROUGHLY = 0.02, 0.35
"""On a network that forward bounds suit, single passes bisect down to this share: to the second
where splits of the input follow."""
_OUT_OF_REACH = 1.3
"""With gates, a radius this many times the largest that one pass proves is not tried at first."""

_TREE_KEPT = 0.95
"""Below this share of the radius that it grew at, a tree is more work than a new one."""


class Proof(NamedTuple):
    """A radius and its `verified` answer, which is None if an earlier run gave it."""

    eps: float
    answer: Answer | None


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
def bracket(grid: RadiusGrid, options: Options, known: Bracket | None = None) -> Bracket:
    """Goes on from the ends that are `known`."""
    return _Closing(grid, options, known or Bracket()).run()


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

    def __init__(self, grid: RadiusGrid, options: Options, found: Bracket) -> None:
        self.grid, self.options, self.found = grid, options, found
        self.deadline = Deadline.after(options.timeout)
        rng = np.random.default_rng(options.seed)
        self.nearest = Nearest(grid, options.attack, rng, self.deadline)
        self.ladder = Ladder(grid, options.timeout * _FIRST_PATIENCE)
        self.searches: dict[float, Search] = {}

    @property
    def closed(self) -> bool:
        found = self.found
        return not found.upper or bool(found.proof and found.lower >= self.grid.enough(found.upper))

    def run(self) -> Bracket:
        reason = Reason.TIMEOUT
        with suppress(OutOfTimeError):
            if clean := clean_violation(self.grid, self.deadline):
                return Bracket(nearest=NearWitness(clean, 0.0))
            reason = self._narrow()
        return replace(self.found, reason=None if self.closed else reason)

    def _narrow(self) -> Reason:
        """Why it stopped, if the bracket is still open."""
        question = self.grid.question
        if self.grid.is_whole:
            return self._count_words()
        few = splits_first(self.options, Problem(question))
        if few and moving_at_once(question) <= 1 and (reason := self._grow()):
            return reason
        if self.closed:
            return Reason.TIMEOUT
        bisection = self._find_both_ends()
        if few or (self.deadline.remaining and splits_alone(self.options, Problem(question))):
            # One pass covers every choice of frames, and a tree may not find the time for each.
            self._bisect(bisection, _ROUGHLY if question.region.budget is None else _CLOSE_ENOUGH)
            if not on_grids(question):
                self._split_boxes(easy=bisection.proved)
            elif few and moving_at_once(question) > 1 and (reason := self._grow()):
                return reason
        if self._probes and forward_pays(Problem(question)) and not self.closed:
            self._refine(bisection)
        return self._close_in()

    def _grow(self) -> Reason | None:
        """On grids. Returns why it stopped short, if nothing else can go further."""
        found, program = self.found, self.grid.question.program
        reason = self._take(grow_outwards(self.nearest, self.options, found.lower, found.upper))
        return reason if program.smooth_parts or reason != Reason.PRECISION else None

    def _split_boxes(self, easy: float) -> None:
        """One tree after another, for as long as they raise the lower end."""
        found, before = self.found, 0.0
        while easy and before < (before := found.lower) and not self.closed:
            self._take(shrink_to_fit(self.nearest, self.options, found.lower, found.upper, easy))

    def _take(self, growth: Growth) -> Reason | None:
        self.found.nearest = growth.nearest or self.found.nearest
        self._check_order()
        if growth.answer:
            self._note(growth.radius, growth.answer)
        return growth.reason

    def _count_words(self) -> Reason:
        """All the words first, and then one more at a time: each costs far more than the last."""
        found, grid, reason = self.found, self.grid, None
        if not found.nearest:
            self._try(grid.largest, self.deadline.remaining * _DIRECT_SHARE)
        while not self.closed and not reason:
            self.deadline.check()
            words = min(found.lower + 1, found.upper - 1)
            reason = self._try(words, self.deadline.remaining).reason
        return reason or Reason.TIMEOUT

    @property
    def _probes(self) -> bool:
        return strategy_for(self.options, Problem(self.grid.question)).probe is not None

    def _find_both_ends(self) -> Bisection:
        """The lower end comes before a witness is replayed, so that there is one at any timeout."""
        grid, found, path = self.grid, self.found, self.nearest.violations()
        guess = _FIRST_PROBE * grid.reach(path[-1]) if path else _BLIND_PROBE * grid.size
        bisection, problem = (
            Bisection(min(guess, grid.largest), found.lower),
            Problem(grid.question),
        )
        if self._probes:
            slow = forward_pays(problem) and _FEW * probe_seconds(problem) > self.options.timeout
            if slow and not found.lower:
                eps = shortened(bisection.guess * _HURRIED_PROBE)
                quickest = replace(self.options, timeout=0.0)
                self._note(eps, probe(grid.at(eps), quickest, self.deadline))
            self._bisect(bisection, share=math.inf)  # until any radius is proved
        deadline = Deadline.after(max(self.deadline.remaining, _GRACE_SECONDS))
        if (near := self.nearest.admitted(path, deadline)) and near.distance < found.upper:
            found.nearest = near
            self._check_order()
        bisection.failed = min(bisection.failed, found.upper)
        return bisection

    def _refine(self, bisection: Bisection) -> None:
        """To the most that one forward pass proves, unless splits have gone past that."""
        if self.found.lower <= bisection.proved or not bisection.proved:
            self._bisect(bisection, max(self.grid.tolerance, _CLOSE_ENOUGH))
        if has_gates(self.grid.question.program):
            self.ladder.start_below(self.found.lower * _OUT_OF_REACH, self.deadline.remaining / 2)

    def _bisect(self, bisection: Bisection, share: float) -> None:
        """Raises the lower end by single passes, until one fails within `share` above it."""
        while self.deadline.remaining and not bisection.is_within(share):
            bisection.scout(self.grid.question, self.options, self.deadline)
            if bisection.is_within(share) and not bisection.guess:
                return
            eps = min(bisection.next_radius(), self.grid.largest)
            if not max(bisection.proved, self.grid.smallest) < eps:
                return
            answer = probe(self.grid.at(eps), self.options, self.deadline)
            bisection.note(eps, answer.verdict == Verdict.VERIFIED)
            self._note(eps, answer)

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

    def _try(self, eps: float, seconds: float) -> Answer:
        has_all_the_time = seconds >= self.deadline.remaining
        search = self._search(eps, replace(self.options, timeout=seconds))
        answer = search.answer(thorough=True)
        self.ladder.note(eps, answer, has_all_the_time)
        if answer.verdict != Verdict.VERIFIED and not self.grid.is_whole:
            self.searches[eps] = search
        if answer.witness:
            distance = self.grid.distance(answer.witness.x, inside=eps)
            self.found.nearest = NearWitness(answer.witness, distance)
            with suppress(OutOfTimeError):
                self.found.nearest = self.nearest.improve(self.found.nearest)
        self._note(eps, answer)
        self._forget()
        return answer

    def _note(self, eps: float, answer: Answer) -> None:
        self.found.answers.append(replace(answer, transcript=None))
        if answer.verdict == Verdict.VERIFIED and eps >= self.found.lower:
            self.found.proof = Proof(eps, answer)
        self._check_order()

    def _check_order(self) -> None:
        if self.found.proof and not self.found.lower < self.found.upper:
            raise RuntimeError(f"radius {self.found.lower} is proved, and holds a counterexample")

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
