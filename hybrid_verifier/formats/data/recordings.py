"""Long recordings, cut into windows that are views of their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import count


@dataclass(frozen=True, eq=False)
class Recordings:
    """`rows` is `[rows, features]`. A recording is `sizes[k]` of them, from `firsts[k]` on.

    `order` has each row's place in the file, where they were regrouped. `times` are the columns
    that tell a row's time, in the file's order.
    """

    rows: NDArray[Any]
    firsts: Integers
    sizes: Integers
    ids: Sequence[str] = ()
    times: Sequence[NDArray[Any]] = ()
    order: Integers | None = None

    def in_file(self, rows: Any) -> Any:
        return rows if self.order is None else self.order[rows]


class Windows(Sequence[str]):
    """Window k is `view[starts[k]]`, of the recording `owners[k]`. Its item is its name."""

    def __init__(self, recordings: Recordings, steps: int, stride: int) -> None:
        limits.STEPS.check(steps, "The window")
        self.recordings, self.steps, self.stride = recordings, steps, stride
        self._counts = np.maximum((recordings.sizes - steps) // stride + 1, 0)
        if not self._counts.any():
            raise InputError(
                f"The longest recording has {count(int(recordings.sizes.max()), 'row')}: give a "
                "--window that is no longer."
            )
        self.owners = np.repeat(np.arange(len(self._counts)), self._counts)
        places = np.arange(len(self.owners)) - (self._counts.cumsum() - self._counts)[self.owners]
        self.starts = recordings.firsts[self.owners] + stride * places
        self.view = sliding_window_view(recordings.rows, steps, axis=0).swapaxes(1, 2)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """As in `pump 7, 12:00:01 to 12:00:50`. Without a time, rows are counted from 0."""
        held, owner = self.recordings, self.owners[index]
        ends = self.starts[index] + np.array([0, self.steps - 1])
        first, last = (
            " ".join(str(time[held.in_file(row)]).removesuffix(".0") for time in held.times)
            or row - held.firsts[owner]
            for row in ends
        )
        span = f"{'' if held.times else 'rows '}{first} to {last}"
        return f"{held.ids[owner]}, {span}" if held.ids else span

    @property
    def note(self) -> str:
        sizes, counts = self.recordings.sizes, self._counts
        left = int(np.where(counts, (sizes - self.steps) % self.stride, sizes).sum())
        short = int((counts == 0).sum())
        return (
            f"Cut {count(len(sizes), 'recording')} into {count(len(self), 'window')} of "
            f"{count(self.steps, 'step')}, one every {count(self.stride, 'row')}."
            + f" Too short for one: {count(short, 'recording')}." * bool(short)
            + f" Left over at the end: {count(left, 'row')}." * bool(left)
        )

    def spread(self, values: NDArray[Any], what: str, per_step: bool = False) -> NDArray[Any]:
        """An entry for each window, from one for each row, each window or each recording.

        A window takes its last row's, or with `per_step` those of all its rows.
        """
        rows, recordings = len(self.recordings.rows), len(self._counts)
        if values.ndim > 1 and len(values) == recordings and recordings * values.shape[1] == rows:
            values = values.reshape(rows, *values.shape[2:])
        if values.shape[:1] == (rows,):
            steps = np.arange(self.steps) if per_step else self.steps - 1
            limits.UNPACKED_BYTES.check(len(self) * np.size(steps) * (8 + values[:1].nbytes), what)
            return values[self.recordings.in_file(np.add.outer(self.starts, steps))]
        if values.shape[:1] == (recordings,) and (recordings != len(self) or self._counts.all()):
            return values[self.owners]
        if values.shape[:1] == (len(self),) and recordings != len(self):
            return values
        raise InputError(
            f"{what} have shape {list(values.shape)}: give one for each of the {rows:,} rows."
        )

    def covering(self) -> list[int]:
        """Few windows that between them hold every row that any window does."""
        is_last = np.append(np.diff(self.owners) > 0, True)
        places = (self.starts - self.recordings.firsts[self.owners]) // self.stride
        return list(np.flatnonzero(is_last | (places % max(self.steps // self.stride, 1) == 0)))
