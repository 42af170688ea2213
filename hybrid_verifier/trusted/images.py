"""The values that an activation takes on an interval, rounded outwards."""

import math

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.curves import TANH_ERROR
from hybrid_verifier.kernel.packing import RAMP, RECTIFIER
from hybrid_verifier.trusted.rounding import UNDERFLOW, UNIT


@routine
def activation_range(
    kind: int, shape: Floats, low: float, high: float
) -> tuple[float, float, float]:
    """Every activation rises, so the ends map to the ends."""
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
    k, middle = shape[0], shape[1]
    least = max(middle - k, middle + k * math.tanh(k * low) - TANH_ERROR)
    most = min(middle + k, middle + k * math.tanh(k * high) + TANH_ERROR)
    return least, most, 1 + max(abs(low), abs(high))


@formula
def _leak(y: float, leak: float, direction: int) -> float:
    """A leaky ReLU, rounded in `direction`. A plain ReLU is exact, so dead units are exactly 0."""
    if y >= 0:
        return y
    return 0.0 if leak == 0 else leak * y + direction * (2 * UNIT * abs(leak * y) + UNDERFLOW)
