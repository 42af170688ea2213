"""Reads an ONNX file, and checks the reading against onnxruntime."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.files import Location, existing_file, listed, parsing
from hybrid_verifier.formats.graph.fitting import fit
from hybrid_verifier.formats.graph.layout import layouts
from hybrid_verifier.formats.graph.network import GraphNetwork, Trace
from hybrid_verifier.formats.graph.onnx.file import STANDARD_DOMAINS, graph_of, load_model
from hybrid_verifier.formats.graph.onnx.fusion import fused
from hybrid_verifier.formats.graph.onnx.inputs import Input, inputs_of, sources
from hybrid_verifier.formats.graph.onnx.interpreter import interpret, refuse_unknown
from hybrid_verifier.formats.graph.onnx.node import Graph
from hybrid_verifier.formats.graph.onnx.runtime import Runtime
from hybrid_verifier.formats.graph.onnx.shapes import REALS
from hybrid_verifier.formats.graph.outputs import ALL, Choice, named, undecided
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.formats.states import InitialState, require_state, started
from hybrid_verifier.network.network import Network


def read_onnx(path: Location, output: Choice = None, initial_state: Any = None) -> Network:
    file = existing_file(path, limits.MODEL_BYTES)
    with parsing(file, "an ONNX model"):
        source = _source(load_model(file), output)
        sequence, *states = source.inputs
        if states:
            names = listed(state.name for state in states)
            require_state(initial_state, f"The model takes its state as an input ({names})")
        trace = fit(source, layouts(sequence.shape))
        specs = [state.spec(trace.layout.batch) for state in states]
        return started(initial_state, specs, partial(_started, source, trace))


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """`graph` holds the nodes behind the outputs that may be meant."""

    graph: Graph
    runtime: Runtime
    opset: int
    inputs: list[Input]
    output: Choice
    unused: tuple[str, ...]
    state: InitialState = field(default_factory=dict)
    framework = "onnxruntime"

    @property
    def precision(self) -> type[np.floating]:
        return self.runtime.precision

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        outputs = interpret(tape, self.opset, {}, self.graph, [x, *self._states(batch).values()])
        return dict(zip(self.graph.outputs, outputs, strict=True))

    def run(self, inputs: list[Floats], batch: int, output: str) -> list[Floats]:
        feeds = [{self.inputs[0].name: x, **self._states(batch)} for x in inputs]
        return self.runtime.run(feeds, output)

    def notes(self, output: str) -> list[str]:
        unused = listed(self.unused)
        return [f"The output does not use these weights: {unused}."] if unused else []

    def _states(self, batch: int) -> dict[str, Floats]:
        return {s.name: s.filled(self.state.get(s.name), batch) for s in self.inputs[1:]}


def _started(source: OnnxSource, zero: Trace, state: InitialState) -> Network:
    source = replace(source, state=state)
    return GraphNetwork.of(source, fit(source, [zero.layout]) if state else zero)


def _source(model: onnx.ModelProto, choice: Choice) -> OnnxSource:
    proto, whole = model.graph, graph_of(model.graph)
    whole = replace(whole, outputs=_outputs(proto, whole, choice))
    nodes = [proto.node[k] for k in whole.behind(whole.outputs)]
    whole = whole.pruned()
    graph = fused(whole)
    refuse_unknown(graph)
    inputs = inputs_of(proto, graph)
    graph = replace(graph, inputs=tuple(given.name for given in inputs))
    given = [value for value in proto.input if value.name in graph.inputs]
    outputs = [value for value in proto.output if value.name in graph.outputs]
    (opset,) = {entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS}
    runtime = Runtime(
        onnx.helper.make_graph(nodes, "model", given, outputs, proto.initializer), opset
    )
    used = whole.reads
    unused = [name for name, a in whole.weights.items() if name not in used and a.dtype.kind == "f"]
    return OnnxSource(graph, runtime, opset, inputs, ALL if choice == ALL else None, tuple(unused))


def _outputs(proto: onnx.GraphProto, graph: Graph, choice: Choice) -> tuple[str, ...]:
    """Those that may be meant. The class that a model picks from another output is not one."""
    names = named(list(graph.outputs), choice)
    types = {value.name: value.type.tensor_type.elem_type for value in proto.output}
    reals = [name for name in names if types[name] in (*REALS, onnx.TensorProto.UNDEFINED)]
    if 0 < len(reals) < len(names):
        scores = sources(graph, ("ArgMax", "Softmax", "LogSoftmax"))
        if choice == ALL or {scores[n] for n in names} != {scores[n] for n in reals}:
            raise undecided(graph.outputs, "Of the model's outputs, some are not real numbers")
    return tuple(reals or names)
