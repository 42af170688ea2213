import runpy

import pytest
import torch
from safetensors.torch import save_file

import hybrid_verifier as hv
from forwards import assert_same_logits, sequences
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.models import load

CODE = """
import torch
from torch import nn

print("imported")

class Net(nn.Module):
    def __init__(self, slope=0.1, units=5):
        super().__init__()
        self.lstm, self.act = nn.LSTM(3, units, batch_first=True), nn.LeakyReLU(slope)
        self.norm, self.fc = nn.BatchNorm1d(units), nn.Linear(units, 3)
        self.register_buffer("kept", torch.tensor([2, 0, 1]))

    def forward(self, x):
        return x[:, -1, self.kept] + self.fc(self.norm(self.act(self.lstm(x)[0].mean(1))))

class Flat(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(3, 5), nn.Linear(7 * 5, 2)

    def forward(self, x):
        return self.fc(self.gru(x)[0].transpose(0, 1).flatten(1))

class Drawn(Net):
    def __init__(self):
        super().__init__()
        self.offset, self.hidden = torch.randn(3), (torch.zeros(5), torch.randn(5))
        self.layers, self.fixed = [nn.Linear(3, 3), self.fc], {"scale": torch.ones(3)}
        self.register_buffer("noise", torch.randn(3), persistent=False)

def wide():
    return Net(units=6)

def quits():
    raise SystemExit(0)

def number():
    return 3
"""


@pytest.fixture
def code(tmp_path):
    (tmp_path / "my net.py").write_text(CODE)
    return tmp_path / "my net.py"


def made(code, name, *arguments):
    torch.manual_seed(0)
    return runpy.run_path(str(code))[name](*arguments).eval()


def test_the_class_gives_forward_and_the_file_gives_the_weights(code, tmp_path, capsys):
    module = made(code, "Net")
    wrapped = {f"model.{key}": value for key, value in module.state_dict().items()}
    torch.save({"state_dict": wrapped, "epoch": 3}, tmp_path / "a.ckpt")
    save_file(module.state_dict(), tmp_path / "b.safetensors")
    capsys.readouterr()
    for name in ("a.ckpt", "b.safetensors"):
        assert_same_logits(load(tmp_path / name, module=f"{code}:Net"), module, 9)
    assert not capsys.readouterr().out


def test_a_fixed_length_is_found_without_an_example(code, tmp_path):
    module = made(code, "Flat")
    torch.save(module.state_dict(), tmp_path / "model.pt")
    network = load(tmp_path / "model.pt", module=f"{code}:Flat")
    assert_same_logits(network, lambda x: module(x.transpose(0, 1)), 7)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("", {}, "not FILE.py:NAME"),
        (":Gone", {}, "no attribute 'Gone'"),
        (":quits", {}, "SystemExit"),
        (":number", {}, "gives a int"),
        (":Flat", {}, "lacks gru.weight_ih_l0"),
        (":wide", {}, "size mismatch"),
        (":Drawn", {}, "draws hidden, layers, noise, offset at random"),
        (":Net", {"readout": "last"}, "leave out --readout"),
    ],
)
def test_a_class_that_is_not_the_files_is_refused(name, flags, message, code, tmp_path):
    torch.save(made(code, "Net").state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.pt", module=f"{code}{name}", **flags)


def test_expected_outputs_show_that_the_class_needs_nothing_beside_its_weights(code, tmp_path):
    module, x = made(code, "Net"), sequences()
    torch.save({"model": module.state_dict(), "scaler_mean": torch.ones(3)}, tmp_path / "model.pt")
    said = {"example": x.numpy(), "module": f"{code}:Net"}
    network = hv.load(tmp_path / "model.pt", expect=module(x).detach().numpy(), **said)
    assert_same_logits(network, module)
    with pytest.raises(InputError, match="does not reproduce"):
        hv.load(tmp_path / "model.pt", expect=module(x - 1).detach().numpy(), **said)


def test_what_else_the_file_records_is_not_dropped(code, tmp_path):
    module, path = made(code, "Net", 0.3), tmp_path / "model.pt"
    torch.save({"model": module.state_dict(), "scaler_mean": torch.ones(3)}, path)
    with pytest.raises(InputError, match="holds scaler_mean"):
        load(path, module=f"{code}:Net")
    whole = torch.nn.ModuleDict(module.named_children())
    whole.register_buffer("kept", module.kept)
    torch.save(whole, path)
    with pytest.raises(InputError, match=r"records act.negative_slope = 0.3"):
        load(path, module=f"{code}:Net")
