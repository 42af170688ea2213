"""The stated allowances hold for torch, onnxruntime, and sums in any order."""

from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional

from hybrid_verifier.network import activations
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.roundoff import in_arithmetic, rates_of
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.question.question import with_margins

FLOAT32 = Arithmetic.FLOAT32
CASES = [
    (activations.Rectifier(0.01), functional.leaky_relu, "LeakyRelu", {"alpha": 0.01}),
    (activations.HARD_TANH, functional.hardtanh, None, {}),
    (activations.HARD_SIGMOID, functional.hardsigmoid, "HardSigmoid", {"alpha": 1 / 6}),
    (activations.TANH, torch.tanh, "Tanh", {}),
    (activations.SIGMOID, torch.sigmoid, "Sigmoid", {}),
    (activations.SOFTPLUS, functional.softplus, "Softplus", {}),
    (activations.Softplus(0.25), lambda y: functional.softplus(y, beta=0.25), None, {}),
    (activations.ELU, functional.elu, "Elu", {}),
    (activations.GELU, functional.gelu, "Gelu", {}),
    (
        activations.GELU_TANH,
        lambda y: functional.gelu(y, approximate="tanh"),
        "Gelu",
        {"approximate": "tanh"},
    ),
    (activations.SILU, functional.silu, None, {}),
]


def rates_of_first_node(build, signal):
    network = build.finish(signal)
    question = with_margins(network, np.ones((1, signal.width)), np.zeros(1))
    return rates_of(in_arithmetic(question, FLOAT32))[network.inputs]


def on_onnxruntime(operator, attributes, y):
    return run_alone(onnx.helper.make_node(operator, ["x"], ["y"], **attributes), y, {})


def run_alone(node, y, arrays):
    ends = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in "xy"]
    weights = [onnx.numpy_helper.from_array(np.float32(a), name) for name, a in arrays.items()]
    graph = onnx.helper.make_graph([node], "one", ends[:1], ends[1:], weights)
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": y})[0]


@pytest.mark.parametrize(
    ("f", "in_torch", "operator", "attributes"), CASES, ids=[str(case[0]) for case in CASES]
)
def test_frameworks_use_at_most_half_of_an_activations_allowance(f, in_torch, operator, attributes):
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.uniform(-25, 25, 200_000), rng.normal(size=100_000)])
    y = np.concatenate([y, y[:100_000] * 10.0 ** rng.uniform(-12, 6, 100_000)])
    build = Builder(1, 1)
    rates = rates_of_first_node(build, build.apply(f, build.frames[0]))
    allowance = rates.allowance(abs(y), abs(f(y)), FLOAT32.largest)
    runs = [in_torch(torch.tensor(y).float()).numpy()]
    runs += [on_onnxruntime(operator, attributes, y.astype(np.float32))] if operator else []
    for run in runs:
        assert (abs(run - f(y)) <= allowance * (0.75 if f.piecewise_linear else 0.5)).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_sum_stays_within_its_allowance_in_the_worst_orders(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 200))
    w = (rng.normal(size=count) * 10.0 ** rng.uniform(-3, 3, count)).astype(np.float32)
    x = rng.normal(size=count) + seed % 2 * 3 * np.sign(w)
    if seed < 4:  # each addition loses almost half a unit in the last place
        w, x = np.ones(count, np.float32), np.r_[1, np.full(count - 1, 0.999 * 2.0**-24)]
    build = Builder(1, count)
    rates = rates_of_first_node(build, build.dense(w[None].astype(float), build.frames[0]))
    exact = sum(Fraction(float(a)) * Fraction(b) for a, b in zip(w, x, strict=True))
    (allowance,) = rates.allowance(abs(w) @ abs(x)[:, None], np.abs([float(exact)]), np.inf)
    terms = w * x.astype(np.float32)
    orders = [np.sort(terms), np.sort(terms)[::-1], terms[np.argsort(-abs(terms))]]
    misses = [abs(Fraction(float(np.cumsum(order)[-1])) - exact) for order in orders]
    assert max(misses) <= allowance
    if seed < 4:
        assert max(misses) > (count - 1) / (count + 6) * 0.99 * allowance


def test_nothing_is_known_of_a_sum_that_may_overflow():
    build = Builder(1, 2)
    rates = rates_of_first_node(build, build.dense(np.array([[1.0, -1.0]]), build.frames[0]))
    assert rates.allowance(np.array([6e38]), np.zeros(1), FLOAT32.largest) == np.inf


@pytest.mark.parametrize(
    ("cell", "weights", "biases", "f"),
    [
        ("GRU", [0, 0, 1], [-100, 0, 0], activations.TANH),
        ("GRU", [-1, 0, 0], [0, 0, 100], activations.SIGMOID),
        ("LSTM", [0, 0, 0, 1], [100, 100, 0, 0], activations.TANH),
        ("LSTM", [1, 0, 0, 0], [0, 100, 0, 100], activations.SIGMOID),
    ],
)
def test_onnxruntimes_cells_keep_their_own_curves_within_the_allowance(cell, weights, biases, f):
    """The other gates are saturated, so the last state is the curve of the input."""
    y, gates = np.random.default_rng(0).uniform(-25, 25, 100_000), len(weights)
    arrays = {"W": np.reshape(weights, (1, gates, 1)), "R": np.zeros((1, gates, 1))}
    arrays["B"] = [biases + [0] * gates]
    outputs = ["", "y"] if cell == "GRU" else ["", "", "y"]
    node = onnx.helper.make_node(cell, ["x", *arrays], outputs, hidden_size=1)
    run = run_alone(node, y[None, :, None].astype(np.float32), arrays).ravel()
    assert abs(run - f(y)).max() <= 0.75 * f.float_error[0] * FLOAT32.unit
