"""Hand-written graphs, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from scipy.special import softmax

import hybrid_verifier as hv
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.graph.onnx import cells
from onnx_graphs import (
    FEATURES,
    GATES,
    STEPS,
    UNITS,
    as_matlab_writes,
    as_tf2onnx_writes,
    cell_weights,
    graph,
    model,
    node,
    normal,
    run,
    saved,
    value,
    with_scan,
)

X = 2 * normal(STEPS, FEATURES)


@pytest.fixture
def load(tmp_path):
    return lambda proto: hv.load(saved(proto, tmp_path))


def assert_same(network, expected, x=X):
    np.testing.assert_allclose(network.logits(x), expected.ravel(), rtol=1e-5, atol=1e-5)


def recurrent(kind, inputs="x,w,r,b", weights=None, **attributes):
    """Its output is every state, and then each part of the final state."""
    directions = 1 + (attributes.get("direction") == "bidirectional")
    names = ["states", "hidden", "memory"][: 2 + (kind == "LSTM")]
    nodes = [
        node(kind, inputs, ",".join(names), hidden_size=UNITS, **attributes),
        *(node("Flatten", name, f"flat_{name}", axis=0) for name in names),
        node("Concat", ",".join(f"flat_{name}" for name in names), "y", axis=1),
    ]
    shape = (1, STEPS, FEATURES) if attributes.get("layout") else (STEPS, 1, FEATURES)
    return model(nodes, shape, **cell_weights(kind, directions) | (weights or {}))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [("RNN", {}), ("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})],
)
def test_directions_and_initial_states(load, kind, attributes, direction):
    start = normal(2, 1 + (direction == "bidirectional"), 1, UNITS)
    weights = {"lengths": np.int32([STEPS - 1]), "h": start[0], "c": start[1]}
    inputs = "x,w,r,b,lengths,h" + ",c" * (kind == "LSTM")
    proto = recurrent(kind, inputs, weights, direction=direction, **attributes)
    assert_same(load(proto), run(proto, X[:, None]))


@pytest.mark.parametrize(
    ("kind", "names", "alphas", "betas"),
    [
        ("RNN", "Relu Sigmoid", None, None),
        ("RNN", "LeakyRelu HardSigmoid", [0.3, 0.25], [0.0, 0.4]),
        ("RNN", "HardSigmoid LeakyRelu", [0.25, 0.3], [0.4, 0.0]),
        ("RNN", "Elu Softplus", [0.7], None),
        ("RNN", "Affine Affine", [1.0, 1.0], [0.0, 0.0]),
        ("GRU", "HardSigmoid Relu Sigmoid LeakyRelu", [0.2, 0.1], [0.5]),
        ("LSTM", "HardSigmoid Relu Tanh Sigmoid Tanh Relu", [0.2], [0.5]),
    ],
)
def test_activations(load, kind, names, alphas, betas):
    numbers = {"activation_alpha": alphas, "activation_beta": betas}
    proto = recurrent(
        kind, "x,w,r", direction="bidirectional", activations=names.split(), **numbers
    )
    assert_same(load(proto), run(proto, X[:, None]))


@pytest.mark.parametrize("kind", GATES)
def test_the_batch_first_layout(load, kind):
    """onnxruntime lacks it. With a batch of one, it orders the numbers as the usual one does."""
    start = normal(2, 1, UNITS)
    usual, batch_first = (
        recurrent(kind, "x,w,r,b,,h", {"h": h}, direction="bidirectional", layout=layout)
        for layout, h in enumerate([start, start.swapaxes(0, 1)])
    )
    network = load(batch_first)
    assert_same(network, run(usual, X[:, None]))
    assert network.steps == STEPS


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (recurrent("GRU", clip=1.0), "attribute clip"),
        (recurrent("LSTM", input_forget=1), "attribute input_forget"),
        (recurrent("LSTM", "x,w,r,b,,,,p", {"p": normal(1, 3 * UNITS)}), "peepholes"),
        (recurrent("RNN", activations=["Softsign"]), "activation Softsign"),
        (recurrent("RNN", weights={"b": normal(1, 3)}), "shapes of its weights"),
    ],
)
def test_other_variants_are_refused_by_name(load, proto, message):
    with pytest.raises(UnsupportedModelError, match=f"node 'states' cannot be read .*{message}"):
        load(proto)


@pytest.mark.parametrize("proto", [as_matlab_writes("GRU"), recurrent("GRU", layout=1)])
def test_a_misreading_is_caught(load, proto, monkeypatch):
    monkeypatch.setitem(cells._TORCH_ORDER, "GRU", [0, 1, 2])
    with pytest.raises(UnsupportedModelError, match="does not give the outputs that onnxruntime"):
        load(proto)


def test_what_onnxruntime_has_no_kernel_for_is_refused(load):
    nodes = [node("Relu", "n", "m"), node("Cast", "m", "k", to=1), node("Add", "x,k", "y")]
    with pytest.raises(UnsupportedModelError, match="its reading cannot be checked"):
        load(model(nodes, n=np.int16([2])))


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_matlabs_graph(load, kind):
    proto = as_matlab_writes(kind)
    network = load(proto)
    assert (network.steps, network.squashing, network.notes) == (None, "softmax", ())
    np.testing.assert_allclose(softmax(network.logits(X)), run(proto, X[:, None])[0], atol=1e-6)


def test_tf2onnxs_loop(load):
    proto = as_tf2onnx_writes()
    network = load(proto)
    for steps in (1, STEPS):
        assert_same(network, run(proto, X[None, :steps]), X[:steps])


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1], "scan_output_axes": [2]},
        {"scan_input_axes": [1], "scan_output_directions": [1]},
    ],
)
def test_scan(load, attributes):
    proto = with_scan(**attributes)
    x = X[None] if "scan_input_axes" in attributes else X[:, None]
    assert_same(load(proto), run(proto, x))


def branch(operator):
    return graph([node(operator, "h", operator)], [], [value(operator)])


CONSTANTS = {
    "v": normal(UNITS),
    "m": normal(STEPS, STEPS),
    "positive": abs(normal(STEPS)),
    "low": np.float32(-0.3),
    "high": np.float32(0.4),
    "zero": [0],
    "one": [1],
    "none": 0,
    "step": 2,
    "three": 3,
    "first": [[0]],
    "back": [-1],
    "far": [-(2**62)],
    "cuts": [1, 3],
    "picks": [[2, -1], [0, 0]],
    "no": False,
}
CASES = {
    "clip": [node("Clip", "h,low,high", "y")],
    "floor": [node("Clip", "h,low", "y")],
    "min and max": [node("Min", "high,h", "a"), node("Max", "a,low", "y")],
    "hard sigmoid": [node("HardSigmoid", "h", "y", alpha=0.7)],
    "leaky": [node("LeakyRelu", "h", "y")],
    "sum": [node("Sum", "h,v,h", "a"), node("Sub", "v,a", "b"), node("Div", "b,v", "y")],
    "square": [node("Mul", "h,h", "y")],
    "from the left": [node("MatMul", "m,h", "y")],
    "vector": [node("MatMul", "h,v", "y")],
    "gemm": [
        node("Squeeze", "h,zero", "a"),
        node("Gemm", "a,m,positive", "y", transA=1, transB=1, alpha=0.3, beta=2.0),
    ],
    "batch norm": [node("BatchNormalization", "h" + ",positive" * 4, "y", epsilon=0.1)],
    "dropout": [node("Dropout", "h,high,no", "y")],
    "mean": [node("ReduceMean", "h", "y", axes=[1], keepdims=0)],
    "total": [node("ReduceSum", "h,back", "y")],
    "pool": [node("Transpose", "h", "a", perm=[0, 2, 1]), node("GlobalAveragePool", "a", "y")],
    "maximum": [node("ReduceMax", "h", "y", axes=[1], keepdims=0)],
    "maximum of all": [node("ReduceMax", "h", "y")],
    "max pool": [node("Transpose", "h", "a", perm=[0, 2, 1]), node("GlobalMaxPool", "a", "y")],
    "whole window": [node("MaxPool", "h", "y,where", kernel_shape=[UNITS])],
    "mean of a window": [node("AveragePool", "h", "y", kernel_shape=[UNITS])],
    "cube": [node("Pow", "h,three", "y")],
    "reversed": [node("Slice", "h,back,far,one,back", "y")],
    "gather": [node("Gather", "h,picks", "y", axis=-2)],
    "split": [node("Split", "h,cuts", "a,b", axis=1), node("Concat", "b,a", "y", axis=1)],
    "sequence": [
        node("SplitToSequence", "h", "parts", axis=1, keepdims=0),
        node("ConcatFromSequence", "parts", "y", axis=2, new_axis=1),
    ],
    "uneven sequence": [
        node("SplitToSequence", "h,three", "parts", axis=-1),
        node("SequenceInsert", "parts,h", "more"),
        node("ConcatFromSequence", "more", "y", axis=2),
    ],
    "scatter": [node("Relu", "h", "a"), node("ScatterND", "h,first,a", "y")],
    "range": [node("Range", "none,three,step", "k"), node("Gather", "h,k", "y", axis=1)],
    "where": [node("Less", "v,low", "mask"), node("Where", "mask,h,v", "y")],
    "if": [node("If", "no", "y", then_branch=branch("Relu"), else_branch=branch("Tanh"))],
}


def after_dense(nodes):
    """The nodes read `h`, which is `[1, steps, units]`."""
    first = node("MatMul", "x,w", "h")
    return model([first, *nodes], (1, STEPS, FEATURES), w=normal(FEATURES, UNITS), **CONSTANTS)


@pytest.mark.parametrize("name", CASES)
def test_operators(load, name):
    proto = after_dense(CASES[name])
    assert_same(load(proto), run(proto, X[None]))


def test_a_spelt_out_silu_keeps_the_digest_that_stored_results_name(load):
    nodes = [node("Sigmoid", "x", "gate"), node("Mul", "x,gate", "y")]
    assert (
        load(model(nodes, (1, STEPS, FEATURES))).unroll(STEPS).digest.startswith("9ef7cfb145c7c1c7")
    )


def test_idle_weights_are_named(load):
    notes = load(after_dense(CASES["clip"])).notes
    assert notes[-1] == "The output does not use these weights: v, m, positive."


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("LogSoftmax", "h", "a"), node("Relu", "a", "y")], "computes with a log-softmax"),
        ([node("Softmax", "h", "y", axis=1)], "not one whole softmax"),
        ([node("Softmax", "h", "y", axis=0)], "softmax over a single number"),
        ([node("Relu", "h", "a"), node("Div", "h,a", "y")], "Div node 'y' .*divisor depends"),
        ([node("Sqrt", "h", "a"), node("Div", "h,a", "y")], "Div node 'y' .*positive eps under it"),
        ([node("DynamicQuantizeLinear", "h", "y,s,z")], "before it was quantised"),
        (
            [node("Exp", "h", "a"), node("ReduceSum", "a,one", "b"), node("Div", "a,b", "y")],
            "exponentials can overflow",
        ),
        ([node("Pow", "h,high", "y")], "neither a square nor a cube"),
        ([node("Exp", "h", "y")], "exponential can only be part of a softmax"),
        ([node("Less", "h,low", "a"), node("Where", "a,h,v", "y")], "Less node 'a'"),
        ([node("Cast", "h", "y", to=TensorProto.INT32)], "rounds a computed tensor"),
        ([node("Relu", "h", "y", domain="mine")], "mine.Relu node 'y' is not supported"),
        ([node("Relu", "v", "y")], "inputs .none."),
    ],
)
def test_what_cannot_be_verified_is_named(load, nodes, message):
    with pytest.raises(UnsupportedModelError, match=message):
        load(after_dense(nodes))
