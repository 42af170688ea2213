"""Torch's convolutions, pooling and padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import layers, sliding
from hybrid_verifier.formats.graph.module.operations import Arguments, Operation
from hybrid_verifier.formats.graph.tape import Tape, Tensor, picked
from hybrid_verifier.network.windows import Adaptive, Sliding, Transposed, Window


def _each(given: Any, axes: int) -> list[int]:
    """One number may stand for all the axes."""
    return np.broadcast_to(given, axes).tolist()


def _batched(tape: Tape, x: Tensor, axes: int, layer: Any) -> Tensor:
    """Torch's layers also take one sequence without a batch axis."""
    if x.ndim == axes + 2:
        return layer(x)
    return picked(layer(tape.move(lambda y: y[None], x)), 0, 0)


def _convolve(tape: Tape, a: Arguments, transposed: bool = False) -> Tensor:
    sizes = a.weight.shape[2:]
    axes = len(sizes)
    shared = zip(sizes, _each(a.stride, axes), _each(a.dilation, axes), strict=True)
    windows: Sequence[Sliding]
    if getattr(a, "transposed", transposed):
        ends = zip(_each(a.padding, axes), _each(a.output_padding, axes), strict=True)
        windows = [Transposed(*s, (p, p - more)) for s, (p, more) in zip(shared, ends, strict=True)]
    elif a.padding == "same":
        windows = [Window(*s, "same") for s in shared]
    else:
        paddings = _each(0 if a.padding == "valid" else a.padding, axes)
        windows = [Window(*s, (p, p)) for s, p in zip(shared, paddings, strict=True)]
    return _batched(
        tape, a.x, axes, lambda x: sliding.convolve(tape, x, a.weight, a.bias, windows, a.groups)
    )


def _pool(tape: Tape, a: Arguments, axes: int, mean: bool) -> Tensor:
    if getattr(a, "divisor_override", None):
        raise ValueError("it has a divisor_override; pool without one, and multiply")
    if hasattr(a, "output_size"):
        if a.output_size == [1] and axes == 1:
            if mean:
                return layers.total(tape, a.x, [-1], True, mean)
            return layers.maximum(tape, a.x, [-1], True)
        windows: list[Sliding] = [Adaptive(count) for count in _each(a.output_size, axes)]
    else:
        given = a.kernel_size, a.stride or a.kernel_size, getattr(a, "dilation", 1), a.padding
        windows = [
            Window(size, stride, dilation, (padding, padding), ceil=a.ceil_mode)
            for size, stride, dilation, padding in zip(
                *(_each(numbers, axes) for numbers in given), strict=True
            )
        ]
    if mean:
        counts = getattr(a, "count_include_pad", True)
        return _batched(tape, a.x, axes, lambda x: sliding.average_pool(tape, x, windows, counts))
    return _batched(tape, a.x, axes, lambda x: sliding.max_pool(tape, x, windows))


def _pad(tape: Tape, a: Arguments) -> Tensor:
    widths = [*zip(a.pad[::2], a.pad[1::2], strict=True)][::-1]
    widths = [(0, 0)] * (a.x.ndim - len(widths)) + widths
    return sliding.pad(tape, a.x, widths, "constant", np.array(float(a.value)))


WINDOW_OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution", "_convolution"), _convolve),
    **{f"conv_transpose{n}d": partial(_convolve, transposed=True) for n in (1, 2)},
    **{
        name: partial(_pool, axes=n, mean=kind == "avg")
        for n in (1, 2)
        for kind in ("avg", "max")
        for pool in [f"{kind}_pool{n}d"]
        for name in (pool, f"{pool}_with_indices", f"adaptive_{pool}", f"_adaptive_{pool}")
    },
    "constant_pad_nd": _pad,
}
