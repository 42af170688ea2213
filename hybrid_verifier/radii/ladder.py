"""Which radius to try next, and for how long, once the one that would close the bracket has failed.

It is bisection with growing patience. A radius that ran out of time stands in the way only until
the patience exceeds what it was given, and is then taken up again where it stopped.
"""

import math
from dataclasses import dataclass, field

from hybrid_verifier.radii.ruler import Ruler
from hybrid_verifier.search.answer import Answer, Reason, Verdict

_LONGEST_STRIDE = 4.0
_AFTER_A_PROOF, _AFTER_A_TIMEOUT = 3.0, 1.5
"""The patience grows to this many times what a proof took, or what a timeout was given."""


@dataclass
class Ladder:
    """`waited` has the seconds spent on each undecided radius: infinite if more would not help."""

    ruler: Ruler
    patience: float
    waited: dict[float, float] = field(default_factory=dict)
    reasons: dict[float, Reason] = field(default_factory=dict)
    _last_proof: float = 0.0

    def note(self, eps: float, answer: Answer) -> None:
        if answer.verdict == Verdict.VERIFIED:
            self._last_proof = answer.seconds
        if answer.reason:
            spent = answer.seconds if answer.reason == Reason.TIMEOUT else math.inf
            self.waited[eps], self.reasons[eps] = self.waited.get(eps, 0.0) + spent, answer.reason

    def climbed(self, answer: Answer) -> None:
        if answer.verdict == Verdict.VERIFIED:
            self.patience = max(self.patience, _AFTER_A_PROOF * answer.seconds)
        elif answer.reason == Reason.TIMEOUT:
            self.patience *= _AFTER_A_TIMEOUT

    def allowance(self, remaining: float) -> float:
        """Half of the time is held back for a smaller radius, while that could be proved in it."""
        spare = remaining / 2 > self._last_proof + self.patience / 8
        return min(self.patience, remaining / 2) if spare else remaining

    def next_radius(self, lower: float, upper: float, allowance: float) -> float | None:
        """None if no radius that is left can narrow the bracket."""
        ruler, goal = self.ruler, self.ruler.enough(upper)
        ahead = sorted(eps for eps in self.waited if lower < eps <= goal)
        wall = next((eps for eps in ahead if self.waited[eps] >= allowance), None)
        if wall is None:
            return min([*ahead, goal])
        if wall <= max(lower, ruler.smallest) * (1 + ruler.tolerance):
            return wall if self.waited[wall] < math.inf else self._past_ties(upper)
        if lower:
            radius = min(_middle(lower, wall), lower * _LONGEST_STRIDE)
        else:
            radius = max(ruler.smallest, min(wall, ruler.size) / _LONGEST_STRIDE ** len(ahead))
        return min(ahead[0], ruler.rounded_up(radius))

    def _past_ties(self, upper: float) -> float | None:
        """Just past a radius that is too close to call, a witness is likely."""
        ties = [eps for eps, why in self.reasons.items() if why == Reason.PRECISION and eps < upper]
        stuck = max((eps for eps in self.waited if eps < upper), default=0.0)
        if stuck not in ties or not stuck * (1 + self.ruler.tolerance / 4) < upper < math.inf:
            return None
        return self.ruler.rounded_up(_middle(stuck, upper))


def _middle(low: float, high: float) -> float:
    return math.sqrt(low) * math.sqrt(high)
