"""Keras's activations, given by name or as layers."""

from typing import Any

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.network.activations import (
    HARD_SIGMOID,
    HARD_TANH,
    RELU,
    SIGMOID,
    TANH,
    Activation,
    Ramp,
    Rectifier,
)

_KERAS_2_HARD_SIGMOID = Ramp(-2.5, 2.5, 0, 1)
_NAMED: dict[str | None, Activation | None] = {
    None: None,
    "linear": None,
    "relu": RELU,
    "relu6": Ramp(0, 6, 0, 6),
    "leaky_relu": Rectifier(0.2),
    "tanh": TANH,
    "sigmoid": SIGMOID,
    "hard_tanh": HARD_TANH,
}
_FIX = "use relu, leaky_relu, tanh, sigmoid, hard_sigmoid or hard_tanh"


def activation_in(layer: SavedLayer, key: str = "activation") -> Activation | None:
    given: Any = layer.config[key]
    if isinstance(given, dict):
        if given["class_name"] in ("ReLU", "LeakyReLU"):
            return rectifier(layer.inner(key))
        given = given["config"] if given["class_name"] == "function" else given["class_name"]
    elif given == "hard_sigmoid":
        return _KERAS_2_HARD_SIGMOID if layer.version == 2 else HARD_SIGMOID
    elif given in _NAMED:
        return _NAMED[given]
    raise layer.refusal(f"has the activation {shown(str(given))}, which cannot be verified", _FIX)


def rectifier(layer: SavedLayer) -> Activation:
    """What a ReLU or LeakyReLU layer computes."""
    config = layer.config
    leak = float(config["alpha"] if "alpha" in config else config.get("negative_slope", 0))
    ceiling = config.get("max_value")
    if config.get("threshold") or (leak and ceiling is not None):
        raise layer.refusal("has a threshold, or both a slope and a maximum", _FIX)
    return Rectifier(leak) if ceiling is None else Ramp(0, float(ceiling), 0, float(ceiling))
