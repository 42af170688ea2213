"""TorchScript and `torch.export` files give torch's outputs, and nothing in them is run."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hybrid_verifier as hv
from forwards import FEATURES, UNITS, assert_same_logits, classifier, head, sequences
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import zipped

pytestmark = pytest.mark.filterwarnings("ignore")


class Signals(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Conv1d(FEATURES, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout()
        self.front = nn.Sequential(*layers, nn.MaxPool1d(2, 1))
        self.rnn = nn.GRU(4, 2, batch_first=True, bidirectional=True)
        self.heads = nn.MultiheadAttention(4, 2, batch_first=True)
        self.norm, self.cell, self.out = nn.LayerNorm(4), nn.LSTMCell(4, UNITS), head()
        self.register_buffer("mean", torch.rand(FEATURES))

    def forward(self, x):
        states = self.rnn(self.front((x - self.mean).transpose(1, 2)).permute(0, 2, 1))[0]
        states = self.norm(states + self.heads(states, states, states)[0])
        h, c = self.cell(states.mean(1) / x.size(1) ** 0.5)
        for k in range(2):
            h, c = self.cell(states[:, k], (h, c))
        return self.out(h)


class Texts(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.score = nn.Embedding(9, FEATURES, padding_idx=0), nn.Linear(UNITS, 1)
        self.rnn, self.out = nn.LSTM(FEATURES, UNITS, batch_first=True), head()

    def forward(self, x, lengths):
        packed = pack_padded_sequence(self.embed(x), lengths, True, enforce_sorted=False)
        states = pad_packed_sequence(self.rnn(packed)[0], True, total_length=x.size(1))[0]
        scores = self.score(states).masked_fill((x == 0).unsqueeze(2), float("-inf"))
        return self.out((scores.softmax(1) * states).sum(1))


def save(how, module, inputs, path):
    if how == "export":
        torch.export.save(torch.export.export(module, inputs), path)
    elif how == "script":
        torch.jit.script(module).save(path)
    else:
        torch.jit.trace(module, inputs, check_trace=False).save(path)
    return path


@pytest.mark.parametrize("how", ["script", "trace", "export"])
def test_signals(how, tmp_path):
    module = Signals().eval()
    network = hv.load(save(how, module, (sequences(),), tmp_path / "model.pt2"))
    assert_same_logits(network, module)
    assert any(line.startswith("rnn: GRU") for line in network.describe())
    # An export holds the length as a constant.
    assert network.steps == (4 if how == "export" else None)


@pytest.mark.parametrize("how", ["script", "trace"])
def test_tokens_with_lengths(how, tmp_path):
    module, x, lengths = Texts(), torch.tensor([[3, 1, 8], [2, 5, 0]]), torch.tensor([3, 2])
    network = hv.load(save(how, module, (x, lengths), tmp_path / "model.pt"))
    np.testing.assert_allclose(network.logits(x, lengths), module(x, lengths).detach(), 0, 1e-6)


def test_half_precision_and_certificates(tmp_path):
    module, x = classifier("lstm").bfloat16(), sequences().numpy()
    path = save("trace", module, (sequences().bfloat16(),), tmp_path / "model.pt")
    assert_same_logits(network := hv.load(path), module.float())
    assert "computes in bfloat16" in network.notes[0]
    result = hv.verify(path, x[0], eps=1e-3, certify=True)
    assert result.verdict == hv.check(result.certificate, path).verdict == "verified"


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = head(FEATURES)


class Chooses(Plain):
    """By the language's own values, which no comparison with the interpreter's run would test."""

    def forward(self, x):
        named, numbered, steps = {"none": x[:, 0]}, {1: x[:, 1]}, [x.dim() - 1, 0]
        for k in range(x.size(1)):
            named["step {}".format(k)] = x[:, k]  # noqa: UP032
        steps.sort()
        y = named["step {}".format(x.dim() - 2)] + 2 * x[:, steps[0]]  # noqa: UP032
        y = y + numbered[x.dim() - 2] if x.dim() - 2 in numbered else y
        return self.inner(-y if torch.is_autocast_enabled() else y)


class Rounds(Plain):
    def forward(self, x):
        return self.inner(x[:, -1].to(torch.bfloat16).to(torch.float32))


class ByLength(Plain):
    def forward(self, x):
        return self.inner(x[:, -1] if x.shape[1] > 5 and x.shape[1] != 8 else x[:, 0])


def test_keys_lists_and_modes_of_a_script(tmp_path):
    module = Chooses()
    assert_same_logits(hv.load(save("script", module, (), tmp_path / "model.pt")), module)


@pytest.mark.parametrize("how", ["script", "export"])
def test_a_cast_is_not_left_out(how, tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"rounds a computed tensor to torch\.bfloat16"):
        hv.load(save(how, Rounds(), (sequences(),), tmp_path / "model.pt2"))


def test_an_export_takes_only_the_sizes_that_its_graph_is_right_for(tmp_path):
    module, free = ByLength(), dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    export = torch.export.export(module, (sequences(steps=9),), dynamic_shapes=(free,))
    torch.export.save(export, tmp_path / "model.pt2")
    assert_same_logits(network := hv.load(tmp_path / "model.pt2"), module, steps=11)
    for steps in (5, 8):
        with pytest.raises(UnsupportedModelError, match="was exported"):
            network.unroll(steps)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    path.write_bytes(zipped(members))
    return path


class Touch:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_a_script_that_would_write_a_file_does_not(tmp_path):
    class Writes(nn.Module):
        def __init__(self):
            super().__init__()
            self.marker, self.out = str(tmp_path / "marker"), head(FEATURES)

        def forward(self, x):
            torch.save(x, self.marker)
            return self.out(x[:, -1])

    path = save("script", Writes(), (), tmp_path / "model.pt")
    with pytest.raises(UnsupportedModelError, match="uses the operation save"):
        hv.load(path)
    assert not (tmp_path / "marker").exists()
    torch.jit.load(path)(sequences())
    assert (tmp_path / "marker").exists()


def test_an_exports_pickles_are_not_loaded(tmp_path):
    def with_inputs(name, data):
        return payload if "sample_inputs" in name else data

    def with_weights(name, data):
        if name.endswith("weights_config.json"):
            config = json.loads(data)
            config["config"]["out.bias"]["use_pickle"] = True
            return json.dumps(config).encode()
        return payload if "weight_" in name and len(data) == 4 * 6 else data

    module, payload = classifier("gru"), pickle.dumps(Touch(tmp_path / "marker"))
    path = save("export", module, (sequences(),), tmp_path / "model.pt2")
    assert_same_logits(hv.load(rewritten(path, with_inputs)), module)
    with pytest.raises(UnsupportedModelError, match=r"out\.bias, a pickled object"):
        hv.load(rewritten(path, with_weights))
    assert not (tmp_path / "marker").exists()


def test_an_export_reaches_no_attribute_of_an_operation(tmp_path):
    path = save("export", Rounds(), (sequences(),), tmp_path / "model.pt2")
    rewritten(path, lambda _, data: data.replace(b"aten.select.int", b"aten.select.__repr__"))
    with pytest.raises(UnsupportedModelError, match=r"the operation select\.__repr__"):
        hv.load(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("_9 = torch.zeros([100000, 100000])", "entries in a computed tensor"),
        ("_9 = torch.mul([1], 10000000000)", "entries in a list"),
        ("_9 = torch.max(range(10000000000))", "entries in a list"),
        ("_9 = torch.mul_([1], 2)", "the operation mul_"),
        ("_9 = torch.zeros([1]).__class__", "an attribute of a Tensor"),
        ("import os", "import os"),
        ("_9 = (", "damaged"),
    ],
)
def test_odd_code_is_refused(line, message, tmp_path):
    def change(name, data):
        more = f"    {line}\n    return".encode()
        return data.replace(b"    return", more) if name.endswith(".py") else data

    path = save("trace", classifier("gru"), (sequences(),), tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        hv.load(rewritten(path, change))
