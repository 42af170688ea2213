"""The arrays and text attributes of an HDF5 file, with nothing from outside the file."""

import io
import signal
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.processes import Worker, WorkerDied

_TRAINING_ONLY = ("optimizer", "optimizer_weights", "metrics", "_metrics", "_compile_metrics")
_ATTRIBUTES = ("model_config", "training_config", "keras_version", "weight_names")
_SECONDS, _SECONDS_WAITING = 5, 60
_BYTES_A_SECOND = 2**24
"""Far slower than any sound file is read."""


@dataclass(frozen=True)
class Contents:
    """Arrays by their path, and attributes by their group's path and their name."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)


def read_hdf5(data: bytes) -> Contents:
    """Read in another process, as the HDF5 library can loop for ever on a damaged file."""
    if not _worker().is_alive:
        _worker.cache_clear()
    seconds = _SECONDS + len(data) / _BYTES_A_SECOND
    try:
        return _worker().call(_timed, data, seconds, seconds=seconds + _SECONDS_WAITING)
    except (TimeoutError, WorkerDied):
        _worker.cache_clear()
        raise ValueError("the HDF5 library hangs or crashes on it") from None


_worker = cache(Worker)


def _timed(data: bytes, seconds: float) -> Contents:
    """A limit on processor time ends the process, whatever the machine's load. Windows has none."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return _contents(data)
    finally:
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_PROF, 0)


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
                contents.arrays[where] = _numbers(member, where)
    return contents


def _numbers(member: h5py.Dataset, where: str) -> NDArray[Any]:
    if member.dtype == "V2":  # as Keras stores bfloat16, the upper half of a float32
        return (np.asarray(member[()]).view("<u2").astype(np.uint32) << 16).view(np.float32)
    if member.dtype.kind not in "fiub":
        raise ValueError(f"{where} holds no numbers")
    return np.asarray(member[()])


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
