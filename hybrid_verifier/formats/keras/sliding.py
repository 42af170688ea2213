"""Keras's convolutions, pooling, padding, cropping and upsampling, with one or two axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.graph import entrywise, layers, sliding
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Tensor, picked
from hybrid_verifier.formats.keras.activations import activation_in
from hybrid_verifier.formats.keras.call import LayerCall, Value
from hybrid_verifier.network.windows import Sliding, Transposed, Window


def convolution(call: LayerCall) -> Tensor:
    """Plain, grouped, transposed, depthwise or separable."""
    layer, x, sizes = call.layer, _channels_first(call, call.x), tuple(call.config["kernel_size"])
    inputs, filters = x.shape[1], int(call.config.get("filters") or 0)
    if "depth_multiplier" in call.config:
        times = int(call.config["depth_multiplier"])
        separable = layer.kind.startswith("Separable")
        pointwise = [(*[1] * len(sizes), inputs * times, filters)] * separable
        outputs = filters if separable else inputs * times
        kernel, *mixing, bias = layer.with_bias(
            (*sizes, inputs, times), *pointwise, bias=(outputs,)
        )
        kernel, windows = kernel.reshape(*sizes, 1, -1), _windows(call, sizes)
        x = _convolved(call, x, kernel, None if mixing else bias, windows, inputs)
        x = _convolved(call, x, mixing[0], bias, [Window(1)] * len(sizes)) if mixing else x
    elif layer.kind.endswith("Transpose"):
        kernel, bias = layer.with_bias((*sizes, filters, inputs), bias=(filters,))
        extras = call.config.get("output_padding")
        extras = np.broadcast_to(np.array(extras, object), len(sizes))
        pairs = zip(_windows(call, sizes), extras, strict=True)
        x = _convolved(call, x, kernel, bias, [_transposed(*pair) for pair in pairs])
    else:
        groups = int(call.config.get("groups", 1))
        kernel, bias = layer.with_bias((*sizes, inputs // groups, filters), bias=(filters,))
        x = _convolved(call, x, kernel, bias, _windows(call, sizes), groups)
    return call.activated(_as_given(call, x))


def convolutional_lstm(call: LayerCall) -> list[Value]:
    """Over `[batch, steps, *positions, channels]`, from a state of zero."""
    tape, config, sizes = call.tape, call.config, tuple(call.config["kernel_size"])
    if call.own_mask is not None or config.get("stateful"):
        raise ValueError("it is masked or stateful")
    frames = [_channels_first(call, picked(call.x, 1, k)) for k in range(call.x.shape[1])]
    units = int(config["filters"])
    shapes = [(*sizes, inputs, 4 * units) for inputs in (frames[0].shape[1], units)]
    kernel, recurrent, bias = call.layer.with_bias(*shapes, bias=(4 * units,))
    gate, squash = (activation_in(call.layer, k) for k in ("recurrent_activation", "activation"))
    same = [Window(size, padding="same") for size in sizes]
    hiddens: list[Tensor] = []
    memory: Tensor = np.zeros(())
    for frame in frames[:: -1 if config.get("go_backwards") else 1]:
        total = _convolved(call, frame, kernel, bias, _windows(call, sizes))
        if hiddens:
            total = entrywise.add(tape, total, _convolved(call, hiddens[-1], recurrent, None, same))
        i, f, g, o = (
            entrywise.activate(tape, function, picked(total, 1, slice(k * units, (k + 1) * units)))
            for k, function in enumerate((gate, gate, squash, gate))
        )
        kept, written = entrywise.multiply(tape, f, memory), entrywise.multiply(tape, i, g)
        memory = entrywise.add(tape, kept, written)
        hiddens.append(entrywise.multiply(tape, o, entrywise.activate(tape, squash, memory)))
    *hiddens, memory = (_as_given(call, state) for state in (*hiddens, memory))
    sequence = tape.move(lambda *steps: np.stack(steps, 1), *hiddens)
    output = sequence if config["return_sequences"] else hiddens[-1]
    return [Value(output), Value(hiddens[-1]), Value(memory)]


def pooling(call: LayerCall) -> Tensor:
    x, windows = _channels_first(call, call.x), _windows(call, call.config["pool_size"])
    if call.layer.kind.startswith("Max"):
        return _as_given(call, sliding.max_pool(call.tape, x, windows))
    return _as_given(call, sliding.average_pool(call.tape, x, windows, count_padding=False))


def global_pooling(call: LayerCall) -> Tensor:
    """Only an average over one axis leaves out the masked steps."""
    x, axes, keep = call.x, _positions(call), bool(call.config.get("keepdims"))
    if call.layer.kind.startswith("GlobalMax"):
        return layers.maximum(call.tape, x, axes, keep)
    if len(axes) == 1 and (mask := call.own_mask) is not None:
        if mask.shape != (1, x.shape[axes[0]]) or not mask.any():
            raise ValueError("its mask leaves no step to average, or does not fit the steps")
        x = picked(x, axes[0], np.flatnonzero(mask))
    return layers.total(call.tape, x, axes, keep, mean=True)


def padding(call: LayerCall) -> Tensor:
    """Zero padding, and cropping."""
    axes, crops = _positions(call), "cropping" in call.config
    amounts = np.array(call.config["cropping" if crops else "padding"])
    widths = np.zeros((call.x.ndim, 2), np.int64)
    widths[axes] = -amounts if crops else amounts
    return sliding.pad(call.tape, call.x, [(a, b) for a, b in widths.tolist()], "constant", None)


def upsampling(call: LayerCall) -> Tensor:
    if call.config.get("interpolation", "nearest") != "nearest":
        raise call.layer.refusal("interpolates", "use interpolation='nearest'")
    x = call.x
    for axis, times in zip(_positions(call), np.ravel(call.config["size"]), strict=True):
        check_shape((*x.shape, times))
        x = picked(x, axis, np.arange(x.shape[axis]).repeat(times))
    return x


def _channel_axis(call: LayerCall) -> int:
    return 1 if call.config.get("data_format") == "channels_first" else -1


def _positions(call: LayerCall) -> list[int]:
    return [axis + (_channel_axis(call) == 1) for axis in range(1, call.x.ndim - 1)]


def _channels_first(call: LayerCall, x: Tensor) -> Tensor:
    if x.ndim != 2 + (2 if "2D" in call.layer.kind else 1):
        raise ValueError(f"it is given an input of shape {list(x.shape[1:])}")
    return call.move(lambda y: np.moveaxis(y, _channel_axis(call), 1), x)


def _as_given(call: LayerCall, x: Tensor) -> Tensor:
    return call.move(lambda y: np.moveaxis(y, 1, _channel_axis(call)), x)


def _windows(call: LayerCall, sizes: Any) -> list[Window]:
    config, mode = call.config, call.config["padding"]
    if mode not in ("valid", "same", "causal"):
        raise ValueError("its padding is not valid, same or causal")
    settings = (sizes, config.get("strides") or sizes, config.get("dilation_rate", 1))
    columns = np.broadcast_arrays(*map(np.ravel, settings))
    padding = (0, 0) if mode == "valid" else mode
    return [Window(int(a), int(b), int(c), padding) for a, b, c in zip(*columns, strict=True)]


def _transposed(window: Window, extra: int | None) -> Transposed:
    """`extra` is the output padding. Without one, each position gives at least `stride`."""
    span = (window.size - 1) * window.dilation + 1
    if window.padding == "same":
        cut = span - window.stride if extra is None else span // 2 * 2 - extra
        before = max(cut, 0) // 2
    else:
        cut, before = min(span - window.stride, 0) if extra is None else -extra, 0
    return Transposed(window.size, window.stride, window.dilation, (before, cut - before))


def _convolved(
    call: LayerCall,
    x: Tensor,
    kernel: Floats,
    bias: Floats | None,
    windows: Sequence[Sliding],
    groups: int = 1,
) -> Tensor:
    """Keras's kernel is torch's with the last two axes first, and swapped."""
    weight = np.moveaxis(kernel, (-1, -2), (0, 1))
    return sliding.convolve(call.tape, x, weight, bias, windows, groups)
