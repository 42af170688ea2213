"""`verified` covers the float32 model that ships. torch is the oracle."""

import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.options import Options
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.question.conditions import Condition
from hybrid_verifier.question.robustness import region_around
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.nearest import Nearest
from hybrid_verifier.runs.asking.claim import BoxClaim, Claim
from hybrid_verifier.search.decide import decide, triage


class Classifier(torch.nn.Module):
    def __init__(self, cell, features=2, units=3, classes=2, normed=False):
        super().__init__()
        extra = {"nonlinearity": cell} if cell in ("relu", "tanh") else {}
        kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(cell, torch.nn.RNN)
        self.rnn = kind(features, units, batch_first=True, **extra)
        self.norm = torch.nn.BatchNorm1d(units) if normed else torch.nn.Identity()
        self.out = torch.nn.Linear(units, classes)
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.out(self.norm(self.rnn(x)[0][:, -1]))


def counter():
    """Its margin is 0.02, which float32 cannot hold beside two million."""
    model = Classifier("relu", features=1, units=2)
    for weight in model.parameters():
        weight.zero_()
    model.rnn.weight_ih_l0[:] = 1
    model.rnn.bias_ih_l0[0], model.out.bias[1] = 0.03, 0.01
    model.out.weight[0] = torch.tensor([1.0, -1.0])
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attack": False},
        {"mode": "solver", "solver": "scip"},
        {"mode": "solver", "solver": "z3"},
        {"mode": "solver", "trust_solver": True},
    ],
    ids=str,
)
def test_a_margin_that_float32_loses_is_unknown_for_precision(options):
    model, x = counter(), np.full((1, 1), 2e6)
    assert model(torch.tensor(x[None]).float()).argmax() == 1
    result = hv.verify(model, x, eps=1, label=0, **options)
    assert (result.verdict, result.reason, result.arithmetic) == ("unknown", "precision", "float32")
    assert hv.verify(model, x, eps=1, label=0, arithmetic="real", **options).verdict == "verified"
    assert hv.verify(model, x / 1e4, eps=1, label=0, **options).verdict == "verified"


def test_a_float64_model_is_covered_in_its_own_precision():
    result = hv.verify(counter().double(), np.full((1, 1), 2e6), eps=1, label=0)
    assert (result.verdict, result.arithmetic) == ("verified", "float64")
    assert hv.verify(counter().double(), np.full((1, 1), 2e15), eps=1, label=0).verdict == "unknown"


@pytest.mark.parametrize("cell", ["tanh", "gru", "lstm"])
def test_a_run_that_overflows_is_not_verified_though_the_cell_saturates(cell):
    model = Classifier(cell)
    model.rnn.weight_ih_l0[:] = torch.tensor([1e20, -1e20])
    model.out.bias[:] = torch.tensor([100.0, 0.0])
    x = np.array([[3e20, 2e20]] * 2)
    with np.errstate(all="ignore"):
        assert np.isnan((x.astype(np.float32) * np.float32([1e20, -1e20])).sum())
    assert hv.verify(model, x, eps=1, arithmetic="real").verdict == "verified"
    assert hv.verify(model, x, eps=1, timeout=5).verdict == "unknown"


def ill_scaled(seed):
    """Large inputs whose terms cancel, and a class boundary within a few roundings of them."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    cell, size = ["relu", "tanh", "lstm", "gru"][seed % 4], 10.0 ** rng.uniform(1, 5)
    model = Classifier(cell, normed=seed % 3 == 0)
    model.rnn.weight_ih_l0[:, 1] = -model.rnn.weight_ih_l0[:, 0]
    if seed % 3 == 0:
        model.norm.running_mean[:], model.norm.bias[:] = size, size
    x = (size + rng.normal(size=(int(rng.integers(1, 4)), 2))).astype(np.float32)
    exact = copy.deepcopy(model).double()(torch.tensor(x[None]).double())[0]
    model.out.bias[0] += size * 10.0 ** rng.uniform(-10, -4.5) - (exact[0] - exact[1])
    return model, x, float(np.spacing(np.float32(size))) * 10.0 ** rng.uniform(-4, 0.5)


def folded(model):
    twin, norm = copy.deepcopy(model), model.norm
    factor = norm.weight / (norm.running_var + norm.eps).sqrt()
    twin.norm = torch.nn.Identity()
    twin.out.weight *= factor
    twin.out.bias += model.out.weight @ (norm.bias - norm.running_mean * factor)
    return twin


def test_torch_never_contradicts_a_verified_on_ill_scaled_models():
    proved = caught = 0
    for seed in range(60):
        model, x, eps = ill_scaled(seed)
        moves = np.random.default_rng(seed).uniform(-1, 1, (300, *x.shape))
        points = torch.tensor(x + eps * moves).float()
        runs = [model, folded(model)] if seed % 3 == 0 else [model]
        kept = all((run(points) @ torch.tensor([1.0, -1.0]) > 0).all() for run in runs)
        asked = {"eps": eps, "label": 0, "timeout": 5, "mode": "refine", "depth": 3}
        if hv.verify(model, x, **asked).verdict == "verified":
            proved += 1
            assert kept, seed
        elif not kept:
            caught += hv.verify(model, x, arithmetic="real", **asked).verdict == "verified"
    assert proved >= 10
    assert caught >= 2  # the real-valued claim alone would have misled


def test_a_normalisation_folded_into_the_next_layer_rounds_each_logit_by_itself():
    model, x = Classifier("relu", features=1, units=1, normed=True), np.full((1, 1), 2e6)
    for weight in model.rnn.parameters():
        weight.zero_()
    model.rnn.weight_ih_l0[:], model.norm.running_mean[:], model.out.weight[:] = 1, 2e6, 1
    model.out.bias[:] = torch.tensor([0.0, 0.01])
    point = torch.tensor(x[None]).float()
    assert (model(point).argmax(), folded(model)(point).argmax()) == (1, 0)
    assert hv.verify(model, x, eps=1, label=1).reason == "precision"
    model.out.bias[1] = 30
    result = hv.verify(model, x, eps=1, label=1, certify=True)
    assert hv.check(result.certificate, model).verdict == "verified"


def test_a_weight_that_a_run_flushes_to_zero_proves_nothing():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 2)).requires_grad_(False)
    model[1].weight[:], model[1].bias[:] = torch.tensor([[1e-38], [0]]), torch.tensor([0, 1e-21])
    x = np.full((1, 1), 1e18)
    assert hv.verify(model, x, eps=1, label=0, arithmetic="real").verdict == "verified"
    assert hv.verify(model, x, eps=1, label=0).reason == "precision"


def squashing(final, *biases):
    layers = torch.nn.Flatten(), torch.nn.Linear(1, len(biases)), final
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    model[1].weight[:], model[1].bias[:] = 1, torch.tensor(biases)
    return model


@pytest.mark.parametrize("biases", [(20.0, 25.0), (-125.0, -120.0), (8.5, 8.5001)])
def test_logits_that_a_final_sigmoid_ties_are_not_verified(biases):
    model, x = squashing(torch.nn.Sigmoid(), *biases), np.zeros((1, 1))
    asked = {"eps": 0.1, "label": 1, "task": "classes", "certify": True}
    assert model(torch.zeros(1, 1, 1)).argmax() == 0
    result = hv.verify(model, x, **asked)
    assert (result.verdict, result.reason, result.real_holds) == ("unknown", "precision", True)
    assert result.margin_upper == pytest.approx(biases[1] - biases[0], abs=1e-6)
    bounds = hv.bounds(model, x, 0.1, label=1, task="classes")
    assert list(bounds.rival_margins_lower) == ["0"]
    assert -0.02 < bounds.margin_lower <= 0
    real = hv.check(hv.verify(model, x, arithmetic="real", **asked).certificate, model)
    assert real.accepted
    assert not hv.check(replace(real.certificate, arithmetic="float32"), model).accepted


def test_a_final_sigmoid_that_saturates_for_the_label_alone_is_verified():
    model = squashing(torch.nn.Sigmoid(), 5.0, 25.0, -40.0)
    result = hv.verify(model, np.zeros((1, 1)), eps=0.1, task="classes", certify=True)
    assert hv.check(result.certificate, model).verdict == "verified"
    assert result.margin_lower == pytest.approx(20, abs=0.02)


@pytest.mark.parametrize(
    ("final", "top", "ties"),
    [(torch.nn.Softmax(1), 200.0, True), (torch.nn.LogSoftmax(1), 1e5, True)]
    + [(final, 50.0, False) for final in (torch.nn.Softmax(1), torch.nn.LogSoftmax(1))],
)
def test_outputs_far_below_a_softmaxs_largest_can_tie(final, top, ties):
    model, x = squashing(final, top, 0.001, 0.0), np.zeros((1, 1))
    (outputs,) = model(torch.zeros(1, 1, 1))
    assert (outputs[1] <= outputs[2]) == ties
    unsafe = [("order", [Condition(((1, Fraction(1)), (2, Fraction(-1))))])]
    network = hv.load(model, example=x[None])
    question = BoxClaim(box=region_around(x, 0.1), unsafe=unsafe).pose(network, x)
    found = decide(question, Options.of(certify=True))
    assert (found.verdict, found.real_holds) == (("unknown", True) if ties else ("verified", False))
    assert ties or hv.check(certificate(question, found.transcript, {}), network).accepted


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(("top", "ties"), [(200.0, True), (50.0, False)])
def test_a_label_far_below_a_third_class_can_tie_with_its_target(steps, top, ties, monkeypatch):
    model, x = squashing(torch.nn.Softmax(-1), top, 0.5, 0.0), np.zeros((steps, 1))
    model, x[0] = model[steps > 1 :], 100  # each step has a softmax of its own
    outputs = model(torch.tensor(x[None]).float())
    assert (outputs[..., 1] <= outputs[..., 2]).any() == ties
    assert hv.verify(model, x, eps=0.1, label=0).verdict == "verified"
    asked = {"eps": 0.1, "label": 1, "target": 2, "certify": True}
    result = hv.verify(model, x, **asked)
    assert (result.verdict, result.real_holds) == ("unknown" if ties else "verified", ties)
    assert ties or hv.check(result.certificate, model).accepted
    monkeypatch.setattr("hybrid_verifier.question.ties._guarded", lambda own, *_: (own, ()))
    unguarded = hv.verify(model, x, **asked)
    assert unguarded.verdict == "verified"
    assert not hv.check(unguarded.certificate, model).accepted


def test_a_guard_that_fails_hides_neither_the_clean_margin_nor_the_nearest_counterexample():
    """Class 0 overtakes class 1 at 0.5, where both sigmoids have long been 1."""
    model, x = squashing(torch.nn.Sigmoid(), 20.0, 21.0), np.zeros((1, 1))
    model[1].weight[1] = -1
    asked = {"label": 1, "task": "classes"}
    change = hv.verify(model, x, eps=0.6, **asked).change
    assert (change.rival, change.clean_margin) == ("0", 1)
    model[1].weight[:] = torch.tensor([[-1], [-3]])  # now the guard is worst the other way
    question = Claim(eps=0.6, **asked).pose(hv.load(model, example=x[None]), x)
    assert triage(question, Options.of()).verdict == "falsified"
    nearest = Nearest(RadiusGrid(question, 0.01), True, np.random.default_rng(0), NEVER)
    assert nearest.violations()[-1].item() == pytest.approx(0.5, rel=0.01)
