"""The step sizes of the ascent, which every device shares."""

from typing import NamedTuple

MEAN_DECAY, SQUARE_DECAY = 0.3, 0.5
"""Adam's memories. Ascents are short: at the usual 0.9 and 0.999 they take far more steps."""

CURVE_RATE = 0.6
"""A tangent point's steps, relative to the other lines'."""

WEIGHT_STRIDE, WEIGHT_BRAKE = 0.5, 0.6
"""A constrained row's weight changes by a factor of 1 + stride. Each reversal cuts the stride."""


class Effort(NamedTuple):
    """The steps of an ascent, their first sizes, and what it reports beyond its multipliers.

    A `rough` one may take an ellipsoid for a box, and so ends only near the best multipliers.
    """

    steps: int
    alpha_rate: float = 0.4
    beta_rate: float = 0.6
    decay: float = 0.8
    for_search: bool = False
    with_points: bool = False
    rough: bool = False
