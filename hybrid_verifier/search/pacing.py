"""Learns how large a part of the inputs can be for one forward pass to close it.

A part's *load* estimates how hard it is to bound, and one above the *limit* is split first. A
*miss* is a part that was bounded and stayed open.
"""

import math
from dataclasses import dataclass

_HOPE, _DOUBT, _BLIND_DOUBT = 1.02, 0.95, 0.85
"""The next limit over a load: after a success, a miss, and a miss with no success before it."""
_BEARABLE = 1 / 8
"""The share of grids that miss at the best limit."""


@dataclass
class Pace:
    """The `limit` for parts that get Taylor models, and the `window` of how many to try at once."""

    limit: float = math.inf
    window: int = 1
    has_succeeded: bool = False

    def note(self, closed: list[float], missed: list[float]) -> None:
        """Takes in the loads of one batch."""
        self.has_succeeded |= bool(closed)
        if missed:
            doubt = _DOUBT if self.has_succeeded else _BLIND_DOUBT
            self.limit = min(self.limit, doubt * min(missed))
            self.window = max(2, self.window // 2)
        else:
            self.limit = max(self.limit, max(closed) * min(2, _HOPE ** len(closed)))
            self.window = max(self.window, 2 * len(closed))


def next_limit(limit: float, closed: list[float], missed: list[float]) -> float:
    """For grids, from the loads of one batch. Parts that are far lighter show nothing of it."""
    hits, misses = (sum(load > limit / 2 for load in loads) for loads in (closed, missed))
    return float(limit * 2 ** ((_BEARABLE * (hits + misses) - misses) / (hits + misses + 2) * 1.5))
