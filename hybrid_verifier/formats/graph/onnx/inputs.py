"""Tells an ONNX model's sequence from the states that it also takes, by what reads them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.layout import Shape
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS, INITIAL_STATES
from hybrid_verifier.formats.graph.onnx.node import Graph, OnnxNode
from hybrid_verifier.formats.graph.onnx.shapes import MOVES, REALS
from hybrid_verifier.formats.states import StateSpec


@dataclass(frozen=True)
class Input:
    """`part` is as a `StateSpec`'s."""

    name: str
    shape: Shape
    part: str | None = None

    def spec(self, batch: int) -> StateSpec:
        *layers, units = self._row(batch)
        return StateSpec(self.name, self.part, math.prod(layers), units)

    def filled(self, state: Floats | None, batch: int) -> Floats:
        """The same `[layers, units]` state, or zeros, for each sequence of a batch."""
        shape = check_shape(size or batch for size in self.shape)
        row = np.zeros(()) if state is None else state.reshape(self._row(batch))
        return np.broadcast_to(row, shape).copy()

    def _row(self, batch: int) -> list[int]:
        """The shape for one sequence. The batch is the free axis, or the last that fits."""
        fitting = [axis for axis, size in enumerate(self.shape[:-1]) if size == batch]
        fixed = [] if None in self.shape else fitting[-1:]
        return [1 if axis in fixed else size or 1 for axis, size in enumerate(self.shape)]


def inputs_of(proto: onnx.GraphProto, graph: Graph) -> list[Input]:
    """The sequence, and then the states, in the order of the layers that they start."""
    needed = set(graph.inputs) & graph.reads
    shapes = {value.name: _shape(value) for value in proto.input if value.name in needed}
    uses: dict[str, set[str | None]] = defaultdict(set)
    outputs = [value.type.tensor_type.shape for value in proto.output]
    returned = {v.name for v in proto.input if v.type.tensor_type.shape in outputs and outputs[1:]}
    for names, use in _uses(graph, returned) if len(shapes) > 1 else ():
        for name in sorted(names & needed):
            uses[name].add(use)
    states = {name: found for name, found in uses.items() if "x" not in found}
    sequences = [name for name in shapes if name not in states]
    if len(sequences) != 1:
        raise UnsupportedModelError(
            f"The model's inputs ({listed(shapes) or 'none'}) are not one sequence and the initial "
            "states of its recurrent layers: export it with the sequence as its only input."
        )
    parts = {name: found.pop() if len(found) == 1 else None for name, found in states.items()}
    if len(parts) == 1:
        parts = {name: part or "h" for name, part in parts.items()}
    return [Input(name, shapes[name], parts.get(name)) for name in (*sequences, *parts)]


def sources(graph: Graph, operators: tuple[str, ...] = ()) -> dict[str, frozenset[str]]:
    """For each tensor, those whose entries it holds, through moves and through `operators`."""
    found = {name: frozenset([name]) for name in (*graph.reads, *graph.outputs, "")}
    for node in graph.nodes:
        if node.operator in MOVES or node.operator in operators:
            data = node.inputs if node.operator == "Concat" else node.inputs[:1]
            found |= dict.fromkeys(node.outputs, frozenset().union(*(found[k] for k in data)))
    return found


def _uses(graph: Graph, returned: set[str]) -> Iterator[tuple[frozenset[str], str | None]]:
    """Tensors that are read as a sequence "x", as "h" or "c", or as some state of a loop."""
    held = sources(graph)
    for node in graph.nodes:
        if node.operator in CELL_OPERATORS:
            names = [*node.inputs[:1], *node.inputs[INITIAL_STATES]]
            yield from zip((held[name] for name in names), "xhc", strict=False)
        elif node.operator in ("Loop", "Scan"):
            yield from ((held[name], None) for name in _updated(node))
    one_step = not any(node.operator in CELL_OPERATORS or node.graphs for node in graph.nodes)
    yield from _unrolled(graph, held, returned if one_step else set())


def _updated(node: OnnxNode) -> Iterator[str]:
    """The first values of what a loop carries from trip to trip, and changes."""
    (body,) = node.graphs
    held, loop = sources(body), node.operator == "Loop"
    carried = node.inputs[2:] if loop else node.inputs[: -node.attributes["num_scan_inputs"]]
    trips = zip(carried, body.inputs[2 * loop :], body.outputs[loop:], strict=False)
    return (first for first, before, after in trips if before not in held[after])


def _unrolled(
    graph: Graph, held: dict[str, frozenset[str]], returned: set[str]
) -> Iterator[tuple[frozenset[str], str]]:
    """The states of cells that the exporter unrolled.

    A matrix multiplies a hidden state, and later what was computed from that product. A gate that
    such a product drives multiplies an LSTM's memory, and nothing else reads that. A cell that
    makes just one step returns its state instead: `returned` are inputs of an output's shape.
    """
    inputs = frozenset(graph.inputs)
    behind: dict[str, set[tuple[str, frozenset[str]]]] = defaultdict(set)
    counts: Counter[tuple[str, frozenset[str]]] = Counter()
    gates: set[str] = set()
    other: set[str] = set()
    gated, recurring = [], set()
    for node in graph.nodes:
        data = [held[name] for name in node.inputs]
        products = set().union(*(behind[name] for name in node.inputs))
        if node.operator in ("MatMul", "Gemm"):
            recurring |= {p for p in products if p[1] == data[1] and data[0] - inputs}
            counts.update(own := [(name, data[1]) for name in data[0] & inputs])
            products.update(own)
        if node.operator in ("Sigmoid", "HardSigmoid"):
            gates.update(node.outputs)
        if node.operator == "Mul" and any(names <= gates for names in data):
            gated.append((frozenset().union(*data) & inputs, products))
        elif node.operator not in (*MOVES, "Shape"):
            other.update(*data)
        behind |= dict.fromkeys(node.outputs, products)
    recurring = recurring or {p for p in counts if p[0] in returned}
    # The matrix meets a state once, and a sequence at every step.
    yield from ((frozenset(p[:1]), "h") for p, n in counts.items() if n == 1 and p in recurring)
    yield from ((names - other, "c") for names, products in gated if products & recurring)


def _shape(value: onnx.ValueInfoProto) -> Shape:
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
    return shape
