"""Classes that take tokens, lengths and static features, through the commands."""

import runpy

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
from cli.commands import invoke
from forwards import sequences

CLASSES = """
import torch
from torch import nn

class Texts(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.score = nn.Embedding(9, 3, padding_idx=0), nn.Linear(4, 1)
        self.rnn, self.out = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, text, text_lengths):
        print("not among the results")
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(text), text_lengths, True, False)
        states = nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], True, 0, text.size(1))[0]
        scores = self.score(states).masked_fill((text == 0)[..., None], -1e9)
        return self.out((scores.softmax(1) * states).sum(1))

class Patients(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.rnn = nn.Conv1d(3, 4, 3, padding=1), nn.LSTM(4, 4, batch_first=True)
        self.out = nn.Linear(6, 2)

    def forward(self, x, lengths, demographics=None):
        states = self.rnn(self.conv(x.transpose(1, 2)).relu().transpose(1, 2))[0]
        last = states[torch.arange(len(x)), lengths - 1]
        if demographics is None:
            demographics = x.new_zeros(len(x), 2)
        return self.out(torch.cat([last, demographics / 3], 1))
"""
TOKENS = torch.tensor([[3, 5, 0, 0], [1, 2, 8, 4], [7, 7, 6, 0]])
LENGTHS = torch.tensor([2, 4, 3])


@pytest.mark.parametrize("name", ["Texts", "Patients"])
def test_verify_check_and_radius(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(CLASSES)
    torch.manual_seed(0)
    module, arrays = runpy.run_path("net.py")[name]().eval(), {"x": TOKENS, "lengths": LENGTHS}
    if name == "Patients":
        arrays |= {"x": sequences() * (TOKENS > 0)[..., None], "demographics": torch.randn(3, 2)}
    torch.save(module.state_dict(), "model.pt")
    np.savez("x.npz", **arrays, outputs=module(*arrays.values()).detach())

    given = ["model.pt", "x.npz", "--module", f"net.py:{name}", "--json"]
    jobs = ["--jobs", "2" if name == "Texts" else "1"]
    ran = invoke("verify", *given, *jobs, "--eps", 0.001, "--certify", "--out", "proofs")
    assert [result["verdict"] for result in ran.lines] == ["verified"] * 3, ran
    assert (ran := invoke("check", "proofs", "--module", f"net.py:{name}")).status == 0, ran

    found = hv.radius(module, arrays, index=0, timeout=1)
    assert found.lower > 0
