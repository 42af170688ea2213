from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import arb, fmpq

import tiny
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.question.replay import replay, rounded_up


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_replay_agrees_with_floats_on_every_value(kind):
    question = tiny.question(5, kind)
    for x in tiny.sample(question.region, 3) * 3:
        values = [float(arb(number)) for number in next(replay(question.program, x))]
        np.testing.assert_allclose(values, question.program.evaluate(x), atol=1e-12)


def test_a_piecewise_linear_network_is_replayed_in_rationals():
    model = tiny.relu_network([[0.1]], [[0.7]], [1e20], [[1]], [-1.7e20])
    (values,) = replay(model.unroll(2), np.array([[0.3], [-0.2]]))
    w, u, b = Fraction(0.1), Fraction(0.7), Fraction(1e20)
    logit = w * Fraction(-0.2) + u * (w * Fraction(0.3) + b) + b - Fraction(1.7e20)
    assert values[-1] == fmpq(logit.numerator, logit.denominator)


def as_mpf(point):
    return mpmath.mpf(tuple(map(int, point.man_exp())))


@pytest.mark.parametrize("kind", ["tanh", "sigmoid"])
def test_balls_hold_the_true_value_and_narrow(kind):
    program, x = tiny.network(0, kind, features=1, units=1).unroll(1), np.array([[0.4]])
    (term,), biases = program.nodes[0].terms, program.nodes[0].biases
    with mpmath.workprec(5000):
        y = mpmath.mpf(0.4) * term.weight.item() + mpmath.fsum(bias.item() for bias in biases)
        truth = mpmath.tanh(y) if kind == "tanh" else 1 / (1 + mpmath.exp(-y))
        balls = [values[program.nodes[1].start] for values in replay(program, x)]
        radii = [as_mpf(ball.rad()) for ball in balls]
        for ball, radius in zip(balls, radii, strict=True):
            assert abs(as_mpf(ball.mid()) - truth) <= radius
    assert radii[0] < 1e-30
    assert radii[-1] < radii[0] ** 2


@pytest.mark.parametrize("number", [(1, 3), (-1, 3), (1, 10**400), (-1, 10**400), (-(10**400), 1)])
def test_rounding_up_never_goes_below(number):
    assert rounded_up(fmpq(*number)) >= Fraction(*number)


def test_replay_stops_at_the_deadline():
    question = tiny.question(0)
    with pytest.raises(OutOfTimeError):
        next(replay(question.program, question.region.center, Deadline(0)))
