"""Attributes the margins' slack to the ends of the root's intervals, to say which to refine.

A bound's slack is the sum of its units' gains, each of which grows with its operand's interval,
whose own slack comes from earlier units. With that chain linearised, the margins' slack is a sum
over the ends, and each end's Shapley value is its own slack times its effect on the margins.
"""

from collections.abc import Iterable

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.trusted.intervals import Box

_SMOOTH_POWER = 1.5
"""A smooth unit's gap grows as about this power of its operand's width."""


def slack_shares(
    box: Box, margins: slice, rectified: Flags, gains: Iterable[tuple[Integers, Integers, Floats]]
) -> Floats:
    """`[2 · size]`, for each value's lower end and then its upper end.

    `gains` has, from the last node to the first: some ends, operands, and `[ends, operands]` gains.
    """
    effect, shares = np.zeros((2, len(box.lower), 2))
    effect[margins, 0] = -box.lower[margins]
    # A ReLU's gap is a·b / (a + b) on [−a, b], so its shorter side matters far more.
    sides = np.stack([-box.lower, box.upper], axis=1)
    power = np.where(rectified[:, None], sides[:, ::-1] / sides, _SMOOTH_POWER)
    growth = np.nan_to_num(power.clip(0) / sides.sum(1, keepdims=True), posinf=0)
    for ends, operands, gain in gains:
        own = effect.ravel()[ends]
        effect[operands] += np.nan_to_num(own @ gain)[:, None] * growth[operands]
        shares.ravel()[ends] = own * gain.sum(1)
    return np.nan_to_num(shares, posinf=0).clip(0).ravel()
