"""Files as torch's two exporters write them."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import hybrid_verifier as hv
from forwards import (
    CELLS,
    STEPS,
    UNITS,
    Model,
    assert_same_logits,
    by_hand,
    classifier,
    dressed,
    head,
    nonlinear_values,
    sequences,
)
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.graph.onnx import cells
from hybrid_verifier.formats.graph.onnx.reader import read_onnx
from hybrid_verifier.network.ranges import output_range
from hybrid_verifier.question import robustness

pytestmark = pytest.mark.filterwarnings("ignore")
both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])


@pytest.fixture
def exported(tmp_path):
    def load(module, dynamo=False, arguments=None, state=None, **options):
        path = tmp_path / "model.onnx"
        arguments = arguments or (sequences(1),)
        torch.onnx.export(module, arguments, path, dynamo=dynamo, input_names=["x"], **options)
        return read_onnx(path, initial_state=state)

    return load


@both_exporters
@pytest.mark.parametrize("kind", CELLS)
def test_stacked_bidirectional_layers(exported, kind, dynamo):
    module = classifier(kind, num_layers=2, bidirectional=True)
    network = exported(module, dynamo)
    assert_same_logits(network, module)
    assert (network.steps, network.notes) == (STEPS, ())
    assert nonlinear_values(network) == nonlinear_values(hv.load(module, example=sequences()))


@both_exporters
def test_normalisation_pooling_and_a_deep_head(exported, dynamo):
    module = dressed()
    network = exported(nn.Sequential(module, nn.LogSoftmax(1)).eval(), dynamo)
    assert_same_logits(network, module)
    assert network.squashing == "log_softmax"


@pytest.mark.parametrize("kind", CELLS)
def test_a_layer_unrolls_as_its_state_dict_does(exported, kind, tmp_path):
    module = classifier(kind)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    activation = kind if kind in ("relu", "tanh") else None
    saved = hv.load(tmp_path / "model.pt", activation=activation, readout="last")
    ours, theirs = exported(module).unroll(STEPS), saved.unroll(STEPS)
    assert [node.width for node in ours.nodes] == [node.width for node in theirs.nodes]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_an_unrolled_cell_needs_no_more_relaxations_than_the_layer(exported, kind):
    module = by_hand(kind)
    network = exported(module)
    assert_same_logits(network, module)
    assert nonlinear_values(network) == nonlinear_values(exported(classifier(kind)))


@pytest.mark.parametrize("opset", [9, 11, 13, 20])
def test_free_axes_give_any_length(exported, opset):
    module = classifier("lstm")
    network = exported(module, dynamic_axes={"x": {0: "batch", 1: "time"}}, opset_version=opset)
    for steps in (1, 9):
        assert_same_logits(network, module, steps)


@pytest.mark.parametrize("samples", [1, 3, STEPS])
def test_time_major_inputs_and_fixed_batches(exported, samples):
    module = Model(lambda m, x: m.out(m.rnn(x)[1][-1]), rnn=CELLS["gru"](), out=head())
    network = exported(module, arguments=(sequences(samples).transpose(0, 1),))
    assert_same_logits(network, lambda x: module(x.transpose(0, 1)))


def test_a_flat_input_is_cut_into_the_frames_that_the_cell_reads(exported):
    inner = classifier("relu")
    module = nn.Sequential(nn.Unflatten(1, (STEPS, -1)), inner)
    network = exported(module, arguments=(sequences(1).flatten(1),))
    assert_same_logits(network, inner)


def test_double_precision_is_checked_though_onnxruntime_lacks_it(exported, monkeypatch):
    module, arguments = classifier("lstm").double(), (sequences(1).double(),)
    assert_same_logits(exported(module, arguments=arguments), classifier("lstm"))
    monkeypatch.setitem(cells._TORCH_ORDER, "LSTM", [0, 1, 2, 3])
    with pytest.raises(UnsupportedModelError, match="does not give the outputs that onnxruntime"):
        exported(module, arguments=arguments)


def test_bfloat16_weights_keep_their_values(exported):
    network = exported(classifier("gru").bfloat16(), arguments=(sequences(1).bfloat16(),))
    assert_same_logits(network, classifier("gru").bfloat16().float())


def gelu_by_hand(y):
    return 0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.044715 * y**3)))


@pytest.mark.parametrize(
    "options", [{"opset_version": 13}, {"dynamo": True, "opset_version": 18}, {}]
)
def test_smooth_activations_are_read_however_they_are_spelt(exported, options):
    products = [nn.GELU("tanh"), nn.SiLU(), Model(lambda _, y: gelu_by_hand(2 * y + 1))]
    curves = [Model(lambda _, y: nn.functional.gelu(2 * y)), nn.ELU(0.5), nn.Softplus(2)]
    curves.append(Model(lambda _, y: (torch.erf(y * 0.5**0.5) + 1) * y / 2))
    module = nn.Sequential(classifier("gru"), *products, *curves).eval()
    network = exported(module, **options)
    assert_same_logits(network, module)
    found = [str(n.activation) for n in network.unroll(STEPS).nodes if hasattr(n, "activation")]
    assert found[-4:] == ["gelu", "elu(0.5)", "softplus", "gelu"]


def test_a_near_miss_is_not_taken_for_such_a_curve(exported):
    def ending(function):
        return nn.Sequential(classifier("gru"), Model(lambda _, y: function(y))).eval()

    with pytest.raises(UnsupportedModelError, match="Greater node"):
        exported(ending(lambda y: torch.where(y > 10, y, nn.functional.softplus(y))))
    with pytest.raises(UnsupportedModelError, match="Erf node"):
        exported(ending(lambda y: y / 2 * (1 + torch.erf(y / 1.414))))


@pytest.mark.parametrize(
    ("ending", "per_step"),
    [
        (lambda y: y, True),
        (lambda y: y[..., 0].sigmoid(), True),
        (lambda y: y.flatten(1), True),
        (lambda y: y.amax(-1), True),
        (lambda y: y[:, -2:, 0], True),
        (lambda y: y[:, ::2].sum(-1), True),
        (lambda y: y.amax(1), False),
        (lambda y: y.sigmoid().mean(1), False),
        (lambda y: y[:, -1:], False),
    ],
)
def test_an_output_at_each_step_is_recorded(exported, ending, per_step):
    parts = {"rnn": CELLS["gru"](batch_first=True, bidirectional=True), "out": head(2 * UNITS)}
    assert exported(Model(lambda m, x: ending(m.out(m.rnn(x)[0])), **parts)).per_step == per_step


def test_a_decoder_gives_outputs_at_each_step_and_two_directions_do_not(exported):
    def decoded(m, x):
        return m.out(m.decoder(m.rnn(x)[0][:, -1:].repeat(1, 3, 1))[0]).squeeze(-1)

    parts = {"decoder": nn.GRU(UNITS, UNITS, batch_first=True), "out": nn.Linear(UNITS, 1)}
    assert exported(Model(decoded, rnn=CELLS["gru"](batch_first=True), **parts)).per_step
    rnn = CELLS["gru"](batch_first=True, bidirectional=True)
    assert not exported(Model(lambda m, x: m.rnn(x)[0].mean(1), rnn=rnn)).per_step


@pytest.mark.parametrize("pool", [torch.mean, torch.amax])
def test_pooled_sigmoids_are_probabilities(exported, pool):
    parts = {"rnn": CELLS["gru"](batch_first=True), "out": head()}
    network = exported(Model(lambda m, x: pool(m.out(m.rnn(x)[0]).sigmoid(), 1), **parts))
    assert output_range(network.unroll(STEPS)) == (0, 1)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.Linear(3 + UNITS, UNITS), head()

    def forward(self, x):
        h, states = torch.zeros(x.size(0), self.out.in_features), []
        for t in range(x.size(1)):
            h = torch.tanh(self.cell(torch.cat([x[:, t], h], 1)))
            states.append(h)
        return self.out(torch.stack(states).mean(0))


def test_a_scripted_loop(exported):
    module = Scripted()
    network = exported(torch.jit.script(module), dynamic_axes={"x": {1: "time"}})
    assert_same_logits(network, module, 7)


class WithStates(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = classifier("lstm", num_layers=2)

    def forward(self, x, first, second):
        states, final = self.inner.rnn(x, (first, second))
        logits = self.inner.out(states[:, -1])
        return logits.argmax(1), *final, logits


def test_states_as_inputs_and_outputs_in_a_model_too_long_to_bound(exported, monkeypatch):
    lower = replace(robustness.BOUNDED_VALUES, most=1_000_000)
    monkeypatch.setattr(robustness, "BOUNDED_VALUES", lower)
    module, x = WithStates(), sequences(1, 9000)
    states = [torch.zeros(2, 1, UNITS) for _ in range(2)]
    network = exported(
        module, arguments=(x, *states), state=dict.fromkeys("hc", torch.ones(2, UNITS))
    )
    with pytest.raises(UnsupportedModelError, match=r"about 1,\d+,\d+ values.* bounded in memory"):
        hv.verify(network, x, eps=0.01)


def test_unsupported_layers_are_named(exported):
    with pytest.raises(UnsupportedModelError, match="The Celu node '/1/Celu' is not supported"):
        exported(nn.Sequential(classifier("gru"), nn.CELU()))
