"""`harden` writes each format back so that its own framework runs what was trained."""

import gzip
import os
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import hybrid_verifier as hv
from cli.commands import invoke
from hybrid_verifier.cli.display import hardening as display
from hybrid_verifier.hardening import checks, training
from hybrid_verifier.hardening.judging import Accuracy, held_back
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.runs.asking.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(10, 4, 3)).astype(np.float32)
Y = (X[:, -1, 0] > 0).astype(int)
CLASS = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.norm = nn.GRU(3, 5, batch_first=True), nn.BatchNorm1d(5)
        self.out = nn.Linear(5, 2)

    def forward(self, x):
        return self.out(self.norm(self.rnn(x)[0][:, -1]))
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "_UPDATES", 3)
    monkeypatch.setattr(training, "_ROUNDS", 2)
    monkeypatch.setattr(checks, "_BOUNDED", 1)
    torch.manual_seed(0)
    Path("net.py").write_text(CLASS)
    exec(CLASS, names := {})
    made = names["Net"]().eval()
    torch.save(made.state_dict(), "net.pt")
    np.savez("data.npz", x=X, y=Y)
    return made


def harden(model, out, *more, data="data.npz"):
    return invoke("harden", model, data, "--eps", 0.05, "--out", out, "--jobs", 1, *more)


def rewritten(model, out, **reading):
    """Saves other weights in `out`, and gives the logits that training sees for them."""
    trainee = Trainee(Subject.of(model, "data.npz", **reading), 0.1, Path(f"scratch_{out}"))
    used = torch.tensor(trainee.batches.model.marks.used)
    flat = trainee.start + 0.1 * torch.randn_like(trainee.start) * used
    Path(out).write_bytes(trainee.dump(flat.numpy()))
    (batch,) = trainee.batches.of([*range(len(X))], flat)
    logits = batch.outputs(batch.changes.clean).numpy()
    assert abs(logits - trainee.subject.network.logits(X)).max() > 0.01
    return pytest.approx(logits, abs=1e-4)


@pytest.mark.parametrize("how", ["plain", "legacy", "half", "checkpoint", "class", "safetensors"])
def test_torch_files_load_into_the_class(module, how):
    state = module.state_dict()
    state = {k: v.half() if how == "half" and v.ndim else v for k, v in state.items()}
    content = {"model": state, "epoch": 3} if how == "checkpoint" else state
    torch.save(content, "net.pt", _use_new_zipfile_serialization=how != "legacy")
    out = "new.safetensors" if how == "safetensors" else "new.pt"
    reading = {"readout": "last", "head_activation": "none", "norm_eps": 1e-5}
    logits = rewritten("net.pt", out, **{"module": "net.py:Net"} if how == "class" else reading)
    found = load_file(out) if how == "safetensors" else torch.load(out)
    module.load_state_dict(found["model"] if how == "checkpoint" else found)
    assert module(torch.tensor(X)).detach().numpy() == logits
    assert not module.norm.running_mean.any()
    if how == "safetensors":
        assert hv.load(out).logits(X) == logits
        assert not hv.load(out).ending_known
        logits = rewritten(out, "back.pt")
        module.load_state_dict(torch.load("back.pt"))
        assert module(torch.tensor(X)).detach().numpy() == logits


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_runs_its_file(module, suffix):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    keras.utils.set_random_seed(0)
    cells = [keras.layers.GRU(4, return_sequences=True), keras.layers.LSTM(3)]
    keras.Sequential([keras.Input((4, 3)), *cells, keras.layers.Dense(2)]).save(f"net{suffix}")
    logits = rewritten(f"net{suffix}", f"new{suffix}")
    assert keras.saving.load_model(f"new{suffix}")(X).detach().numpy() == logits


class Layered(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.rnn = nn.Conv1d(3, 4, 2), nn.GRU(4, 5, batch_first=True)
        self.norm, self.score, self.out = nn.LayerNorm(5), nn.Linear(5, 1), nn.Linear(5, 2)
        self.register_buffer("mask", torch.tensor([-torch.inf, 0, 0, 0, 0, 0])[:, None])
        nn.init.normal_(self.norm.weight)

    def forward(self, x):
        longer = nn.functional.interpolate(self.conv(x.transpose(1, 2)).relu(), scale_factor=2.0)
        h = self.norm(self.rnn(longer.transpose(1, 2))[0])
        return self.out(((self.score(h) + self.mask).softmax(1) * h).sum(1))


@pytest.mark.parametrize("layered", [False, True])
def test_onnxruntime_runs_its_file(module, layered):
    module = Layered().eval() if layered else module
    torch.onnx.export(module, (torch.tensor(X[:1]),), "net.onnx", dynamo=False, input_names=["x"])
    logits = rewritten("net.onnx", "new.onnx.gz")
    session = onnxruntime.InferenceSession(gzip.decompress(Path("new.onnx.gz").read_bytes()))
    assert np.concatenate([session.run(None, {"x": x[None]})[0] for x in X]) == logits


def test_the_table_is_the_verifiers(module):
    lengths = np.array([3, 4] * 5)
    np.savez("ragged.npz", x=X * (np.arange(4) < lengths[:, None])[..., None], y=Y, lengths=lengths)
    asked = ["--module", "net.py:Net", "--norm", 2, "--frames", "1-2", "--json"]
    (line,) = harden(
        "net.pt", "new.pt", *asked, "--validation", "data.npz", data="ragged.npz"
    ).lines
    for when, file in (("before", "net.pt"), ("after", "new.pt")):
        module.load_state_dict(torch.load(file))
        verdicts = [
            r["verdict"]
            for r in invoke("verify", file, "data.npz", "--eps", 0.05, "--jobs", 1, *asked).lines
        ]
        assert line[when] == {
            "clean": np.mean(module(torch.tensor(X)).argmax(1).numpy() == Y),
            "attacked": pytest.approx(1 - verdicts.count("falsified") / len(X)),
            "proved": verdicts.count("verified") / len(X),
        }


def test_it_says_when_the_model_got_worse(module, monkeypatch):
    tables = iter([Accuracy(1, 0.5, 0), Accuracy(0.5, 0.5, 0.5)])
    monkeypatch.setattr(display, "accuracy", lambda *_: next(tables))
    ran = harden("net.pt", "new.pt", "--module", "net.py:Net")
    assert "Training on 8 inputs" in ran.err
    assert "2 held-back inputs" in ran.out
    assert "made the model worse in clean accuracy." in ran.out


def test_a_forecaster_is_judged_by_its_targets_too(module):
    targets = module(torch.tensor(X)).detach().numpy() + 0.5
    np.savez("values.npz", x=X, y=targets)
    asked = "--module", "net.py:Net", "--max-change", 0.01, "--validation", "values.npz", "--json"
    (line,) = harden("net.pt", "new.pt", *asked, "--fault", "offset", data="values.npz").lines
    module.load_state_dict(torch.load("new.pt"))
    errors = module(torch.tensor(X)).detach().numpy() - targets
    assert line["before"]["deviation"] == pytest.approx(0.5)
    assert line["after"]["deviation"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_held_back_windows_share_no_row_with_the_others(module):
    rows = [f"{k},{k},{k},{k // 50}" for k in range(100)]
    Path("long.csv").write_text("\n".join(["a,b,c,label", *rows]))
    subject = Subject.of("net.pt", "long.csv", module="net.py:Net", window=4, stride=1)
    training_part, held = held_back(subject, 10, 0)
    seen = [
        {*np.ravel([subject.inputs[k] for k in part.indices])} for part in (training_part, held)
    ]
    assert not seen[0] & seen[1]
    assert len(training_part.indices) > 60
    assert np.bincount(subject.labels[held.indices]).tolist() == [5, 5]


def test_a_text_model_is_hardened_against_synonyms(module):
    text = CLASS.replace("self.rnn(x)", "self.rnn(self.words(x))")
    Path("text.py").write_text(
        text.replace("self.out =", "self.words = nn.Embedding(9, 3); self.out =")
    )
    torch.save(old := module.state_dict() | {"words.weight": torch.randn(9, 3)}, "text.pt")
    np.savez("tokens.npz", x=np.random.default_rng(0).integers(8, size=(10, 4)), y=Y)
    Path("synonyms.json").write_text('{"1": [2], "3": [4, 5]}')
    asked = "harden", "text.pt", "tokens.npz", "--module", "text.py:Net", "--jobs", 1, "--out"
    for out, *more in (("a.pt", "--synonyms", "synonyms.json"), ("b.pt", "--eps", 0.01)):
        assert (ran := invoke(*asked, out, *more)).status == 0, ran.err
    moved = [
        (torch.load(f)["words.weight"] != old["words.weight"]).any(1) for f in ("a.pt", "b.pt")
    ]
    assert moved[0].tolist() == [True] * 8 + [False]
    assert not moved[1].any()


def test_torchscript_is_refused(module):
    torch.jit.trace(module, torch.tensor(X)).save("traced.pt")
    assert "cannot be written back" in harden("traced.pt", "new.pt").err


@pytest.mark.parametrize("rounds", [0, 1])
def test_ctrl_c_leaves_the_best_weights(module, monkeypatch, rounds):
    judged = []

    def standing(_, weights, __):
        judged.append(weights.clone())
        if len(judged) > rounds:
            signal.raise_signal(signal.SIGINT)
        return checks.Standing(1, 1, 0.5, 0)

    monkeypatch.setattr(checks.Checks, "standing", standing)
    with pytest.raises(KeyboardInterrupt):
        harden("net.pt", "new.pt", "--module", "net.py:Net")
    bias = torch.load("new.pt")["out.bias"]
    assert not bias.equal(module.out.bias)
    assert [bool(torch.isin(bias, each).all()) for each in judged] == [True] + [False] * rounds


def test_a_forward_gets_its_optional_lengths_and_static_features(module):
    text = CLASS.replace("self, x)", "self, x, static, lengths=None)").replace(
        "return self.out(self.norm(self.rnn(x)[0][:, -1]))",
        "h = self.rnn(x)[0].sum(1)\n"
        "        return self.out(h if lengths is None else h / lengths[:, None]) + static",
    )
    Path("more.py").write_text(text)
    exec(text, names := {})
    (module := names["Net"]().eval()).load_state_dict(torch.load("net.pt"))
    lengths, static = torch.tensor([3, 4] * 5), torch.tensor(X[:, 0, :2])
    x = torch.tensor(X) * (torch.arange(4) < lengths[:, None])[..., None]
    torch.testing.assert_close(
        hv.robust_loss(module, x, Y, 0, lengths=lengths, static=static),
        nn.functional.cross_entropy(module(x, static, lengths), torch.tensor(Y)),
    )
    np.savez("more.npz", x=x, y=Y, lengths=lengths, static=static)
    assert (
        ran := harden("net.pt", "new.pt", "--module", "more.py:Net", data="more.npz")
    ).status == 0, ran.err
    assert not torch.load("new.pt")["out.bias"].equal(module.out.bias)


@pytest.mark.parametrize(
    ("out", "more", "message"),
    [
        ("net.pt", [], "files that are read"),
        ("link.pt", [], "files that are read"),
        ("data.npz", [], "files that are read"),
        ("new.onnx", [], "end --out with"),
        ("net.py/new.pt", [], "Cannot write"),
        ("new.pt", ["--label-column", "none"], "no labels"),
        ("new.pt", ["--index", "0-2"], "too few"),
        ("new.pt", ["--target", 1], "all rivals"),
        ("new.pt", ["--eps", 0.2], "one radius"),
    ],
)
def test_refusals_change_no_file(module, out, more, message):
    Path("link.pt").hardlink_to("net.pt")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    ran = harden("net.pt", out, "--module", "net.py:Net", *more)
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
