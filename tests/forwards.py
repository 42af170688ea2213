"""Tiny modules with a `forward` of their own, for the ONNX reader and the module reader."""

import numpy as np
import torch
from torch import nn

STEPS, FEATURES, UNITS, CLASSES = 4, 3, 5, 6

CELLS = {
    "tanh": lambda **options: nn.RNN(FEATURES, UNITS, **options),
    "relu": lambda **options: nn.RNN(FEATURES, UNITS, nonlinearity="relu", **options),
    "lstm": lambda **options: nn.LSTM(FEATURES, UNITS, **options),
    "gru": lambda **options: nn.GRU(FEATURES, UNITS, **options),
}


class Model(nn.Module):
    """`function(self, x)` over the given layers and tensors, with seeded weights."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)
        generator = torch.Generator().manual_seed(0)
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if name.endswith("var") else -0.8, 0.8, generator=generator)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def sequences(samples=3, steps=STEPS):
    return torch.randn(samples, steps, FEATURES, generator=torch.Generator().manual_seed(1))


def classifier(kind, **options):
    """A batch-first layer, and a dense head on `out[:, -1]`."""
    rnn = CELLS[kind](batch_first=True, **options)
    out = nn.Linear((rnn.proj_size or UNITS) * (1 + rnn.bidirectional), CLASSES)
    return Model(lambda m, x: m.out(m.rnn(x)[0][:, -1]), rnn=rnn, out=out)


def head(width=UNITS):
    return nn.Linear(width, CLASSES)


def assert_same_logits(network, function, steps=STEPS):
    x = sequences(steps=steps)
    with torch.no_grad():
        expected = function(x).reshape(len(x), -1)
    np.testing.assert_allclose(network.logits(x), expected, rtol=1e-5, atol=1e-5)


def nonlinear_values(network):
    """How many values the bounds must relax."""
    nodes = network.unroll(STEPS).nodes
    return sum(node.width for node in nodes if not hasattr(node, "terms"))


def _lstm_by_hand(m, x):
    h = c = x.new_zeros(x.size(0), UNITS)
    for t in range(x.size(1)):
        i, f, g, o = (m.w(x[:, t]) + m.u(h)).chunk(4, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
    return m.out(h)


def _gru_by_hand(m, x):
    h = torch.zeros(x.size(0), UNITS)
    for frame in x.unbind(1):
        (xr, xz, xn), (hr, hz, hn) = m.w(frame).split(UNITS, 1), m.u(h).split(UNITS, 1)
        r, z = (xr + hr).sigmoid(), (xz + hz).sigmoid()
        h = (1 - z) * (xn + r * hn).tanh() + z * h
    return m.out(h)


def by_hand(kind):
    function, gates = {"lstm": (_lstm_by_hand, 4), "gru": (_gru_by_hand, 3)}[kind]
    w, u = nn.Linear(FEATURES, gates * UNITS), nn.Linear(UNITS, gates * UNITS)
    return Model(function, w=w, u=u, out=head())


def _dressed(m, x):
    x = m.before((x - m.mean) / (m.spread.abs() + 1)).relu()
    states, _ = m.rnn(x[:, 1:], m.start.expand(-1, x.size(0), -1).contiguous())
    return m.out(torch.cat([states.mean(1), states[:, ::2].sum(1)], dim=1))


def dressed():
    """Normalisation, a stored initial state, slicing, pooling, batch norm and dropout."""
    out = nn.Sequential(
        nn.BatchNorm1d(2 * UNITS), nn.Dropout(), head(2 * UNITS), nn.LeakyReLU(), head(CLASSES)
    )
    return Model(
        _dressed,
        mean=torch.zeros(FEATURES),
        spread=torch.zeros(FEATURES),
        start=torch.zeros(1, 1, UNITS),
        before=nn.Linear(FEATURES, FEATURES),
        rnn=CELLS["gru"](batch_first=True),
        out=out,
    )
