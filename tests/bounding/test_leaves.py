"""The intervals of a tree's leaves, which are narrowed on the assumption that the rival wins."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.narrowing import Narrower
from hybrid_verifier.search.splits import Operands

ROUNDING = 1e-11


def barely_violated(kind, norm):
    """A question, and every value at the twentieth of some points at which its rival wins."""
    model, x = (
        tiny.network(6, kind, units=4, classes=2),
        np.random.default_rng(6).normal(size=(3, 2)),
    )
    region = region_around(x, 1.5, norm)
    points = tiny.sample(region, 2000)
    margins = [robustness(model, region, label=label).margin_at(points) for label in (0, 1)]
    label = int(np.mean(margins[1] > 0) > 0.5)
    demand = max(0.0, np.quantile(margins[label], 0.05))
    question = robustness(model, region, label=label, min_margin=demand)
    return question, question.program.evaluate(points[question.margin_at(points) < 0])


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_each_violation_stays_inside_all_the_intervals_of_an_open_leaf(kind, norm):
    question, values = barely_violated(kind, norm)
    problem, (box,) = Problem(question), enclose([question], Method.LINEAR, Device.CPU)
    layout = plan(problem.program, box, question.margins_of([0]), with_slots=True)
    bounder, operands = (
        Bounder(problem, box, layout, Engine()),
        Operands.of(question.program, layout),
    )
    batch, narrowed = bounder.roots(np.array([0])), 0
    for _ in range(4):
        batch, proved, gain = bounder.margins(batch, Effort(steps=10))
        batch, gain = batch.take(~(proved > 0)), gain[~(proved > 0)]
        before = batch.lower.copy()
        Narrower(bounder, operands).narrow(batch, gain)
        narrowed += (batch.lower > before).sum()
        held = np.zeros(len(values), bool)
        for k in range(batch.size):
            leaf = bounder.expand(batch, k)
            held |= ((leaf.lower - ROUNDING <= values) & (values <= leaf.upper + ROUNDING)).all(1)
        assert held.all()
        batch.slot[:], leaves = gain.argmax(axis=1), np.arange(batch.size)
        ends = batch.lower[leaves, batch.slot], batch.upper[leaves, batch.slot]
        batch.point[:] = np.nan_to_num(operands.points(batch.slot, *ends))
        batch = bounder.split(batch)
    assert len(values) >= 100
    assert narrowed
