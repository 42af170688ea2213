"""Tells an ONNX model's sequence from its states, lengths and static features, by their use."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.layout import Shape
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS
from hybrid_verifier.formats.graph.onnx.messages import (
    GraphProto,
    TensorProto,
    ValueInfoProto,
    dtype_of,
)
from hybrid_verifier.formats.graph.onnx.node import Graph, OnnxNode
from hybrid_verifier.formats.graph.onnx.shapes import MOVES, REALS
from hybrid_verifier.formats.graph.onnx.states import returned_inputs, states_of
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, raw
from hybrid_verifier.network.held import StateSpec

_Use = tuple[OnnxNode, int]
"""A node, and which of its inputs."""

_ORDERS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_GATHERS = ("Gather", "GatherElements", "GatherND")
_LAYERS = {"Add", "BatchNormalization", "Div", "Gemm", "MatMul", "Mul", "Sub", *CELL_OPERATORS}
_WEIGHTED = ("Conv", "Gemm", "MatMul", *CELL_OPERATORS)


class InputRole(Enum):
    SEQUENCE = auto()
    STATE = auto()
    LENGTHS = auto()
    STATIC = auto()


@dataclass(frozen=True, eq=False)
class Input:
    """`part` is a state's, and `table` the embedding of a sequence of tokens.

    `computed` static features go through the program, so that their rounding is covered. Others,
    such as masks and categories, steer the reading.
    """

    name: str
    role: InputRole
    shape: Shape
    dtype: np.dtype[Any]
    part: str | None = None
    table: Floats | None = None
    computed: bool = False

    def spec(self, batch: int) -> StateSpec:
        *layers, units = self._row(batch)
        return StateSpec(self.name, self.part, math.prod(layers), units)

    def width(self, batch: int) -> int:
        return math.prod(self._row(batch))

    def filled(self, values: NDArray[Any] | None, batch: int) -> NDArray[Any]:
        """The same values, or zeros, for each sequence of a batch."""
        shape = check_shape(size or batch for size in self.shape)
        row = np.zeros(()) if values is None else values.reshape(self._row(batch))
        return np.broadcast_to(row, shape).copy()

    def given(self, values: NDArray[Any] | None, batch: int) -> NDArray[Any]:
        """`filled`, in a type that holds what the model's own does."""
        array = self.filled(values, batch)
        if self.dtype.kind not in "iub":
            return array
        if (array.astype(self.dtype) != array).any():
            raise UnsupportedModelError(
                f"The model's input {shown(self.name)!r} holds {self.dtype.name}: give it whole "
                "numbers of that type."
            )
        return array.astype(self.dtype)

    def traced(self, tape: Tape, values: Tensor | None, batch: int) -> Tensor:
        if values is None:
            values = np.zeros(self.width(batch))
        # One number for each step may be a mask.
        if self.computed and values.size != len(tape.frames):
            values = Symbolic(tape.ids(values))
        if isinstance(values, Symbolic):
            return Symbolic(self.filled(raw(values), batch))
        return self.given(values, batch)

    def _row(self, batch: int) -> list[int]:
        """The shape for one sequence. The batch is the free axis, or else one that fits."""
        fitting = [axis for axis, size in enumerate(self.shape) if size == batch]
        if self.role == InputRole.STATE:
            fitting = [axis for axis in fitting[::-1] if axis < len(self.shape) - 1]
        fixed = [] if None in self.shape else fitting[:1]
        return [1 if axis in fixed else size or 1 for axis, size in enumerate(self.shape)]


def inputs_of(proto: GraphProto, graph: Graph) -> list[Input]:
    """The sequence, then the states in the order of the layers that they start, then the rest."""
    needed = set(graph.inputs) & graph.reads
    declared = {value.name: value for value in proto.input if value.name in needed}
    shapes = {name: _shape(value) for name, value in declared.items()}
    types = {name: value.type.tensor_type.elem_type for name, value in declared.items()}
    parts = states_of(proto, graph, {name for name in needed if types[name] in REALS})
    others = [name for name in declared if name not in parts]
    uses = {name: _uses(graph, name) for name in others}
    tables = {name: _table(graph, uses[name]) for name in others}
    ranks = {
        name: _rank(shapes[name], types[name] in REALS, tables[name] is not None, uses[name])
        for name in others
    }
    best = [name for name in others if ranks[name] == max(ranks.values())]
    reals = [name for name in others if types[name] in REALS]
    if reals[1:] and best[0] in returned_inputs(proto):
        best = reals  # It may be a state that is kept in some other way.
    if len(best) != 1:
        raise UnsupportedModelError(
            f"The model's inputs ({listed(best or declared) or 'none'}) are not one sequence: "
            "export it with one, joining several along their features and splitting them inside."
        )
    (sequence,) = best
    if types[sequence] not in REALS and tables[sequence] is None:
        raise UnsupportedModelError(
            f"The input {shown(sequence)!r} holds neither reals nor tokens that a stored table "
            "embeds: export the model with an input of floats."
        )

    def described(name: str) -> Input:
        shape, dtype = shapes[name], dtype_of(types[name])
        if name == sequence:
            return Input(name, InputRole.SEQUENCE, shape, dtype, table=tables[name])
        if name in parts:
            return Input(name, InputRole.STATE, shape, dtype, parts[name])
        if all(size == 1 for size in shape[1:]) and _are_lengths(graph, uses[name], sequence):
            return Input(name, InputRole.LENGTHS, shape, dtype)
        if shape.count(None) > 1:
            raise UnsupportedModelError(
                f"The input {shown(name)!r} is held still, and has no fixed size: export the model "
                "for one length or, if it is a mask, with the lengths as an input in its place."
            )
        plain = all(_is_arithmetic(*use) for use in uses[name])
        return Input(name, InputRole.STATIC, shape, dtype, computed=plain and types[name] in REALS)

    return [described(name) for name in dict.fromkeys([sequence, *parts, *others])]


def _uses(graph: Graph, name: str) -> list[_Use]:
    """Where an input is read, and what is made of it alone, until weights have read it."""
    found: list[_Use] = []
    made_of: dict[str, frozenset[str]] = defaultdict(frozenset)
    made_of |= {given: frozenset([given]) for given in graph.inputs}
    for node in graph.nodes:
        found += [(node, k) for k, given in enumerate(node.inputs) if made_of[given] == {name}]
        behind = frozenset().union(*(made_of[given] for given in node.reads))
        embeds = node.operator == "Gather" and _stored(graph, node.inputs[0]).ndim == 2
        if behind and (node.operator in _WEIGHTED or embeds):
            behind |= {""}
        if node.operator not in ("Shape", "Size"):
            made_of |= dict.fromkeys(node.outputs, behind)
    return found


def _stored(graph: Graph, name: str) -> NDArray[Any]:
    """The array that the file holds for a tensor, or an empty one."""
    if name in graph.weights:
        return graph.weights[name]
    match graph.makers.get(name):
        case OnnxNode(operator="Constant", attributes={"value": value}):
            return np.asarray(value)
        case OnnxNode(operator="Identity" | "Cast", inputs=[source]):
            return _stored(graph, source)
    return np.zeros(0)


def _table(graph: Graph, uses: list[_Use]) -> Floats | None:
    for node, position in uses:
        if (node.operator, position, node.attributes.get("axis", 0)) == ("Gather", 1, 0):
            table = _stored(graph, node.inputs[0])
            if table.ndim == 2 and table.dtype.kind == "f":
                return table
    return None


def _rank(shape: Shape, real: bool, embedded: bool, uses: list[_Use]) -> tuple[bool, ...]:
    """The sequence has the highest: reals with steps and features, then tokens, then any reals."""
    framed = real and not embedded and len(shape) > 2
    long = sum(size != 1 for size in shape[1:]) > framed
    recurs = any(node.operator in CELL_OPERATORS and not k for node, k in uses)
    return framed, embedded and long, real and not embedded, recurs and not framed, long and framed


def _are_lengths(graph: Graph, uses: list[_Use], sequence: str) -> bool:
    """Whether they end a recurrence, are compared with the steps, or pick one of the steps."""
    for node, position in uses:
        if node.operator in _ORDERS and _stored(graph, node.inputs[1 - position]).size != 1:
            return True
        if (
            node.operator in CELL_OPERATORS and position == 4
        ) or node.operator == "ReverseSequence":
            return True
        picks = node.operator in (*_GATHERS, "Slice") and position > 0
        if picks and sequence in graph.reaching(node.inputs[0]):
            return True
    return False


def _is_arithmetic(node: OnnxNode, position: int) -> bool:
    if node.operator == "Cast":
        return node.attributes["to"] in REALS
    if node.operator in MOVES or node.operator == "Div":
        return node.operator == "Concat" or not position
    return node.operator in (*_LAYERS, "Shape")


def _shape(value: ValueInfoProto) -> Shape:
    tensor, name = value.type.tensor_type, shown(value.name)
    if tensor.elem_type in (TensorProto.STRING, TensorProto.UNDEFINED):
        raise UnsupportedModelError(
            f"The input {name!r} does not hold numbers: export the model from after its tokeniser."
        )
    if not tensor.shape.dim and (tensor.elem_type in REALS or not tensor.HasField("shape")):
        raise UnsupportedModelError(f"The input {name!r} has no shape: export the model with one.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    check_shape(size or 1 for size in shape)
    return shape
