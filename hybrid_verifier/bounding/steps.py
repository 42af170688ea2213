"""One step of gradient ascent on α and β. Untrusted, and shared by the CPU and the GPU.

`y` is a value at the bound's minimiser. Adam ignores a gradient's scale, so each is given up to a
positive factor.
"""

from math import sqrt

from hybrid_verifier.bounding.schedule import MEAN_DECAY, SQUARE_DECAY, WEIGHT_BRAKE
from hybrid_verifier.kernel.compiling import formula
from hybrid_verifier.kernel.lanes import Lanes, Mask, greater, lesser, where
from hybrid_verifier.trusted.curves import clamp
from hybrid_verifier.trusted.input_sets import TINY
from hybrid_verifier.trusted.packing import RECTIFIER, S_CURVE


@formula
def line_gradient(
    kind: int, c: Lanes, y: Lanes, low: Lanes, high: Lanes, alpha: Lanes, pivot: Lanes
) -> Lanes:
    if kind == RECTIFIER:
        return greater(c, 0) * y
    if kind == S_CURVE:
        return abs(c) * (y - (low + alpha * (high - low)))
    return c * (y - pivot)


@formula
def plane_gradient(
    c: Lanes, x: Lanes, x_low: Lanes, x_high: Lanes, y: Lanes, y_low: Lanes, y_high: Lanes
) -> Lanes:
    along_x = c * (x - (x_low + x_high) * 0.5) * (y_high - y_low)
    return along_x + abs(c) * (y - (y_low + y_high) * 0.5) * (x_high - x_low)


@formula
def beta_gradient(
    beta: Lanes, y: Lanes, low: Lanes, high: Lanes, floor: Lanes, ceiling: Lanes
) -> Lanes:
    """At zero, where the bound has a kink, it points towards a split constraint that `y` breaks."""
    return where(beta == 0, clamp(y, floor, ceiling), where(beta > 0, low, high)) - y


@formula
def move_beta(beta: Lanes, change: Lanes, y: Lanes, floor: Lanes, ceiling: Lanes) -> Lanes:
    """β leaves zero only towards a constraint that is broken, and stops there on its way back."""
    least = where((beta < 0) | ((beta == 0) & (y > ceiling)), beta + change, 0)
    most = where((beta > 0) | ((beta == 0) & (y < floor)), beta + change, 0)
    return lesser(least, 0) + greater(most, 0)


@formula
def adam(mean: Lanes, square: Lanes, gradient: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The new moments, and the direction of the step before Adam's correction for bias."""
    mean, square = mean * MEAN_DECAY + gradient, square * SQUARE_DECAY + gradient * gradient
    return mean, square, mean / sqrt(square + TINY)


@formula
def weight_step(broken: Mask, stride: Lanes, pushed: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The factor on the target's weight, and the next stride and push.

    Where the minimiser breaks the row's constraint, the constraint gets more of the objective.
    """
    push = where(broken, -1.0, 1.0)
    stride = where(push * pushed < 0, stride * WEIGHT_BRAKE, stride)
    return where(push > 0, 1 + stride, 1 / (1 + stride)), stride, push
