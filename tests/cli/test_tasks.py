"""The question follows the model's task, in every command. Torch and Keras are the oracles."""

import json
import os
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from torch import nn

import hybrid_verifier as hv
from cli.commands import invoke, saved

os.environ["KERAS_BACKEND"] = "torch"

import keras
from keras import layers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = np.random.default_rng(0).normal(size=(4, 4, 2)).astype(np.float32)
CLASSES, VALUES = np.array([0, 1, 2, 0]), np.array([0.5, 1.25, 2, 0])
MULTI_HOT = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]])


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def save(*head, loss=None, sequences=False):
    """Saves `m.keras`, and returns the model as a function of arrays."""
    keras.utils.set_random_seed(0)
    rnn = layers.SimpleRNN(3, activation="relu", return_sequences=sequences)
    model = keras.Sequential([keras.Input(X.shape[1:]), rnn, *head])
    if loss:
        model.compile(loss=loss)
    model.save("m.keras")
    return lambda x: model(np.asarray(x, np.float32).reshape(-1, 4, 2)).detach().numpy()


@pytest.mark.parametrize(
    ("units", "activation", "loss", "y", "expected"),
    [
        (3, None, None, None, "classes"),
        (3, "softmax", "binary_crossentropy", np.eye(3)[CLASSES], "classes"),
        (3, "sigmoid", "categorical_crossentropy", None, "classes"),
        (1, "sigmoid", "binary_crossentropy", CLASSES % 2, "classes"),
        (8, None, None, CLASSES, "classes"),
        (3, None, None, MULTI_HOT, "labels"),
        (3, "sigmoid", "binary_crossentropy", MULTI_HOT, "labels"),
        (3, "sigmoid", None, None, "--task"),
        (3, "sigmoid", None, CLASSES, "--task"),
        (3, "hard_sigmoid", None, None, "--task"),
        (3, None, "binary_crossentropy", None, "--task"),
        (3, "softmax", None, MULTI_HOT, "--task"),
        (3, None, "mse", CLASSES, "--task"),
        (8, None, None, None, "autoencoder"),
        (8, None, None, CLASSES % 2, "autoencoder"),
        (3, None, "mse", None, "regressor"),
        (1, "sigmoid", "mae", None, "regressor"),
        (1, None, None, VALUES, "regressor"),
        (1, None, None, np.array([120, 87, 3, 40]), "regressor"),
        (3, None, None, X[:, :3, 0], "regressor"),
        (1, "relu", None, None, "--threshold"),
    ],
)
def test_the_task_is_found_or_asked_for(units, activation, loss, y, expected):
    save(layers.Dense(units, activation), loss=loss)
    np.savez("x.npz", x=X, **{} if y is None else {"y": y})
    ran = invoke("verify", "m.keras", "x.npz", "--eps", 0, "--index", 0, "--json")
    if expected in ("classes", "labels"):
        (line,) = ran.lines
        source = "predicted" if y is None else "given"
        assert (line["question"]["task"], line["label_source"]) == (expected, source)
    else:
        assert (ran.status, expected in ran.err, ran.out) == (2, True, "")


def test_the_maximum_of_several_sigmoids_needs_a_task():
    save(layers.Dense(3, "sigmoid"), layers.GlobalMaxPooling1D(), sequences=True)
    with pytest.raises(hv.InputError, match="--task"):
        hv.verify("m.keras", X[0], 0)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_a_tiny_autoencoder_is_told_from_a_toy_classifier(size):
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(size, size, False)), torch.ones(size, 1)
    x[1] = 2
    module[1].weight.data = torch.eye(size) * 0.9
    with pytest.raises(hv.InputError, match="autoencoder"):
        hv.verify(module, x, 0)
    assert hv.verify(module, x, 0, label=1).verdict == "verified"
    module[1].weight.data *= 5
    assert hv.verify(module, x, 0).label == 1


def test_a_model_of_tokens_is_no_autoencoder_of_their_embeddings():
    module, x = nn.Sequential(nn.Embedding(5, 3), nn.Flatten(), nn.Linear(3, 3)), torch.tensor([2])
    assert hv.verify(module, x, 0).label == module(x[None]).argmax()


@pytest.mark.parametrize("certify", [False, True])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.7, 1 - 1e-9])
def test_no_threshold_is_rounded_towards_a_proof(threshold, certify):
    """The region ends at the float64 just short of the threshold's logit, or just past it."""
    with mpmath.workprec(200):
        logit = mpmath.log(threshold / (1 - mpmath.mpf(threshold)))
        past = float(logit) if float(logit) < logit else np.nextafter(float(logit), -np.inf)
    module = nn.Sequential(nn.Flatten(), nn.Linear(1, 1, False), nn.Sigmoid())
    nn.init.ones_(module[1].weight)
    asked = {"threshold": threshold, "label": 1, "certify": certify, "timeout": 2, "jobs": 1}
    x = np.array([[past + 1]])
    assert hv.verify(module, x, 2, clip=(past, np.inf), **asked).verdict == "falsified"
    short = hv.verify(module, x, 2, clip=(np.nextafter(past, np.inf), np.inf), **asked)
    assert short.verdict != "falsified"


@pytest.mark.parametrize("threshold", [None, "0.45", "0.3,0.5,0.7"])
def test_each_label_stays_on_its_side(threshold):
    model = save(layers.Dense(3, "sigmoid"))
    cut = np.array((threshold or "0.5").split(","), float)
    words = ["m.keras", "x.npy", "--task", "labels", *["--threshold", threshold] * bool(threshold)]
    invoke("verify", *words, "--eps", "0.0001,3", "--certify", "--out", "out", "--jobs", 1)
    lines = saved(Path("out"))
    assert {line["verdict"] for line in lines} == {"verified", "falsified"}
    for line in lines:
        sides = model(X[line["index"]])[0] > cut
        assert line["question"]["labels"] == sides.tolist()
        checked = hv.check(Path("out", line["certificate"]), "m.keras")
        assert checked.verdict == line["verdict"]
        if line["counterexample"]:
            outputs = model(np.load(Path("out", line["counterexample"])))[0]
            assert np.where(sides, outputs - cut, cut - outputs).min() < 1e-6
    shown = invoke("inspect", *words, "--json").lines
    assert [line["prediction"] for line in shown] == (model(X) > cut).tolist()
    assert invoke("report", "out").status == 0


def test_a_wrong_label_of_one_output_is_its_own_counterexample():
    truth = save(layers.Dense(3, "sigmoid"))(X[0])[0] > 0.5
    wrong = truth ^ [False, True, False]
    asked = {"model": "m.keras", "x": X[0], "eps": 0, "task": "labels"}
    assert hv.verify(**asked, label=truth).verdict == "verified"
    assert hv.verify(**asked, label=wrong, target=2).verdict == "verified"
    result = hv.verify(**asked, labels=wrong[None])
    assert (result.verdict, result.change.rival[:8]) == ("falsified", "output 1")
    header, row = "id,model,inputs,index,norm,eps,task,threshold,label", "m.keras,x.npy,0,inf,0"
    cells = [" ".join(map(str, sides * 1)) for sides in (truth, wrong)]
    Path("l.csv").write_text("\n".join([header, *(f"{c},{row},Labels,0.5,{c}" for c in cells)]))
    found = {line["id"]: line["verdict"] for line in invoke("run", "l.csv", "--json").lines}
    assert found == dict(zip(cells, ["verified", "falsified"], strict=True))


class Probability(nn.Module):
    """A function of the inputs' sum alone, which is 0 at the threshold 0.5."""

    def __init__(self, ending):
        super().__init__()
        self.rnn, self.ending = nn.RNN(1, 1, bias=False, batch_first=True), ending
        nn.init.ones_(self.rnn.weight_ih_l0)
        nn.init.zeros_(self.rnn.weight_hh_l0)

    def forward(self, x):
        return self.ending(self.rnn(x)[0])


@pytest.mark.parametrize(
    "ending",
    [
        lambda y: nn.functional.hardsigmoid(y[:, -1]),
        lambda y: y.sigmoid().mean(1),
        lambda y: y[:, -1].sigmoid(),
    ],
)
def test_one_probability_is_compared_with_its_threshold(ending):
    module, x = Probability(ending).eval(), torch.full((3, 1), 0.25)
    found = hv.radius(module, x)
    assert found.label == 1
    assert 0.245 < found.lower <= 0.25 <= found.upper < 0.255
    threshold = module(x[None] - 0.125).item()
    found = hv.radius(module, x, threshold=threshold, certify=True)
    assert 0.12 < found.lower < 0.1251
    assert 0.1249 < found.upper < 0.13
    assert found.claim == f"the output stays above {threshold:.10g}, which is class 1"
    assert hv.check(found.certificate, module).verdict == "verified"
    assert hv.verify(module, x, 0.01, threshold=0.9).label == 0


@pytest.mark.parametrize("more", [[], ["--task", "classes"], ["--task", "labels"]])
def test_outputs_at_each_step_have_a_label_each(more):
    y = save(layers.Dense(3), sequences=True)(X)
    labels = (y > 0 if "labels" in more else y.argmax(-1)).astype(int).tolist()
    lines = invoke("inspect", "m.keras", "x.npy", "--json", *more).lines
    assert np.array([line["logits"] for line in lines]) == pytest.approx(y, abs=1e-5)
    assert [line["prediction"] for line in lines] == labels
    ran = invoke("verify", "m.keras", "x.npy", "--eps", 9, "--at", "1-2", "--json", *more)
    assert ran.status == 3
    assert [line["question"]["step_labels"] for line in ran.lines] == [own[1:3] for own in labels]


def test_a_regressor_is_asked_about_its_values_in_every_command():
    (y,) = save(layers.Dense(2), loss="mse")(X[0])
    files, ends = ("m.keras", "x.npy", "--index", 0), ("--output-range", y.min() - 1, y.max() + 1)
    commands = {
        "verify": ["--eps", 0.001],
        "radius": ["--tolerance", 0.2],
        "sweep": ["--from", 0.001, "--to", 0.001],
        "export": ["--eps", 0.001, "--out", "a.lp"],
    }
    for name, more in commands.items():
        assert invoke(name, *files, *more).status == 2
        ran = invoke(name, *files, *more, *ends)
        assert (ran.status, "every output stays above" in ran.words) == (0, True)
    (bare,) = invoke("bounds", *files, "--eps", 0, "--json").lines
    assert (bare["label"], bare["claim"], bare["margin_lower"]) == (None, None, None)
    assert bare["logits_lower"] == pytest.approx(y, abs=1e-5)
    assert "label" not in invoke("bounds", *files, "--eps", 0).out
    assert "margin ≥ 0.99" in invoke("bounds", *files, "--eps", 1e-5, *ends).out
    assert invoke("verify", *files, "--eps", 0, "--task", "classes").status == 0


def test_another_threshold_or_task_is_another_stored_question():
    save(layers.Dense(3, "sigmoid"))
    ways = [{"task": "classes"}, {"task": "labels"}, {"threshold": 0.4}, {"threshold": 0.6}]
    lines = [json.loads(hv.verify("m.keras", X[0], 0, **way).to_json()) for way in ways]
    assert len({line["fingerprint"] for line in lines}) == len(ways)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"threshold": 50}, "between 0 and 1"),
        ({"threshold": [0.5, 0.5]}, "2 thresholds for 3"),
        ({"threshold": np.nan}, "NaN"),
        ({"threshold": 0.5, "task": "classes"}, "needs no threshold"),
        ({"threshold": 0.5, "output_range": (0, 1)}, "leave out"),
        ({"task": "labels", "label": 2}, "a 0 or a 1"),
        ({"task": "values"}, "--output-range"),
        ({"task": "tagging"}, "unknown"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(given, cause):
    save(layers.Dense(3, "sigmoid"))
    with pytest.raises(hv.InputError, match=cause):
        hv.verify("m.keras", X[0], 0.1, **given)
