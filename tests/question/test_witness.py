"""The gate admits an input only if it is exactly inside and exactly violates the property."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.network.activations import TANH
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.question.witness import admit

NORMS = ["inf", "2", "1"]


def threshold(at, eps, norm="inf", **claim):
    """Around 0, the margin is `at − relu(x)`."""
    model = tiny.relu_network([[1]], [[0]], [0], [[0], [1]], [at, 0])
    return robustness(model, region_around([[0.0]], eps, norm), label=0, **claim)


def point(x):
    return np.array([[x]])


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("at", [0.5, 0.1, 1e-300, 1e100])
def test_a_tie_on_the_edge_violates_and_one_ulp_less_does_not(at, norm):
    witness = admit(threshold(at, at, norm), point(at))
    assert witness.x == at
    assert witness.margin == 0
    for candidate in (at, np.nextafter(at, 0), 2 * at):
        assert admit(threshold(at, np.nextafter(at, 0), norm), point(candidate)) is None


def test_a_margin_of_one_ulp_is_no_violation():
    assert admit(threshold(np.nextafter(0.5, 1), 1), point(0.5)) is None


def test_float32_is_preferred_and_float64_is_the_fallback():
    wide, narrow = admit(threshold(0.1, 0.3), point(0.2)), admit(threshold(0.1, 0.1), point(0.1))
    assert wide.x.dtype == np.float32
    assert wide.float32_confirms
    assert narrow.x.dtype == np.float64


def test_a_violation_that_only_rounding_makes_is_refused():
    # The margin is 1e-20 + x − x: zero in floats of either width.
    model = tiny.relu_network([[1], [1]], np.zeros((2, 2)), [1e-20, 0], np.eye(2), [0, 0])
    question = robustness(model, region_around([[1.0]], 0.5), label=0)
    assert question.margin_at(point(1.0)) == 0
    assert admit(question, point(1.0)) is None


def test_a_violation_that_float32_misses_is_admitted_and_marked():
    # Float32 rounds the label's weight up, and the rival's bias away.
    model = tiny.relu_network([[1]], [[0]], [0], [[0.1], [0]], [-0.0999999, 1.01e-7])
    witness = admit(robustness(model, region_around([[1.0]], 0), label=0), point(1.0))
    assert witness.margin < 0
    assert not witness.float32_confirms


def test_a_candidate_a_little_outside_is_pulled_in():
    question = threshold(0.1, 0.2, "2")
    assert question.region.contains(admit(question, point(0.2001)).x)


@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_nan_and_infinity_are_no_witnesses(entry):
    assert admit(threshold(0.1, 0.2), point(entry)) is None


def test_a_minimum_margin_makes_a_near_miss_a_violation():
    assert admit(threshold(0.5, 1, min_margin=0.25), point(0.25)).margin == 0
    assert admit(threshold(0.5, 1, min_margin=0.25), point(0.24)) is None


def test_a_rival_needs_all_its_margins_and_a_strict_one_needs_more_than_a_tie():
    question = threshold(0.0, 1)
    network = replace(question.program, nodes=question.program.nodes[:-1])
    program = with_margins(network, [[0, -1], [0, 1]], [0.25, -0.5])
    between = replace(question, program=program, rivals=(Rival("between", (0, 1), strict=(1,)),))
    admitted = [admit(between, point(x)) is not None for x in (0.125, 0.25, 0.375, 0.5, 0.75)]
    assert admitted == [False, True, True, False, False]


def test_a_saturated_tanh_is_never_quite_one():
    build = Builder(1, 1)
    program = with_margins(build.finish(build.apply(TANH, build.frames[0])), [[-1]], [1])
    question = Question(program, region_around([[0.0]], 1e6), (Rival("", (0,)),))
    assert question.margin_at(point(50.0)) == 0
    assert [admit(question, point(x)) for x in (50.0, 1e5)] == [None, None]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_clear_cases_agree_with_floats(kind, norm):
    question = tiny.question(1, kind, 4.0, norm)
    points = tiny.sample(question.region, 300)
    order = np.argsort(question.margin_at(points))
    for x in points[order[[0, 1, -2, -1]]]:
        margins, witness = question.program.run(x), admit(question, x)
        assert (witness is not None) == (margins.min() < 0)
        if witness:
            assert witness.rival == question.rivals[margins.argmin()]
            assert witness.margin == pytest.approx(margins.min(), abs=1e-4)
