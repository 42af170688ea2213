"""`--expect`, `--module` and the other options of a model reach every command and certificate."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
from cli.commands import DIGITS, invoke, saved, torch_logits

SOURCE = """
from pathlib import Path
from torch import nn

Path("ran").touch()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.fc = nn.RNN(2, 4, nonlinearity="relu", batch_first=True), nn.Linear(4, 1)

    def forward(self, x):
        return self.fc(self.rnn(x)[0].mean(1)).sigmoid()
"""
X = np.random.default_rng(0).normal(size=(6, 3, 2)).astype(np.float32)
EXPECT, MODULE = ("--expect", "own/y.csv"), ("--module", "own/net.py:Net")
FILES = ("own/m.pt", "own/x.npy")


@pytest.fixture
def y(tmp_path, monkeypatch):
    """Saves a user's files in `own`, and returns their model's outputs."""
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    Path("own/net.py").write_text(SOURCE)
    torch.manual_seed(0)
    net = runpy.run_path("own/net.py")["Net"]()
    Path("ran").unlink()
    outputs = net(torch.tensor(X)).detach().numpy()
    torch.save(net.state_dict(), "own/m.pt")
    np.save("own/x.npy", X)
    np.savetxt("own/y.csv", outputs, "%.6f")
    np.savez("own/both.npz", x=X, outputs=outputs)
    return outputs[:, 0]


@pytest.mark.parametrize(
    "words", [(*FILES, *EXPECT), (*FILES, *MODULE), (FILES[0], "own/both.npz")]
)
def test_the_users_own_model_is_read_with_its_final_sigmoid(words, y):
    lines = invoke("inspect", *words, "--json").lines
    assert torch.tensor([line["logits"][0] for line in lines]).sigmoid() == pytest.approx(y)
    ends = ("--output-range", "-inf", np.median(y))
    lines = invoke("verify", *words, "--eps", 0, *ends, "--json", "--jobs", 1).lines
    verified = {line["index"] for line in lines if line["verdict"] == "verified"}
    assert verified == set(np.flatnonzero(y < np.median(y)))


@pytest.mark.usefixtures("y")
def test_every_command_takes_them():
    commands = {
        "radius": ["--tolerance", 0.5, "--clip", -3, 3],
        "bounds": ["--eps", 0.01],
        "sweep": ["--from", 0.001, "--to", 0.001],
        "export": ["--eps", 0.01, "--out", "a.lp"],
    }
    for name, more in commands.items():
        assert invoke(name, *FILES, "--index", 0, *more).status == 2
        assert invoke(name, *FILES, "--index", 0, *more, *EXPECT).status == 0
    rows = "a,m.pt,x.npy,0,inf,0,y.csv,\nb,m.pt,x.npy,0,inf,0,,net.py:Net\nc,m.pt,x.npy,0,inf,0,,"
    Path("own/list.csv").write_text(f"id,model,inputs,index,norm,eps,expect,module\n{rows}")
    lines = invoke("run", "own/list.csv", "--json", "--jobs", 1).lines
    found = {line["id"]: line["verdict"] for line in lines}
    assert found == {"a": "verified", "b": "verified", "c": "error"}


def test_load_takes_the_outputs_too(y):
    for given in ({"example": X, "expect": y}, {"expect": "own/both.npz"}):
        assert torch.tensor(hv.load(FILES[0], **given).logits(X)).sigmoid()[:, 0] == pytest.approx(
            y
        )


def test_no_reading_or_several_are_refused(y):
    with pytest.raises(hv.InputError, match="does not reproduce"):
        hv.verify(*FILES, 0.1, expect=y[::-1])
    with pytest.raises(hv.InputError, match="does not reproduce"):
        hv.verify(*FILES, 0.1, expect=y, readout="last")
    # On frames that never change, a cell without memory gives the same by any readout.
    net = runpy.run_path("own/net.py")["Net"]()
    torch.nn.init.zeros_(net.rnn.weight_hh_l0)
    torch.save(net.state_dict(), "still.pt")
    x = torch.tensor(X[:, :1]).repeat(1, 3, 1)
    with pytest.raises(hv.InputError, match=r"readings .* --readout"):
        hv.verify("still.pt", x, 0.1, expect=net(x))


def test_any_model_is_checked_on_every_input(tmp_path):
    outputs = np.array([torch_logits(x) for x in np.load(DIGITS[1])["x"]], np.float32)
    words = ("verify", *DIGITS, "--index", 0, "--eps", 0, "--expect", tmp_path / "y.npy")
    np.save(tmp_path / "y.npy", outputs)
    assert invoke(*words).status == 0
    outputs[17, 3] += 0.05
    np.save(tmp_path / "y.npy", outputs)
    ran = invoke(*words)
    assert (ran.status, "output 3 of input 17" in ran.err) == (2, True)


@pytest.mark.usefixtures("y")
def test_a_probability_is_not_compared_with_a_logit():
    words = ("verify", *FILES, "--eps", 0, "--readout", "mean", "--activation", "relu")
    assert invoke(*words).status == 0
    for more in (["--output-range", "-inf", 0.3], ["--threshold", 0.7]):
        ran = invoke(*words, *more)
        assert (ran.status, "--final-activation" in ran.err) == (2, True)
        assert invoke(*words, *more, "--final-activation", "sigmoid").status in (0, 3)


def certified(*more):
    invoke("verify", *FILES, "--index", 0, "--eps", 0.001, "--certify", "--out", "out", *more)
    return Path("out", saved(Path("out"))[0]["certificate"])


@pytest.mark.usefixtures("y")
def test_a_certificate_records_the_reading_that_was_found():
    certificate = certified(*EXPECT)
    ran = invoke("check", certificate, FILES[0])
    assert (ran.status, "--readout mean" in ran.words) == (0, True)
    assert invoke("check", certificate, FILES[0], "--expect", "own/both.npz").status == 0


@pytest.mark.usefixtures("y")
def test_check_runs_only_the_code_that_its_user_names():
    certificate = certified(*MODULE)
    Path("ran").unlink()
    ran = invoke("check", certificate, FILES[0])
    assert (ran.status, "--module" in ran.err, Path("ran").exists()) == (2, True, False)
    assert invoke("check", certificate, FILES[0], *MODULE).status == 0


@pytest.mark.filterwarnings("ignore")
def test_each_input_starts_from_its_own_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    gru, h = torch.nn.GRU(2, 3, batch_first=True), torch.randn(1, len(X), 3)
    names = {"input_names": ["x", "h"], "output_names": ["states", "last"]}
    torch.onnx.export(gru, (torch.tensor(X[:1]), h[:, :1]), "m.onnx", dynamo=False, **names)
    last = gru(torch.tensor(X), h)[1][0].detach().numpy()
    np.savez("x.npz", x=X, outputs=last)
    np.savez("h.npz", h=h.numpy().swapaxes(0, 1))
    words = ("verify", "m.onnx", "x.npz", "--eps", 1e-4, "--output", "last", "--jobs", 1)
    assert invoke(*words, "--initial-state", "zero").status == 2
    assert invoke(*words, "--initial-state", "h.npz", "--certify", "--out", "out").status == 0
    Path("h.npz").unlink()
    for line in saved(Path("out")):
        assert line["label"] == last[line["index"]].argmax()
        assert hv.check(Path("out", line["certificate"]), "m.onnx").verdict == "verified"
    # A loaded network's certificate records no flags, and nor did the first release's.
    loaded = hv.load("m.onnx", initial_state="zero")
    result = hv.verify(loaded, X[0], 1e-4, output_range=(-2, 2), certify=True)
    assert "Read as: --initial-state zero" in str(hv.check(result.certificate, "m.onnx"))


def test_a_batch_for_a_module_that_takes_the_steps_first_is_not_guessed():
    class StepsFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = torch.nn.GRU(2, 3)

        def forward(self, x):
            return self.gru(x)[0][-1]

    module, x = StepsFirst(), torch.tensor(X).swapaxes(0, 1)
    with pytest.raises(hv.InputError, match="either order"):
        hv.verify(module, x, 0)
    results = hv.verify(hv.load(module, example=x), X, 0, jobs=1)
    assert [result.label for result in results] == module(x).argmax(1).tolist()
