"""The paper's split point p*: the cut that leaves the least area between tanh's two lines."""

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.search.splits import Cuts

_CANDIDATES = 65
_BISECTIONS = 30


def least_area_points(cuts: Cuts, operand: Integers, lower: Floats, upper: Floats) -> Floats:
    """As `Cuts.points`, with p* in place of the middle for an S-curve."""
    point, stretch = cuts.points(operand, lower, upper), cuts.stretch[operand]
    curved = np.isfinite(point) & (stretch > 0) & (point != cuts.kinks[operand].T).all(axis=0)
    k = stretch[curved]
    point[curved] = _on_tanh(lower[curved] * k, upper[curved] * k) / k
    return point


def _on_tanh(lower: Floats, upper: Floats) -> Floats:
    """The best of an even grid inside each interval."""
    low, high = lower[:, None], upper[:, None]
    cuts = low + (high - low) * np.linspace(0, 1, _CANDIDATES)[1:-1]
    best = (area(low, cuts) + area(cuts, high)).argmin(axis=1)
    return cuts[np.arange(len(cuts)), best]


def area(lower: Floats, upper: Floats) -> Floats:
    """Between the paper's lines. The upper is the lower one of the mirrored interval."""
    return -(upper - lower) * (
        _lower_line_midway(lower, upper) + _lower_line_midway(-upper, -lower)
    )


def _lower_line_midway(lower: Floats, upper: Floats) -> Floats:
    """The tangent in the middle where tanh is convex, else that through its end, else the chord."""
    lower, upper = np.broadcast_arrays(lower, upper)
    middle, end = (lower + upper) / 2, np.tanh(upper)
    left, right = -np.abs(upper), np.zeros_like(upper)
    for _ in range(_BISECTIONS):
        touch = (left + right) / 2
        above = _tangent(touch, upper) > end
        left, right = np.where(above, left, touch), np.where(above, touch, right)
    through_end = np.where(left > lower, _tangent(left, middle), (np.tanh(lower) + end) / 2)
    return np.where(upper <= 0, np.tanh(middle), through_end)


def _tangent(touch: Floats, y: Floats) -> Floats:
    value = np.tanh(touch)
    return value + (1 - value**2) * (y - touch)
