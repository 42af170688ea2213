"""`torch.export`: a graph of operations as JSON, with its weights as raw bytes."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from hybrid_verifier.formats.graph.archive import kernels
from hybrid_verifier.formats.graph.archive.guards import Guards
from hybrid_verifier.formats.graph.archive.kernels import HALVES, UnreadableError

DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), 1)),
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name"}
_STORED |= {"tensor_constant": "tensor_constant_name"}
_CHECKS = ("_assert", "sym_constrain")
"""These compute nothing."""
_KEYWORD = 2


class _Graph(dict[str, Any]):
    def __deepcopy__(self, memo: object) -> "_Graph":
        return self


class _Layer(nn.Module):
    """Lends its name to the operations that came from it."""

    def forward(self, operation: Callable[[], Any]) -> Any:
        return operation()


class ExportedModule(nn.Module):
    def __init__(self, export: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        program = export["graph_module"]
        self.halved = any(tensor.dtype in HALVES for tensor in tensors.values())
        self.graph, signature = _Graph(program["graph"]), program["signature"]
        self.stored: dict[str, torch.Tensor] = {}
        sizes = {}
        for kind, spec in map(_only, signature["input_specs"]):
            if kind in _STORED:
                tensor = self.stored[spec["arg"]["name"]] = tensors[name := spec[_STORED[kind]]]
                if isinstance(tensor, nn.Parameter):
                    self._parameters[name] = tensor
            elif kind == "user_input" and (given := spec["arg"].get("as_tensor")):
                sizes[given["name"]] = self.graph["tensor_values"][given["name"]]["sizes"]
            elif kind != "constant_input":
                raise UnreadableError(f"an input of the kind {kind}")
        self.guards = Guards(export, sizes)
        if kinds := {_only(spec)[0] for spec in signature["output_specs"]} - {"user_output"}:
            raise UnreadableError(f"an output of the kind {kinds.pop()}")
        for name in filter(None, map(_layer, self.graph["nodes"])):
            self._modules.setdefault(name, _Layer())

    @property
    def forward_parameters(self) -> list[tuple[str, Any]]:
        return [(name, inspect.Parameter.empty) for name in self.guards.shapes]

    def forward(self, x: torch.Tensor, /, **others: torch.Tensor) -> Any:
        given = {next(iter(self.guards.shapes)): x} | others
        self.guards.require({name: [*tensor.shape] for name, tensor in given.items()})
        values = self.stored | given
        for node in self.graph["nodes"]:
            operation = partial(_apply, node, values, self.halved)
            layer = self._modules.get(_layer(node))
            layer(operation) if layer else operation()
        outputs = [_argument(output, values) for output in self.graph["outputs"]]
        return outputs if len(outputs) > 1 else outputs[0]


def _apply(node: Mapping[str, Any], values: dict[str, Any], halved: bool) -> None:
    match node["target"].split("."):
        case ["torch", "ops", "aten", name, overload]:
            pass
        case ["_operator" | "math", name]:
            overload = None
        case _:
            raise UnreadableError(f"the operation {node['target']}")
    if name == "_assert_scalar" and not _argument(node["inputs"][0]["arg"], values):
        raise RuntimeError(_argument(node["inputs"][1]["arg"], values))
    if name.startswith(_CHECKS):
        return
    args, kwargs = [], {}
    for given in node["inputs"]:
        if given.get("kind") == _KEYWORD:
            kwargs[given["name"]] = _argument(given["arg"], values)
        else:
            args.append(_argument(given["arg"], values))
    result = kernels.call(name, args, kwargs, halved, overload)
    results = result if len(node["outputs"]) > 1 else [result]
    for output, value in zip(node["outputs"], results, strict=False):
        match _only(output):
            case "as_tensors", names:
                values.update(zip((each["name"] for each in names), value, strict=True))
            case _, {"name": target} | {"as_name": target}:
                values[target] = value


def _argument(argument: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    match _only(argument):
        case ("as_tensor", {"name": name}) | ("as_name", name):
            return values[name]
        case "as_tensors", names:
            return [values[each["name"]] for each in names]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor", inner:
            return _argument(inner, values)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors", items:
            return [_argument(item, values) for item in items]
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string", plain:
            return plain
        case "as_float", number:
            return float(number)
        case "as_floats", numbers:
            return [*map(float, numbers)]
        case "as_none", _:
            return None
        case "as_scalar_type", code if code in DTYPES:
            return DTYPES[code]
        case "as_memory_format", code:
            return _MEMORY_FORMATS[code]
        case "as_layout", _:
            return torch.strided
        case "as_device", _:
            return "cpu"
    raise UnreadableError(f"an argument {_only(argument)[0].replace('_', ' ')}")


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    (pair,) = union.items()
    return pair


def _layer(node: Mapping[str, Any]) -> str:
    """The name of the innermost module, from entries `key,name,class`."""
    innermost = node.get("metadata", {}).get("nn_module_stack", "").rpartition(";")[2]
    return str([*innermost.split(","), ""][1])
