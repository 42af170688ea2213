"""Files that take their state as an input, or have several outputs."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

import hybrid_verifier as hv
from forwards import CELLS, CLASSES, FEATURES, STEPS, UNITS, Model, head, sequences
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.graph.onnx.reader import read_onnx
from hybrid_verifier.formats.states import recorded
from onnx_graphs import model, node, normal, saved, value, with_scan

pytestmark = pytest.mark.filterwarnings("ignore")

X = sequences()
H, C = torch.randn(2, len(X), 2, UNITS, generator=torch.Generator().manual_seed(2))
"""`[samples, layers, units]`."""


class Several(Model):
    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture
def export(tmp_path):
    def exported(module, *arguments, dynamo=False, **options):
        torch.onnx.export(module, arguments, tmp_path / "model.onnx", dynamo=dynamo, **options)
        return tmp_path / "model.onnx"

    return exported


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().flatten(1), atol=1e-5)


def streaming(kind):
    """Two layers. The memory comes before the sequence, and the final states before the logits."""

    def forward(m, c, x, h):
        states, final = m.rnn(x, (h, c) if kind == "lstm" else h)
        logits = m.out(states[:, -1])
        return (*final, logits.argmax(1), logits) if kind == "lstm" else (logits,)

    return Several(forward, rnn=CELLS[kind](batch_first=True, num_layers=2), out=head())


@pytest.mark.parametrize(
    ("kind", "batch", "options"),
    [
        ("lstm", 1, {}),
        ("lstm", 2, {}),
        ("gru", 1, {"dynamic_axes": {"state": {0: "batch"}, "c": {1: "batch"}}}),
        ("tanh", 1, {"dynamo": True}),
    ],
)
def test_a_state_is_asked_for_and_found_by_its_use(export, kind, batch, options, tmp_path):
    module, zeros = streaming(kind), torch.zeros(2, 2, batch, UNITS)
    path = export(module, zeros[0], X[:batch], zeros[1], input_names=["h", "state", "c"], **options)
    with pytest.raises(ChoiceError, match="add --initial-state zero"):
        read_onnx(path)

    def expected(h, c):
        h, c = (part.expand(len(X), 2, UNITS).transpose(0, 1).contiguous() for part in (h, c))
        return module(c, X, h)[-1]

    assert_close(read_onnx(path, initial_state="zero").logits(X), expected(0 * H, 0 * C))
    for h, c in ((H[0], C[0]), (H, C)):
        np.savez(file := tmp_path / "state.npz", h=h, **{"c": c} if kind == "lstm" else {})
        network = pickle.loads(pickle.dumps(read_onnx(path, initial_state=file)))
        assert_close(network.logits(X), expected(h, c))
    again = read_onnx(path, initial_state=recorded(file, 1))
    assert (network.samples, again.samples) == (len(X), None)
    assert again.unroll(STEPS).digest == network.for_sample(1).unroll(STEPS).digest
    with pytest.raises(InputError, match="initial states for 3 inputs"):
        network.unroll(STEPS)


def test_the_states_of_unrolled_cells_are_taken_layer_by_layer(export):
    def forward(m, x, c2, h2, c1, h1):
        for frame in x.unbind(1):
            h1, c1 = m.first(frame, (h1, c1))
            h2, c2 = m.second(h1, (h2, c2))
        return m.out(h2)

    cells = {"first": nn.LSTMCell(FEATURES, UNITS), "second": nn.LSTMCell(UNITS, UNITS)}
    module, states = Several(forward, **cells, out=head()), (C[:, 1], H[:, 1], C[:, 0], H[:, 0])
    path = export(module, X[:1], *(state[:1] for state in states))
    assert_close(read_onnx(path, initial_state={"h": H, "c": C}).logits(X), module(X, *states))


def test_a_cell_that_makes_one_step_and_returns_its_state(export):
    def forward(m, x, c, h):
        h, c = m.cell(x[:, 0], (h, c))
        return m.out(h), h, c

    module = Several(forward, cell=nn.LSTMCell(FEATURES, UNITS), out=head())
    path = export(module, X[:1, :1], C[:1, 0], H[:1, 0])
    network = read_onnx(path, 0, {"h": H[:, :1], "c": C[:, :1]})
    assert_close(network.logits(X[:, :1]), module(X, C[:, 0], H[:, 0])[0])


def test_the_state_of_a_loop(tmp_path):
    proto = with_scan()
    stored = read_onnx(saved(proto, tmp_path)).logits(X)
    del proto.graph.initializer[0]
    proto.graph.input.append(value("initial", (1, UNITS)))
    network = read_onnx(saved(proto, tmp_path), initial_state={"h": normal(1, UNITS)})
    np.testing.assert_array_equal(network.logits(X), stored)


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x, other: m.rnn(x)[0][:, -1] + other,
        lambda m, x, other: m.rnn(x)[0][:, -1].sigmoid() * other,
        lambda m, x, other: m.rnn(x, m.dense(other)[None])[0][:, -1],
    ],
)
def test_an_input_is_no_state_for_being_called_one(export, use):
    module = Several(use, rnn=CELLS["gru"](batch_first=True), dense=nn.Linear(UNITS, UNITS))
    path = export(module, X[:1], H[:1, 0], input_names=["x", "hidden_state"])
    network = read_onnx(path, initial_state="zero")
    assert (network.states, network.statics) == ((), (("hidden_state", UNITS),))
    assert_close(network.logits(X, static=H[:, 0].numpy()), module(X, H[:, 0]))


def test_a_state_that_does_not_fit(export, tmp_path):
    path = export(streaming("lstm"), C[0, :, None], X[:1], H[0, :, None])
    for state, message in [
        ({"h": H}, r"holds h \[3, 2, 5\]: give h \[2, 5\], c \[2, 5\]"),
        ({"h": H[0, :1], "c": C[0, :1]}, r"holds h \[1, 5\]"),
        ({"h": H, "c": C[:2]}, "differ in length"),
        ({"h": H, "c": C * np.nan}, "finite numbers"),
        (H, "not named arrays"),
        ("none.npz", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            read_onnx(path, initial_state=state)
    stateless = saved(model([node("Relu", "x", "y")]), tmp_path)
    assert read_onnx(stateless, initial_state="zero").samples is None
    with pytest.raises(InputError, match="leave out --initial-state"):
        read_onnx(stateless, initial_state={"h": H})


def policy(act):
    def forward(m, x):
        state = m.rnn(x)[0][:, -1]
        return act(m.out(state)), m.critic(state)

    rnn = CELLS["gru"](batch_first=True)
    return Model(forward, rnn=rnn, out=head(), critic=nn.Linear(UNITS, 1))


@pytest.mark.parametrize("act", [torch.tanh, torch.sigmoid])
def test_one_of_several_outputs_is_asked_for(export, act):
    module = policy(act)
    path = export(module, X[:2], output_names=["action", "value"])
    for wrong in (None, "actor", 2):
        with pytest.raises(ChoiceError, match="--output with one of action, value"):
            read_onnx(path, wrong)
    for choice in ("value", 1, "1"):
        assert_close(read_onnx(path, choice).logits(X), module(X)[1])
    joined = read_onnx(path, "*")
    assert_close(joined.logits(X), torch.cat(module(X), dim=1))
    assert (joined.outputs, joined.squashing) == ((("action", (CLASSES,)), ("value", (1,))), None)


@pytest.mark.parametrize("act", [lambda y: y.argmax(1), lambda y: y.softmax(1)])
def test_an_output_that_cannot_be_read_is_never_passed_over(export, act):
    path = export(module := policy(act), X[:1], output_names=["action", "value"])
    for choice in (None, "*"):
        with pytest.raises(ChoiceError, match="action, value"):
            read_onnx(path, choice)
    assert_close(read_onnx(path, "value").logits(X), module(X)[1])


def test_a_certificate_that_records_no_choice_checks(export):
    """As those of format 1 do not."""
    path = export(streaming("gru"), C[0, :, None], X[:1], H[0, :, None])
    result = hv.verify(read_onnx(path, initial_state="zero"), X[0], eps=1e-4, certify=True)
    assert hv.check(result.certificate, path).verdict == "verified"
