"""The arrays in a NumPy, PyTorch or safetensors file."""

import io
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import open_archive, parsing, unpack
from hybrid_verifier.formats.pytorch.pickles import PickledCall, entries, read_pickle
from hybrid_verifier.formats.pytorch.tensors import (
    is_tensor,
    read_safetensors,
    read_torch_file,
    widened,
)

Arrays = dict[str, NDArray[Any]]


def read_arrays(path: Path) -> Arrays:
    """The arrays by name. A lone one is `x`, and a tuple's are `x`, `y` and `lengths`."""
    suffix = path.suffix.lower()
    readers = {".npy": _npy, ".npz": _npz, ".pt": _torch, ".pth": _torch, ".safetensors": _safe}
    if suffix not in readers:
        raise InputError(
            f"{path} is not in a known format: give a .npy, .npz, .pt, .csv, .parquet or .ts file."
        )
    if suffix != ".npy":
        limits.UNPACKED_BYTES.check(path.stat().st_size, str(path))
    with parsing(path, f"a {suffix} file of numbers"):
        return readers[suffix](path)


def _npy(path: Path) -> Arrays:
    return {"x": np.lib.format.open_memmap(path, "r")}


def _npz(path: Path) -> Arrays:
    with open_archive(path) as archive:
        members = {name.removesuffix(".npy"): unpack(archive, name) for name in archive.namelist()}
    return {name: _array_in(data) for name, data in members.items()}


def _array_in(data: bytes) -> NDArray[Any]:
    """A view of an .npy file's bytes. `np.load` would first allocate what the header claims."""
    file, npy = io.BytesIO(data), np.lib.format
    first = npy.read_magic(file) == (1, 0)
    shape, by_column, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        # Never unpickled. Its items, such as the names of columns, are the last of its state.
        with suppress(Exception):
            return _plain(read_pickle(file)[0].state[-1]).reshape(shape)
        return np.empty(0, object)
    values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if by_column else "C")


def _plain(value: Any) -> NDArray[Any]:
    """A flat list of numbers or words. Anything else is an array that is refused if it is used."""
    is_flat = isinstance(value, list) and all(isinstance(v, int | float | str) for v in value)
    if not is_flat:
        return np.empty(0, object)
    longest = max((len(v) for v in value if isinstance(v, str)), default=1)
    limits.UNPACKED_BYTES.check(4 * longest * len(value), "A list")
    return np.array(value)


def _torch(path: Path) -> Arrays:
    file = read_torch_file(path)
    content = file.content
    if isinstance(content, PickledCall) and content.name.endswith(".TensorDataset"):
        content = content.state["tensors"]
    if is_tensor(content):
        content = [content]
    if isinstance(content, list):
        ranks = [file.array(item).ndim if is_tensor(item) else 0 for item in content[:3]]
        # Labels have fewer axes than their inputs; a list of sequences has as many in each.
        if len(content) > 3 or not all(0 < rank < ranks[0] for rank in ranks[1:]):
            raise InputError(f"{path} holds a list: save one tensor, or a dict with x and y.")
        content = dict(zip(("x", "y", "lengths"), content, strict=False))
    tensors = {name: item for name, item in entries(content).items() if is_tensor(item)}
    arrays = {name: file.array(tensor) for name, tensor in tensors.items()}
    limits.UNPACKED_BYTES.check(sum(array.nbytes for array in arrays.values()), str(path))
    others = {name: _plain(item) for name, item in entries(content).items() if name not in arrays}
    return {name: widened(array) for name, array in arrays.items()} | others


def _safe(path: Path) -> Arrays:
    return {name: widened(array) for name, array in read_safetensors(path)[0].items()}
