"""Questions on every kind of program that the forward pass meets, from torch's own modules."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from hybrid_verifier.question.robustness import region_around, robustness

STEPS, FEATURES = 6, 3


class Net(nn.Module):
    def __init__(self, rnn, width, read=lambda y: y[:, -1], between=None):
        super().__init__()
        self.rnn, self.read, self.between = rnn, read, between
        self.hidden, self.out = nn.Linear(width, width), nn.Linear(width, 3)

    def forward(self, x):
        y = self.read(self.rnn(x)[0])
        return self.out(self.between(self.hidden(y)) if self.between else y)


class OwnCell(nn.Module):
    """Gates cut from one activation, a quotient, a square, and a state that no matrix reads."""

    def __init__(self, f):
        super().__init__()
        self.f, self.gates = f, nn.Linear(FEATURES + 4, 8)

    def forward(self, x):
        h = memory = torch.zeros(len(x), 4)
        states = []
        for t in range(x.shape[1]):
            keep, new = self.f(self.gates(torch.cat([x[:, t], h], 1))).chunk(2, 1)
            memory = memory / 3 + new * new
            h = torch.tanh(keep * memory - h)
            states.append(h)
        return torch.stack(states, 1), None


def layer(kind, units=5, **more):
    return kind(FEATURES, units, batch_first=True, **more)


MODULES = {
    "lstm": lambda: Net(layer(nn.LSTM), 5),
    "wide_gru": lambda: Net(layer(nn.GRU, 19), 19),
    "tanh": lambda: Net(layer(nn.RNN), 5),
    "relu": lambda: Net(layer(nn.RNN, nonlinearity="relu"), 5),
    "stacked": lambda: Net(layer(nn.LSTM, num_layers=2), 5),
    "both_ways": lambda: Net(layer(nn.GRU, num_layers=2, bidirectional=True), 10),
    "mean": lambda: Net(layer(nn.GRU), 5, lambda y: y.mean(1), functional.gelu),
    "maximum": lambda: Net(layer(nn.LSTM), 5, lambda y: y.amax(1), functional.elu),
    "own_silu": lambda: Net(OwnCell(functional.silu), 4, between=functional.softplus),
    "own_hard": lambda: Net(OwnCell(functional.hardsigmoid), 4, between=functional.hardtanh),
}


@cache
def network(name):
    torch.manual_seed(len(name))
    module = MODULES[name]()
    for weight in module.parameters():
        weight.data *= 2.5
    return hv.load(module.eval(), example=torch.zeros(1, STEPS, FEATURES))


def question(name, eps, norm="inf", **shape):
    x = np.random.default_rng(0).uniform(-1, 1, (STEPS, FEATURES))
    return robustness(network(name), region_around(x, eps, norm, **shape))
