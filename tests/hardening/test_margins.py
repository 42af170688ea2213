"""The margins that training sees are those that the verifier proves."""

import numpy as np
import pytest
import torch
from torch import nn

from forwards import FEATURES, UNITS, Model, sequences
from hybrid_verifier.hardening.margins import margins_of
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.subject import Subject


@pytest.mark.parametrize(
    "asked",
    [
        {"task": "classes", "at": "1,3", "min_margin": 0.1},
        {"task": "labels", "threshold": 0.4},
        {"task": "classes", "label": 1, "sometime": True},
        {"output_range": (0.2, 0.7)},
        {"output_range": (0.2, 0.7), "sometime": True},
        {"max_change": [0.1, 0.2, 0.3], "error_below": 9, "at": "0-2"},
        {"error_above": 0.5},
    ],
)
def test_the_least_margin_is_the_questions(asked):
    rnn, head = nn.GRU(FEATURES, UNITS, batch_first=True), nn.Linear(UNITS, FEATURES)
    module = Model(lambda m, x: m.head(m.rnn(x)[0]).sigmoid(), rnn=rnn, head=head)
    x = sequences().double()
    subject, changed = Subject.of(module, x.float(), **asked), x + 0.3 * x.flip(0)
    questions = [one.claim.pose(one.network, one.x) for one in subject.instances([1], Options.of())]
    logits, clean = (torch.tensor(subject.network.logits(part)) for part in (changed, x))
    found = margins_of([question.prop for question in questions], logits, clean, changed)
    expected = [q.margin_at(own.numpy()) for q, own in zip(questions, changed, strict=True)]
    assert found.amin(1).numpy() == pytest.approx(np.array(expected), abs=1e-3)
