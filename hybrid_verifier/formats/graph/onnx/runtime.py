"""Runs an ONNX file's own nodes in onnxruntime, which a reading is checked against."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS, INITIAL_STATES
from hybrid_verifier.formats.graph.onnx.file import graphs_in, tensors_in
from hybrid_verifier.formats.graph.onnx.messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    array_in,
    dtype_of,
    overwrite,
)
from hybrid_verifier.formats.graph.onnx.shapes import REALS

_NEWEST_FORMAT = 10
"""Newer IR versions add nothing that is read here, and older onnxruntimes refuse them."""

Session = Callable[[Mapping[str, NDArray[Any]], list[str]], list[Floats]]
"""Gives the named outputs for the inputs."""

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_PRECISIONS: dict[int, type[np.floating]] = {
    TensorProto.FLOAT16: np.float16,
    TensorProto.FLOAT: np.float32,
}


class Runtime:
    """Holds only nodes that were read within the limits, and so nothing that names a file.

    onnxruntime has no batch-first recurrent nodes, and lacks many operators in float64 and
    bfloat16. It then runs the same graph with transpositions around those nodes, in float32.
    """

    def __init__(self, graph: GraphProto, opset: int) -> None:
        model = ModelProto(graph=graph, ir_version=_NEWEST_FORMAT)
        model.opset_import.add(domain="", version=opset)
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.ClearField("shape")  # so that a long model can be tried short
        for nested in reversed(list(graphs_in(model.graph))):
            turned = [part for node in nested.node for part in _time_major(node)]
            del nested.node[:]
            nested.node.extend(turned)
        types = {value.type.tensor_type.elem_type for value in graph.input}
        types |= {tensor.data_type for nested in graphs_in(graph) for tensor in tensors_in(nested)}
        nodes = (node for nested in graphs_in(graph) for node in nested.node)
        types |= {a.i for node in nodes for a in node.attribute if a.name == "to"}
        self.reals = [dtype_of(code) for code in REALS if code in types]
        """The types that the model itself computes in."""
        self.precision = next((t for code, t in _PRECISIONS.items() if code in types), np.float64)
        self._model = model.SerializeToString()

    def run(self, use: Callable[[Session], list[Floats]]) -> list[Floats]:
        with suppress(UnsupportedModelError):
            return _run(self._model, use)
        model = _in_float32(ModelProto.FromString(self._model)).SerializeToString()
        results = _run(model, use)
        self._model = model
        self.precision = np.float32 if self.precision is np.float64 else self.precision
        return results


def _run(model: bytes, use: Callable[[Session], list[Floats]]) -> list[Floats]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        # Its fallback prints to standard output.
        session = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        names = {value.name: value.type[len("tensor(") : -1] for value in session.get_inputs()}
        types = {k: np.dtype(_NUMPY_NAMES.get(name, name)) for k, name in names.items()}
        return use(
            lambda feed, outputs: session.run(
                outputs, {k: np.array(feed[k], types[k], order="C") for k in types}
            )
        )
    except Exception as error:  # onnxruntime's errors share no narrower base
        cause = shown(str(error).split(" : ")[-1].split("Status Message: ")[-1])
        raise UnsupportedModelError(
            f"onnxruntime cannot run the model ({cause}), so its reading cannot be checked: "
            "export it again, or upgrade onnxruntime."
        ) from error


def _time_major(node: NodeProto) -> Iterator[NodeProto]:
    """The node, and the transpositions that stand for its `layout=1`."""
    layout = next((a for a in node.attribute if a.name == "layout" and a.i), None)
    if layout is None or node.op_type not in CELL_OPERATORS:
        yield node
        return
    layout.i, suffix, after = 0, f" (time-major for {'+'.join(node.output)})", []
    for k in [0, *range(len(node.input))[INITIAL_STATES]]:
        if name := node.input[k]:
            node.input[k] = f"{name} {k}{suffix}"
            yield _transpose(name, node.input[k], [1, 0, 2])
    for k, name in enumerate(list(node.output)):
        if name:
            node.output[k], order = name + suffix, [1, 0, 2] if k else [2, 0, 1, 3]
            after.append(_transpose(node.output[k], name, order))
    yield from (node, *after)


def _transpose(given: str, made: str, order: list[int]) -> NodeProto:
    perm = AttributeProto(name="perm", type=AttributeProto.INTS, ints=order)
    return NodeProto(op_type="Transpose", input=[given], output=[made], attribute=[perm])


def _in_float32(model: ModelProto) -> ModelProto:
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        for tensor in tensors_in(graph):
            if tensor.data_type in REALS:
                overwrite(tensor, array_in(tensor).astype(np.float32))
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in REALS:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in ("to", "dtype") and attribute.i in REALS:
                attribute.i = TensorProto.FLOAT
    return model
