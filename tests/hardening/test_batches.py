"""Training sees the verifier's own question: its set, its front and its margins."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from forwards import Model
from hybrid_verifier.hardening.loss import Objective, attack
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.runs.asking.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X, TOKENS = RNG.normal(size=(5, 4, 3)).clip(-1, 1), RNG.integers(9, size=(5, 4))
Y, STATES = np.array([0, 1, 2, 1, 0]), {"h": RNG.normal(size=(5, 1, 5))}
SYNONYMS = {k: [(k + 1) % 9, (k + 4) % 9][: k % 3] for k in range(9)}
STANDARD = np.array([0.3, 0, -1]), np.array([0.5, 2, 1])
SIGMOID, STEPS = {"final_activation": "sigmoid"}, {"readout": "steps"}
QUESTIONS = [
    {"labels": Y, "clip": (-1, 1), "scale": [1, 2, 0], "min_margin": 0.1},
    {"labels": Y, "norm": 2, "frames": [1, 2], "standardise": STANDARD},
    {"labels": Y, "norm": 1, "x": [x[: 2 + k % 3] for k, x in enumerate(X)]},
    {"labels": Y, "fault": "offset", "standardise": STANDARD},
    {"labels": Y, "fault": "drift", "norm": 2},
    {"labels": Y, "fault": "gain", "clip": (-1.1, 1.1)},
    {"labels": Y, "max_frames": 2},
    {"labels": Y, "initial_state": STATES, "state_eps": 0.1},
    {"labels": Y, "initial_state": STATES, "state_eps": 0.1, "fault": "offset", "norm": 2},
    {"labels": Y, "x": TOKENS},
    {"labels": Y, "x": TOKENS, "synonyms": SYNONYMS, "max_words": 2},
    {"labels": np.eye(3)[Y] == 0, "task": "labels"},
    {"labels": TOKENS % 3, "at": "1,3", **STEPS},
    {"label": 1, "sometime": True, **STEPS},
    {"output_range": (0.25, 0.75), **SIGMOID},
    {"output_range": (0.2, 0.7), "sometime": True, **STEPS, **SIGMOID},
    {"max_change": [0.1, 0.2, 0.3], "error_below": 9, "at": "0-2", **STEPS},
    {"error_above": 0.5, "standardise": STANDARD, **STEPS},
]


def trainee_of(folder, x=X, **asked):
    torch.manual_seed(0)
    layers = {"rnn": nn.GRU(3, 5, batch_first=True), "out": nn.Linear(5, 3)}
    if x is TOKENS:
        layers["words"], path = nn.Embedding(9, 3), folder / "net.onnx"
        model = Model(lambda m, x: m.out(m.rnn(m.words(x))[0][:, -1]), **layers)
        torch.onnx.export(model, (torch.tensor(x[:1]),), path, dynamo=False)
    else:
        save_file(nn.ModuleDict(layers).state_dict(), path := folder / "net.safetensors")
        asked = {"readout": "last", "final_activation": "none"} | asked
    subject = Subject.of(path, x, arithmetic="real", **asked)
    return Trainee(subject, 0 if "synonyms" in asked else 0.3, path.with_stem("scratch"))


def batches_of(trainee, weights):
    groups = trainee.batches.groups(trainee.subject.indices)
    return [batch for group in groups for batch in trainee.batches.of(group, weights)]


@pytest.mark.parametrize("asked", QUESTIONS, ids=lambda asked: "-".join(asked))
def test_the_margins_at_the_attacked_points_are_the_questions(tmp_path, asked):
    trainee = trainee_of(tmp_path, **asked)
    subject, weights = trainee.subject, trainee.start + 0.05 * torch.randn_like(trainee.start)
    network = trainee.network(weights.numpy())
    for batch in batches_of(trainee, weights.double()):
        changes, clean = batch.changes, batch.outputs(batch.changes.clean)
        for moves in (attack(batch), changes.drifting()):
            inputs = changes.inputs(moves)
            margins = batch.goal.margins(batch.outputs(inputs), clean, changes.frames(inputs))
            for index, move, least in zip(batch.indices, moves, margins.amin((1, 2)), strict=True):
                own = subject.inputs.network_for(network, index)
                claim = subject.claim_of(index, trainee.batches.eps)
                question = claim.pose(own, subject.inputs[index])
                region, point = question.region, question.region.center + move.numpy()
                assert region.project(point, np.float64) == pytest.approx(point, abs=1e-6)
                assert region.discrete or move.any()
                assert float(least) == pytest.approx(question.margin_at(point), abs=1e-5)


@pytest.mark.parametrize("asked", QUESTIONS[:1] + QUESTIONS[7:11:3] + QUESTIONS[-2:-1])
def test_the_compiled_gradient_is_autograds(tmp_path, asked, monkeypatch):
    trainee, gradients = trainee_of(tmp_path, **asked), []
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.3))
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    for dtype in (torch.float32, torch.float64):
        weights = trainee.start.to(dtype).clone().requires_grad_()
        for batch in batches_of(trainee, weights):
            Objective()(batch, weights.new_zeros(len(batch.indices), 1))[0].backward()
        gradients.append(weights.grad.float())
    assert gradients[0].count_nonzero() > len(weights) / 2
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
