"""Between floats and flint's balls.

A ball holds the true result of every operation on it, and a comparison of balls is true only if
it holds for all their points. A float becomes a ball without rounding.
"""

import math

import numpy as np
from flint import arb, arb_mat

from hybrid_verifier.arrays import Floats

BITS = 128


def matrix(numbers: Floats) -> arb_mat:
    rows, columns = numbers.shape
    return arb_mat(rows, columns, numbers.ravel().tolist())


def column(numbers: Floats) -> arb_mat:
    return matrix(numbers[:, None])


def below(ball: arb) -> float:
    """A float that no point of the ball is below. NaN and infinity give minus infinity."""
    nearest = float(ball.lower()) if ball.is_finite() else math.nan
    for number in (nearest, math.nextafter(nearest, -math.inf)):
        if math.isfinite(number) and ball >= number:
            return number
    return -math.inf


def above(ball: arb) -> float:
    return -below(-ball)


def stepped_up(rounded: Floats) -> Floats:
    """At least the true result of the one floating-point operation that gave `rounded`."""
    return np.nextafter(rounded, np.inf)
