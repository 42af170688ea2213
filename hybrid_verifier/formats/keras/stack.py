"""Translates Keras layers one by one, keeping track of the shape between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.activations import (
    ACTIVATION_LAYERS,
    activation_in,
    activation_of,
)
from hybrid_verifier.formats.keras.recurrent import read_recurrent
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.network.layers import (
    Activate,
    Average,
    Dense,
    Layer,
    Maximum,
    Normalise,
    Reshape,
    Reverse,
)
from hybrid_verifier.network.network import Squashing

INERT = (
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout"),
)
"""The layers that change nothing at inference."""

_SQUASHING: dict[str, Squashing] = {
    "softmax": "softmax",
    "softmax_v2": "softmax",
    "log_softmax": "log_softmax",
    "log_softmax_v2": "log_softmax",
}
_ON_EACH_STEP = ("Dense", "Activation", "BatchNormalization", *ACTIVATION_LAYERS, *INERT)


@dataclass
class Stack:
    """The layers so far. They give `steps` vectors of `width`, on a time axis if `timed`.

    `squashed_whole` says that a softmax took all the values at once, and not each step's apart.
    `flattened` says that one vector holds several steps' outputs, side by side.
    `stateful` holds the positions in `layers` of those that keep their state between calls.
    """

    steps: int | None
    width: int
    timed: bool = True
    squashing: Squashing | None = None
    squashed_whole: bool = False
    flattened: bool = False
    layers: list[Layer] = field(default_factory=list)
    stateful: list[int] = field(default_factory=list)

    def add(self, layer: SavedLayer) -> None:
        before = self.squashing
        keeps_order = self.squashed_whole and layer.kind in ("Reshape", "Flatten")
        if before and layer.kind not in INERT and not keeps_order:
            raise layer.refusal(f"follows a {before}", "make that the last layer")
        if layer.kind not in READERS:
            raise layer.refusal("cannot be verified")
        READERS[layer.kind](self, layer)
        if self.squashing and not before:
            if self.width == 1:
                raise layer.refusal("is a constant softmax, over a single number", "use a sigmoid")
            self.squashed_whole = self.steps == 1

    def require_time(self, layer: SavedLayer) -> None:
        if not self.timed:
            raise layer.refusal("is given no sequence", "set return_sequences=True before it")

    def require_last_axis(self, layer: SavedLayer) -> None:
        last = 2 if self.timed else 1
        if layer.config.get("axis", -1) not in (-1, last, [-1], [last]):
            raise layer.refusal("works along another axis than the last", "use axis=-1")


def _nothing(stack: Stack, layer: SavedLayer) -> None:
    layer.take()


def _dense(stack: Stack, layer: SavedLayer) -> None:
    units = int(layer.config["units"])
    kernel, *bias = layer.take((stack.width, units), *[(units,)] * bool(layer.config["use_bias"]))
    stack.squashing = _SQUASHING.get(str(layer.config["activation"]))
    activation = None if stack.squashing else activation_in(layer)
    weight = np.ascontiguousarray(kernel.T)
    stack.layers.append(Dense(shown(layer.name), weight, sum(bias, np.zeros(units)), activation))
    stack.width, stack.flattened = units, False


def _activation(stack: Stack, layer: SavedLayer) -> None:
    layer.take()
    stack.squashing = _SQUASHING.get(str(layer.config["activation"]))
    if not stack.squashing and (activation := activation_in(layer)):
        stack.layers.append(Activate(shown(layer.name), activation))


def _activation_layer(stack: Stack, layer: SavedLayer) -> None:
    layer.take()
    stack.layers.append(Activate(shown(layer.name), activation_of(layer)))


def _softmax(stack: Stack, layer: SavedLayer) -> None:
    layer.take()
    stack.require_last_axis(layer)
    stack.squashing = "softmax"


def _batch_norm(stack: Stack, layer: SavedLayer) -> None:
    stack.require_last_axis(layer)
    scaled, centred = bool(layer.config["scale"]), bool(layer.config["center"])
    *learned, mean, variance = layer.take(*[(stack.width,)] * (2 + scaled + centred))
    gain = learned[0] if scaled else np.ones(stack.width)
    shift = learned[-1] if centred else np.zeros(stack.width)
    eps = float(layer.config["epsilon"])
    stack.layers.append(Normalise.of_batch(shown(layer.name), mean, variance, eps, gain, shift))


def _recurrent(stack: Stack, layer: SavedLayer) -> None:
    stack.require_time(layer)
    recurrent, forward = read_recurrent(layer, stack.width)
    # Keras leaves such a layer's outputs in the order in which it made them.
    if forward.config.get("go_backwards"):
        stack.layers.append(Reverse(f"before {recurrent.name}"))
    if forward.config.get("stateful"):
        stack.stateful.append(len(stack.layers))
    stack.layers.append(recurrent)
    stack.width, stack.flattened = recurrent.width, False
    if recurrent.readout:
        stack.steps, stack.timed = 1, False


def _time_distributed(stack: Stack, layer: SavedLayer) -> None:
    stack.require_time(layer)
    inner = layer.inner("layer")
    if inner.kind not in _ON_EACH_STEP:
        raise inner.refusal("cannot be verified inside TimeDistributed")
    stack.timed = False
    stack.add(inner)
    stack.timed = True


def _pool(stack: Stack, layer: SavedLayer) -> None:
    stack.require_time(layer)
    _require_channels_last(layer)
    pool = Maximum if layer.kind == "GlobalMaxPooling1D" else Average
    stack.layers.append(pool(shown(layer.name)))
    stack.steps, stack.timed = 1, bool(layer.config.get("keepdims"))


def _reshape(stack: Stack, layer: SavedLayer) -> None:
    _require_channels_last(layer)
    if stack.steps is None:
        raise layer.refusal("needs a fixed number of steps", "give the model's Input a length")
    size, stack.flattened = stack.steps * stack.width, stack.flattened or stack.steps > 1
    *rows, stack.width = target_shape(layer, size)
    stack.steps, stack.timed = size // stack.width, bool(rows)
    stack.layers.append(Reshape(shown(layer.name), stack.width))


def target_shape(layer: SavedLayer, size: int) -> list[int]:
    """The one or two axes into which a Reshape or Flatten puts `size` values."""
    shape = [-1] if layer.kind == "Flatten" else layer.config["target_shape"]
    if len(shape) <= 2 and shape.count(-1) <= 1:
        shape = [size // abs(math.prod(map(int, shape))) if n == -1 else int(n) for n in shape]
        if math.prod(shape) == size and min(shape) > 0:
            return shape
    raise layer.refusal("does not give a vector or a sequence of vectors")


def _require_channels_last(layer: SavedLayer) -> None:
    layer.take()
    if layer.config.get("data_format") == "channels_first":
        raise layer.refusal("reads its features before its steps", "use channels_last")


READERS: dict[str, Callable[[Stack, SavedLayer], None]] = {
    **dict.fromkeys(INERT, _nothing),
    **dict.fromkeys(("SimpleRNN", "LSTM", "GRU", "RNN", "Bidirectional"), _recurrent),
    **dict.fromkeys(ACTIVATION_LAYERS, _activation_layer),
    **dict.fromkeys(("Reshape", "Flatten"), _reshape),
    **dict.fromkeys(("BatchNormalization", "BatchNormalizationV1"), _batch_norm),
    "Dense": _dense,
    "Activation": _activation,
    "Softmax": _softmax,
    "TimeDistributed": _time_distributed,
    **dict.fromkeys(("GlobalAveragePooling1D", "GlobalMaxPooling1D"), _pool),
}
