"""The inputs as they were read, each with what comes with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.recordings import Windows
from hybrid_verifier.formats.data.stored import is_whole
from hybrid_verifier.formats.files import listed
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.network.network import Network


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` is `[samples, steps, features]`, or `[samples, steps]` tokens, as stored.

    It may be mapped from the file, or be a view of which `windows` picks some.
    """

    values: NDArray[Any]
    lengths: Integers | None = None
    padded_to: int | None = None
    """The steps of each input, where the model reads its padding. Otherwise each is cut."""
    filler: float | None = None
    """What stands in for padding that is not stored, where the model is known to skip it."""
    windows: Windows | None = None
    static: Mapping[str, Floats] = field(default_factory=dict)
    """`[samples, width]` for each of the model's static inputs."""
    embedding: Embedding | None = None
    standardise: tuple[Floats, Floats] | None = None
    """The features' means and scales."""
    feature_names: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    """One for each feature, and empty where it has none, if any is given."""
    ids: Sequence[str] = ()
    targets: NDArray[Any] | None = None
    """`[samples, ...]`: the user's labels, as classes, rows of 0 and 1, or a regressor's values."""
    targets_source: str = ""
    outputs: NDArray[Any] | None = None
    """`[samples, outputs]`: what the user's framework gave."""
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values if self.windows is None else self.windows)

    def __iter__(self) -> Iterator[Floats]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Floats:
        """`[steps, features]`, in float32 if that holds it, else float64; or `[steps]` tokens."""
        if not 0 <= index < len(self):
            raise InputError(f"There is no input {index}: give an index from 0 to {len(self) - 1}.")
        steps, length = self.steps(index), self.length(index)
        name = f"Input {index} ({self.ids[index]})" if self.windows else f"Input {index}"
        limits.STEPS.check(steps, name)
        stored = self._stored(index)[:steps]
        x: Floats = np.array(stored, np.float32 if np.can_cast(stored.dtype, "f4") else np.float64)
        if steps > length and not self._has_padding(index):
            if self.filler is None:
                raise InputError(
                    f"{name} has {length} steps, and the model takes exactly {steps} and no "
                    "lengths: pad it as the model was trained."
                )
            x = np.concatenate([x[:length], np.full((steps - length, *x.shape[1:]), self.filler)])
        for step, *feature in np.argwhere(~np.isfinite(x))[:1]:
            names = [self.feature_names[k] if self.feature_names else k for k in feature]
            raise InputError(
                f"{name} holds NaN, infinity or an empty cell at step {step}"
                f"{''.join(f', feature {name}' for name in names)}: give finite numbers."
            )
        return self.embedding.checked(x) if self.embedding and x.ndim == 1 else x

    def length(self, index: int) -> int:
        """Without the padding that the user's lengths show."""
        return int(self.values.shape[1] if self.lengths is None else self.lengths[index])

    def steps(self, index: int) -> int:
        """With the padding that the model reads."""
        length, steps = self.length(index), self.padded_to
        return length if steps is None or length >= steps else steps

    def received(self, index: int) -> Floats:
        """`[steps, features]` in float64, as the model receives them."""
        x = self[index]
        x = np.asarray(self.embedding(x) if self.embedding and x.ndim == 1 else x, np.float64)
        return x if self.standardise is None else (x - self.standardise[0]) / self.standardise[1]

    def network_for(self, network: Network, index: int) -> Network:
        """The network that holds what comes with this input."""
        x = self.received(index) if self.standardise else self[index]
        static = {name: values[index] for name, values in self.static.items()}
        return network.for_input(x, index, self.length(index), static)

    def _stored(self, index: int) -> NDArray[Any]:
        return np.asarray(
            self.values[index if self.windows is None else self.windows.starts[index]]
        )

    def _has_padding(self, index: int) -> bool:
        stored = self._stored(index)
        return len(stored) == self.padded_to and not np.isnan(stored[self.length(index) :]).any()

    def classes(self, count: int | None = None) -> Integers | None:
        """`targets` as `[samples]` classes below `count`, from whole numbers or one-hot rows."""
        if (y := self.targets) is None:
            return None
        found = f"The labels in {self.targets_source}"
        if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
            if count not in (None, y.shape[1]):
                raise InputError(f"{found} have {y.shape[1]} classes: give the model's {count}.")
            y = y.argmax(axis=1)
        if y.ndim > 1:
            raise InputError(f"{found} have shape {list(y.shape)}: give one class for each input.")
        if (
            y.dtype.kind in "US"
            or not is_whole(y)
            or not 0 <= y.min() <= y.max() < (count or 2**31)
        ):
            held = listed(spelt(y)[0])
            last = f"to {count - 1}" if count else "up"
            raise InputError(
                f"{found} are {held}: give whole numbers from 0 {last}, in the order of the "
                "model's outputs, or list the labels in that order with --label-order."
            )
        return y.astype(np.int64)


def spelt(y: NDArray[Any]) -> tuple[list[str], Integers]:
    """The different labels as text, and which of them each entry is."""
    labels, which = np.unique(y, return_inverse=True)
    return [str(label).removesuffix(".0") for label in labels.tolist()], which
