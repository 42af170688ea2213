from math import inf

import pytest
import torch
from torch import nn

import hybrid_verifier as hv
from forwards import CELLS, STEPS, UNITS, Model, sequences
from hybrid_verifier.network.ranges import output_range


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (lambda y: y[:, -1], (-inf, inf)),
        (lambda y: y.mean(1), (-inf, inf)),
        (lambda y: y.sigmoid().mean(1), (0, 1)),
        (lambda y: y.sigmoid()[..., 0] @ torch.full((STEPS, 1), 1 / STEPS), (0, 1)),
        (lambda y: nn.functional.hardsigmoid(y[:, -1]), (0, 1)),
        (lambda y: 1 - y[:, 0].sigmoid() * y[:, -1].sigmoid(), (0, 1)),
        (lambda y: (y[:, -1].tanh() + 1) / 2, (0, 1)),
        (lambda y: 100 * y[:, -1].sigmoid(), (0, 100)),
        (lambda y: y[:, -1].relu(), (0, inf)),
    ],
)
def test_the_range_is_that_of_the_last_activations(ending, expected):
    parts = {"rnn": CELLS["gru"](batch_first=True), "out": nn.Linear(UNITS, 1)}
    module = Model(lambda m, x: ending(m.out(m.rnn(x)[0])), **parts)
    assert output_range(hv.load(module, example=sequences()).unroll(STEPS)) == expected
