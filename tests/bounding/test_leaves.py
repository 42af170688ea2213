"""The intervals of a tree's leaves, which are narrowed on the assumption that the rival wins."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.options import Options
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.leaf_bounds import Bounded
from hybrid_verifier.search.narrowing import Narrower
from hybrid_verifier.search.strategies import crown_and_attack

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
    context = Search(question, Options.of(device="cpu", attack=False)).context
    crown_and_attack(context)
    state, margins = context.state, question.margins_of([0])
    layout = plan(context.problem.program, state.root.box, margins, for_leaves=True)
    bounder = Bounder(context, layout, context.engine)
    batch, narrowed = bounder.open_leaves(), 0
    for _ in range(4):
        batch, gain, _ = Bounded.by(bounder.margins(batch, Effort(10, for_search=True)), batch)
        kept = np.flatnonzero(~bounder.close(batch))
        batch, gain = batch.take(kept), gain[kept]
        before, _ = bounder.intervals(batch)
        Narrower(bounder).narrow(batch, gain)
        lower, upper = bounder.intervals(batch)
        narrowed += (lower > before).sum()
        held = np.zeros(len(values), bool)
        for leaf in map(state.box_of, batch.leaf):
            held |= ((leaf.lower - ROUNDING <= values) & (values <= leaf.upper + ROUNDING)).all(1)
        assert held.all()
        batch.operand[:] = gain.argmax(axis=1)
        cells = np.arange(batch.size), batch.operand
        points = bounder.cuts.points(batch.operand, lower[cells], upper[cells])
        batch = bounder.split(batch._replace(point=np.nan_to_num(points)))
    assert len(values) >= 100
    assert narrowed
