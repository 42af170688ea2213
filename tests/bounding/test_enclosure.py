"""Sampled and attacked points stay inside the interval of every value."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.enclosure import crossing, enclose
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import FAST_LIN, tighten
from hybrid_verifier.network.activations import RELU, TANH
from hybrid_verifier.network.cells import LstmCell
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Merge, Recurrent
from hybrid_verifier.options import Device, Method, Readout
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted.domain import Domain

ROUNDING = 1e-12
"""The points are evaluated in float64."""

LIMITS = {
    "plain": {},
    "clip": {"clip": (-1, 1)},
    "frames": {"frames": [0, 2]},
    "scale": {"scale": [0.3, 0, 2.5, 1]},
    "all": {"clip": (-1, 1), "frames": [1, 2], "scale": [3, 0.1, 0, 1]},
}


def ask(seed, kind, norm, eps, limits):
    x = np.random.default_rng(seed).uniform(-1.3, 1.3, (3, 4)).clip(-1, 1)
    model = tiny.network(seed, kind, features=4)
    return robustness(model, region_around(x, eps, norm, **limits))


def into(region, points):
    moves = np.clip(points, *region.inner_box) - region.center
    room = region.eps / np.maximum(region.distances(region.center + moves), region.eps or 1)
    return region.center + moves * room[..., None]


def attacked(question, rounds=6):
    """For each value and direction, a point pushed there by gradients from finite differences."""
    program, region = question.program, question.region
    value = np.arange(program.inputs, program.size).repeat(2)
    sign, row = np.resize([1, -1], len(value)), np.arange(len(value))
    nudges = 1e-6 * np.eye(program.inputs + 1, program.inputs).reshape(-1, 1, *region.center.shape)
    points = np.tile(region.center, (len(value), 1, 1))
    for stride in np.geomspace(1, 0.3, rounds):
        reached = sign * program.evaluate(points + nudges)[:, row, value]
        slope = (reached[:-1] - reached[-1]).T.reshape(points.shape) * region.scale
        steep = np.abs(slope) / (np.abs(slope).max(-1, keepdims=True) + 1e-300)
        move = np.sign(slope) * steep ** {"inf": 0, "2": 1, "1": 30}[region.norm]
        points = into(region, points + move * region.scale * region.eps * stride)
    return points


def as_in_the_paper(question):
    domain = Domain(question)
    tighten(Problem(question), domain, FAST_LIN, Engine())
    return domain.box


def assert_enclosed(question):
    points = np.concatenate([tiny.sample(question.region, 200), attacked(question, 3)])
    values = question.program.evaluate(points)
    boxes = {method: enclose([question], method, Device.CPU)[0] for method in Method}
    for box in (*boxes.values(), as_in_the_paper(question)):
        assert np.isfinite(box).all()
        assert (box.lower <= values.min(axis=0) + ROUNDING).all()
        assert (box.upper >= values.max(axis=0) - ROUNDING).all()
        assert (box.mass >= np.abs(values).max(axis=0) - ROUNDING).all()
    width = {method: box.upper - box.lower for method, box in boxes.items()}
    assert (width[Method.OPTIMISED] <= width[Method.LINEAR]).all()
    assert (width[Method.LINEAR] <= width[Method.INTERVAL]).all()
    assert (width[Method.FORWARD] <= width[Method.INTERVAL] + ROUNDING).all()


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_points_stay_inside_every_interval(kind, norm, limits):
    seed = len(kind) + len(limits) + ord(norm[0])
    question = ask(seed, kind, norm, [0.02, 0.4, 3.0][seed % 3], LIMITS[limits])
    assert_enclosed(question)


def deep(rng, kind, readout, merge):
    """A dense layer, two bidirectional ones and a dense head. An LSTM has a projection."""

    def cell(features):
        plain = tiny.cell(rng, kind, features, 3 if kind == "lstm" else 2)
        if kind != "lstm":
            return plain
        weights = replace(plain.weights, recurrent=plain.weights.recurrent[:, :2].copy())
        return LstmCell(weights, projection=tiny.normal(rng, 2, 3))

    width = (4 if merge == Merge.JOIN else 2) * (2 if readout == Readout.ALL else 1)
    layers = (
        Dense("in", tiny.normal(rng, 3, 2), tiny.normal(rng, 3), RELU),
        Recurrent("a", cell(3), cell(3)),
        Recurrent("b", cell(4), cell(4), readout=readout, merge=merge),
        Dense("head", tiny.normal(rng, 3, width), tiny.normal(rng, 3), TANH),
        Dense("out", tiny.normal(rng, 3, 3), tiny.normal(rng, 3)),
    )
    return LayeredNetwork(features=2, layers=layers)


@pytest.mark.parametrize(("readout", "merge"), list(zip(Readout, Merge, strict=True)))
@pytest.mark.parametrize("kind", ["relu", "hard_sigmoid", "tanh", "lstm", "gru"])
def test_points_stay_inside_the_intervals_of_deep_networks(kind, readout, merge):
    rng = np.random.default_rng([len(kind), len(merge)])
    region = region_around(rng.normal(size=(2, 2)), 0.3, rng.choice(["inf", "2", "1"]))
    assert_enclosed(robustness(deep(rng, kind, readout, merge), region))


@pytest.mark.parametrize(("size", "eps"), [(1, 0), (1, 1e-9), (40, 0.01), (40, 100)])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_points_stay_inside_on_zero_width_tiny_saturated_and_huge_regions(kind, size, eps):
    x = size * np.random.default_rng(len(kind)).normal(size=(3, 2))
    assert_enclosed(robustness(tiny.network(4, kind), region_around(x, eps)))


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_margins_on_a_small_region_are_nearly_reached(kind, norm):
    question = ask(1, kind, norm, 1e-3, {})
    (box,) = enclose([question], Method.OPTIMISED, Device.CPU)
    reached = np.ptp(question.program.run(attacked(question)), axis=0)
    assert ((box.upper - box.lower)[question.program.outputs] <= 1.1 * reached + 1e-9).all()


def test_a_batch_gets_the_boxes_of_its_questions_alone():
    model = tiny.network(2, "gru")
    inputs = np.random.default_rng(0).normal(size=(3, 3, 2))
    questions = [robustness(model, region_around(x, 0.2, 2)) for x in inputs]
    for question, box in zip(questions, enclose(questions, Method.LINEAR, Device.CPU), strict=True):
        np.testing.assert_array_equal(box, enclose([question], Method.LINEAR, Device.CPU)[0])


def test_units_cross_where_their_operand_holds_the_kink():
    model = tiny.relu_network([[1], [1], [1]], np.zeros((3, 3)), [2, 0, -2], np.eye(3), [0, 0, 0])
    question = robustness(model, region_around([[0.0]], 1))
    marks = crossing(question.program, enclose([question], Method.INTERVAL, Device.CPU)[0])
    assert [question.program.locate(value)[1] for value in np.flatnonzero(marks)] == [1]
