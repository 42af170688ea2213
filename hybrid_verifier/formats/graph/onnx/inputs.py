"""Tells an ONNX model's sequence from the initial states that it also takes as inputs."""

import re
from dataclasses import dataclass

import numpy as np
import onnx

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.layout import Shape
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS, INITIAL_STATES
from hybrid_verifier.formats.graph.onnx.node import Graph
from hybrid_verifier.formats.graph.onnx.shapes import MOVES, REALS

_STATE_NAME = re.compile(r"(?<![a-z])(hidden|state|cell|[hc][x0]?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: np.dtype

    def zeros(self, batch: int) -> np.ndarray:
        return np.zeros(check_shape(size or batch for size in self.shape), self.dtype)


def inputs_of(proto: onnx.GraphProto, graph: Graph) -> list[Input]:
    """The sequence, and then the states."""
    needed = set(graph.inputs) & graph.reads
    inputs = [_input(value) for value in proto.input if value.name in needed]
    fed = _fed_to_cells(graph)
    sequences = [given for given in inputs if given.name not in fed or len(inputs) == 1]
    if len(sequences) > 1:
        sequences = [given for given in sequences if not _STATE_NAME.search(given.name)]
    if len(sequences) != 1:
        raise UnsupportedModelError(
            f"The model's inputs ({listed(given.name for given in inputs) or 'none'}) are not one "
            "sequence and initial states: export it with the sequence as its only input."
        )
    return [*sequences, *(given for given in inputs if given is not sequences[0])]


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor, name = value.type.tensor_type, shown(value.name)
    if tensor.elem_type not in REALS:
        raise UnsupportedModelError(
            f"The input {name!r} does not hold reals: export the model without token ids or "
            "sequence lengths, from after any embedding."
        )
    if not tensor.shape.dim:
        raise UnsupportedModelError(f"The input {name!r} has no shape: export the model with one.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    check_shape(size or 1 for size in shape)
    return Input(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _fed_to_cells(graph: Graph) -> set[str]:
    """The names whose entries become the initial state of a recurrent node."""
    fed: set[str] = set()
    for node in reversed(graph.nodes):
        if node.operator in CELL_OPERATORS:
            fed.update(node.inputs[INITIAL_STATES])
        elif node.operator in MOVES and not fed.isdisjoint(node.outputs):
            fed.update(node.inputs if node.operator == "Concat" else node.inputs[:1])
    return fed
