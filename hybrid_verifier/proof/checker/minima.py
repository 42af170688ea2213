"""The least that a unit can be once a linear function is taken away.

The caller allows for rounding. Arrays broadcast against each other, and NaN stays.
"""

import math
from functools import reduce

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.checker.curves import Profile, clip


def least_on_curve(f: Profile, c: Floats, a: Floats, hint: Floats, ends: Floats) -> Floats:
    """Of `c·f(y) − a·y` between the two `ends`, whatever `hint` is.

    A concave piece is least at one of its ends, and a convex one lies above any of its tangents.
    """
    (low, high), slope = ends, f.slope
    corners = [low, high, *(clip(kink, low, high) for kink in f.kinks)]
    least = reduce(np.minimum, (c * f.value(y) - a * y for y in corners))
    if slope is None:
        return least

    def tangent(point: Floats, first: Floats, last: Floats) -> Floats:
        inside = (
            (np.nextafter(first, last), np.nextafter(last, first)) if f.kinks else (first, last)
        )
        value = f.value(y := clip(point, *inside))
        rise = c * slope(y, value) - a
        return c * value - a * y + np.minimum(rise * (first - y), rise * (last - y))

    (p, q), flipped = (clip(y, low, high) for y in f.convex), c < 0
    hinted = tangent(hint, np.where(flipped, q, p), np.where(flipped, high, q))
    if f.convex[0] > -math.inf:  # flipped, it has two convex pieces, and the hint suits only one
        left = np.maximum(tangent(hint, low, p), tangent(low, low, p))
        right = np.maximum(hinted, tangent(high, q, high))
        hinted = np.where(flipped, np.minimum(left, right), hinted)
    return np.minimum(least, hinted)


def least_on_product(c: Floats, a: Floats, b: Floats, xs: Floats, ys: Floats) -> Floats:
    """`c·x·y − a·x − b·y` is linear in each of `x` and `y`, so it is least at a corner."""
    first, last = b * ys[0], b * ys[1]
    at = (np.minimum(c * (x * ys[0]) - first, c * (x * ys[1]) - last) - a * x for x in xs)
    return reduce(np.minimum, at)
