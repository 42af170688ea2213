"""ONNX graphs written node by node, and onnxruntime's outputs for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

STEPS, FEATURES, UNITS = 4, 3, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.7, shape).astype(np.float32)


def node(operator, inputs, outputs, **attributes):
    """Names are separated by commas."""
    return helper.make_node(operator, inputs.split(","), outputs.split(","), **attributes)


def value(name, shape=None, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def graph(nodes, inputs, outputs, **weights):
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, stored)


def model(nodes, shape=(STEPS, 1, FEATURES), opset=17, **weights):
    """From `x` to `y`."""
    main = graph(nodes, [value("x", shape)], [value("y")], **weights)
    return helper.make_model(main, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def cell_weights(kind, directions=1):
    rows = GATES[kind] * UNITS
    return {
        "w": normal(directions, rows, FEATURES),
        "r": normal(directions, rows, UNITS),
        "b": normal(directions, 2 * rows),
    }


def as_matlab_writes(kind="GRU"):
    """Time-major with free axes, read at the final state, and ending in a softmax."""
    nodes = [
        node(kind, "x,w,r,b", ",h", hidden_size=UNITS),
        node("Squeeze", "h", "last", axes=[0]),
        node("MatMul", "last,out", "product"),
        node("Add", "product,bias", "logits"),
        node("Softmax", "logits", "y"),
    ]
    weights = cell_weights(kind) | {"out": normal(UNITS, 2), "bias": normal(2)}
    return model(nodes, ("steps", "batch", FEATURES), opset=9, **weights)


def as_tf2onnx_writes():
    """A Keras SimpleRNN as a Loop, whose body reads the input from the graph around it."""
    flags = [value("trip", [], TensorProto.INT64), value("going", [], TensorProto.BOOL)]
    body = graph(
        [
            node("Gather", "frames,t", "frame"),
            node("MatMul", "frame,w", "driven"),
            node("Gemm", "h,u,driven", "total"),
            node("Relu", "total", "next"),
            node("Identity", "next", "shown"),
            node("Add", "t,one", "later"),
            node("Less", "later,length", "more"),
        ],
        [*flags, value("t", [], TensorProto.INT64), value("h")],
        [
            value("more", [], TensorProto.BOOL),
            value("later", [], TensorProto.INT64),
            value("next"),
            value("shown"),
        ],
    )
    nodes = [
        node("Transpose", "x", "frames", perm=[1, 0, 2]),
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real_shape", to=TensorProto.FLOAT),
        node("Slice", "real_shape,start,stop", "real_batch"),
        node("Cast", "real_batch", "batch", to=TensorProto.INT64),
        node("Concat", "batch,units", "state_shape", axis=0),
        node("Expand", "nothing,state_shape", "initial"),
        node("Gather", "shape,one", "length"),
        node("Loop", "most,yes,zero,initial", "end,final,states", body=body),
        node("Gather", "states,last", "state"),
        node("MatMul", "state,out", "y"),
    ]
    counts = {"zero": 0, "one": 1, "last": -1, "most": 50, "yes": True}
    sizes = {"start": [0], "stop": [1], "units": [UNITS], "nothing": np.float32(0)}
    weights = {"w": normal(FEATURES, UNITS), "u": normal(UNITS, UNITS), "out": normal(UNITS, 2)}
    return model(nodes, ("batch", "steps", FEATURES), **counts, **sizes, **weights)


def with_scan(**attributes):
    body = graph(
        [
            node("MatMul", "frame,w", "driven"),
            node("Gemm", "h,u,driven", "total", transB=1),
            node("Tanh", "total", "next"),
            node("Neg", "next", "shown"),
        ],
        [value("h"), value("frame")],
        [value("next"), value("shown")],
        u=normal(UNITS, UNITS),
    )
    scan = node("Scan", "initial,x", "final,y", body=body, num_scan_inputs=1, **attributes)
    shape = (1, STEPS, FEATURES) if "scan_input_axes" in attributes else (STEPS, 1, FEATURES)
    return model([scan], shape, initial=normal(1, UNITS), w=normal(FEATURES, UNITS))


def saved(proto, folder):
    onnx.save(proto, folder / "model.onnx")
    return folder / "model.onnx"


def run(proto, x, **others):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(["y"], {"x": x, **others})[0]
