"""Layers that slide windows over a sequence: convolutions and pooling.

With one window, a vector holds a step's channels. A second slides along the vector's *columns*,
such as a spectrogram's frequencies: the vector is then `[columns, channels]`, column by column.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.windows import Sliding, Taps

_TILE = 64
"""Outputs that one matrix computes. Wider ones would be mostly zeros, and narrower ones slow."""

_BandTile = tuple[int, int, Floats]
"""A matrix, after the first output that it adds to and the first entry that it reads."""


@dataclass(frozen=True, eq=False)
class Convolution:
    """`weight` is torch's, `[outputs, inputs / groups, *sizes]`, with the steps' axis first."""

    name: str
    weight: Floats
    bias: Floats
    windows: tuple[Sliding, ...]
    groups: int = 1

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        columns = _column_taps(self.name, self.windows, sequence, self._kernel.shape[-1])
        tiles = [list(self._tiles(kernel, columns)) for kernel in self._kernel]
        outputs, bias = [], Signal.constant(np.tile(self.bias, len(columns)))
        sequence = _stored(build, sequence)
        for taps in self.windows[0].taps(len(sequence)):
            parts = [
                _applied(build, tile, sequence[step], bias.width)
                for step, of_tap in zip(taps, tiles, strict=True)
                if step is not None
                for tile in of_tap
            ]
            outputs.append(Signal.total([*parts, bias]))
        build.place = Place(self.name)
        return outputs

    @cached_property
    def _kernel(self) -> Floats:
        """`[steps, columns, outputs, inputs]`, with zeros between the groups."""
        outputs, inputs, steps = self.weight.shape[:3]
        weight = self.weight.reshape(outputs, inputs, steps, -1).transpose(2, 3, 0, 1)
        group = np.arange(outputs) // (outputs // self.groups)
        own = group[:, None] == np.arange(inputs * self.groups) // inputs
        return np.where(own, np.tile(weight, self.groups), 0.0)

    def _tiles(self, kernel: Floats, columns: list[Taps]) -> Iterator[_BandTile]:
        """The band matrix of one step's `[columns, outputs, inputs]` kernel, in dense pieces."""
        _, outputs, inputs = kernel.shape
        if columns == [[0]] and self.groups == inputs == outputs:
            yield 0, 0, kernel[0].diagonal()
            return
        count = max(1, _TILE // outputs)
        for first in range(0, len(columns), count):
            part = columns[first : first + count]
            # Padding may put a column twice under one window. Their weights' sum would round.
            for layer in _without_repeats(part):
                low, high = min(at for _, _, at in layer), max(at for _, _, at in layer)
                matrix = np.zeros((len(part), outputs, high - low + 1, inputs))
                for column, tap, at in layer:
                    matrix[column, :, at - low] = kernel[tap]
                yield first * outputs, low * inputs, matrix.reshape(len(part) * outputs, -1)

    def __str__(self) -> str:
        outputs, inputs = len(self.weight), self.weight.shape[1] * self.groups
        groups = f" in {self.groups} groups" * (self.groups > 1)
        return f"convolution, {inputs} to {outputs} channels{groups}, {_sizes(self.windows)}"


@dataclass(frozen=True, eq=False)
class MaxPooling:
    """`channels` is needed only beside a second window."""

    name: str
    windows: tuple[Sliding, ...]
    channels: int | None = None

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        channels = self.channels or sequence[0].width
        columns = list(map(_covered, _column_taps(self.name, self.windows, sequence, channels)))
        sequence, outputs = _stored(build, sequence), []
        # A window that is cut short reads its last column again.
        picks = [[taps[min(k, len(taps) - 1)] for taps in columns] for k in _longest(columns)]
        rounds = self.windows[0].taps(len(sequence))
        narrowed: dict[int, Signal] = {}
        for number, steps in enumerate(map(_covered, rounds)):
            build.place = Place(self.name, number if len(rounds) > 1 else None)
            for step in steps:
                if step not in narrowed:
                    parts = [_picked(sequence[step], pick, channels) for pick in picks]
                    narrowed[step] = build.maximum(parts)
            outputs.append(build.maximum([narrowed[step] for step in steps]))
        return outputs

    def __str__(self) -> str:
        return f"max pooling, {_sizes(self.windows)}"


@dataclass(frozen=True, eq=False)
class AveragePooling:
    """With `count_padding`, as in torch and unlike Keras, the padding's zeros are averaged too."""

    name: str
    windows: tuple[Sliding, ...]
    channels: int | None = None
    count_padding: bool = False

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        channels = self.channels or sequence[0].width
        columns = _column_taps(self.name, self.windows, sequence, channels)
        picks = [
            [taps[k] if k < len(taps) else None for taps in columns] for k in _longest(columns)
        ]
        counts = np.repeat([self._count(taps) for taps in columns], channels)
        sequence, outputs = _stored(build, sequence), []
        rounds = self.windows[0].taps(len(sequence))
        for number, taps in enumerate(rounds):
            build.place = Place(self.name, number if len(rounds) > 1 else None)
            vectors = [sequence[step] for step in taps if step is not None]
            parts = [_picked(vector, pick, channels) for vector in vectors for pick in picks]
            total = sum(parts, Signal(len(counts)))
            outputs.append(build.divide(total, counts * self._count(taps)))
        return outputs

    def _count(self, taps: Taps) -> int:
        return len(taps if self.count_padding else _covered(taps))

    def __str__(self) -> str:
        return f"average pooling, {_sizes(self.windows)}"


def _column_taps(
    name: str, windows: Sequence[Sliding], sequence: list[Signal], channels: int
) -> list[Taps]:
    columns, rest = divmod(sequence[0].width, channels)
    if rest or (len(windows) == 1 and columns != 1):
        raise InputError(f"{name} takes {channels} channels, and is given {sequence[0].width}.")
    return windows[1].taps(columns) if len(windows) > 1 else [[0]]


def _stored(build: Builder, sequence: list[Signal]) -> list[Signal]:
    """Each vector as values that its windows share."""
    stored = []
    for step, vector in enumerate(sequence):
        build.place = Place(build.place.layer, step)
        stored.append(build.selection(vector))
    return stored


def _applied(build: Builder, tile: _BandTile, vector: Signal, width: int) -> Signal:
    row, start, matrix = tile
    read = vector[start : start + matrix.shape[-1]]
    part = build.dense(matrix, read) if matrix.ndim == 2 else build.scale(matrix, read)
    return Signal.join([Signal(row), part, Signal(width - row - part.width)])


def _without_repeats(windows: list[Taps]) -> list[list[tuple[int, int, int]]]:
    """Each window's number, tap and position, in lists that have no position twice in a window."""
    layers: dict[int, list[tuple[int, int, int]]] = {}
    for number, taps in enumerate(windows):
        for tap, at in enumerate(taps):
            if at is not None:
                layers.setdefault(taps[:tap].count(at), []).append((number, tap, at))
    return list(layers.values())


def _covered(taps: Taps) -> list[int]:
    if not (covered := [at for at in taps if at is not None]):
        raise InputError("A pooling window covers nothing but padding: pad it less.")
    return covered


def _longest(windows: Sequence[Sequence[int | None]]) -> range:
    return range(max(map(len, windows)))


def _picked(vector: Signal, columns: Sequence[int | None], channels: int) -> Signal:
    return Signal.join(
        [
            Signal(channels) if k is None else vector[k * channels : (k + 1) * channels]
            for k in columns
        ]
    )


def _sizes(windows: Sequence[Sliding]) -> str:
    return "window " + " by ".join(map(str, windows))
