"""The tensors in a `torch.save` or safetensors file, as NumPy arrays."""

import io
import json
import math
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import first_bytes, open_archive, shown, unpack, zipped
from hybrid_verifier.formats.pytorch.pickles import PickledCall, Reference, read_pickle

_BFLOAT16 = np.dtype([("high_half", "<u2")])
_TYPES: list[tuple[str, str, np.dtype[Any]]] = [
    ("DoubleStorage", "F64", np.dtype("<f8")),
    ("FloatStorage", "F32", np.dtype("<f4")),
    ("HalfStorage", "F16", np.dtype("<f2")),
    ("BFloat16Storage", "BF16", _BFLOAT16),
    ("LongStorage", "I64", np.dtype("<i8")),
    ("IntStorage", "I32", np.dtype("<i4")),
    ("ShortStorage", "I16", np.dtype("<i2")),
    ("CharStorage", "I8", np.dtype("i1")),
    ("ByteStorage", "U8", np.dtype("u1")),
    ("BoolStorage", "BOOL", np.dtype("?")),
]
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_OF_AN_ARCHIVE = re.compile(r"[^/]*/(constants\.pkl|models/.*)|serialized_exported_program\.json")
_REBUILD = "torch._utils._rebuild_"


@dataclass(frozen=True, eq=False)
class TorchFile:
    """What was saved, as `read_pickle` gives it, and the bytes of each storage by its key.

    `dump` gives the file again, with whatever has been written to its arrays since.
    """

    content: Any
    storage: Callable[[str], bytearray | memoryview]
    dump: Callable[[], bytes]

    def array(self, tensor: PickledCall) -> NDArray[Any]:
        """A view of a tensor or parameter."""
        if tensor.name.startswith(f"{_REBUILD}parameter"):
            tensor = tensor.arguments[0]
        if tensor.name not in (f"{_REBUILD}tensor", f"{_REBUILD}tensor_v2"):
            raise UnsupportedModelError(
                "The file holds a sparse, quantised or otherwise special tensor: save plain floats."
            )
        reference, offset, shape, strides = tensor.arguments[:4]
        key, dtype = _storage_of(reference)
        if not all(isinstance(n, int) and 0 <= n < 2**63 for n in (offset, *shape, *strides)):
            raise ValueError("a tensor's layout")
        limits.UNPACKED_BYTES.check(math.prod(shape) * dtype.itemsize, "A tensor")
        data = self.storage(key)
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if all(shape) and (last + 1) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its storage")
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps)


def is_tensor(value: Any) -> bool:
    return isinstance(value, PickledCall) and value.name.startswith(
        (_REBUILD, "torch._tensor._rebuild")
    )


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """The same numbers in a type that NumPy computes with. It has no bfloat16."""
    if array.dtype != _BFLOAT16:
        return array
    return np.asarray(array["high_half"].astype(np.uint32) << 16).view(np.float32)


def is_archive(path: Path) -> bool:
    """Whether it is a TorchScript or `torch.export` file, which records `forward` too."""
    damage = OSError, ValueError, NotImplementedError, zipfile.BadZipFile
    with suppress(*damage), zipfile.ZipFile(path) as archive:
        return any(map(_OF_AN_ARCHIVE.fullmatch, archive.namelist()))
    return False


def members_of(path: Path) -> dict[str, bytearray]:
    with open_archive(path) as archive:
        stored = {name: bytearray(unpack(archive, name)) for name in archive.namelist()}
    if any(name.endswith("/byteorder") and stored[name] != b"little" for name in stored):
        raise InputError(f"{path} is big-endian: load it with torch here and save it again.")
    return stored


def read_torch_file(path: Path) -> TorchFile:
    if first_bytes(path, 2) != b"PK":
        return _read_legacy(path)
    if is_archive(path):
        raise UnsupportedModelError(
            f"{path} is a TorchScript or torch.export file, whose weights cannot be taken out or "
            "written back: save the model's state_dict(), and give its class with --module."
        )
    stored = members_of(path)
    folder = next(iter(stored)).partition("/")[0]
    content, _ = read_pickle(io.BytesIO(stored[f"{folder}/data.pkl"]))
    return TorchFile(content, lambda key: stored[f"{folder}/data/{key}"], lambda: zipped(stored))


def _read_legacy(path: Path) -> TorchFile:
    """The format before torch 1.6: five pickles, then each storage after its length."""
    file = io.BytesIO(data := bytearray(path.read_bytes()))
    if read_pickle(file)[0] != _LEGACY_MAGIC:
        raise InputError(f"{path} is a pickle that torch.save did not write: save it with that.")
    _version, _system, (content, references), (keys, _) = (read_pickle(file) for _ in range(4))
    types = dict(map(_storage_of, references))
    stored = {}
    for key in filter(lambda key: isinstance(key, str), keys):
        size = int.from_bytes(file.read(8), "little") * types[key].itemsize
        stored[key] = memoryview(data)[file.tell() :][:size]
        file.seek(len(stored[key]), io.SEEK_CUR)
    return TorchFile(content, stored.__getitem__, lambda: bytes(data))


def _storage_of(reference: Reference) -> tuple[str, np.dtype[Any]]:
    _, kind, key, _device, _size, *view = reference.fields
    if not isinstance(key, str) or any(view):
        raise ValueError("a storage's key")
    return key, _dtype(kind.rpartition(".")[2])


def _dtype(name: str) -> np.dtype[Any]:
    for *names, dtype in _TYPES:
        if name in names:
            return dtype
    raise UnsupportedModelError(f"The file holds {shown(name)} tensors: save them as float32.")


def read_safetensors(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors by name, in alphabetical order, and the metadata."""
    data = path.read_bytes()
    tensors = {
        name: np.frombuffer(tensor["data"], _dtype(tensor["dtype"])).reshape(tensor["shape"])
        for name, tensor in sorted(safetensors.deserialize(data), key=lambda pair: pair[0])
    }
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, header.get("__metadata__") or {}
