"""The layers that are read: each one's reader, and the settings that Keras records for it."""

from typing import NamedTuple

from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.keras import attention, basic, merging, operations, sliding
from hybrid_verifier.formats.keras.activations import ACTIVATION_LAYERS
from hybrid_verifier.formats.keras.call import LayerReader
from hybrid_verifier.formats.keras.recurrent import recurrent
from hybrid_verifier.formats.keras.saved import EXPORT, SavedLayer, kind_of
from hybrid_verifier.formats.keras.wiring import FOLD, REMASK, UNFOLD

HALVES = ("float16", "bfloat16")
REALS = (*HALVES, "float32", "float64")


class LayerKind(NamedTuple):
    """A setting beyond `settings` may change the layer's result.

    A tensor that `read` returns keeps the input's mask in Keras releases from `masks_since` on.
    """

    read: LayerReader
    settings: str = ""
    masks_since: int | None = None


_ANY_LAYER = "name trainable dtype autocast batch_shape batch_input_shape input_shape input_dim"
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint", "dropout", "seed")
_CELL = "units activation recurrent_activation use_bias unit_forget_bias reset_after implementation"
_RUN = (
    "return_sequences return_state go_backwards stateful unroll zero_output_for_mask use_cudnn "
    "input_length"
)
_NORM = "axis momentum epsilon center scale synchronized renorm_momentum"
_WINDOW = "strides padding data_format"
_CONV = f"filters kernel_size dilation_rate activation use_bias {_WINDOW}"
_ATTENTION = "use_scale score_mode causal"
_HEADS = "num_heads key_dim value_dim use_bias output_shape attention_axes"
# A `.keras` file holds a kernel with its low-rank update merged in.
_LORA = "lora_rank lora_alpha"
_BY_NAMES = {
    "InputLayer": LayerKind(basic.nothing, "sparse ragged optional"),
    "Identity": LayerKind(lambda call: call.x, "", 3),
    "ActivityRegularization": LayerKind(basic.nothing, "l1 l2"),
    "GaussianNoise": LayerKind(basic.nothing, "stddev"),
    "Dropout SpatialDropout#D GaussianDropout AlphaDropout": LayerKind(
        basic.nothing, "rate noise_shape data_format"
    ),
    "SimpleRNN LSTM GRU CuDNNLSTM CuDNNGRU": LayerKind(recurrent, f"{_CELL} {_RUN}"),
    "SimpleRNNCell LSTMCell GRUCell": LayerKind(recurrent, _CELL),
    "RNN": LayerKind(recurrent, f"cell {_RUN}"),
    "Bidirectional": LayerKind(recurrent, "layer backward_layer merge_mode"),
    "ConvLSTM#D": LayerKind(sliding.convolutional_lstm, f"{_CONV} {_CELL} {_RUN}"),
    "Dense": LayerKind(basic.dense, f"units activation use_bias {_LORA}", 2),
    "Activation": LayerKind(basic.activation, "activation", 2),
    "ReLU": LayerKind(basic.activation, "max_value negative_slope threshold", 2),
    "LeakyReLU ELU": LayerKind(basic.activation, "alpha negative_slope", 2),
    "PReLU": LayerKind(basic.prelu, "shared_axes", 2),
    "Softmax": LayerKind(attention.softmax, "axis robust_masking", 2),
    "BatchNormalization BatchNormalizationV1": LayerKind(basic.batch_norm, _NORM, 2),
    "LayerNormalization": LayerKind(basic.layer_norm, "axis epsilon center scale", 2),
    "RMSNormalization": LayerKind(basic.layer_norm, "axis epsilon"),
    "Normalization": LayerKind(basic.normalisation, "axis mean variance invert", 3),
    "Rescaling": LayerKind(basic.rescaling, "scale offset", 3),
    "Embedding": LayerKind(basic.embedding, f"output_dim mask_zero input_length {_LORA}"),
    "Masking": LayerKind(basic.masking, "mask_value"),
    "Reshape": LayerKind(basic.reshape, "target_shape"),
    "Flatten": LayerKind(basic.flatten, "data_format"),
    "Permute": LayerKind(basic.permute, "dims"),
    "RepeatVector": LayerKind(basic.repeat, "n"),
    "Conv#D": LayerKind(sliding.convolution, f"{_CONV} groups {_LORA}"),
    "Conv#DTranspose": LayerKind(sliding.convolution, f"{_CONV} groups output_padding"),
    "SeparableConv#D DepthwiseConv#D": LayerKind(
        sliding.convolution, f"{_CONV} groups depth_multiplier"
    ),
    "MaxPooling#D AveragePooling#D": LayerKind(sliding.pooling, f"pool_size {_WINDOW}"),
    "GlobalAveragePooling#D GlobalMaxPooling#D": LayerKind(
        sliding.global_pooling, "data_format keepdims"
    ),
    "ZeroPadding#D Cropping#D": LayerKind(sliding.padding, "padding cropping data_format"),
    "UpSampling#D": LayerKind(sliding.upsampling, "size interpolation data_format"),
    "Add Subtract Multiply Average Maximum Minimum": LayerKind(merging.merge),
    "Concatenate": LayerKind(merging.concatenate, "axis"),
    "Dot": LayerKind(merging.dot, "axes normalize"),
    "Attention AdditiveAttention": LayerKind(attention.single_head, _ATTENTION),
    "MultiHeadAttention": LayerKind(
        attention.multi_head, f"{_HEADS} query_shape key_shape value_shape flash_attention"
    ),
}
_KINDS = {
    name.replace("#", axes): kind
    for names, kind in _BY_NAMES.items()
    for name in names.split()
    for axes in "12"
} | {
    FOLD: LayerKind(basic.fold, "layer"),
    UNFOLD: LayerKind(basic.unfold),
    REMASK: LayerKind(basic.remask),
}

_LOOKUPS = ("TextVectorization", "StringLookup", "IntegerLookup", "Hashing", "Discretization")


def known(layer: SavedLayer) -> LayerKind:
    """Refuses any other, and any whose settings or inner layers are not known."""
    if read := operations.reader_of(layer.kind):
        return LayerKind(read)
    if layer.kind not in _KINDS:
        raise layer.refusal(*_cause_and_fix(layer))
    kind = _KINDS[layer.kind]
    # A setting that is None or False is taken to be switched off.
    unknown = [
        f"{key}={value}"
        for key, value in layer.config.items()
        if value is not None and value is not False
        if key not in f"{_ANY_LAYER} {kind.settings}".split() and not key.endswith(_FOR_TRAINING)
    ]
    if unknown:
        raise layer.refusal(f"has {listed(unknown)}", "build the model without that setting")
    if layer.dtype not in REALS and layer.kind != "InputLayer":
        raise layer.refusal(f"computes in {shown(layer.dtype)}", "save the model in floating point")
    for key in ("layer", "backward_layer", "cell", "activation") if layer.kind != FOLD else ():
        if isinstance(inner := layer.config.get(key), dict) and (
            key != "activation" or kind_of(inner) in ACTIVATION_LAYERS
        ):
            known(layer.inner(key))
    return kind


def _cause_and_fix(layer: SavedLayer) -> tuple[str, str]:
    if layer.kind == "Lambda":
        return "holds code, which is never run", f"write it with layers or keras.ops, or {EXPORT}"
    if layer.kind.startswith("custom "):
        return "is a class whose code is not in the file", f"use Keras's own layers, or {EXPORT}"
    if layer.kind in _LOOKUPS:
        return "makes tokens", "save the model from the next layer on, and give it the tokens"
    if layer.kind == "StackedRNNCells":
        return "stacks cells", "give each cell a layer of its own"
    if layer.kind.startswith(("ops.", "tf.")):
        return "is not an operation that is read", "write it with those in docs/keras.md"
    fix = f"use those in docs/keras.md or, if the class is your own, {EXPORT}"
    return "is not a layer that is read", fix
