"""A model's file with other numbers for its weights, and all else as it was."""

import gzip
import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import first_bytes, open_archive, suffix_of, unpack, zipped
from hybrid_verifier.formats.graph.onnx.file import graphs_in, load_model, tensors_in
from hybrid_verifier.formats.graph.onnx.messages import TensorProto, array_in, overwrite
from hybrid_verifier.formats.keras.hdf5 import read_hdf5
from hybrid_verifier.formats.models import format_of
from hybrid_verifier.formats.pytorch.checkpoint import safetensors_checkpoint, torch_checkpoint
from hybrid_verifier.formats.pytorch.state_dict import StateDict
from hybrid_verifier.formats.pytorch.tensors import is_archive, read_safetensors, widened
from hybrid_verifier.formats.reading import Reading

Named = dict[str, NDArray[Any]]
_OUTDATED = re.compile(r"(?i)(^|[\W_])(acc|accuracy|loss)($|[\W_])")
"""Metadata that was measured with the old weights."""
_MASKING = -1e3
_SETTINGS = ("Resize", "Upsample", "OneHot")
"""ONNX operators whose further inputs are real numbers, and yet no weights."""
_TORCH_SUFFIXES = (".pt", ".pth", ".safetensors")


class Rewritable(NamedTuple):
    """`dump` gives the file's bytes, with new numbers for some of its `weights`.

    Those of half precision become float32, as rounding them would undo what is proved.
    """

    weights: Named
    dump: Callable[[Named], bytes]
    reading: Reading | None = None
    """For the new file, where it records less than the old one."""


def rewritable(path: Path, reading: Reading, out: Path) -> Rewritable:
    """The suffix of `out` chooses between torch's format and safetensors."""
    kind, packed = format_of(path), out.suffix.lower() == ".gz"
    if kind == "torch" and is_archive(path):
        raise InputError(
            "A TorchScript or torch.export file cannot be written back: harden the model's "
            "state_dict() with --module FILE.py:NAME, and export that again."
        )
    suffix = suffix_of(out) if kind == "onnx" else out.suffix.lower()
    allowed = {suffix_of(path), *(_TORCH_SUFFIXES if kind in ("torch", "safetensors") else ())}
    if suffix not in allowed:
        choices = " or ".join(sorted(allowed - {""}))
        raise InputError(f"The model is saved in its own format: end --out with {choices}.")
    if kind == "onnx":
        return _onnx(path, packed)
    return _keras(path) if kind == "keras" else _torch(path, kind, reading, suffix)


def _reals(arrays: Named) -> Named:
    """Without masks, which hold huge negative numbers."""
    return {
        name: array.astype(np.promote_types(array.dtype, np.float32))
        for name, array in arrays.items()
        if array.dtype.kind == "f" and array.size and array.min() > _MASKING
    }


def _torch(path: Path, kind: str, reading: Reading, suffix: str) -> Rewritable:
    checkpoint = (torch_checkpoint if kind == "torch" else safetensors_checkpoint)(path)
    stored = {name: widened(array) for name, array in checkpoint.stored.items()}
    weights = _reals(stored)
    metadata = {} if checkpoint.file else read_safetensors(path)[1]
    metadata = {key: text for key, text in metadata.items() if not _OUTDATED.search(key)}
    if not reading.module:
        metadata |= (state := StateDict(checkpoint, reading)).metadata()
        reading = reading if checkpoint.file else replace(state.reading, order=metadata["order"])
    full_precision = all(checkpoint.stored[name].dtype == weights[name].dtype for name in weights)

    def dump(new: Named) -> bytes:
        tensors = {name: np.array(a, order="C") for name, a in (stored | weights | new).items()}
        if suffix == ".safetensors":
            return safetensors.numpy.save(tensors, metadata)
        if checkpoint.file and full_precision:
            for name in new:
                stored[name][...] = new[name]
            return checkpoint.file.dump()
        torch.save({name: torch.from_numpy(a) for name, a in tensors.items()}, file := io.BytesIO())
        return file.getvalue()

    return Rewritable(weights, dump, reading)


def _keras(path: Path) -> Rewritable:
    members = {}
    if first_bytes(path, 2) == b"PK":
        with open_archive(path) as archive:
            members = {name: unpack(archive, name) for name in archive.namelist()}
    data = members["model.weights.h5"] if members else path.read_bytes()

    def dump(new: Named) -> bytes:
        names: list[str] = []
        with h5py.File(buffer := io.BytesIO(data), "r+") as file:
            file.visit(names.append)
            for name in names:
                if (array := new.get(name.replace("\\", "/"))) is None:
                    continue
                if file[name].dtype == array.dtype:
                    file[name][...] = array
                else:
                    del file[name]
                    file[name] = array
        written = buffer.getvalue()
        return zipped(members | {"model.weights.h5": written}) if members else written

    return Rewritable(_reals(read_hdf5(data).arrays), dump)


def _onnx(path: Path, packed: bool) -> Rewritable:
    """A tensor that repeats one number is no weight, but a zero state or part of a formula."""
    model, reals = load_model(path), (TensorProto.FLOAT, TensorProto.DOUBLE)
    graphs = list(graphs_in(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    names = {name for node in nodes if node.op_type in _SETTINGS for name in node.input[1:]}
    settings = [a.t for node in nodes if names & {*node.output} for a in node.attribute]
    settings += [t for graph in graphs for t in graph.initializer if t.name in names]
    found = (t for g in graphs for t in tensors_in(g) if t.data_type in reals and t not in settings)
    tensors = {f"{number}.{tensor.name}": tensor for number, tensor in enumerate(found)}
    arrays = _reals({name: array_in(t) for name, t in tensors.items()})

    def dump(new: Named) -> bytes:
        for name, array in new.items():
            overwrite(tensors[name], array)
        content: bytes = model.SerializeToString()
        return gzip.compress(content) if packed else content

    return Rewritable({name: array for name, array in arrays.items() if np.ptp(array)}, dump)
