"""Whole models as people build them, exported by torch, against the modules themselves."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hybrid_verifier as hv
from cli.commands import invoke
from forwards import FEATURES, UNITS, Model, head, sequences
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.graph.onnx.reader import read_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 8
X, LENGTHS = sequences(3, STEPS), torch.tensor([5, STEPS, 2])
TOKENS = (torch.arange(3 * STEPS).view(3, -1) % 7 + 1) * (torch.arange(STEPS) < LENGTHS[:, None])


class Several(Model):
    def forward(self, *inputs):
        return self.function(self, *inputs)


def gru(features=FEATURES, **options):
    return nn.GRU(features, UNITS, batch_first=True, **options)


def convolutions():
    def forward(m, x):
        frames = m.front(functional.pad(x.transpose(1, 2), (2, 0))).transpose(1, 2)
        return m.out(m.rnn(frames)[0].amax(1))

    front = nn.Sequential(
        nn.Conv1d(FEATURES, 6, 2, dilation=2, groups=3),
        nn.BatchNorm1d(6),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(6, 4, 3, padding=1, padding_mode="reflect"),
    )
    return Several(forward, front=front, rnn=gru(4), out=head()), X, {}


def attention():
    def forward(m, x):
        h = m.rnn(x)[0]
        h = m.norm(h + m.heads(h, h, h, need_weights=False)[0])
        return m.out((m.score(h.tanh()).softmax(1) * h).sum(1))

    parts = {
        "heads": nn.MultiheadAttention(UNITS, 1, batch_first=True),
        "norm": nn.LayerNorm(UNITS),
    }
    return Several(forward, rnn=gru(), score=nn.Linear(UNITS, 1), out=head(), **parts), X, {}


def masks():
    def forward(m, x, lengths):
        h, live = m.rnn(x)[0], (torch.arange(STEPS) < lengths[:, None])[..., None]
        weights = m.score(h).masked_fill(~live, -math.inf).softmax(1)
        last = h.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, UNITS))[:, 0]
        return m.out((weights * h).sum(1) + (h * live).sum(1) / lengths[:, None] + last)

    module = Several(forward, rnn=gru(), score=nn.Linear(UNITS, 1), out=head())
    return module, X, {"lengths": LENGTHS}


def packed_tokens():
    def forward(m, tokens, lengths):
        packed = pack_padded_sequence(m.table(tokens), lengths, True, enforce_sorted=False)
        h, _ = pad_packed_sequence(m.rnn(packed)[0], True, total_length=STEPS)
        return m.out(h.sum(1) / (tokens != 0).sum(1, keepdim=True))

    parts = {"table": nn.Embedding(9, FEATURES), "out": nn.Linear(2 * UNITS, 3)}
    return Several(forward, rnn=gru(bidirectional=True), **parts), TOKENS, {"lengths": LENGTHS}


def static_features():
    def forward(m, x, static):
        return m.out(m.rnn(x, m.start((static - 3) / 7)[None])[0][:, -1])

    module = Several(forward, rnn=gru(), start=nn.Linear(2, UNITS), out=head())
    return module, X, {"static": X[:, 0, :2] + 3}


def decoder():
    def forward(m, x):
        (_, h), outputs = m.rnn((x - m.mean) / m.scale), [x[:, -1:]]
        for _ in range(STEPS):
            y, h = m.decoder(outputs[-1], h)
            outputs.append(outputs[-1] + m.out(y))
        errors = torch.cat(outputs[1:], 1) - x
        return torch.stack([errors.pow(2).mean((1, 2)), errors.abs().mean((1, 2))], 1)

    module = Several(forward, rnn=gru(), decoder=gru(), out=nn.Linear(UNITS, FEATURES))
    module.mean, module.scale = nn.Parameter(X[0, 0]), nn.Parameter(X[0, 1].exp())
    return module, X, {}


def exported(folder, module, *arguments, dynamo=False):
    torch.onnx.export(module.eval(), arguments, folder / "model.onnx", dynamo=dynamo)
    return folder / "model.onnx"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().flatten(1), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "dynamo"),
    [
        *((make, False) for make in (convolutions, attention, masks, packed_tokens)),
        *((make, False) for make in (static_features, decoder)),
        (masks, True),
    ],
)
def test_logits(make, dynamo, tmp_path):
    module, x, rest = make()
    network = hv.load(exported(tmp_path, module, x, *rest.values(), dynamo=dynamo))
    given = {name: tensor.numpy() for name, tensor in rest.items()}
    assert_close(network.logits(x.numpy(), **given), module(x, *rest.values()))


@pytest.mark.parametrize("make", [convolutions, attention, packed_tokens, static_features])
def test_the_command_line(make, tmp_path):
    module, x, rest = make()
    path, inputs, out = (
        exported(tmp_path, module, x, *rest.values()),
        tmp_path / "x.npz",
        tmp_path / "out",
    )
    np.savez(inputs, x=x[:1], **{name: tensor[:1] for name, tensor in rest.items()})
    (shown,) = invoke("inspect", path, inputs, "--json").lines
    assert_close([shown["logits"]], module(x, *rest.values())[:1])
    ran = invoke("verify", path, inputs, "--eps", 1e-4, "--certify", "--jobs", 1, "--out", out)
    assert ran.status == 0, ran
    (certificate,) = out.glob("certificates/*.hvc")
    assert (ran := invoke("check", certificate, path)).status == 0, ran


def stacked():
    """The states come back in the other order, and the logits have a state's size."""

    def forward(m, x, c, h):
        y, (h, c) = m.rnn(x, (h, c))
        return h, m.out(y[:, -1]), c

    rnn = nn.LSTM(FEATURES, UNITS, 2, batch_first=True)
    return Several(forward, rnn=rnn, out=nn.Linear(UNITS, UNITS)), X[:1, :1], (2, 1, UNITS)


def cell():
    def forward(m, x, c, h):
        h, c = m.rnn(x, (h, c))
        return h, m.out(h), c

    rnn = nn.LSTMCell(FEATURES, UNITS)
    return Several(forward, rnn=rnn, out=nn.Linear(UNITS, UNITS)), X[:1, 0], (1, UNITS)


@pytest.mark.parametrize("make", [stacked, cell])
def test_a_graph_of_one_step_streams(make, tmp_path):
    module, frame, shape = make()
    c, h = torch.randn(2, *shape)
    path, state = (
        exported(tmp_path, module, frame, c, h),
        {"h": h.view(-1, UNITS), "c": c.view(-1, UNITS)},
    )
    expected = []
    for step in X[0]:
        h, y, c = module(step.view(frame.shape), c, h)
        expected.append(y)
    network = read_onnx(path, initial_state=state)
    assert (network.steps, network.per_step) == (None, True)
    assert_close(network.logits(X[:1]), torch.stack(expected, 1))
    assert_close(read_onnx(path, initial_state=state, readout="last").logits(X[:1]), expected[-1])
    program = network.unroll_open(STEPS)
    flat = np.resize(np.append(X[0], network.initial_state), (1, program.steps, FEATURES))
    assert_close(program.run(flat), torch.stack(expected, 1))
    with pytest.raises(InputError, match="--readout steps or last"):
        read_onnx(path, initial_state=state, readout="mean")


def test_states_are_not_paired_by_a_guess(tmp_path):
    def forward(m, x, h):
        mixed = m.frame(x) + m.state(h)
        return mixed.tanh(), mixed.relu()

    module = Several(forward, frame=nn.Linear(FEATURES, UNITS), state=nn.Linear(UNITS, UNITS))
    path = exported(tmp_path, module, X[:1, 0], torch.zeros(1, UNITS))
    network = read_onnx(path, 0, "zero")
    assert network.steps == 1
    assert "does not show which output is the next" in network.notes[-1]
    with pytest.raises(UnsupportedModelError, match="over a whole sequence"):
        read_onnx(path, 0, "zero", "last")
