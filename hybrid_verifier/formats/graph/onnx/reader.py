"""Reads an ONNX file, and checks the reading against onnxruntime."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import Location, existing_file, listed, parsing
from hybrid_verifier.formats.graph.fitting import fit
from hybrid_verifier.formats.graph.layout import layouts
from hybrid_verifier.formats.graph.network import GraphNetwork, Trace
from hybrid_verifier.formats.graph.onnx.file import STANDARD_DOMAINS, graph_of, load_model
from hybrid_verifier.formats.graph.onnx.fusion import fused
from hybrid_verifier.formats.graph.onnx.inputs import InputRole, inputs_of
from hybrid_verifier.formats.graph.onnx.interpreter import refuse_unknown
from hybrid_verifier.formats.graph.onnx.messages import GraphProto, ModelProto, TensorProto
from hybrid_verifier.formats.graph.onnx.node import Graph
from hybrid_verifier.formats.graph.onnx.runtime import Runtime
from hybrid_verifier.formats.graph.onnx.shapes import REALS
from hybrid_verifier.formats.graph.onnx.source import OnnxSource, Stream
from hybrid_verifier.formats.graph.onnx.states import sources, successors
from hybrid_verifier.formats.graph.outputs import ALL, OutputChoice, named, undecided
from hybrid_verifier.formats.states import require_state, starting
from hybrid_verifier.network.network import Network


def read_onnx(
    path: Location,
    output: OutputChoice = None,
    initial_state: Any = None,
    readout: str | None = None,
) -> Network:
    file = existing_file(path, limits.MODEL_BYTES)
    with parsing(file, "an ONNX model"):
        model = load_model(file)
        whole = graph_of(model.graph)
        meant, fed_back = _outputs(model.graph, whole, output), _fed_back(model.graph, whole)
        if output is None:
            meant = tuple(name for name in meant if name not in fed_back.values()) or meant
        source = _source(model, whole, meant, ALL if output == ALL else None)
        if states := [state.name for state in source.of_role(InputRole.STATE)]:
            require_state(
                initial_state, f"The model takes its state as an input ({listed(states)})"
            )
        sequence = source.inputs[0]
        embedded = () if sequence.table is None else sequence.table.shape[1:]
        trace = fit(source, layouts((*sequence.shape, *embedded)))
        if states and trace.layout.steps == 1 and output != ALL:
            step = _source(model, whole, (trace.output.name, *fed_back.values()), None)
            return starting(initial_state, _streaming(step, source, trace, fed_back, readout))
        if readout:
            raise InputError("An ONNX file records its own architecture: leave out --readout.")
        return starting(initial_state, GraphNetwork.of(source, trace))


def _fed_back(proto: GraphProto, whole: Graph) -> dict[str, str]:
    with suppress(UnsupportedModelError):  # Other outputs need not be readable.
        inputs = inputs_of(proto, whole) if whole.inputs[1:] else []
        return successors(
            proto, whole, {s.name: s.part for s in inputs if s.role == InputRole.STATE}
        )
    return {}


def _streaming(
    step: OnnxSource, once: OnnxSource, trace: Trace, fed_back: dict[str, str], readout: str | None
) -> Network:
    """The model over any number of steps, if each of its states has a next value."""
    if readout not in (None, "last", "steps"):
        raise InputError(
            "A graph of one step is read at --readout steps or last: give one of them."
        )
    if lost := [
        state.name for state in step.of_role(InputRole.STATE) if state.name not in fed_back
    ]:
        cause = (
            f"The graph makes one step, and does not show which output is the next {listed(lost)}"
        )
        if readout:
            raise UnsupportedModelError(f"{cause}: export the model over a whole sequence.")
        return GraphNetwork.of(once, replace(trace, notes=(*trace.notes, f"{cause}.")))
    stream = Stream(step, trace.layout, fed_back, trace.output.name, readout != "last")
    found = fit(stream, [stream.whole_layout])
    output = replace(found.output, per_step=stream.every_step or trace.output.per_step)
    return GraphNetwork.of(stream, replace(found, output=output))


def _source(
    model: ModelProto, whole: Graph, meant: tuple[str, ...], choice: OutputChoice
) -> OnnxSource:
    proto, whole = model.graph, replace(whole, outputs=tuple(dict.fromkeys(meant)))
    nodes = [proto.node[k] for k in whole.behind(whole.outputs)]
    whole = whole.pruned()
    graph = fused(whole)
    refuse_unknown(graph)
    inputs = inputs_of(proto, graph)
    graph = replace(graph, inputs=tuple(given.name for given in inputs))
    given = [value for value in proto.input if value.name in graph.inputs]
    outputs = [value for value in proto.output if value.name in graph.outputs]
    (opset,) = {entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS}
    part = GraphProto(name="model", node=nodes, input=given, output=outputs)
    part.initializer.extend(proto.initializer)
    runtime = Runtime(part, opset)
    used = whole.reads
    unused = [name for name, a in whole.weights.items() if name not in used and a.dtype.kind == "f"]
    return OnnxSource(graph, runtime, opset, inputs, choice, tuple(unused))


def _outputs(proto: GraphProto, graph: Graph, choice: OutputChoice) -> tuple[str, ...]:
    """Those that may be meant. The class that a model picks from another output is not one."""
    names = named(list(graph.outputs), choice)
    types = {value.name: value.type.tensor_type.elem_type for value in proto.output}
    reals = [name for name in names if types[name] in (*REALS, TensorProto.UNDEFINED)]
    if 0 < len(reals) < len(names):
        scores = sources(graph, ("ArgMax", "Softmax", "LogSoftmax"))
        if choice == ALL or {scores[n] for n in names} != {scores[n] for n in reals}:
            raise undecided(graph.outputs, "Of the model's outputs, some are not real numbers")
    return tuple(reals or names)
