import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.question.conditions import Condition, avoiding, stretch
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.replay import replay
from hybrid_verifier.runs.asking.claim import Claim

REGION = Region.box(-np.ones((3, 2)), np.ones((3, 2)))
SQUASH = {None: lambda y, axis: y, "sigmoid": lambda y, axis: expit(y)}
SQUASH |= {"softmax": softmax, "log_softmax": log_softmax}


def row(constant, **weights):
    pairs = tuple((int(name[1:]), Fraction(weight)) for name, weight in weights.items())
    return Condition(pairs, Fraction(constant))


def test_decimal_coefficients_are_never_rounded():
    unsafe = [("", [row("0.3", y0="0.1", y2="-1/3")])]
    question = avoiding(tiny.network(0), REGION, unsafe)
    (values,) = replay(question.program, np.full((3, 2), 0.5))
    y0, _, y2, margin = (Fraction(int(v.p), int(v.q)) for v in values[-4:])
    assert margin == stretch(unsafe) * (y0 / 10 - y2 / 3 + Fraction(3, 10))


@pytest.mark.parametrize(
    ("squashing", "classes", "condition", "stays_piecewise"),
    [
        (None, 3, row("0.5", y0=1, y1=-2), True),
        ("softmax", 3, row(0, y0=1, y1=-1), True),
        ("softmax", 2, row("-0.3", y1=1), False),
        ("log_softmax", 3, row("0.5", y0=1, y1=1, y2=-2), True),
        ("sigmoid", 1, row("-0.5", y0=1), True),
        ("sigmoid", 2, row("-0.1", y0=1, y1=-1), False),
    ],
)
def test_a_condition_is_about_the_models_own_outputs(
    squashing, classes, condition, stays_piecewise
):
    network = replace(tiny.network(3, classes=classes), squashing=squashing)
    question = avoiding(network, REGION, [("", [condition])])
    x = 4 * tiny.sample(REGION, 400)
    y = SQUASH[squashing](network.logits(x), axis=1)
    value = float(condition.constant) + sum(float(w) * y[:, k] for k, w in condition.weights)
    assert set(np.sign(value)) == {-1, 1}
    assert np.array_equal(np.sign(question.margin_at(x)), np.sign(value))
    assert stays_piecewise == (not question.program.smooth_parts)


@pytest.mark.parametrize("squashing", ["softmax", "log_softmax"])
def test_a_threshold_on_one_of_many_probabilities_is_refused(squashing):
    network = replace(tiny.network(0), squashing=squashing)
    with pytest.raises(InputError, match="no exact translation"):
        avoiding(network, REGION, [("", [row("-0.5", y0=1)])])


def within_range(network, region, ends, **more):
    return (
        Claim(output_range=ends, **more)
        .prop(network, network.unroll(len(region.center)))
        .on(region)
    )


def test_a_range_measures_the_room_to_its_nearest_end():
    network, x = tiny.network(0), tiny.sample(REGION, 50)
    y = network.logits(x)
    both = within_range(network, REGION, (-0.1, 2), min_margin=0.25)
    np.testing.assert_allclose(both.margin_at(x) + 0.25, np.minimum(y + 0.1, 2 - y).min(1))
    below = within_range(network, REGION, (-math.inf, 2))
    np.testing.assert_allclose(below.margin_at(x), (2 - y).min(1))


@pytest.mark.parametrize("ends", [(1, 1), (2, 1), (math.nan, 1), (-math.inf, math.inf), (1,), 3])
def test_what_is_no_range_is_refused(ends):
    with pytest.raises(InputError, match="not a range"):
        within_range(tiny.network(0), REGION, ends)
