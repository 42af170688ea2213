"""Models with each kind of layer, through bounds, searches and certificates."""

from functools import cache

import numpy as np
import pytest

import hybrid_verifier as hv
import tiny
from forward.test_soundness import extremes, holds
from hybrid_verifier.bounding import costs, forward_plan
from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHT
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import RELU, TANH
from hybrid_verifier.network.attention import attend, dot, softmax
from hybrid_verifier.network.layers import Activate, Dense, LayeredNetwork, Recurrent
from hybrid_verifier.network.norms import LayerNorm, UnitNorm
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.sliding import AveragePooling, Convolution, MaxPooling
from hybrid_verifier.network.windows import Window
from hybrid_verifier.options import Method, Readout
from hybrid_verifier.question.robustness import region_around, robustness
from proof.test_forward import assert_true_and_as_tight_as_the_search

X = np.random.default_rng(0).uniform(-1, 1, (6, 2)).astype(np.float32)


class Own:
    name = "own"

    def __init__(self, function):
        self.function = function

    def __call__(self, build, sequence):
        return [self.function(build, sequence)]


class Thrice:
    name = "again"

    def __call__(self, build, sequence):
        return [build.selection(sequence[0])] * 3


def by_last_state(build, states):
    return attend(build, [dot(build, states[-1], state, 2) for state in states], states)


def by_weights(build, states):
    weights = softmax(build, [state[:1] for state in states])
    pairs = zip(weights, states, strict=True)
    return Signal.total([build.multiply(build.spread(w, 4), state) for w, state in pairs])


@cache
def network(name):
    rng = np.random.default_rng(1)

    def drawn(*shape):
        return tiny.normal(rng, *shape)

    def rnn(kind, features=2, readout=None):
        return Recurrent(kind, tiny.cell(rng, kind, features, 4), readout=readout)

    def in_a_cell(build, frames):
        state = Signal(4)
        for frame in frames:
            total = build.dense(weight, Signal.join([frame, state]))
            state = build.apply(TANH, norm.of(build, total))
        return state

    weight, norm = drawn(4, 6) / 2, LayerNorm("norm", drawn(4), drawn(4) / 8, 1e-5)
    same, pairs, relu = Window(3, padding="same"), Window(2, 2), Activate("relu", RELU)
    layers = {
        "conv1d": [
            *(Convolution("conv", drawn(2, 2, 3), drawn(2), (same,)), relu),
            *(MaxPooling("pool", (pairs,)), rnn("relu", readout=Readout.LAST)),
        ],
        "conv2d": [
            *(Convolution("conv", drawn(2, 1, 3, 3), drawn(2), (same, same)), relu),
            *(AveragePooling("pool", (pairs, pairs), 2), rnn("lstm", readout=Readout.LAST)),
        ],
        "attention": [rnn("gru"), Own(by_last_state)],
        "softmax": [rnn("tanh"), Own(by_weights)],
        "norms": [rnn("tanh"), norm, rnn("tanh", 4, Readout.MEAN), UnitNorm("unit", 1e-24)],
        "norm in a cell": [Own(in_a_cell)],
        "decoder": [rnn("gru", readout=Readout.LAST), Thrice(), rnn("gru", 4, "mean")],
    }[name]
    return LayeredNetwork(features=2, layers=(*layers, Dense("out", drawn(3, 4), drawn(3))))


NAMES = ["conv1d", "conv2d", "attention", "softmax", "norms", "norm in a cell", "decoder"]


@pytest.mark.parametrize("method", [Method.INTERVAL, Method.FORWARD, Method.OPTIMISED])
@pytest.mark.parametrize("name", NAMES)
def test_sampled_and_attacked_points_stay_inside_every_bound(name, method):
    for eps in (2, 0.03, 1e-4):
        asked = robustness(network(name), region_around(X, eps))
        (box,), values, margins = enclose([asked], method), extremes(asked), asked.program.outputs
        assert holds(box, values)
    if method != Method.INTERVAL:
        assert ((box.upper - box.lower)[margins] <= 1.1 * np.ptp(values[:, margins], axis=0)).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_checker_follows_a_forward_pass(name):
    asked = robustness(network(name), region_around(X, 0.003))
    assert_true_and_as_tight_as_the_search(asked, QUICK if name == "conv1d" else TIGHT)


@pytest.mark.parametrize("name", NAMES)
def test_verdicts_come_with_certificates_and_counterexamples(name, tmp_path):
    held = hv.verify(network(name), X, eps=0.003, certify=True, out=tmp_path)
    assert (held.verdict, held.arithmetic) == ("verified", "float32")
    assert hv.check(held.certificate, network(name))
    broken = hv.verify(network(name), X, eps=5, timeout=10)
    assert broken.verdict == "falsified"
    assert network(name).logits(broken.counterexample).argmax() != network(name).logits(X).argmax()


def test_a_long_tail_is_bounded_by_intervals_and_a_sweep(monkeypatch):
    def each_by_all(build, states):
        return build.mean([by_last_state(build, states[k:] + states[:k]) for k in range(len(X))])

    monkeypatch.setattr(forward_plan, "_LONG_TAIL", 100)
    monkeypatch.setattr(costs, "_A_TAIL_NODE", 1.0)
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # and CROWN never fits
    first, _, last = network("attention").layers
    model = LayeredNetwork(features=2, layers=(first, Own(each_by_all), last))
    asked = robustness(model, region_around(X, 0.02))
    (box,) = enclose([asked], Method.FORWARD, deadline=Deadline.after(100))
    assert holds(box, extremes(asked))
    assert np.isfinite(box.lower).all()
    held = hv.verify(model, X, eps=0.002, certify=True, timeout=100)
    checked = hv.check(held.certificate, model)
    assert checked.verdict == "verified"
    (step,) = checked.certificate.forward
    assert len({k for _, nodes, _ in step.plan for k in nodes}) < len(asked.program.nodes) / 3


def test_a_solver_decides_convolutions_and_max_pooling():
    """The radius is between 0.36 and 0.49, and bounds alone reach neither."""
    alone = {"mode": "solver", "attack": False, "trust_solver": True}
    for eps, verdict in [(0.36, "verified"), (0.5, "falsified")]:
        result = hv.verify(network("conv1d"), X, eps=eps, **alone)
        assert (result.verdict, result.stage) == (verdict, "milp")
