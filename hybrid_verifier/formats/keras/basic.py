"""Keras's dense, normalising, embedding, masking and reshaping layers, on the tape."""

from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph import entrywise, folding, layers, tokens
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.products import matmul
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, owners
from hybrid_verifier.formats.keras.call import LayerCall, Value
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.network.layers import Normalise

_KERAS_EPSILON = 1e-7


def nothing(call: LayerCall) -> Value:
    """For the layers that change nothing at inference."""
    value: Value = call.args[0]
    return value


def remask(call: LayerCall) -> Value:
    """A model that is called with a mask puts it on the caller's own tensor."""
    value, mask = nothing(call), call.own_mask
    if mask is not None and (value.mask is None or not np.array_equal(mask, value.mask)):
        call.findings.remasked.append((call.node, value))
        value.mask = mask
    return value


def dense_weights(layer: SavedLayer, width: int) -> list[Floats]:
    units = int(layer.config["units"])
    return layer.with_bias((width, units), bias=(units,))


def dense(call: LayerCall) -> Tensor:
    kernel, bias = dense_weights(call.layer, call.x.shape[-1])
    return call.activated(entrywise.add(call.tape, matmul(call.tape, call.x, kernel), bias))


def activation(call: LayerCall) -> Tensor:
    return call.activated(call.x)


def prelu(call: LayerCall) -> Tensor:
    shared = np.ravel(call.config.get("shared_axes") or [])
    shape = tuple(1 if axis in shared else n for axis, n in enumerate(call.x.shape))
    return entrywise.prelu(call.tape, call.x, *call.layer.take(shape[1:]))


def batch_weights(layer: SavedLayer, width: int) -> Normalise:
    gain, shift, mean, variance = _gain_and_shift(layer, (width,), 2)
    eps = float(layer.config["epsilon"])
    return Normalise.of_batch(shown(layer.name), mean, variance, eps, gain, shift)


def batch_norm(call: LayerCall) -> Tensor:
    sizes, shape = _along(call)
    if len(sizes) != 1:
        raise call.layer.refusal("works along several axes", "join them with Reshape")
    norm = batch_weights(call.layer, sizes[0])
    call.tape.describe(str(norm))
    parts = (part.reshape(shape) for part in (norm.mean, norm.factor, norm.shift))
    return entrywise.standardise(call.tape, call.x, *parts)


def layer_norm(call: LayerCall) -> Tensor:
    axes, sizes, centred = _axes(call), _along(call)[0], call.layer.kind != "RMSNormalization"
    gain, shift = _gain_and_shift(call.layer, sizes) if centred else (*call.layer.take(sizes), None)
    last, eps = range(-len(axes), 0), float(call.config["epsilon"])
    x = call.move(lambda y: np.moveaxis(y, axes, last))
    x = layers.layer_norm(call.tape, x, len(axes), gain, shift, eps, centred)
    return call.move(lambda y: np.moveaxis(y, last, axes), x)


def normalisation(call: LayerCall) -> Tensor:
    """The statistics are in the settings, or else were adapted and are weights, before a count."""
    sizes, shape = _along(call)
    given = [call.config.get(key) for key in ("mean", "variance")]
    if given[0] is None:
        given = [*replace(call.layer, weights=call.layer.weights[:2]).take(sizes, sizes)]
    mean, variance = (call.number(part) for part in given)
    mean, variance = (a.reshape(shape if a.size > 1 else ()) for a in (mean, variance))
    if not (variance >= 0).all():
        raise ValueError("its variances are negative")
    deviation, zero = np.maximum(np.sqrt(variance), call.number(_KERAS_EPSILON)), np.zeros(())
    call.tape.describe("normalisation")
    if call.config.get("invert"):
        return entrywise.standardise(call.tape, call.x, zero, deviation, mean)
    return entrywise.standardise(call.tape, call.x, mean, 1 / deviation, zero)


def rescaling(call: LayerCall) -> Tensor:
    scale, offset = (call.tensor(_listed(call.config[key])) for key in ("scale", "offset"))
    call.tape.describe("rescaling")
    return entrywise.add(call.tape, entrywise.multiply(call.tape, call.x, scale), offset)


def table_of(layer: SavedLayer) -> Floats:
    return layer.take((int(layer.config["input_dim"]), int(layer.config["output_dim"])))[0]


def embedding(call: LayerCall) -> Value:
    """Of the input's tokens, or of a static input's."""
    x, table, mask = call.x, table_of(call.layer), None
    if call.config.get("mask_zero"):
        mask = tokens.compare(call.tape, np.not_equal, x, np.zeros(()))
    if isinstance(x, Symbolic):
        return Value(tokens.embed(call.tape, table, x), mask)
    if not ((x >= 0) & (x < len(table))).all():
        raise ValueError(f"it is given a token that is not from 0 to {len(table) - 1}")
    check_shape((*x.shape, table.shape[1]))
    return Value(table[folding.cast(call.tape, x, np.int64)], mask)


def masking(call: LayerCall) -> Value:
    value = call.config["mask_value"]
    if not value and tokens.steps_of(call.tape, call.x) is not None:
        return Value(call.x)  # It can only turn zeros into zeros, and the embedding drops its mask.
    mask = unmasked(call, value)
    call.tape.describe(f"masks frames of {value:g}")
    return Value(call.where(mask[..., None], call.x), mask)


def unmasked(call: LayerCall, given: float) -> Flags:
    """Whether each vector of the first argument differs anywhere from the mask value."""
    tape, x, value = call.tape, call.x, float(call.number(given))
    if not isinstance(x, Symbolic):
        return np.asarray(folding.compare(tape, np.not_equal, x, np.array(value)).any(axis=-1))
    steps = np.minimum(owners(x.ids[..., 0]), len(tape.frames) - 1)
    if not np.array_equal(tape.frames[steps], x.ids):
        raise call.layer.refusal(
            "masks by values that are not the input's own frames", "put Masking first in the model"
        )
    if call.findings.mask_value not in (None, value):
        raise ValueError("the model has two mask values")
    call.findings.mask_value = value
    if tape.table is not None:
        words = np.flatnonzero((tape.table == value).all(axis=1)).tolist()
        if not words:
            return np.ones(steps.shape, bool)
        if len(words) > 1 or tape.padding not in (None, words[0]):
            raise call.layer.refusal("masks several tokens", "use the embedding's mask_zero")
        tape.padding = words[0]
    return ~np.isin(steps, tape.held.masked)


def reshape(call: LayerCall) -> Tensor:
    return call.move(lambda y: y.reshape(len(y), *call.config["target_shape"]))


def flatten(call: LayerCall) -> Tensor:
    channels = 1 if call.config.get("data_format") == "channels_first" else -1
    return call.move(lambda y: np.moveaxis(y, channels, -1).reshape(len(y), -1))


def permute(call: LayerCall) -> Tensor:
    return call.move(lambda y: y.transpose(0, *call.config["dims"]))


def repeat(call: LayerCall) -> Tensor:
    batch, width = call.x.shape
    shape = check_shape((batch, call.config["n"], width))
    call.tape.describe(f"repeated {shape[1]} times")
    return call.move(lambda y: np.broadcast_to(y[:, None], shape))


def fold(call: LayerCall) -> Value:
    mask = call.own_mask
    x = call.move(lambda y: y.reshape(-1, *y.shape[2:]))
    return Value(x, None if mask is None else mask.reshape(-1, *mask.shape[2:]))


def unfold(call: LayerCall) -> Value:
    """The second argument is what was folded."""
    inner, outer = call.args[0], call.argument(1)
    mask, leading = outer.mask, outer.tensor.shape[:2]
    if inner.mask is not None and call.layer.version[0] == 2:
        mask = inner.mask.reshape(*leading, *inner.mask.shape[1:])
    return Value(call.move(lambda y: y.reshape(*leading, *y.shape[1:])), call.passed_on(mask))


def _gain_and_shift(layer: SavedLayer, shape: tuple[int, ...], more: int = 0) -> list[Floats]:
    scaled, centred = bool(layer.config["scale"]), bool(layer.config["center"])
    weights = layer.take(*[shape] * (scaled + centred + more))
    gain = weights.pop(0) if scaled else np.ones(shape)
    return [gain, weights.pop(0) if centred else np.zeros(shape), *weights]


def _axes(call: LayerCall) -> list[int]:
    given = call.config["axis"]
    axes = sorted(normalize_axis_tuple([] if given is None else given, call.x.ndim))
    if 0 in axes:
        raise ValueError("it works along the batch")
    return axes


def _along(call: LayerCall) -> tuple[tuple[int, ...], list[int]]:
    """The sizes of the layer's axes, and the shape in which they broadcast to its input."""
    axes = _axes(call)
    shape = [n if axis in axes else 1 for axis, n in enumerate(call.x.shape)]
    return tuple(shape[axis] for axis in axes), shape


def _listed(saved: object) -> object:
    """Keras 3 saves an array among the settings with its type."""
    return saved["config"]["value"] if isinstance(saved, dict) else saved
