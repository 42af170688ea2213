"""Translates Keras layers one by one, keeping track of the shape between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.keras.activations import (
    ACTIVATION_LAYERS,
    activation_in,
    activation_of,
)
from hybrid_verifier.formats.keras.recurrent import read_recurrent, specs_of
from hybrid_verifier.formats.keras.saved import SavedLayer, kind_of
from hybrid_verifier.network.activations import SIGMOID, Activation
from hybrid_verifier.network.held import StateSpec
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

_SOFTMAXES: dict[str, Squashing] = {"softmax": "softmax", "log_softmax": "log_softmax"}


@dataclass
class Stack:
    """The layers so far. They give `steps` vectors of `width`, on a time axis if `timed`.

    `flattened` says that one vector holds several steps' outputs, side by side. `specs` are those
    of the layers that take or keep a state.
    """

    steps: int | None
    width: int
    timed: bool = True
    flattened: bool = False
    squashing: Squashing | None = None
    layers: list[Layer] = field(default_factory=list)
    specs: list[StateSpec] = field(default_factory=list)

    def add(self, layer: SavedLayer) -> None:
        read = _READERS[layer.kind]
        if self.squashing and read not in (_nothing, _reshape):
            raise layer.refusal(f"follows a {self.squashing}", "make that the last layer")
        if read not in (_dense, _batch_norm, _recurrent, _time_distributed):
            layer.take()
        if read in (_recurrent, _time_distributed, _pool) and not self.timed:
            raise layer.refusal("is given no sequence", "set return_sequences=True before it")
        if layer.config.get("data_format") == "channels_first":
            raise layer.refusal("reads its features before its steps", "use channels_last")
        if layer.config.get("axis", -1) not in (-1, [-1], 1 + self.timed, [1 + self.timed]):
            raise layer.refusal("works along another axis than the last", "use axis=-1")
        read(self, layer)

    def drop_final_sigmoid(self) -> None:
        while self.layers and isinstance(self.layers[-1], Reshape):
            self.layers.pop()
        last = self.layers[-1]
        if isinstance(last, Dense | Activate) and last.activation == SIGMOID and not self.squashing:
            self.layers[-1:] = [replace(last, activation=None)] if isinstance(last, Dense) else []
            self.squashing = "sigmoid"

    def activation(self, layer: SavedLayer) -> Activation | None:
        """The layer's, unless it is a softmax, which ends the stack instead."""
        name = str(layer.config.get("activation", layer.kind.lower())).removesuffix("_v2")
        if name not in _SOFTMAXES:
            return activation_in(layer) if "activation" in layer.config else activation_of(layer)
        if self.steps != 1:
            fix = "put return_sequences=False, pooling or Flatten before it"
            raise layer.refusal("gives a class at every step", fix)
        if self.width == 1:
            raise layer.refusal("is a constant softmax, over a single number", "use a sigmoid")
        self.squashing = _SOFTMAXES[name]
        return None


def _nothing(stack: Stack, layer: SavedLayer) -> None:
    """For the layers that change nothing at inference."""


def _dense(stack: Stack, layer: SavedLayer) -> None:
    units = int(layer.config["units"])
    kernel, *bias = layer.take((stack.width, units), *[(units,)] * bool(layer.config["use_bias"]))
    stack.width, stack.flattened = units, False
    weight, activation = np.ascontiguousarray(kernel.T), stack.activation(layer)
    stack.layers.append(Dense(shown(layer.name), weight, sum(bias, np.zeros(units)), activation))


def _activate(stack: Stack, layer: SavedLayer) -> None:
    if activation := stack.activation(layer):
        stack.layers.append(Activate(shown(layer.name), activation))


def _batch_norm(stack: Stack, layer: SavedLayer) -> None:
    scaled, centred = bool(layer.config["scale"]), bool(layer.config["center"])
    *learned, mean, variance = layer.take(*[(stack.width,)] * (2 + scaled + centred))
    gain = learned[0] if scaled else np.ones(stack.width)
    shift = learned[-1] if centred else np.zeros(stack.width)
    eps = float(layer.config["epsilon"])
    stack.layers.append(Normalise.of_batch(shown(layer.name), mean, variance, eps, gain, shift))


def _recurrent(stack: Stack, layer: SavedLayer) -> None:
    recurrent, forward = read_recurrent(layer, stack.width)
    # Keras leaves such a layer's outputs in the order in which it made them.
    if forward.config.get("go_backwards"):
        stack.layers.append(Reverse(f"before {recurrent.name}"))
    if layer.state_inputs or forward.config.get("stateful"):
        cells = specs_of(recurrent)
        if layer.state_inputs not in (0, sum(map(len, cells))):
            raise layer.refusal("takes only a part of its state as an input", "export it to ONNX")
        stack.specs += [spec for cell in cells for spec in cell]
        starts = tuple(tuple((spec.name, 0) for spec in cell) for cell in cells)
        recurrent = replace(recurrent, starts=starts)
    stack.layers.append(recurrent)
    stack.width, stack.flattened = recurrent.width, False
    if recurrent.readout:
        stack.steps, stack.timed = 1, False


def _time_distributed(stack: Stack, layer: SavedLayer) -> None:
    inner = layer.inner("layer")
    if _READERS[inner.kind] not in (_nothing, _dense, _activate, _batch_norm):
        raise inner.refusal("cannot be verified inside TimeDistributed")
    stack.timed = False
    stack.add(inner)
    stack.timed = True


def _pool(stack: Stack, layer: SavedLayer) -> None:
    pool = Maximum if layer.kind == "GlobalMaxPooling1D" else Average
    stack.layers.append(pool(shown(layer.name)))
    stack.steps, stack.timed = 1, bool(layer.config.get("keepdims"))


def _reshape(stack: Stack, layer: SavedLayer) -> None:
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


def is_inert(layer: SavedLayer) -> bool:
    return _READERS[layer.kind] is _nothing


def dtype_of(layer: SavedLayer) -> str:
    """What the layer computes in."""
    policy = layer.config.get("dtype") or "float32"
    return str(policy["config"].get("name") if isinstance(policy, dict) else policy)


def refuse_unknown(layer: SavedLayer) -> None:
    """Also of the layers inside it. A setting that is None or False is taken to be switched off."""
    if layer.kind not in _SETTINGS:
        masks = layer.kind == "Masking" or layer.config.get("mask_zero")
        unpadded = "save the model without it, and give each sequence without its padding"
        raise layer.refusal("cannot be verified", *[unpadded] * bool(masks))
    unknown = [
        f"{key}={value}"
        for key, value in layer.config.items()
        if value is not None and value is not False
        if key not in _SETTINGS[layer.kind] and not key.endswith(_FOR_TRAINING)
    ]
    if unknown:
        raise layer.refusal(f"has {listed(unknown)}", "build the model without that setting")
    dtype = dtype_of(layer)
    if dtype.removeprefix("mixed_") not in ("float16", "bfloat16", "float32", "float64"):
        raise layer.refusal(f"computes in {shown(dtype)}", "save the model in floating point")
    for key in ("layer", "backward_layer", "cell", "activation"):
        if isinstance(inner := layer.config.get(key), dict) and (
            key != "activation" or kind_of(inner) in ACTIVATION_LAYERS
        ):
            refuse_unknown(layer.inner(key))


_ANY_LAYER = "name trainable dtype autocast batch_shape batch_input_shape input_shape input_dim"
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint", "dropout", "seed")
_CELL = "units activation recurrent_activation use_bias unit_forget_bias reset_after implementation"
_RUN = (
    "return_sequences return_state go_backwards stateful unroll zero_output_for_mask use_cudnn "
    "input_length"
)
_NORM = "axis momentum epsilon center scale synchronized renorm_momentum"
_KINDS: dict[str, tuple[Callable[[Stack, SavedLayer], None], str]] = {
    "InputLayer": (_nothing, "sparse ragged optional"),
    "Identity": (_nothing, ""),
    "ActivityRegularization": (_nothing, "l1 l2"),
    "GaussianNoise": (_nothing, "stddev"),
    "Dropout SpatialDropout1D GaussianDropout AlphaDropout": (_nothing, "rate noise_shape"),
    "SimpleRNN LSTM GRU": (_recurrent, f"{_CELL} {_RUN}"),
    "SimpleRNNCell LSTMCell GRUCell": (_recurrent, _CELL),
    "RNN": (_recurrent, f"cell {_RUN}"),
    "Bidirectional": (_recurrent, "layer backward_layer merge_mode"),
    "TimeDistributed": (_time_distributed, "layer"),
    # A `.keras` file holds the kernel with its low-rank update merged in.
    "Dense": (_dense, "units activation use_bias lora_rank lora_alpha"),
    "Activation": (_activate, "activation"),
    "ReLU": (_activate, "max_value negative_slope threshold"),
    "LeakyReLU ELU": (_activate, "alpha negative_slope"),
    "Softmax": (_activate, "axis"),
    "BatchNormalization BatchNormalizationV1": (_batch_norm, _NORM),
    "GlobalAveragePooling1D GlobalMaxPooling1D": (_pool, "data_format keepdims"),
    "Reshape Flatten": (_reshape, "target_shape data_format"),
}
"""Each layer's reader, and the settings that Keras records. Any other may change its result."""
_READERS = {kind: read for kinds, (read, _) in _KINDS.items() for kind in kinds.split()}
_SETTINGS = {
    kind: f"{_ANY_LAYER} {settings}".split()
    for kinds, (_, settings) in _KINDS.items()
    for kind in kinds.split()
}
