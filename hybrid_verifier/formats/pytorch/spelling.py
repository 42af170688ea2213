"""Activations by name, as flags spell them: `relu`, `leaky_relu:0.3`, `hard_tanh:0:6`."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.network import Squashing

SQUASHINGS: dict[str, Squashing] = {
    "sigmoid": "sigmoid",
    "softmax": "softmax",
    "log_softmax": "log_softmax",
}
SOFTMAXES = ("softmax", "log_softmax")

# What makes each function, and the attributes of torch's module that it takes, with their defaults.
_TABLE: dict[str, tuple[Callable[..., Activation | None], dict[str, float]]] = {
    "relu": (activations.Rectifier, {}),
    "tanh": (activations.Tanh, {}),
    "sigmoid": (activations.Sigmoid, {}),
    "leaky_relu": (activations.Rectifier, {"negative_slope": 0.01}),
    "gelu": (activations.Gelu, {}),
    "gelu_tanh": (activations.GeluTanh, {}),
    "silu": (activations.Silu, {}),
    "elu": (activations.Elu, {"alpha": 1}),
    "softplus": (activations.Softplus, {"beta": 1}),
    "hard_sigmoid": (lambda: activations.HARD_SIGMOID, {}),
    "hard_tanh": (lambda *ends: activations.Ramp(*ends, *ends), {"min_val": -1, "max_val": 1}),
    "none": (lambda: None, {}),
}
_KNOWN = {name.replace("_", ""): name for name in (*_TABLE, *SOFTMAXES)}
_KNOWN |= {"relu6": "hard_tanh:0:6", "swish": "silu"}
CHOICES = ", ".join(_TABLE)

_LINEAR_FROM = 20
"""Torch's softplus is the identity from a threshold on. From this one, float32 cannot tell."""


def spelled(text: str) -> str:
    """The one spelling of a function. Numbers that are torch's defaults are left out."""
    name, colon, rest = text.partition(":")
    name, *numbers = (_KNOWN.get(re.sub(r"[-_\s]", "", name.lower()), "") + colon + rest).split(":")
    defaults = list(_TABLE[name][1].values()) if name in _TABLE else []
    with suppress(ValueError):
        given = [float(number) for number in numbers]
        if name and len(given) in (0, len(defaults)):
            return ":".join([name, *map(repr, given if given != defaults else [])])
    raise InputError(f"The activation {shown(text)!r} is unknown: use {CHOICES}.")


def activation_of(name: str) -> Activation | None:
    name, *numbers = spelled(name).split(":")
    if name in SOFTMAXES:
        raise InputError(f"A {name} can only be a model's last operation: use {CHOICES}.")
    make, defaults = _TABLE[name]
    return make(*map(float, numbers or defaults.values()))


def name_of(torch_name: str, settings: dict[str, Any]) -> str:
    """Of a class or an operation of torch, or a `ValueError` unless all its settings are read."""
    name = _KNOWN.get(torch_name.lower().replace("_", ""))
    if not name or (name in SOFTMAXES and settings.get("dim") == 0):
        raise ValueError("it is not supported")
    if name == "softplus" and float(settings.get("threshold", _LINEAR_FROM)) < _LINEAR_FROM:
        raise ValueError(f"it jumps at its threshold, which must be at least {_LINEAR_FROM}")
    if name == "elu" and (settings.get("scale", 1), settings.get("input_scale", 1)) != (1, 1):
        raise ValueError("a scaled ELU is not supported")
    if name == "gelu" and settings.get("approximate") == "tanh":
        return "gelu_tanh"
    attributes = _TABLE[name][1].items() if name in _TABLE else ()
    return spelled(":".join([name, *(str(settings.get(*pair)) for pair in attributes)]))
