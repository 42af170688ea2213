"""Tiny modules without a `forward`, to be saved as state dicts or whole."""

import numpy as np
import torch
from torch import nn

X = torch.tensor(np.random.default_rng(0).normal(size=(5, 4, 3)))

CELLS = {
    "relu": lambda **shape: nn.RNN(3, 5, nonlinearity="relu", batch_first=True, **shape),
    "tanh": lambda **shape: nn.RNN(3, 5, bias=False, batch_first=True, **shape),
    "gru": lambda **shape: nn.GRU(3, 5, batch_first=True, **shape),
    "lstm": lambda **shape: nn.LSTM(3, 5, batch_first=True, **shape),
    "projected": lambda **shape: nn.LSTM(3, 7, proj_size=5, batch_first=True, **shape),
}


def model(**members):
    """The modules under these names, in float64, with seeded weights and statistics."""
    whole = nn.ModuleDict(members).double().eval().requires_grad_(False)
    rng = np.random.default_rng(1)
    for name, tensor in whole.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.tensor(rng.uniform(0.5 if "var" in name else -1, 1, tensor.shape)))
    return whole


def plain(cell="gru", **members):
    return model(rnn=CELLS[cell](), **(members or {"out": nn.Linear(5, 2)}))


def last(rnn, x=X):
    return rnn(x)[0][:, -1]


def agrees(network, expected):
    return np.allclose(network.logits(X.numpy()), expected.numpy(), rtol=1e-10, atol=1e-12)
