"""The arrays and text attributes of an HDF5 file, with nothing from outside the file."""

import io
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.isolation import isolated

_TRAINING_ONLY = ("optimizer", "optimizer_weights", "metrics", "_metrics", "_compile_metrics")
_ATTRIBUTES = ("model_config", "keras_version", "weight_names")
_SECONDS = 5
_BYTES_A_SECOND = 2**24
"""Far slower than any sound file is read."""


@dataclass(frozen=True)
class Contents:
    """Arrays by their path, and attributes by their group's path and their name."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)


def read_hdf5(data: bytes) -> Contents:
    return isolated(lambda: _contents(data), _SECONDS + len(data) / _BYTES_A_SECOND)


def _contents(data: bytes) -> Contents:
    contents = Contents()
    weights = 0
    with h5py.File(io.BytesIO(data)) as file:
        pending = [("", file)]
        for path, group in pending:
            limits.NESTING.check(path.count("/"), "The file")
            limits.ENTRIES.check(len(pending) + len(contents.arrays), "The file")
            for name in filter(group.attrs.__contains__, _ATTRIBUTES):
                contents.texts[path + name] = _texts(group.attrs[name])
            for name in group:
                # Keras 2 on Windows joins paths with backslashes.
                where = path + name.replace("\\", "/")
                member = _member(group, name, where)
                if where.partition("/")[0] in _TRAINING_ONLY:
                    continue
                if isinstance(member, h5py.Group):
                    pending.append((f"{where}/", member))
                    continue
                weights += member.size
                limits.WEIGHTS.check(weights, "The model")
                if member.dtype.kind not in "fiub":
                    raise ValueError(f"{where} holds no numbers")
                contents.arrays[where] = np.asarray(member[()])
    return contents


def _member(group: h5py.Group, name: str, where: str) -> h5py.Group | h5py.Dataset:
    if isinstance(group.get(name, getlink=True), h5py.HardLink):
        member = group[name]
        if isinstance(member, h5py.Group) or not (member.external or member.is_virtual):
            return member
    raise InputError(
        f"{shown(where)} is a link to data that is kept elsewhere, which is never followed: save "
        "the model with model.save()."
    )


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, np.ndarray) else [value]
    return [text.decode() if isinstance(text, bytes) else str(text) for text in values]
