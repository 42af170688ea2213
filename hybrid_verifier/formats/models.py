"""`load`: from a model as the user has it to a network."""

import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from hybrid_verifier import limits
from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.examples import Example, example_of
from hybrid_verifier.formats.files import Location, existing_file, first_bytes, suffix_of
from hybrid_verifier.formats.pytorch.checkpoint import safetensors_checkpoint, torch_checkpoint
from hybrid_verifier.formats.pytorch.search import Sample, completions
from hybrid_verifier.formats.pytorch.state_dict import StateDict
from hybrid_verifier.formats.pytorch.tensors import is_archive
from hybrid_verifier.formats.reading import Reading, flag, split
from hybrid_verifier.network.held import Held
from hybrid_verifier.network.network import Network

_OF_ANY_MODEL = ("output", "initial_state")
_ANSWERS_TRIED = 256
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".pt2")
_HDF5_START = b"\x89HDF"
_TORCH_STARTS = (b"PK", b"\x80")


def load(source: Any, *, example: Any = None, **said: Any) -> Network:
    """Reads a PyTorch, safetensors, Keras or ONNX file, or an `nn.Module` with an `example` input.

    The keywords are the fields of `Reading`. An error names those that the file needs.
    """
    found = _open(source, example, Reading(**said))
    return found.network() if isinstance(found, StateDict) else found


def candidates(
    source: Any, reading: Reading, *, near: Sample, example: Any = None
) -> list[tuple[Reading, Network]]:
    """The complete readings that agree with `reading`, and their networks.

    A state dict has thousands: only those that come `near` the model's own outputs are given.
    """
    try:
        found = _open(source, example, reading)
    except ChoiceError as error:
        if error.option != "ignore":
            raise
        # The outputs will show whether the class needs what lies beside its weights.
        found = _open(source, example, reading := replace(reading, ignore=error.choices[0]))
    return completions(found, near) if isinstance(found, StateDict) else [(reading, found)]


def is_traced(source: Location, reading: Reading) -> bool:
    """Whether a file is read by following `forward`, for which the inputs serve as an example."""
    return bool(reading.module) or is_archive(Path(source))


def held_as(network: Network, record: str) -> Network:
    """The network with the padding and the static features of `Held.recorded`."""
    held = Held.read(record)
    static = network.named_statics(held.static, ())
    if held.masked and network.mask_value is None and network.embedding is None:
        raise InputError("The record names frames that are masked, and the model masks none.")
    return network.holding(length=held.length, masked=held.masked, static=static)


def matching(
    source: Location, reading: Reading, steps: int, digest: str, held: str = ""
) -> Network:
    """What `load` gives, with whatever is unsaid filled in so that the program has this digest.

    That is the program of `held_as(network, held)`, which is left to the caller.
    """
    try:
        return load(source, **reading.given())
    except ChoiceError as asked:
        for network in islice(_answers(source, reading, asked), _ANSWERS_TRIED):
            fits = network.steps in (None, steps)
            if fits and held_as(network, held).unroll(steps).digest == digest:
                return network
        raise


def _answers(source: Location, reading: Reading, asked: ChoiceError) -> Iterator[Network]:
    """The networks for each choice that a state dict offers, and for those that it offers next."""
    for choice in () if asked.option in _OF_ANY_MODEL else asked.choices[:_ANSWERS_TRIED]:
        answered = replace(reading, **{asked.option: choice})
        try:
            yield load(source, **answered.given())
        except ChoiceError as further:
            yield from _answers(source, answered, further) if answered != reading else ()
        except InputError:
            continue


def _open(source: Any, example: Any, reading: Reading) -> Network | StateDict:
    if isinstance(source, Network):
        _refuse(reading, "A loaded network", ())
        return source
    if not isinstance(source, str | os.PathLike):
        return _of_module(source, example, reading)
    if example is not None and not is_traced(source, reading):
        raise InputError("Only a live module is traced with an example: leave it out for a file.")
    path = existing_file(source, limits.MODEL_BYTES)
    match format_of(path):
        case "onnx":
            from hybrid_verifier.formats.graph.onnx.reader import read_onnx

            _refuse(reading, "An ONNX file", (*_OF_ANY_MODEL, "readout"))
            return read_onnx(path, reading.output, reading.initial_state, reading.readout)
        case "keras":
            from hybrid_verifier.formats.keras.model import read_keras

            _refuse(reading, "A Keras file", _OF_ANY_MODEL)
            return read_keras(path, reading.output, reading.initial_state)
        case "safetensors":
            checkpoint = safetensors_checkpoint(path)
        case _ if is_archive(path):
            _refuse(reading, "A TorchScript or torch.export file", _OF_ANY_MODEL)
            _require_torch("A TorchScript or torch.export file is traced")
            from hybrid_verifier.formats.graph.archive.reader import read_archive

            module, recorded = read_archive(path)
            return _traced(module, recorded or (Example() if example is None else example), reading)
        case _:
            checkpoint = torch_checkpoint(path)
    if not reading.module:
        return StateDict(checkpoint, reading)
    _refuse(reading, "With --module, the class", (*_OF_ANY_MODEL, "module", "ignore"))
    _require_torch("--module runs your model's class")
    from hybrid_verifier.formats.graph.module.building import built

    module = built(reading.module, checkpoint, split(reading.ignore))
    return _traced(module, Example() if example is None else example, reading)


def _require_torch(cause: str) -> None:
    if not find_spec("torch"):
        raise InputError(f"{cause}, which needs torch: pip install torch.")


def _of_module(module: Any, example: Any, reading: Reading) -> Network:
    if not hasattr(module, "named_modules"):
        raise InputError(
            f"A {type(module).__name__} is not a model that can be loaded: give an nn.Module, or "
            "save it and give the file's path."
        )
    _refuse(reading, "A live module", _OF_ANY_MODEL)
    return _traced(module, example, reading)


def _traced(module: Any, example: Any, reading: Reading) -> Network:
    from hybrid_verifier.formats.graph.module.reader import read_module

    return read_module(module, example_of(example), reading.output, reading.initial_state)


def format_of(path: Path) -> str:
    """By the first bytes where they tell, since checkpoints go by many extensions."""
    suffix, start = suffix_of(path), first_bytes(path, 9)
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
        f"{path} is not a model in a known format: give a .pt, .pth, .pt2, .safetensors, .onnx, "
        ".keras or .h5 file."
    )


def _refuse(reading: Reading, source: str, allowed: tuple[str, ...]) -> None:
    if given := [flag(name) for name in reading.given() if name not in allowed]:
        raise InputError(f"{source} records its own architecture: leave out {' and '.join(given)}.")
