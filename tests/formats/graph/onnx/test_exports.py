"""Files as torch's two exporters write them."""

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

pytestmark = pytest.mark.filterwarnings("ignore")
both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])


@pytest.fixture
def exported(tmp_path):
    def load(module, dynamo=False, arguments=None, **options):
        path = tmp_path / "model.onnx"
        arguments = arguments or (sequences(1),)
        torch.onnx.export(module, arguments, path, dynamo=dynamo, input_names=["x"], **options)
        return hv.load(path)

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
    saved = hv.load(tmp_path / "model.pt", activation=kind if kind in ("relu", "tanh") else None)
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


def test_double_precision_is_read_though_onnxruntime_lacks_it(exported):
    network = exported(classifier("lstm").double(), arguments=(sequences(1).double(),))
    assert_same_logits(network, classifier("lstm"))
    assert "not checked against onnxruntime" in network.notes[-1]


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


def test_states_as_inputs_and_outputs_in_a_model_too_long_to_bound(exported):
    module, x = WithStates(), sequences(1, 9000)
    states = [torch.zeros(2, 1, UNITS) for _ in range(2)]
    network = exported(module, arguments=(sequences(1), *states))
    assert_same_logits(network, module.inner)
    assert "initial states are taken to be zero" in network.notes[1]
    network = exported(module, arguments=(x, *states))
    with pytest.raises(UnsupportedModelError, match=r"about 1,\d+,\d+ values.* bounded in memory"):
        hv.verify(network, x, eps=0.01)


@pytest.mark.parametrize(
    ("layer", "name"), [(nn.LayerNorm(6), "LayerNormalization"), (nn.ELU(), "Elu")]
)
def test_unsupported_layers_are_named(exported, layer, name):
    with pytest.raises(UnsupportedModelError, match=f"The {name} node '/1/{name}'"):
        exported(nn.Sequential(classifier("gru"), layer))
