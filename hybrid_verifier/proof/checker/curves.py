"""The activations of a forward step: their values at floats, their kinks and their curvature."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network import activations
from hybrid_verifier.proof.checker.midrad import UNIT, MidRad, at_least

LIBRARY_ERROR = 2.0**-48
"""Trusted to exceed the error of the functions that `_library` is given."""


class Profile(NamedTuple):
    """A continuous function. Between its kinks, `|f''|` is at most `curvature`."""

    at: Callable[[Floats], MidRad]
    curvature: float = 0.0
    kinks: tuple[float, ...] = ()


def curve_of(f: Any) -> Profile:
    match type(f):
        case activations.Rectifier:
            return Profile(lambda y: MidRad(np.minimum(y, 0)) * f.leak + np.maximum(y, 0), 0, (0,))
        case activations.Ramp:
            return Profile(lambda y: _ramp(f, y), 0, (f.left, f.right))
        case activations.Tanh:
            return Profile(lambda y: _library(np.tanh, MidRad(y)), 0.77)
        case activations.Sigmoid:
            return Profile(lambda y: _sigmoid(MidRad(y)), 0.0963)
        case activations.Softplus:
            return Profile(lambda y: _softplus(f.beta, y), float(at_least(f.beta / 4, 1)))
        case activations.Elu:
            return Profile(lambda y: _elu(f.alpha, y), f.alpha, () if f.alpha == 1 else (0,))
        case activations.Gelu:
            return Profile(lambda y: _library(_normal_cdf, MidRad(y)) * y, 0.8)
        case activations.GeluTanh:
            return Profile(_gelu_tanh, 0.8)
        case activations.Silu:
            return Profile(lambda y: _sigmoid(MidRad(y)) * y, 0.5)
    raise UnsupportedModelError(f"The certificate checker does not know the activation {f}.")


def _library(function: Callable[[Floats], Floats], y: MidRad) -> MidRad:
    """For a function whose value and slope lie in [−1, 1] where it is used."""
    return MidRad(function(y.mid), at_least(y.rad + LIBRARY_ERROR, 1))


def _normal_cdf(y: Floats) -> Floats:
    erf: Floats = np.vectorize(math.erf, [float])(y / math.sqrt(2))
    return (1 + erf) / 2


def _sigmoid(y: MidRad) -> MidRad:
    return (_library(lambda z: np.tanh(z / 2), y) + 1) * 0.5


def _ramp(f: activations.Ramp, y: Floats) -> MidRad:
    slope = (MidRad(f.high) - f.low) * (MidRad(f.right) - f.left).inverse()
    return (MidRad(np.clip(y, f.left, f.right)) - f.left) * slope + f.low


def _softplus(beta: float, y: Floats) -> MidRad:
    excess = _library(lambda z: np.log1p(np.exp(-abs(z))), MidRad(y) * beta)
    return excess * MidRad(beta).inverse() + np.maximum(y, 0)


def _elu(alpha: float, y: Floats) -> MidRad:
    return _library(np.expm1, MidRad(np.minimum(y, 0))) * alpha + np.maximum(y, 0)


def _gelu_tanh(y: Floats) -> MidRad:
    near = MidRad(np.clip(y, -10, 10))  # beyond, the gate moves by less than 2⁻¹⁰⁰
    inner = (near * near * near * 0.044715 + near) * MidRad(math.sqrt(8 / math.pi), 4 * UNIT)
    return (_sigmoid(inner) + MidRad(0, 2.0**-100)) * y
