"""State dicts with more than recurrent and dense layers, settled by outputs or by `--order`."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from forwards import FEATURES, UNITS, Model, assert_same_logits, classifier, head, sequences
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.expected import load_with_inputs
from hybrid_verifier.formats.inputs import DataOptions
from hybrid_verifier.formats.reading import Reading

STEPS = 12


def gru(width=FEATURES):
    return nn.GRU(width, UNITS, batch_first=True)


def settled(tmp_path, saved, x, outputs, **more):
    """The reading that the outputs show, and the network that those flags give by themselves."""
    torch.save(saved, path := tmp_path / "model.pt")
    arrays = {"x": x.numpy(), "outputs": outputs.detach().numpy(), **more}
    reading = load_with_inputs(path, arrays, Reading(), DataOptions()).reading
    return reading, hv.load(path, **reading.given())


def convolved(front, **parts):
    def forward(m, x):
        return m.out(m.rnn(front(m, x.transpose(1, 2)).transpose(1, 2))[0][:, -1])

    return Model(forward, **parts, rnn=gru(4), out=head())


def test_outputs_find_a_convolutions_padding_and_pooling(tmp_path):
    module = convolved(
        lambda m, x: functional.max_pool1d(m.conv(x).relu(), 2), conv=nn.Conv1d(3, 4, 3, padding=1)
    )
    x = sequences(steps=STEPS)
    reading, network = settled(tmp_path, module.state_dict(), x, module(x))
    assert reading.order == "conv:padding=1,max_pool:2,rnn,out"
    assert_same_logits(network, module, 9)


def test_a_convolution_is_never_guessed(tmp_path):
    conv = nn.Conv1d(3, 6, 3, 3, 2, 2, groups=3, padding_mode="reflect")
    module = convolved(
        lambda m, x: functional.avg_pool1d(m.mix(m.conv(x).tanh()), 3, 1),
        conv=conv,
        mix=nn.Conv1d(6, 4, 1),
    )
    path = tmp_path / "model.pt"
    torch.save(module.state_dict(), path)
    with pytest.raises(InputError, match="--module"):
        hv.load(path, readout="last")
    with pytest.raises(InputError, match="NAME:padding=P"):
        hv.load(path, readout="last", order="conv,mix,rnn,out")
    order = "conv:padding=2:stride=3:dilation=2:groups=3:padding_mode=reflect,mix:padding=0"
    order, after = f"{order},avg_pool:3:1,rnn,out", "tanh,none,none,none,none"
    network = hv.load(path, readout="last", order=order, head_activation=after)
    assert_same_logits(network, module, STEPS)


@pytest.mark.parametrize("hidden", [False, True])
def test_embedding_layer_norm_and_attention(hidden, tmp_path):
    def forward(m, x):
        states = m.rnn(m.embed(x))[0]
        weights = m.score(m.proj(states).tanh() if hidden else states).softmax(1)
        return m.out(m.norm((weights * states).sum(1)))

    scoring = {"proj": nn.Linear(UNITS, 2)} if hidden else {}
    scoring["score"] = nn.Linear(2 if hidden else UNITS, 1, bias=not hidden)
    parts = {"embed": nn.Embedding(9, FEATURES), "rnn": gru(), **scoring}
    module = Model(forward, **parts, norm=nn.LayerNorm(UNITS), out=head())
    x = torch.tensor([[3, 5, 1, 0], [1, 2, 8, 4], [7, 7, 6, 0]])
    reading, network = settled(tmp_path, module.state_dict(), x, module(x))
    assert reading.order == f"embed,rnn,attention:{'proj:' * hidden}score,norm,out"
    np.testing.assert_allclose(network.logits(x), module(x).detach(), 0, 1e-5)


@pytest.mark.parametrize(
    ("stored", "inside"), [(torch.tensor, True), (np.array, False), (list, False)]
)
def test_a_mean_and_a_scale(stored, inside, tmp_path):
    module, x, mean, std = classifier("gru"), sequences(), [1.0, -2, 0.5], [3.0, 0.5, 7]

    def pipeline(x):
        return module((x - torch.tensor(mean)) / torch.tensor(std))

    scaler = {"x_mean": stored(mean), "x_std": stored(std)}
    saved = (module.state_dict() if inside else {"model": module.state_dict()}) | scaler
    assert_same_logits(settled(tmp_path, saved, x, pipeline(x))[1], pipeline)
    with pytest.raises(ChoiceError, match="--order standardise:x_mean:x_std,"):
        hv.load(tmp_path / "model.pt", readout="last")
    if not inside:
        assert_same_logits(settled(tmp_path, saved, x, module(x))[1], module)


def test_a_softmax_at_each_step_of_padded_inputs(tmp_path):
    module = Model(lambda m, x: m.out(m.rnn(x)[0]).log_softmax(-1), rnn=gru(), out=head())
    x, lengths = sequences(), np.array([2, 4, 3])
    x[torch.arange(4) >= torch.tensor(lengths)[:, None]] = 0
    network = settled(tmp_path, module.state_dict(), x, module(x), lengths=lengths)[1]
    assert (network.squashing, network.softmax_width) == ("log_softmax", 6)


def test_outputs_expose_a_model_that_is_run_on_the_padding(tmp_path):
    module, x, lengths = classifier("gru"), sequences(), np.array([2, 4, 3])
    x[torch.arange(4) >= torch.tensor(lengths)[:, None]] = 0
    with pytest.raises(InputError, match="run on the padding too: leave out `lengths`"):
        settled(tmp_path, module.state_dict(), x, module(x), lengths=lengths)
    with pytest.raises(InputError, match="run on the padding too"):
        hv.verify(module, {"x": x, "lengths": lengths, "outputs": module(x).detach()}, eps=0.1)
