"""From an ONNX file's bytes to graphs of plain arrays."""

import ast
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import content_of, listed, shown
from hybrid_verifier.formats.graph.limits import NESTING, OPERATIONS
from hybrid_verifier.formats.graph.onnx.messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    array_in,
    dtype_of,
)
from hybrid_verifier.formats.graph.onnx.node import Graph, OnnxNode

STANDARD_DOMAINS = ("", "ai.onnx")
_UNREAD_LISTS = (
    AttributeProto.TENSORS,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.GRAPHS,
    AttributeProto.TYPE_PROTOS,
)


def load_model(path: Path) -> ModelProto:
    """The model, with its external weights brought in."""
    model = ModelProto.FromString(content_of(path, limits.MODEL_BYTES))
    if not model.graph.output:
        raise InputError(f"{path} holds no ONNX graph: export the model again.")
    if own := [f.name for f in model.functions if f.domain in STANDARD_DOMAINS]:
        raise UnsupportedModelError(f"The model defines its own {listed(own)}: export it inlined.")
    graphs = list(graphs_in(model.graph))
    OPERATIONS.check(sum(len(graph.node) for graph in graphs), str(path))
    tensors = [tensor for graph in graphs for tensor in tensors_in(graph)]
    limits.WEIGHTS.check(sum(abs(math.prod(tensor.dims)) for tensor in tensors), str(path))
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            _bring_in(tensor, path.parent)
    return model


def graph_of(proto: GraphProto) -> Graph:
    weights = {tensor.name: _array(tensor) for tensor in proto.initializer}
    inputs = tuple(value.name for value in proto.input if value.name not in weights)
    outputs = tuple(value.name for value in proto.output)
    return Graph(inputs, outputs, weights, tuple(map(_node, proto.node)))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Reals in float64, which holds them exactly."""
    return array if array.dtype.kind in "iub" else array.astype(np.float64)


def graphs_in(graph: GraphProto, depth: int = 0) -> Iterator[GraphProto]:
    NESTING.check(depth, "The model")
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g, depth + 1)


def tensors_in(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _bring_in(tensor: TensorProto, folder: Path) -> None:
    """Reads no more than the tensor's shape calls for, and only from inside `folder`."""
    said = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = said.get("location", ""), int(said.get("offset", 0))
    if min(offset, int(said.get("length", 0))) < 0:
        raise ValueError(f"the weights of {tensor.name!r} have a negative offset or length")
    file, name = (folder / location).resolve(), shown(location)
    if not file.is_relative_to(folder.resolve()):
        raise InputError(
            f"The weights in {name} lie outside the model's folder: copy them beside the model."
        )
    if not file.is_file():
        raise InputError(f"The model's weights file {name} is missing: put it beside the model.")
    itemsize = dtype_of(tensor.data_type).itemsize
    with file.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(abs(math.prod(tensor.dims)) * itemsize)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _array(tensor: TensorProto) -> NDArray[Any]:
    if tensor.data_type in (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        raise UnsupportedModelError(
            f"The tensor {shown(tensor.name)!r} does not hold reals: export the network alone."
        )
    return widened(array_in(tensor))


def _node(proto: NodeProto) -> OnnxNode:
    standard = proto.domain in STANDARD_DOMAINS
    operator = proto.op_type if standard else f"{proto.domain}.{proto.op_type}"
    name = proto.name or next((output for output in proto.output if output), "")
    attributes = {a.name: _attribute(a) for a in proto.attribute}
    layer = shown(_layer(proto, name))
    return OnnxNode(operator, name, layer, tuple(proto.input), tuple(proto.output), attributes)


def _layer(proto: NodeProto, name: str) -> str:
    """The module that a node came from, so that the steps of an unrolled layer share a name."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return str(ast.literal_eval(entry.value)[-2:][0])
    scope, _, own = name.strip("/").rpartition("/")
    return scope or (own if proto.op_type in ("RNN", "LSTM", "GRU") else "")


def _attribute(proto: AttributeProto) -> Any:
    if proto.ref_attr_name:
        raise ValueError(f"the attribute {proto.name!r} refers to a function's")
    match proto.type:
        case AttributeProto.TENSOR:
            return _array(proto.t)
        case AttributeProto.GRAPH:
            return graph_of(proto.g)
        case AttributeProto.STRING:
            return proto.s.decode()
        case AttributeProto.STRINGS:
            return [entry.decode() for entry in proto.strings]
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.INTS:
            return list(proto.ints)
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.FLOATS:
            return list(proto.floats)
    return [] if proto.type in _UNREAD_LISTS else None
