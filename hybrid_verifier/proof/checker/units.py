"""The activations on rationals and on flint's balls, which hold the true result of each step."""

from collections.abc import Callable
from typing import Any

from flint import arb

from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import Activation, Rectifier
from hybrid_verifier.proof.checker.curves import curve_of


def _sigmoid(y: arb) -> arb:
    return ((y / 2).tanh() + 1) / 2


_ON_BALLS: dict[type, Callable[[Any, arb], arb]] = {
    activations.Tanh: lambda _, y: y.tanh(),
    activations.Sigmoid: lambda _, y: _sigmoid(y),
    activations.Softplus: lambda f, y: y.max(0) + (-abs(y * f.beta)).exp().log1p() / f.beta,
    activations.Elu: lambda f, y: y.max(0) + y.min(0).expm1() * f.alpha,
    activations.Gelu: lambda _, y: y * (-y / arb(2).sqrt()).erfc() / 2,
    activations.GeluTanh: lambda _, y: (
        y * _sigmoid((8 / arb.pi()).sqrt() * y * (1 + y * y * 0.044715))
    ),
    activations.Silu: lambda _, y: y * _sigmoid(y),
    activations.Square: lambda _, y: y * y,
    activations.InverseRoot: lambda f, y: (y.max(0) + f.eps).rsqrt(),
}


def is_rational(f: Activation) -> bool:
    return curve_of(f).slope is None


def activate(f: Activation, y: Any, exactly: Callable[[float], Any] = arb) -> Any:
    """`f(y)` for a ball or, where `f` is piecewise linear, a rational."""
    if not is_rational(f):
        return _ON_BALLS[type(f)](f, y)
    larger = arb.max if exactly is arb else max
    if isinstance(f, Rectifier):
        return larger(y, exactly(f.leak) * y)
    left, right, low, high = map(exactly, vars(f).values())
    return larger(low, -larger(-low - (high - low) * (y - left) / (right - left), -high))
