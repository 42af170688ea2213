"""How `[batch, steps, features]` inputs are arranged into the tensor that a model takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int | None, ...]
"""None is an axis of any size."""

FREE_BATCH = 2
"""The size given to a batch axis of any size. With one row, no axis could be told from it."""


@dataclass(frozen=True)
class InputLayout:
    """`shape` is one sequence's. It lists the frames one after another, or the features do."""

    shape: Shape
    batch_axis: int | None = None
    batch: int = 1
    any_batch: bool = False
    width: int | None = None
    transposed: bool = False

    @property
    def entries(self) -> int:
        return math.prod(size for size in self.shape if size is not None)

    @property
    def features(self) -> int:
        return self.entries if None in self.shape else self.width or self.shape[-1] or 1

    @property
    def steps(self) -> int | None:
        return None if None in self.shape else self.entries // self.features

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size != 1]

    @property
    def is_time_major(self) -> bool:
        """Whether the model takes `[steps, batch, features]`, perhaps with a batch fixed at 1."""
        if self.batch_axis is None:
            return self.shape[1:] == (1, self.features) and self.shape[0] != 1
        return self.batch_axis == 1

    def arrange(self, x: NDArray[Any]) -> NDArray[Any]:
        """The model's input for `[batch, steps, features]`."""
        x = x.swapaxes(1, 2) if self.transposed else x
        x = x.reshape(len(x), *(size or -1 for size in self.shape))
        return x[0] if self.batch_axis is None else np.moveaxis(x, 0, self.batch_axis)

    def reframed(self, width: int) -> Iterator["InputLayout"]:
        """The other ways to cut this shape into frames of `width` features."""
        if self.steps is not None and width < self.entries and not self.entries % width:
            yield replace(self, width=width, transposed=False)
            yield replace(self, width=width, transposed=True)

    def of_any_length(self) -> "InputLayout | None":
        """The same with a free time axis, if time has an axis to itself."""
        if self.steps is None:
            return self
        axes = [axis for axis, size in enumerate(self.shape) if size == self.steps]
        if not axes or len(self.shape) < 2:
            return None
        axis = axes[-1] if self.transposed else axes[0]
        shape = (*self.shape[:axis], None, *self.shape[axis + 1 :])
        return replace(self, shape=shape, transposed=_time_is_last(shape))

    def __str__(self) -> str:
        sizes = [str(size or "steps") for size in self.shape]
        if self.batch_axis is not None:
            sizes.insert(self.batch_axis, "batch")
        return f"[{', '.join(sizes)}]"


def layouts(shape: Shape) -> Iterator[InputLayout]:
    """Each reading of an input's shape, to be tried in turn.

    An axis along which the model treats entries separately is the batch, so those come first.
    In `[1, n, features]` the batch is the 1.
    """
    axes = range(min(2, len(shape) - 1))
    several = [axis for axis in axes if shape[axis] is None or 1 not in (shape[0], shape[axis])]
    yield from batched(shape, several, FREE_BATCH)
    if shape[0] == 1 or sum(size != 1 for size in shape) <= 2:
        yield from _if_usable(InputLayout(shape))
    yield from batched(shape, [axis for axis in axes if shape[axis] is None], 1)


def batched(shape: Shape, axes: list[int], free: int) -> Iterator[InputLayout]:
    """The layouts whose batch lies along one of `axes`, and has `free` rows if any number fits."""
    for axis in axes:
        rest, size = (*shape[:axis], *shape[axis + 1 :]), shape[axis]
        yield from _if_usable(InputLayout(rest, axis, size or free, any_batch=size is None))


def _if_usable(layout: InputLayout) -> Iterator[InputLayout]:
    if None not in layout.shape:
        yield layout
    elif layout.shape.count(None) == 1 and len(layout.long_axes) <= 2:
        yield replace(layout, transposed=_time_is_last(layout.shape))


def _time_is_last(shape: Shape) -> bool:
    return any(size != 1 for size in shape[: shape.index(None)])
