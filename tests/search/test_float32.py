"""`verified` covers the float32 model that ships. torch is the oracle."""

import copy

import numpy as np
import pytest
import torch

import hybrid_verifier as hv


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
    model.out.bias[0] += size * 10.0 ** rng.uniform(-9, -4) - (exact[0] - exact[1])
    return model, x, float(np.spacing(np.float32(size))) * 10.0 ** rng.uniform(-1, 0.5)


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
    assert caught >= 3  # the real-valued claim alone would have misled
