"""The activations on lanes. They use no maths library, so their errors are known everywhere."""

import math
from math import sqrt

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, greater, lesser, power_of_two, where
from hybrid_verifier.network.activations import CURVES, GELU_CUBIC
from hybrid_verifier.trusted.packing import FORM, MAGNITUDE, PARAMETER, RAMP, RECTIFIER, S_CURVE
from hybrid_verifier.trusted.rounding import UNDERFLOW

SOFTPLUS, ELU, GELU, GELU_TANH, SILU, SQUARE, INVERSE_ROOT = range(len(CURVES))

FLOAT32_TERMS = 7
FLOAT64_TERMS = 14
"""Terms of the exponential's series. On |r| ≤ ln 2 / 2 the rest is below 2⁻²² and 2⁻⁵⁷."""

_LN2, _ROOT_2_BY_PI = math.log(2), math.sqrt(2 / math.pi)
_SERIES = tuple(1 / math.factorial(k) for k in range(FLOAT64_TERMS))


@formula
def clamp(y: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """A NaN in `y` stays."""
    return lesser(greater(y, low), high)


@formula
def exp(x: Lanes, terms: int) -> Lanes:
    """`2ⁿ eʳ`, for |x| ≤ 44. In float64 the relative error is below |x|·2⁻⁵² + 2⁻⁴⁹."""
    n = np.rint(greater(-64, x * (1 / _LN2)))
    r = x - n * _LN2
    series = r * _SERIES[terms - 1]
    for k in range(terms - 2, 0, -1):
        series = (series + _SERIES[k]) * r
    return (series + 1) * power_of_two(n)


@formula
def tanh(z: Lanes, terms: int) -> Lanes:
    """A relative error δ in `exp` moves it by δ·(1 − tanh² z) / 2, which stays below 2⁻⁴⁹."""
    return 1 - 2 / (exp(2 * clamp(z, -20, 20), terms) + 1)  # 1 − tanh(20) < 2⁻⁵⁶


@formula
def rectifier(y: Lanes, shape: Floats) -> Lanes:
    return greater(y, y * shape[0])


@formula
def ramp(y: Lanes, shape: Floats) -> Lanes:
    left, right, low, high = shape[0], shape[1], shape[2], shape[3]
    return low + (clamp(y, left, right) - left) * ((high - low) / (right - left))


@routine
def curve(y: Lanes, shape: Floats, terms: int) -> tuple[Lanes, Lanes]:
    """A `CURVE`'s value and derivative, within its record's `rounding_error` in float64."""
    form, k = shape[FORM], shape[PARAMETER]
    if form == SQUARE:
        return y * y, 2 * y
    if form == INVERSE_ROOT:
        root = 1 / sqrt(greater(y, 0) + k)
        return root, where(y < 0, 0, root * root * root * -0.5)
    if form in (SOFTPLUS, ELU):
        e = exp(greater(-abs(y * k if form == SOFTPLUS else y), -44), terms)
        if form == ELU:
            return where(y > 0, y, k * (e - 1)), where(y > 0, 1, k * e)
        # log(1 + e) = 2·atanh(s), with s ≤ ⅓, so the rest of the series is below 2⁻⁴⁹.
        s, series = e / (2 + e), e * 0
        for n in range(terms - 1, -1, -1):
            series = series * (s * s) + 1 / (2 * n + 1)
        return greater(y, 0) + s * series * (2 / k), where(y > 0, 1, e) / (1 + e)
    # The others are y·gate(y). Beyond the clamps the gate is within 2⁻⁵⁶ of 0 or 1.
    if form == GELU:
        near = clamp(y, -8.5, 8.5)
        rise = exp(near * near * -0.5, terms) * (_ROOT_2_BY_PI / 2)
        gate = _normal_cdf(near, rise, terms)
    else:
        near = clamp(y, -40, 40) if form == SILU else clamp(y, -7.25, 7.25)
        linear, cubic = (_ROOT_2_BY_PI, GELU_CUBIC) if form == GELU_TANH else (0.5, 0.0)
        t = tanh(near * linear * (1 + cubic * near * near), terms)
        gate, rise = (1 + t) * 0.5, (1 - t * t) * (linear / 2) * (1 + 3 * cubic * near * near)
    return y * gate, gate + near * rise


@formula
def curve_mass(shape: Floats, low: float, high: float) -> float:
    """At least every term that goes into `f(y)` or `z·f'(y)`, for y and z in the interval."""
    size = max(abs(low), abs(high))
    if shape[FORM] == INVERSE_ROOT:
        least = max(low, 0.0) + shape[PARAMETER]
        return (2 + size / least) / math.sqrt(least)
    return 8 * size * size + UNDERFLOW if shape[FORM] == SQUARE else (1 + size) * shape[MAGNITUDE]


@formula
def _normal_cdf(y: Lanes, density: Lanes, terms: int) -> Lanes:
    """`½ + φ(y)·(y + y³/3 + y⁵/15 + …)`. Its terms share a sign, and the error is below 2⁻⁴⁴."""
    if terms == FLOAT32_TERMS:  # Abramowitz and Stegun's 26.2.17, good to 10⁻⁷
        t = 1 / (1 + 0.2316419 * abs(y))
        tail = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
        tail = density * t * (0.31938153 + t * (-0.356563782 + t * tail))
        return where(y > 0, 1 - tail, tail)
    series = y * 0
    for n in range(104, 0, -1):
        series = 1 + series * (y * y * (1 / (2 * n + 1)))
    return 0.5 + density * y * series


@formula
def activate(kind: int, shape: Floats, y: Lanes, terms: int) -> Lanes:
    if kind == RECTIFIER:
        return rectifier(y, shape)
    if kind == RAMP:
        return ramp(y, shape)
    if kind == S_CURVE:
        return shape[1] + shape[0] * tanh(y * shape[0], terms)
    return curve(y, shape, terms)[0]
