"""The ONNX operators that slide windows: convolutions, pooling, padding and upsampling."""

from functools import partial
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import layers, sliding
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
from hybrid_verifier.formats.graph.tape import Tensor, picked
from hybrid_verifier.network.windows import Transposed, Window

_SAME = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _windows(call: Call, sizes: list[int]) -> list[Window]:
    count, same = len(sizes), _SAME.get(call.get("auto_pad"))
    strides, dilations = (call.get(name) or [1] * count for name in ("strides", "dilations"))
    pads, ceil = call.get("pads") or [0] * 2 * count, bool(call.get("ceil_mode"))
    paddings: list[Any] = [same or (pads[k], pads[k + count]) for k in range(count)]
    parts = zip(sizes, strides, dilations, paddings, strict=True)
    return [Window(*numbers, ceil=ceil) for numbers in parts]


def _convolve(call: Call) -> Tensor:
    windows = _windows(call, call[1].shape[2:])
    return sliding.convolve(call.tape, call[0], call[1], call[2], windows, call.get("group", 1))


def _transposed(call: Call) -> Tensor:
    windows, count = [], call[0].ndim - 2
    extras, wanted = call.get("output_padding") or [0] * count, call.get("output_shape")
    for k, window in enumerate(_windows(call, call[1].shape[2:])):
        length, padding = call[0].shape[2 + k], window.padding
        if wanted or isinstance(padding, str):
            full = (length - 1) * window.stride + (window.size - 1) * window.dilation + 1
            cut = max(
                0, full + extras[k] - (wanted[k - count] if wanted else length * window.stride)
            )
            before = (cut + (padding != "same")) // 2
            padding = before, cut - before
        crop = padding[0], padding[1] - extras[k]
        windows.append(Transposed(window.size, window.stride, window.dilation, crop))
    return sliding.convolve(call.tape, call[0], call[1], call[2], windows, call.get("group", 1))


def _pool(mean: bool, call: Call) -> Tensor:
    tape, x, sizes = call.tape, call[0], list(call[0].shape[2:])
    windows = _windows(call, call.get("kernel_shape", sizes))
    if [(w.size, w.padding) for w in windows] == [(size, (0, 0)) for size in sizes]:
        axes = range(2, x.ndim)
        return (
            layers.total(tape, x, axes, True, mean) if mean else layers.maximum(tape, x, axes, True)
        )
    if mean:
        return sliding.average_pool(tape, x, windows, bool(call.get("count_include_pad")))
    return sliding.max_pool(tape, x, windows)


def _pad(call: Call) -> Tensor:
    pads, widths = call.integers("pads", 1), [(0, 0)] * call[0].ndim
    for k, axis in enumerate(call.integers("axes", 3) or range(call[0].ndim)):
        widths[axis] = pads[k], pads[k + len(pads) // 2]
    mode = call.get("mode", "constant")
    return sliding.pad(call.tape, call[0], widths, mode, call.setting("value", 2))


def _resize(call: Call) -> Tensor:
    x, old = call[0], call.opset < 11
    way = "asymmetric" if old else call.get("coordinate_transformation_mode", "half_pixel")
    if call.get("mode", "nearest") != "nearest" or way not in ("asymmetric", "half_pixel"):
        raise ValueError("it interpolates; only upsampling to the nearest step is read")
    rounding = _ROUNDINGS["floor" if old else call.get("nearest_mode", "round_prefer_floor")]
    scales, sizes = call.setting("scales", 1 if old else 2), call.integers("sizes", 3)
    if scales is not None:
        call.tape.build.constant_errors.require("the scales of Resize", scales)
    for k, axis in enumerate(call.get("axes") or range(x.ndim)):
        length, half = x.shape[axis], 0.5 * (way == "half_pixel")
        scale = sizes[k] / length if sizes or scales is None else scales[k]
        size = sizes[k] if sizes else int(length * scale)
        check_shape([x.size // length, size])
        nearest = rounding((np.arange(size) + half) / scale - half).clip(0, length - 1)
        x = picked(x, axis, nearest.astype(np.int64))
    return x


WINDOW_OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(["AveragePool", "GlobalAveragePool"], partial(_pool, True)),
    **dict.fromkeys(["GlobalMaxPool", "MaxPool"], partial(_pool, False)),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    "Conv": _convolve,
    "ConvTranspose": _transposed,
    "Pad": _pad,
}
