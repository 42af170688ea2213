"""The settings that Keras's own layers record. Any other may change what a layer computes."""

from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.keras.saved import SavedLayer

_ANY_LAYER = "name trainable dtype autocast batch_shape batch_input_shape input_shape input_dim"
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint", "dropout", "seed")
_CELL = "units activation recurrent_activation use_bias unit_forget_bias reset_after implementation"
_RUN = (
    "return_sequences return_state go_backwards stateful unroll zero_output_for_mask use_cudnn "
    "input_length"
)
_SETTINGS = {
    "InputLayer": "sparse ragged optional",
    "Identity": "",
    "ActivityRegularization": "l1 l2",
    "GaussianNoise": "stddev",
    "Dropout SpatialDropout1D GaussianDropout AlphaDropout": "rate noise_shape",
    "SimpleRNN LSTM GRU": f"{_CELL} {_RUN}",
    "SimpleRNNCell LSTMCell GRUCell": _CELL,
    "RNN": f"cell {_RUN}",
    "Bidirectional": "layer backward_layer merge_mode",
    "TimeDistributed": "layer",
    # A `.keras` file holds the kernel with its low-rank update merged in.
    "Dense": "units activation use_bias lora_rank lora_alpha",
    "Activation": "activation",
    "ReLU": "max_value negative_slope threshold",
    "LeakyReLU ELU": "alpha negative_slope",
    "Softmax": "axis",
    "BatchNormalization BatchNormalizationV1": "axis momentum epsilon center scale synchronized "
    "renorm_momentum",
    "GlobalAveragePooling1D GlobalMaxPooling1D": "data_format keepdims",
    "Reshape Flatten": "target_shape data_format",
}
_KNOWN = {
    kind: {*_ANY_LAYER.split(), *settings.split()}
    for kinds, settings in _SETTINGS.items()
    for kind in kinds.split()
}
_REALS = ("float16", "bfloat16", "float32", "float64")


def refuse_unknown(layer: SavedLayer) -> None:
    """Also of the layers inside it. A setting that is None or False is taken to be switched off."""
    if layer.kind not in _KNOWN:
        masks = layer.kind == "Masking" or layer.config.get("mask_zero")
        unpadded = "save the model without it, and give each sequence without its padding"
        raise layer.refusal("cannot be verified", *[unpadded] * bool(masks))
    unknown = [
        f"{key}={value}"
        for key, value in layer.config.items()
        if value is not None and value is not False
        if key not in _KNOWN[layer.kind] and not key.endswith(_FOR_TRAINING)
    ]
    if unknown:
        raise layer.refusal(f"has {listed(unknown)}", "build the model without that setting")
    policy = layer.config.get("dtype") or "float32"
    dtype = str(policy["config"].get("name") if isinstance(policy, dict) else policy)
    if dtype.removeprefix("mixed_") not in _REALS:
        raise layer.refusal(f"computes in {shown(dtype)}", "save the model in floating point")
    for key in ("layer", "backward_layer", "cell"):
        if layer.config.get(key):
            refuse_unknown(layer.inner(key))
