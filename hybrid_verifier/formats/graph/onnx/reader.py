"""Reads an ONNX file, and checks the reading against onnxruntime."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import Location, existing_file, listed, parsing, shown
from hybrid_verifier.formats.graph.fitting import fit
from hybrid_verifier.formats.graph.layout import layouts
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS
from hybrid_verifier.formats.graph.onnx.file import (
    STANDARD_DOMAINS,
    element_types,
    graph_of,
    load_model,
    widened,
)
from hybrid_verifier.formats.graph.onnx.inputs import Input, inputs_of
from hybrid_verifier.formats.graph.onnx.interpreter import interpret, refuse_unknown
from hybrid_verifier.formats.graph.onnx.node import Graph
from hybrid_verifier.formats.graph.onnx.shapes import REALS
from hybrid_verifier.formats.graph.source import CannotRunError
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.network.network import Network

_PRECISIONS: dict[int, type[np.floating]] = {
    onnx.TensorProto.FLOAT16: np.float16,
    onnx.TensorProto.FLOAT: np.float32,
}
_NEWEST_FORMAT = 10
"""Newer IR versions add nothing that is read here, and older onnxruntimes refuse them."""


def read_onnx(path: Location) -> Network:
    file = existing_file(path, limits.MODEL_BYTES)
    with parsing(file, "an ONNX model"):
        source = _source(load_model(file))
        return GraphNetwork.of(source, fit(source, layouts(source.inputs[0].shape)))


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """`graph` and `serialised` hold the same nodes: those behind the real-valued outputs."""

    graph: Graph
    serialised: bytes
    opset: int
    inputs: list[Input]
    precision: type[np.floating]
    framework = "onnxruntime"

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        states = [widened(state.zeros(batch)) for state in self.inputs[1:]]
        outputs = interpret(tape, self.opset, {}, self.graph, [x, *states])
        return dict(zip(self.graph.outputs, outputs, strict=True))

    def run(self, inputs: list[Floats], batch: int, output: str) -> list[Floats]:
        sequence, states = self.inputs[0], {s.name: s.zeros(batch) for s in self.inputs[1:]}
        feeds = [{sequence.name: np.ascontiguousarray(x, sequence.dtype), **states} for x in inputs]
        try:
            session = self._session()
            return [session.run([output], feed)[0] for feed in feeds]
        except Exception as error:  # onnxruntime's errors share no narrower base
            if isinstance(error, runtime_errors.NotImplemented) or self._has_cell_it_lacks():
                raise CannotRunError(
                    "The reading is not checked against onnxruntime, which cannot run this model."
                ) from error
            cause = shown(str(error).split(" : ")[-1].split("Status Message: ")[-1])
            raise UnsupportedModelError(
                f"onnxruntime cannot run the model ({cause}): export it again."
            ) from error

    def notes(self, output: str) -> list[str]:
        used = {output}.union(*(self.graph.nodes[k].reads for k in self.graph.behind([output])))
        weights = self.graph.weights.items()
        unused = [name for name, array in weights if name not in used and array.dtype.kind == "f"]
        states = listed(state.name for state in self.inputs[1:])
        return [
            *([f"The initial states are taken to be zero: {states}."] if states else []),
            *([f"The output does not use these weights: {listed(unused)}."] if unused else []),
        ]

    def _has_cell_it_lacks(self) -> bool:
        """onnxruntime's recurrent nodes are neither batch-first nor in float64."""
        double = self.inputs[0].dtype == np.float64
        cells = (node for node in self.graph.nodes if node.operator in CELL_OPERATORS)
        return any(double or node.attributes.get("layout") for node in cells)

    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # Its fallback prints to standard output.
        return onnxruntime.InferenceSession(
            self.serialised, options, ["CPUExecutionProvider"], enable_fallback=False
        )


def _source(model: onnx.ModelProto) -> OnnxSource:
    proto, whole = model.graph, graph_of(model.graph)
    untyped = onnx.TensorProto.UNDEFINED
    reals = [v for v in proto.output if v.type.tensor_type.elem_type in (*REALS, untyped)]
    outputs = reals or list(proto.output)
    names = [value.name for value in outputs]
    kept = whole.behind(names)
    graph = replace(whole, outputs=tuple(names), nodes=tuple(whole.nodes[k] for k in kept))
    refuse_unknown(graph)
    inputs = inputs_of(proto, graph)
    graph = replace(graph, inputs=tuple(given.name for given in inputs))
    # onnxruntime gets only what was read within the limits, and so nothing that names a file.
    given = [value for value in proto.input if value.name in graph.inputs]
    bare = onnx.helper.make_graph(
        [proto.node[k] for k in kept], "model", given, outputs, proto.initializer
    )
    for value in (*bare.input, *bare.output):
        value.type.tensor_type.ClearField("shape")  # so that a long model can be tried short
    (opset,) = {entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS}
    serialised = onnx.helper.make_model(
        bare, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=_NEWEST_FORMAT
    ).SerializeToString()
    types = element_types(model)
    precision = next((dtype for code, dtype in _PRECISIONS.items() if code in types), np.float64)
    return OnnxSource(graph, serialised, opset, inputs, precision)
