"""Constants that a graph computes: float32 intervals hold what the framework makes of them."""

import numpy as np
import onnxruntime
import pytest
import torch

import hybrid_verifier as hv
from forwards import FEATURES, Model, sequences
from hybrid_verifier.proof.checker.roundoff import Roundoff
from hybrid_verifier.question.question import with_margins
from network.runs import covered

pytestmark = pytest.mark.filterwarnings("ignore")

FORWARDS = {
    "a factor": lambda m, x: x[:, -1] * (1 - torch.sigmoid(m.w + 7)) * 1000,
    "a divisor": lambda m, x: x[:, -1] / (1 - torch.tanh(m.w + 4)) / 1000,
    "a matrix": lambda m, x: x[:, -1] @ (1000 - 1000 * torch.sigmoid(m.w + m.w[:, None] + 7)),
    "a position": lambda m, x: x[:, -1] / 8 + torch.sin(torch.arange(3.0) * 500 * m.w.exp()),
}


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("name", FORWARDS)
def test_the_frameworks_run_is_covered(name, exported, tmp_path):
    module, x = Model(FORWARDS[name], w=torch.zeros(FEATURES)), sequences(1)
    if exported:
        torch.onnx.export(module, (x,), path := tmp_path / "model.onnx", dynamo=False)
        session = onnxruntime.InferenceSession(path)
        network, (y,) = hv.load(path), session.run(None, {session.get_inputs()[0].name: x.numpy()})
    else:
        network, y = hv.load(module, example=x), module(x).detach().numpy()
    assert covered(network.unroll(x.shape[1]), x[0].numpy(), y) < 0.1 * np.abs(y).max()


def test_a_sum_of_weights_that_cancels_is_covered():
    def forward(m, x):
        return x[:, -1] * (torch.cat([m.w, m.large, -m.large.flip(0)]).sum() + m.w[:3])

    module, x = Model(forward, w=torch.zeros(50), large=torch.zeros(200)), sequences(1)
    module.large.data *= 100
    assert covered(hv.load(module, example=x).unroll(4), x[0].numpy(), module(x).detach()) < 1


def test_the_small_entries_of_a_computed_matrix_leave_the_intervals_narrow():
    def forward(m, x):
        return m.wide(x[:, -1]).tanh() @ torch.matrix_exp((m.w - m.w.T) / 8)

    module = Model(forward, wide=torch.nn.Linear(FEATURES, 48), w=torch.zeros(48, 48))
    program, x = hv.load(module, example=sequences(1)).unroll(4), sequences(1)
    assert covered(program, x[0].numpy(), module(x).detach()) < 1e-3


def test_the_checker_allows_for_it_too():
    module, x = Model(FORWARDS["a position"], w=torch.zeros(FEATURES)), sequences(1)
    network = hv.load(module, example=x).unroll(x.shape[1])
    program, zero = with_margins(network, np.eye(FEATURES), np.zeros(FEATURES)), np.zeros(FEATURES)
    allowance = Roundoff(program, "float32").allowance(network.nodes[-1], zero, zero)
    miss = abs(module(x).detach().numpy() - network.run(x.double().numpy()))
    assert miss.max() > 1e-6
    assert (miss <= allowance).all()
