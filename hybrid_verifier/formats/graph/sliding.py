"""Convolutions, pooling and padding of `[batch, channels, *positions]`, with one or two axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Kind, Symbolic, Tape, Tensor, by_row, constant
from hybrid_verifier.network.sliding import AveragePooling, Convolution, MaxPooling
from hybrid_verifier.network.windows import Sliding, Transposed

_Sliding = Convolution | MaxPooling | AveragePooling


class ShortError(InputError):
    """A window does not fit the sequence, and may fit a longer one."""


def convolve(
    tape: Tape,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Sequence[Sliding],
    groups: int = 1,
) -> Tensor:
    """`weight` is `[outputs, inputs / groups, *sizes]`, or the other way round if `Transposed`."""
    kernel = constant(weight, "weights")
    if isinstance(windows[0], Transposed):
        grouped = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
        kernel = grouped.reshape(-1, *grouped.shape[2:])
    if kernel.shape[1] * groups != x.shape[1] or len(kernel) % groups or kernel.ndim != x.ndim:
        raise ValueError(f"its weights do not fit an input of shape {list(x.shape)}")
    check_shape((len(kernel), x.shape[1], *kernel.shape[2:]))
    biases = np.zeros(len(kernel)) if bias is None else constant(bias, "biases")

    def layer(order: list[int]) -> _Sliding:
        turned = kernel.transpose(0, 1, *(2 + axis for axis in order))
        return Convolution(tape.layer, turned, biases, tuple(windows[k] for k in order), groups)

    return _slide(tape, x, layer, len(kernel), Kind.DENSE)


def max_pool(tape: Tape, x: Tensor, windows: Sequence[Sliding]) -> Tensor:
    def layer(order: list[int]) -> _Sliding:
        return MaxPooling(tape.layer, tuple(windows[k] for k in order), x.shape[1])

    return _slide(tape, x, layer, x.shape[1], Kind.HIDDEN)


def average_pool(tape: Tape, x: Tensor, windows: Sequence[Sliding], count_padding: bool) -> Tensor:
    def layer(order: list[int]) -> _Sliding:
        ordered = tuple(windows[k] for k in order)
        return AveragePooling(tape.layer, ordered, x.shape[1], count_padding)

    return _slide(tape, x, layer, x.shape[1], None)


def pad(
    tape: Tape, x: Tensor, widths: Sequence[tuple[int, int]], mode: Any, value: Tensor | None
) -> Tensor:
    """`widths` are for each axis, and cut where they are negative. `mode` is NumPy's."""
    check_shape(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    kept = [
        slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True)
    ]

    if mode == "reflect" and any(max(pair) >= n for n, pair in zip(x.shape, widths, strict=True)):
        raise ShortError("A padding reflects more positions than there are: give longer sequences.")

    def padded(array: Any, fill: Any) -> Any:
        options = {"constant_values": fill.item()} if mode == "constant" else {}
        return np.pad(array[*kept], np.maximum(widths, 0), mode, **options)

    return tape.move(padded, x, np.zeros(()) if value is None else value)


def _slide(
    tape: Tape, x: Tensor, make: Callable[[list[int]], _Sliding], channels: int, kind: Kind | None
) -> Symbolic:
    """`make` is told which axis has the steps, by its place first among the axes."""
    if x.ndim not in (3, 4):
        raise ValueError("it slides along more than two axes; give the model frames of features")
    ids = tape.ids(x)
    order = _steps_first(tape, ids[0, 0])
    layer, ids = make(order), ids.transpose(0, *(2 + axis for axis in order), 1)
    try:
        positions = [w.taps(size) for w, size in zip(layer.windows, ids.shape[1:], strict=False)]
    except UnsupportedModelError:
        raise
    except InputError as error:
        raise ShortError(str(error)) from None
    shape = check_shape((len(ids), *map(len, positions), channels))
    planar = ids.ndim == 4 and ids.shape[2] > 1

    def of_sequence(vectors: Integers) -> Integers:
        tape.budget.spend(operations=len(vectors), terms=sum(map(len, positions[0])))
        tape.enter(tape.origin(vectors[:1]))
        sequence = [(tape.stored if planar else tape.weigh)(vector) for vector in vectors]
        outputs = []
        for signal, taps in zip(layer(tape.build, sequence), positions[0], strict=True):
            read = vectors[[step for step in taps if step is not None] or [0]]
            outputs.append(tape.add(signal, tape.origin(read, kind)))
        return np.stack(outputs)

    found = by_row(of_sequence, tape, ids.reshape(*ids.shape[:2], -1), 2).reshape(shape)
    tape.planar |= planar
    tape.describe(str(layer))
    return Symbolic(found.transpose(0, -1, *(1 + axis for axis in order)))


def _steps_first(tape: Tape, positions: Integers) -> list[int]:
    """The steps lie along the axis that has more of the input's."""
    if positions.ndim == 1:
        return [0]
    rows, columns = positions.shape
    lines = positions[:, columns // 2], positions[rows // 2]
    down, across = (len({v.origin.step for v in tape.vectors(line)}) for line in lines)
    return [1, 0] if (across, rows == 1) > (down, False) else [0, 1]
