"""Which positions a sliding window covers, along one axis."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Literal, Protocol

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError

Taps = list[int | None]
"""The position under each entry of one window, or None on padding."""


class Padding(StrEnum):
    """What lies beyond the ends. The values are torch's. A maximum ignores `ZEROS`."""

    ZEROS = "zeros"
    REFLECT = "reflect"
    REPLICATE = "replicate"
    CIRCULAR = "circular"


class Sliding(Protocol):
    def taps(self, length: int) -> list[Taps]:
        """For each position of the output, on an axis of that length."""


@dataclass(frozen=True)
class Window:
    """`padding` is the number of positions before and after, or what keeps `length / stride`.

    An odd one goes after with "same", and before with "same_lower". With `ceil`, a last window
    that overhangs the padding is kept, cut short.
    """

    size: int
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] | Literal["same", "same_lower", "causal"] = (0, 0)
    mode: Padding = Padding.ZEROS
    ceil: bool = False

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise InputError("A window's size, stride and dilation must be positive.")

    def taps(self, length: int) -> list[Taps]:
        span = (self.size - 1) * self.dilation + 1
        before, after = self._padding(length, span)
        room = length + before + after - span
        count = (-(-room // self.stride) if self.ceil else room // self.stride) + 1
        if self.ceil and (count - 1) * self.stride >= length + before:
            count -= 1
        if count < 1:
            raise InputError(
                f"A window spans {span} positions, and has only {length + before + after} "
                "to slide over: give longer sequences."
            )
        _check_taps(count * self.size)
        return [
            [self._at(k, length) for k in range(first, first + span, self.dilation) if k < end]
            for end in [length + after]
            for first in range(-before, count * self.stride - before, self.stride)
        ]

    def _padding(self, length: int, span: int) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "causal":
            return span - 1, 0
        total = max((length - 1) // self.stride * self.stride + span - length, 0)
        before = (total + (self.padding == "same_lower")) // 2
        return before, total - before

    def _at(self, position: int, length: int) -> int | None:
        if 0 <= position < length:
            return position
        match self.mode:
            case Padding.ZEROS:
                return None
            case Padding.REPLICATE:
                return min(max(position, 0), length - 1)
            case Padding.CIRCULAR:
                return position % length
            case Padding.REFLECT:
                return length - 1 - abs(position % max(2 * length - 2, 1) - (length - 1))

    def __str__(self) -> str:
        options = {"stride": self.stride, "dilation": self.dilation}
        return ", ".join([str(self.size), *(f"{k} {v}" for k, v in options.items() if v > 1)])


@dataclass(frozen=True)
class Adaptive:
    """So many windows that cover the axis, as torch's adaptive pooling lays them. One is global."""

    count: int = 1

    def taps(self, length: int) -> list[Taps]:
        _check_taps(length + 2 * self.count)
        edges = [k * length for k in range(self.count + 1)]
        pairs = pairwise(edges)
        return [[*range(start // self.count, -(-stop // self.count))] for start, stop in pairs]

    def __str__(self) -> str:
        return f"1/{self.count} of the axis"


@dataclass(frozen=True)
class Transposed:
    """The window of a transposed convolution. `crop` is cut from its ends, or added if negative."""

    size: int
    stride: int = 1
    dilation: int = 1
    crop: tuple[int, int] = (0, 0)

    def taps(self, length: int) -> list[Taps]:
        stop = (length - 1) * self.stride + (self.size - 1) * self.dilation + 1 - self.crop[1]
        if stop <= self.crop[0]:
            raise InputError("A transposed convolution crops all it has: give longer sequences.")
        _check_taps((stop - self.crop[0]) * self.size)

        def source(offset: int) -> int | None:
            position, rest = divmod(offset, self.stride)
            return position if not rest and 0 <= position < length else None

        taps = [k * self.dilation for k in range(self.size)]
        return [[source(at - tap) for tap in taps] for at in range(self.crop[0], stop)]

    def __str__(self) -> str:
        return f"{self.size}, transposed with stride {self.stride}"


def _check_taps(count: int) -> None:
    limits.UNITS.check(count, "A sliding window")
