"""An L2 frame cut to the directions that the network reads is the same problem."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.attack import descend

FEATURES = 14
LIMITS = [{}, {"scale": np.arange(FEATURES) / 7}, {"frames": [1]}]


def ask(kind, norm=2, **limits):
    x = np.random.default_rng(1).uniform(-1, 1, (3, FEATURES))
    return robustness(tiny.network(4, kind, FEATURES), region_around(x, 0.3, norm, **limits))


@pytest.mark.parametrize("limits", LIMITS, ids=["plain", "scale", "frames"])
@pytest.mark.parametrize("kind", ["relu", "tanh", "lstm", "gru"])
def test_reduced_points_have_the_margins_of_the_inputs_they_stand_for(kind, limits):
    question = ask(kind, **limits)
    problem, rivals = Problem(question), np.zeros(20, int)
    assert problem.fast.region.width < FEATURES
    points = problem.fast.scatter(20, np.random.default_rng(0))
    lifted, inputs = problem.fast.lift(points), tiny.sample(question.region, 20)
    assert (question.region.distances(lifted) <= 0.3 * (1 + 1e-6)).all()
    assert (lifted == question.region.center)[:, question.region.scale == 0].all()
    for reduced, original in ((points, lifted), (problem.fast.lower(inputs), inputs)):
        margins = descend(problem, rivals, reduced, steps=0).margins
        np.testing.assert_allclose(margins, question.program.run(original)[:, 0], atol=1e-4)


@pytest.mark.parametrize("limits", LIMITS, ids=["plain", "scale", "frames"])
@pytest.mark.parametrize("kind", ["relu", "lstm"])
def test_bounds_proposed_on_the_reduction_hold_at_attacked_inputs(kind, limits):
    question = ask(kind, **limits)
    problem = Problem(question)
    starts = problem.fast.scatter(32, np.random.default_rng(0))
    points = problem.fast.lift(descend(problem, np.arange(32) % 2, starts, steps=20).points)
    values = question.program.evaluate(
        np.array([question.region.project(x, np.float64) for x in points])
    )
    (box,) = enclose([question], Method.OPTIMISED, Device.CPU)
    assert ((box.lower - 1e-12 <= values) & (values <= box.upper + 1e-12)).all()


def test_the_first_step_gets_its_exact_l2_intervals():
    question = ask("relu")
    (box,) = enclose([question], Method.LINEAR, Device.CPU)
    node = question.program.nodes[0]
    reach = 0.3 * np.linalg.norm(node.terms[0].weight, axis=1)
    np.testing.assert_allclose((box.upper - box.lower)[node.values], 2 * reach, rtol=1e-9)


@pytest.mark.parametrize("limits", [{"clip": (-1, 1)}, {"norm": 1}, {"norm": "inf"}], ids=str)
def test_only_round_balls_are_reduced(limits):
    assert Problem(ask("relu", **limits)).fast.region.width == FEATURES
