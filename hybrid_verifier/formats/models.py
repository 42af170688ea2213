"""`load`: from a model as the user has it to a network."""

import os
from pathlib import Path
from typing import Any

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import existing_file, first_bytes
from hybrid_verifier.formats.pytorch.checkpoint import safetensors_checkpoint, torch_checkpoint
from hybrid_verifier.formats.pytorch.state_dict import read_state_dict
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.network.network import Network

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt")
_HDF5_START = b"\x89HDF"
_TORCH_STARTS = (b"PK", b"\x80")


def load(source: Any, *, example: Any = None, **said: Any) -> Network:
    """Reads a PyTorch, safetensors, Keras or ONNX file, or an `nn.Module` with an `example` input.

    The keywords are the fields of `Reading`. An error names those that the file needs.
    """
    return _load(source, example, Reading(**said))


def candidates(
    source: Any, reading: Reading, *, example: Any = None, near: Any = None
) -> list[tuple[Reading, Network]]:
    """Every complete reading that agrees with `reading`, and its network."""
    return [(reading, _load(source, example, reading))]


def _load(source: Any, example: Any, reading: Reading) -> Network:
    activation, head_activation, readout = (
        reading.activation,
        reading.head_activation,
        reading.readout,
    )
    flags = {"activation": activation, "head-activation": head_activation, "readout": readout}
    if isinstance(source, Network):
        _refuse(flags, "A loaded network")
        return source
    if not isinstance(source, str | os.PathLike):
        return _load_module(source, example, flags)
    if example is not None:
        raise InputError("Only a live module is traced with an example: leave it out for a file.")
    path = existing_file(source, limits.MODEL_BYTES)
    match _format_of(path):
        case "onnx":
            from hybrid_verifier.formats.graph.onnx.reader import read_onnx

            _refuse(flags, "An ONNX file")
            return read_onnx(path)
        case "keras":
            from hybrid_verifier.formats.keras.model import read_keras

            _refuse(flags, "A Keras file")
            return read_keras(path)
        case "safetensors":
            checkpoint = safetensors_checkpoint(path)
        case _:
            checkpoint = torch_checkpoint(path)
    return read_state_dict(checkpoint, activation, head_activation, readout)


def _load_module(module: Any, example: Any, flags: dict[str, str | None]) -> Network:
    if not hasattr(module, "named_modules"):
        raise InputError(
            f"A {type(module).__name__} is not a model that can be loaded: give an nn.Module, or "
            "save it and give the file's path."
        )
    from hybrid_verifier.formats.graph.module.reader import read_module

    _refuse(flags, "A live module")
    return read_module(module, example)


def _format_of(path: Path) -> str:
    """By the first bytes where they tell, since checkpoints go by many extensions."""
    suffix, start = path.suffix.lower(), first_bytes(path, 9)
    if suffix == ".onnx":
        return "onnx"
    if start.startswith(_HDF5_START) or suffix == ".keras":
        return "keras"
    if suffix == ".safetensors" or start[4:] == b"\0\0\0\0{":
        return "safetensors"
    if (start.startswith(_TORCH_STARTS) and suffix != ".npz") or suffix in _TORCH_SUFFIXES:
        return "torch"
    if suffix in _KERAS_SUFFIXES:
        return "keras"
    raise UnsupportedModelError(
        f"{path} is not a model in a known format: give a .pt, .pth, .safetensors, .onnx, .keras "
        "or .h5 file."
    )


def _refuse(flags: dict[str, str | None], source: str) -> None:
    if given := [f"--{name}" for name, value in flags.items() if value is not None]:
        raise InputError(f"{source} records its own architecture: leave out {' and '.join(given)}.")
