"""Seeded tiny networks and questions that the tests share."""

import numpy as np

from hybrid_verifier.network.activations import (
    HARD_SIGMOID,
    HARD_TANH,
    RELU,
    SIGMOID,
    TANH,
    Rectifier,
)
from hybrid_verifier.network.cells import GruCell, LstmCell, SimpleCell, Weights
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Recurrent
from hybrid_verifier.options import Readout
from hybrid_verifier.question.robustness import region_around, robustness

ACTIVATIONS = {
    "relu": RELU,
    "leaky": Rectifier(0.125),
    "hard_tanh": HARD_TANH,
    "hard_sigmoid": HARD_SIGMOID,
    "tanh": TANH,
    "sigmoid": SIGMOID,
}
PIECEWISE = ["relu", "leaky", "hard_tanh", "hard_sigmoid"]
SMOOTH = ["tanh", "sigmoid", "lstm", "gru", "gru_reset_before"]
KINDS = PIECEWISE + SMOOTH


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32).astype(np.float64)


def cell(rng, kind, features, units):
    rows = units * {"lstm": 4, "gru": 3, "gru_reset_before": 3}.get(kind, 1)
    biases = normal(rng, rows) / 4, normal(rng, rows) / 4
    weights = Weights(normal(rng, rows, features), normal(rng, rows, units) / 2, *biases)
    if kind == "lstm":
        return LstmCell(weights)
    if kind.startswith("gru"):
        return GruCell(weights, reset_after=kind == "gru")
    return SimpleCell(weights, ACTIVATIONS[kind])


def network(seed, kind="relu", features=2, units=3, classes=3):
    rng = np.random.default_rng(seed)
    recurrent = Recurrent("rnn", cell(rng, kind, features, units), readout=Readout.LAST)
    head = Dense("out", normal(rng, classes, units), normal(rng, classes) / 4)
    return LayeredNetwork(features=features, layers=(recurrent, head))


def question(seed, kind="relu", eps=0.2, norm="inf", steps=3, clip=None, **shape):
    model = network(seed, kind, **shape)
    x = np.random.default_rng([seed, 1]).uniform(-1, 1, (steps, model.features))
    return robustness(model, region_around(x.astype(np.float32), eps, norm, clip=clip))


def relu_network(w, u, b, out, out_bias):
    """One ReLU layer with the given numbers, and a linear head on its last state."""
    w, u, b, out, out_bias = (np.array(a, np.float64) for a in (w, u, b, out, out_bias))
    recurrent = Recurrent("rnn", SimpleCell(Weights(w, u, b, 0 * b), RELU), readout=Readout.LAST)
    return LayeredNetwork(features=w.shape[1], layers=(recurrent, Dense("out", out, out_bias)))


def sample(region, count, seed=0):
    """Points of the region up to rounding, `[count, steps, features]`, half of them on its edge."""
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(count, *region.center.shape)) ** 3
    if region.norm == "inf":
        moves = np.sign(moves)
    moves /= region.norm.of(moves)[..., None]
    moves[::2] *= rng.uniform(size=moves[::2].shape)
    reach = region.eps if np.isfinite(region.eps) else region.ceiling - region.floor
    return np.clip(region.center + moves * reach * region.scale, *region.inner_box)
