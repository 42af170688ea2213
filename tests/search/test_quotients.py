"""No float64 is a third or a fifth, so a rounded reciprocal would turn a tie into a proof."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

import hybrid_verifier as hv
import tiny
from hybrid_verifier.options import Readout
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted.intervals import Box
from proof.proofs import written
from search.asking import ask


def by_readout(steps, sign):
    """The logit is `sign · (mean − 1)`, which ties on the edge of the ball of radius 0.5."""
    model = tiny.relu_network([[1]], [[0]], [0], [[sign]], [-sign])
    recurrent, head = model.layers
    model = replace(model, layers=(replace(recurrent, readout=Readout.MEAN), head))
    return model, np.full((steps, 1), 1 + sign / 2)


class Forward(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def by_a_traced_mean():
    x = np.full((5, 1), 1.5)
    return hv.load(Forward(lambda x: x.relu().mean(1) - 1), example=x), x


def by_a_traced_division():
    x, divisors = np.array([[5.5, 2.5]]), torch.tensor([5.0, -3.0])
    module = Forward(lambda x: (x / divisors).sum(2))
    return hv.load(module, example=x), x


TIES = {
    "fifths": lambda: by_readout(5, 1),
    "thirds": lambda: by_readout(3, -1),
    "traced mean": by_a_traced_mean,
    "traced division": by_a_traced_division,
}


@pytest.fixture(params=TIES)
def pose(request):
    model, x = TIES[request.param]()
    return model, lambda eps: robustness(model, region_around(x, eps))


@pytest.mark.parametrize("options", [{}, {"mode": "solver"}, {"mode": "solver", "solver": "z3"}])
def test_a_tie_in_a_quotient_is_decided_to_the_last_bit(pose, options):
    _, at = pose
    assert ask(at(0.5), **options).verdict == "falsified"
    assert ask(at(math.nextafter(0.5, 0)), **options).verdict == "verified"


def test_certificates_of_a_quotient_are_accepted(pose):
    model, at = pose
    assert hv.check(written(at(0.5)), model).verdict == "falsified"
    assert hv.check(written(at(0.499)), model).verdict == "verified"


def test_the_checker_encloses_the_true_quotient():
    model, _ = by_a_traced_division()
    program = model.unroll(1)
    node = program.nodes[0]
    for x in np.random.default_rng(0).normal(size=(200, 2)):
        box = np.stack(Box.around(program, x, x)[:2], axis=1)
        CheckedProgram(program).propagated(box.T)
        for (low, high), entry, divisor in zip(box[node.values].tolist(), x, (5, -3), strict=True):
            assert low <= Fraction(entry) / divisor <= high < low + 1e-14
