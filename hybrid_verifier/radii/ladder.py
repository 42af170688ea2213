"""Which radius to try next, and for how long.

First the one that would close the bracket. Once a radius has stayed undecided, it is a wall, and
the ladder bisects between the proved radius and the nearest wall, with growing patience.
"""

import math
from dataclasses import dataclass, field

from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.search.answer import Answer, Reason, Verdict

_LONGEST_STRIDE = 4.0
_AFTER_A_PROOF, _AFTER_A_TIMEOUT = 3.0, 1.5
"""The patience grows to this many times what a proof took, or what a timeout was given."""

_FAIR_TRIAL = 1.5
"""A timeout says something of a radius only if it lasted this many times the latest proof."""

_PROOFS_TO_DOUBT = 2
"""So many proofs in a row below a wall suggest that it lacked only a little time."""

_MISSES_FORGIVEN, _STEEPEST_FALL = 2, 16.0
"""After so many witnesses, each just inside the last, the radius falls ever faster."""


@dataclass
class Ladder:
    """`waited` has the seconds spent on each wall: infinite where more would not help."""

    grid: RadiusGrid
    patience: float
    waited: dict[float, float] = field(default_factory=dict)
    reasons: dict[float, Reason] = field(default_factory=dict)
    _last_proof: float = 0.0
    _proofs_in_a_row: int = 0
    _misses: int = 0

    def note(self, eps: float, answer: Answer, had_all_the_time: bool = False) -> None:
        """A search may give up early, on seeing that its time is too short for the next step."""
        proved = answer.verdict == Verdict.VERIFIED
        self._proofs_in_a_row = (
            self._proofs_in_a_row + 1 if proved and eps not in self.waited else 0
        )
        self._misses += answer.verdict == Verdict.FALSIFIED
        if proved:
            self._last_proof = answer.seconds
            self.patience = max(self.patience, _AFTER_A_PROOF * answer.seconds)
        elif answer.reason:
            timed_out = answer.reason == Reason.TIMEOUT
            self.patience *= _AFTER_A_TIMEOUT if timed_out and self.waited else 1
            may_wait = timed_out and not had_all_the_time
            self.waited[eps] = self.waited.get(eps, 0) + answer.seconds if may_wait else math.inf
            self.reasons[eps] = answer.reason

    def start_below(self, wall: float, patience: float) -> None:
        """Takes `wall` for a radius that has timed out."""
        if wall:
            wall = self.grid.rounded_up(wall)
            self.waited[wall] = self.patience = patience
            self.reasons[wall] = Reason.TIMEOUT

    def allowance(self, remaining: float) -> float:
        """Half of the time is held back for a smaller radius, while that could be proved in it."""
        spare = remaining / 2 > self._last_proof + self.patience / 8
        return min(self.patience, remaining / 2) if spare else remaining

    def next_radius(self, lower: float, upper: float) -> float | None:
        """None if no radius that is left can narrow the bracket."""
        grid, goal = self.grid, self.grid.enough(upper)
        if not (walls := [eps for eps in self.waited if lower < eps <= goal]):
            return min(goal, self._backed_off(lower, upper))
        wall = min(walls)
        if wall <= max(lower, grid.smallest) * (1 + grid.tolerance):
            return wall if self.waited[wall] < math.inf else self._past_a_tie(upper)
        if self._deserves_more(wall):
            return wall
        if lower:
            return grid.rounded_up(min(_middle(lower, wall), lower * _LONGEST_STRIDE))
        fallen = min(wall, grid.size) / _LONGEST_STRIDE ** max(1, len(walls) - 1)
        return grid.rounded_up(max(fallen, grid.smallest))

    def reason(self, lower: float) -> Reason:
        """Why the nearest wall above `lower` stayed undecided."""
        return self.reasons[min(eps for eps in self.reasons if eps > lower)]

    def _backed_off(self, lower: float, upper: float) -> float:
        """Keeps to the pace of bisection where witnesses cannot be pulled in."""
        if self._misses <= _MISSES_FORGIVEN or self._proofs_in_a_row:
            return math.inf
        steps = 2.0 ** min(self._misses - _MISSES_FORGIVEN, 64)
        fall = min(math.log1p(self.grid.tolerance) * steps, math.log(_STEEPEST_FALL))
        return self.grid.rounded_up(max(upper * math.exp(-fall), _middle(lower, upper)))

    def _deserves_more(self, wall: float) -> bool:
        doubted = self._proofs_in_a_row >= _PROOFS_TO_DOUBT
        return self.waited[wall] < (self.patience if doubted else _FAIR_TRIAL * self._last_proof)

    def _past_a_tie(self, upper: float) -> float | None:
        """Just past a radius that is too close to call, a witness is likely."""
        stuck = max(eps for eps in self.reasons if eps < upper)
        has_gap = stuck * (1 + self.grid.tolerance / 4) < upper < math.inf
        if has_gap and self.reasons[stuck] == Reason.PRECISION:
            return self.grid.rounded_up(_middle(stuck, upper))
        return None


def _middle(low: float, high: float) -> float:
    """The geometric mean, without overflow."""
    return math.sqrt(low) * math.sqrt(high)
