"""The activations on lanes, with a `tanh` whose error does not depend on a maths library."""

import math

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, power_of_two
from hybrid_verifier.kernel.packing import RAMP, RECTIFIER

FLOAT32_TERMS = 7
FLOAT64_TERMS = 14
"""Terms of the exponential's series. On |r| ≤ ln 2 / 2 the rest is below 2⁻²² and 2⁻⁵⁷."""

TANH_ERROR = 2.0**-46
"""Exceeds the absolute error of `tanh` in float64, ours or the maths library's, many times over."""

_SATURATED = 20.0  # 1 − tanh(20) < 2⁻⁵⁶
_LN2 = math.log(2)
_SERIES = tuple(1 / math.factorial(k) for k in range(FLOAT64_TERMS))


@formula
def clamp(y: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """A NaN in `y` stays."""
    return lesser(greater(y, low), high)


@formula
def tanh(z: Lanes, terms: int) -> Lanes:
    """`1 − 2 / (e²ᶻ + 1)`, with `e²ᶻ = 2ⁿ eʳ`.

    In float64, `r` is off by at most |2z|·2⁻⁵², and the series by 2⁻⁴⁹ relatively. A relative
    error δ in the exponential moves the result by δ·(1 − tanh² z) / 2, so it stays below 2⁻⁴⁹.
    """
    x = 2 * clamp(z, -_SATURATED, _SATURATED)
    n = np.rint(greater(-64, x * (1 / _LN2)))
    r = x - n * _LN2
    series = r * _SERIES[terms - 1]
    for k in range(terms - 2, 0, -1):
        series = (series + _SERIES[k]) * r
    return 1 - 2 / ((series + 1) * power_of_two(n) + 1)


@formula
def rectifier(y: Lanes, shape: Floats) -> Lanes:
    return greater(y, y * shape[0])


@formula
def ramp(y: Lanes, shape: Floats) -> Lanes:
    left, right, low, high = shape[0], shape[1], shape[2], shape[3]
    return low + (clamp(y, left, right) - left) * ((high - low) / (right - left))


@formula
def s_curve(y: Lanes, shape: Floats, terms: int) -> Lanes:
    """`middle + k·tanh(k·y)`: tanh for k = 1, and the sigmoid for k = ½."""
    k, middle = shape[0], shape[1]
    return middle + k * tanh(y * k, terms)


@formula
def activate(kind: int, shape: Floats, y: Lanes, terms: int) -> Lanes:
    if kind == RECTIFIER:
        return rectifier(y, shape)
    if kind == RAMP:
        return ramp(y, shape)
    return s_curve(y, shape, terms)
