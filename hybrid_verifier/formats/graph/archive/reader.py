"""From an archive to a module that interprets it. Torch's own loaders would run what it names."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier import limits
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.examples import Example, Shaped
from hybrid_verifier.formats.files import parsing
from hybrid_verifier.formats.graph.archive.exported import DTYPES, ExportedModule
from hybrid_verifier.formats.graph.archive.kernels import HALVES, UnreadableError
from hybrid_verifier.formats.graph.archive.script import Code, ScriptedModule
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.pytorch.pickles import PickledCall, entries, read_pickle
from hybrid_verifier.formats.pytorch.tensors import TorchFile, is_tensor, members_of, widened

_Members = Mapping[str, bytearray]
_SOURCE_BYTES = limits.Limit(2**23, "bytes of code", "save a smaller model")


def read_archive(path: Path) -> tuple[nn.Module, Example | None]:
    """The module, and the inputs that it was traced or exported with."""
    with parsing(path, "a TorchScript or torch.export file"):
        members = {name.partition("/")[2]: data for name, data in members_of(path).items()}
        return (_scripted if "constants.pkl" in members else _exported)(members)


def _scripted(members: _Members) -> tuple[nn.Module, Example | None]:
    paths = ((re.fullmatch(r"code/(.+)\.py", name), text) for name, text in members.items())
    sources = {found[1].replace("/", "."): text for found, text in paths if found}
    _SOURCE_BYTES.check(sum(map(len, sources.values())), "The file")
    code = Code(sources, [])
    code.constants += _Unpickled(members, "constants", code).whole
    module = _Unpickled(members, "data", code).whole
    if not isinstance(module, ScriptedModule):
        raise ValueError("it holds no module")
    if "traced_inputs.pkl" not in members:
        return module, None
    traced, _ = read_pickle(io.BytesIO(members["traced_inputs.pkl"]))
    inputs = entries(_untagged(traced)).get("forward")
    if isinstance(inputs := _untagged(inputs), list) and inputs and all(map(is_tensor, inputs)):
        return module, _example([tuple(tensor.arguments[2]) for tensor in inputs])
    return module, None


class _Unpickled:
    """One of a TorchScript archive's pickles, as tensors, modules and plain values."""

    def __init__(self, members: _Members, name: str, code: Code) -> None:
        content, _ = read_pickle(io.BytesIO(members[f"{name}.pkl"]))
        self._file = TorchFile(content, lambda key: members[f"{name}/{key}"], bytes)
        self._code, self._weights, self._is_constant = code, 0, name == "constants"
        self._known: dict[int, Any] = {}
        self.whole = self._value(content)

    def _value(self, value: Any) -> Any:
        """What the pickle shares stays shared, as a layer's weights and its list of them are."""
        if id(value) not in self._known:
            self._known[id(value)] = self._made(value)
        return self._known[id(value)]

    def _made(self, value: Any) -> Any:
        match value:
            case list():
                return [*map(self._value, value)]
            case dict():
                return {key: self._value(item) for key, item in value.items()}
            case PickledCall() if is_tensor(value):
                self._weights += (array := self._file.array(value)).size
                limits.WEIGHTS.check(self._weights, "The model")
                tensor = torch.from_numpy(np.array(widened(array), order="C"))
                tensor = tensor if widened(array) is array else tensor.bfloat16()
                self._code.halved |= (halved := tensor.dtype in HALVES)
                # The tracer widens the parameters itself.
                if self._is_constant:
                    return tensor.float() if halved else tensor
                return _parameter(tensor)
            case PickledCall(name="torch.device"):
                return "cpu"
            case PickledCall() if _untagged(value) is not value:
                return self._value(_untagged(value))
            case PickledCall(name=name, state=dict()) if name in self._code.definitions:
                if "__setstate__" not in self._code.members(name):
                    return ScriptedModule(self._code, name, self._made(value.state))
            case str() | int() | float() | None:
                return value
        name = getattr(value, "name", type(value).__name__).rpartition(".")[2]
        raise UnreadableError(
            f"{name}, an object that is restored by code, as quantised layers are"
        )


def _untagged(value: Any) -> Any:
    """TorchScript wraps a list or a dictionary in a call that gives its type."""
    is_tagged = isinstance(value, PickledCall) and value.name.startswith("torch.jit._pickle.")
    return value.arguments[0] if is_tagged else value


def _exported(members: _Members) -> tuple[nn.Module, Example]:
    configs = [name for name in members if re.fullmatch(r"data/\w+/model_\w+_config\.json", name)]
    if "models/model.json" not in members or not configs:
        raise UnsupportedModelError(
            "The file is compiled, or in the format of torch.export before torch 2.9: export the "
            "model with a newer torch, and save it with torch.export.save."
        )
    tensors, weights = {}, 0
    for config in configs:
        for name, entry in json.loads(members[config])["config"].items():
            if entry["use_pickle"]:
                raise UnreadableError(f"{name}, a pickled object")
            data = members[f"{config.rpartition('/')[0]}/{entry['path_name']}"]
            tensors[name] = _stored(data, entry["tensor_meta"])
            limits.WEIGHTS.check(weights := weights + tensors[name].numel(), "The model")
    module = ExportedModule(json.loads(members["models/model.json"]), tensors)
    return module, _example([*map(tuple, module.guards.shapes.values())])


def _stored(data: bytearray, meta: Mapping[str, Any]) -> torch.Tensor:
    if meta["dtype"] not in DTYPES:
        raise UnreadableError("quantised or complex weights")
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    dtype = DTYPES[meta["dtype"]]
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.zeros(0, dtype=dtype)
    limits.WEIGHTS.check(int(np.prod(sizes, dtype=object)), "The model")
    tensor = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return _parameter(tensor.clone(memory_format=torch.contiguous_format))


def _parameter(tensor: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(tensor, requires_grad=False) if tensor.is_floating_point() else tensor


def _example(shapes: list[tuple[int, ...]]) -> Example:
    first, *others = map(check_shape, shapes)
    return Example(first, None, tuple(enumerate((Shaped(shape[1:]) for shape in others), 1)))
