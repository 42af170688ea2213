"""Keras's activations, given by name or as layers."""

from typing import Any

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.saved import SavedLayer, kind_of
from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import Activation, Elu, Ramp, Rectifier
from hybrid_verifier.network.network import Squashing

ACTIVATION_LAYERS = ("ReLU", "LeakyReLU", "ELU")

SOFTMAXES: dict[str, Squashing] = {"softmax": "softmax", "log_softmax": "log_softmax"}

_KERAS_2_HARD_SIGMOID = Ramp(-2.5, 2.5, 0, 1)
_NAMED: dict[str | None, Activation | None] = {
    None: None,
    "linear": None,
    "relu": activations.RELU,
    "relu6": Ramp(0, 6, 0, 6),
    "leaky_relu": Rectifier(0.2),
    "tanh": activations.TANH,
    "sigmoid": activations.SIGMOID,
    "hard_sigmoid": activations.HARD_SIGMOID,
    "hard_tanh": activations.HARD_TANH,
    "softplus": activations.SOFTPLUS,
    "elu": activations.ELU,
    "gelu": activations.GELU,
    "silu": activations.SILU,
    "swish": activations.SILU,
}
_SINCE = {
    "swish": (2, 4),
    **dict.fromkeys(("gelu", "silu", "relu6", "leaky_relu"), (2, 5)),
    "hard_tanh": (3, 0),
}
"""In a file from an earlier Keras, such a name may be a function of the user's own."""
_FIX = "use Keras's own relu, leaky_relu, elu, gelu, silu, softplus, tanh, sigmoid or hard_sigmoid"


def name_in(layer: SavedLayer) -> str:
    """Of the layer's activation, or of the layer that is one."""
    return str(layer.config.get("activation", layer.kind.lower())).removesuffix("_v2")


def activation_in(layer: SavedLayer, key: str = "activation") -> Activation | None:
    if layer.kind in ACTIVATION_LAYERS:
        return _of_layer(layer)
    given: Any = layer.config[key]
    if isinstance(given, dict):
        if kind_of(given) in ACTIVATION_LAYERS:
            return _of_layer(layer.inner(key))
        # Keras saves its own functions as plain names.
        given = f"custom {kind_of(given).removeprefix('custom ')}"
    elif layer.version < _SINCE.get(given, ()):
        given = f"custom {given}"
    if given == "hard_sigmoid" and layer.version[0] == 2:
        return _KERAS_2_HARD_SIGMOID
    if given not in _NAMED:
        raise layer.refusal(
            f"has the activation {shown(str(given))}, which cannot be verified", _FIX
        )
    return _NAMED[given]


def _of_layer(layer: SavedLayer) -> Activation:
    """What one of `ACTIVATION_LAYERS` computes."""
    config = layer.config
    leak = float(config["alpha"] if "alpha" in config else config.get("negative_slope", 0))
    if layer.kind == "ELU":
        return Elu(leak)
    ceiling = config.get("max_value")
    if config.get("threshold") or (leak and ceiling is not None):
        raise layer.refusal("has a threshold, or both a slope and a maximum", _FIX)
    return Rectifier(leak) if ceiling is None else Ramp(0, float(ceiling), 0, float(ceiling))
