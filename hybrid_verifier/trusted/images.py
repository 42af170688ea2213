"""The values that an activation takes on an interval, rounded outwards."""

import math

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, first_lane, full, greater, lesser, view
from hybrid_verifier.network.activations import RELATIVE_ERROR
from hybrid_verifier.trusted.curves import FLOAT64_TERMS, activate, curve, curve_mass
from hybrid_verifier.trusted.packing import CURVE, RAMP, RECTIFIER, S_CURVE, VALLEY
from hybrid_verifier.trusted.rounding import UNDERFLOW, UNIT


@routine
def activation_range(
    kind: int, shape: Floats, low: float, high: float
) -> tuple[float, float, float]:
    """The least, the most, and the mass. All kinds but `CURVE` rise, so ends map to ends."""
    if kind == RECTIFIER:
        leak = shape[0]
        return _leak(low, leak, -1), _leak(high, leak, 1), max(abs(low), abs(high))
    if kind == RAMP:
        left, right, bottom, top = shape[0], shape[1], shape[2], shape[3]
        slope = (top - bottom) / (right - left)
        mass = abs(bottom) + abs(top) + slope * (abs(left) + abs(right))
        error = 8 * UNIT * mass + UNDERFLOW
        least = (
            top if low >= right else max(bottom, bottom + (max(low, left) - left) * slope - error)
        )
        most = (
            bottom if high <= left else min(top, bottom + (min(high, right) - left) * slope + error)
        )
        return least, most, mass + slope * max(abs(low), abs(high))
    size, y = 1 + max(abs(low), abs(high)), view(shape)
    if kind == S_CURVE:
        k, middle = shape[0], shape[1]
        least = max(middle - k, middle + k * math.tanh(k * low) - RELATIVE_ERROR)
        most = min(middle + k, middle + k * math.tanh(k * high) + RELATIVE_ERROR)
        return least, most, size
    ends = curve_image(shape, full(y, low), full(y, high), FLOAT64_TERMS)
    mass = curve_mass(shape, low, high)
    error = RELATIVE_ERROR * mass
    return first_lane(ends[0]) - error, first_lane(ends[1]) + error, mass


@formula
def image(kind: int, shape: Floats, low: Lanes, high: Lanes, terms: int) -> tuple[Lanes, Lanes]:
    """The least and the most on each lane's interval. The caller allows for rounding."""
    if kind == CURVE:
        return curve_image(shape, low, high, terms)
    return activate(kind, shape, low, terms), activate(kind, shape, high, terms)


@routine
def curve_image(shape: Floats, low: Lanes, high: Lanes, terms: int) -> tuple[Lanes, Lanes]:
    """It falls to its valley and then rises, so it is greatest at an end."""
    least = curve(lesser(greater(low, shape[VALLEY]), high), shape, terms)[0]
    return least, greater(curve(high, shape, terms)[0], curve(low, shape, terms)[0])


@formula
def _leak(y: float, leak: float, direction: int) -> float:
    """A leaky ReLU, rounded in `direction`. A plain ReLU is exact, so dead units are exactly 0."""
    if y >= 0:
        return y
    return 0.0 if leak == 0 else leak * y + direction * (2 * UNIT * abs(leak * y) + UNDERFLOW)
