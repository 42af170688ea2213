"""`verify MODEL counterexamples.npz --eps 0` fails just while the model breaks the property."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import hybrid_verifier as hv
from cli.commands import invoke


def ask(*words):
    return invoke(*words, "--activation", "relu", "--readout", "last")


def save_model(path, biases):
    """On one step of a positive input `x`, output `k` is `x + biases[k]`."""
    weights = {
        "rnn.weight_ih_l0": torch.ones(1, 1),
        "rnn.weight_hh_l0": torch.zeros(1, 1),
        "out.weight": torch.ones(len(biases), 1),
        "out.bias": torch.tensor(biases),
    }
    save_file(weights, path)
    return path


@pytest.fixture
def found(tmp_path):
    """Makes the counterexamples to a question about the input 1, which may move by 0.5."""

    def make(biases, *question):
        model = save_model(tmp_path / "model.safetensors", biases)
        np.save(tmp_path / "x.npy", np.ones((1, 1, 1)))
        ran = ask("verify", model, tmp_path / "x.npy", "--eps", 0.5, *question, "--out", tmp_path)
        assert ran.status == 3, ran.err
        invoke("report", tmp_path)
        return model, tmp_path / "counterexamples.npz"

    return make


@pytest.mark.parametrize(
    ("broken", "mended", "question"),
    [
        ([0.0, -1.0], [-1.0, -1.0], ("--output-range", "-inf", 1.2)),
        ([0.0, -1.0], [0.0, -3.0], ("--min-margin", 2)),
        ([0.0], [-1.0], ("--threshold", 1.2)),
        ([0.0, 2.0], [-1.0, 2.0], ("--task", "labels", "--threshold", 1.2)),
    ],
)
def test_counterexamples_carry_their_question(found, tmp_path, broken, mended, question):
    model, file = found(broken, *question)
    assert ask("verify", model, file, "--eps", 0).status == 3
    (tmp_path / "list.csv").write_text(
        f"id,model,inputs,index,norm,eps\na,{model},{file},0,inf,0\n"
    )
    assert ask("run", tmp_path / "list.csv").status == 3
    assert ask("verify", save_model(model, mended), file, "--eps", 0).status == 0


class Padded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = torch.nn.GRU(2, 4, batch_first=True), torch.nn.Linear(5, 2)

    def forward(self, x, lengths, age=None):
        age = x.new_zeros(len(x), 1) if age is None else age
        return self.out(torch.cat([self.rnn(x)[0][torch.arange(len(x)), lengths - 1], age], 1))


def test_counterexamples_keep_their_scaler_names_lengths_and_static_features(tmp_path):
    torch.manual_seed(0)
    module, lengths, age = Padded().eval(), torch.tensor([2, 4]), torch.tensor([[0.5], [-0.5]])
    x = (100 + torch.randn(2, 4, 2)) * (torch.arange(4) < lengths[:, None])[..., None]
    given = {"x": x, "lengths": lengths, "age": age, "feature_names": ["flow", "heat"]}
    scaler = {"flow": (99, 2), "heat": (101, 3)}
    found = hv.verify(module, given, 0.5, standardise=scaler, min_margin=9, jobs=1)
    hv.report(found, tmp_path)
    raw = torch.tensor(np.array([result.counterexample for result in found])).float()
    logits = module((raw - torch.tensor([99, 101])) / torch.tensor([2, 3]), lengths, age).detach()
    for said in ({}, {"standardise": scaler}):
        again = hv.verify(module, tmp_path / "counterexamples.npz", 0, jobs=1, **said)
        assert np.allclose([result.change.logits for result in again], logits, atol=1e-5)


def test_a_file_without_its_question_or_labels_is_refused(found):
    question = ("--output-range", "-inf", 1.2)
    model, file = found([0.0, -1.0], *question)
    np.savez(file, **{name: array for name, array in np.load(file).items() if name != "question"})
    ran = ask("verify", model, file, "--eps", 0)
    assert (ran.status, "--output-range" in ran.err) == (2, True)
    assert ask("verify", model, file, "--eps", 0, *question).status == 3


def test_counterexamples_to_a_vnnlib_file_point_back_to_it(tmp_path):
    model, spec = save_model(tmp_path / "model.safetensors", [0.0, -1.0]), tmp_path / "p.vnnlib"
    declared = "".join(f"(declare-const {name} Real)" for name in ("X_0", "Y_0", "Y_1"))
    spec.write_text(f"{declared}(assert (>= X_0 0))(assert (<= X_0 2))(assert (>= Y_0 1))")
    assert ask("verify", model, "--vnnlib", spec, "--out", tmp_path).status == 3
    invoke("report", tmp_path)
    ran = ask("verify", model, tmp_path / "counterexamples.npz", "--eps", 0)
    assert (ran.status, "p.vnnlib" in ran.err) == (2, True)
