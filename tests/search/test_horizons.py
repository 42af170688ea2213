"""Sweeps that stop a few steps back."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.horizons import enough, horizons
from hybrid_verifier.trusted.domain import Domain


def box_after(question, horizon):
    domain, how = Domain(question), CrownPass(Effort(3), everything=True, horizon=horizon)
    tighten(Problem(question), domain, how, Engine())
    return domain.box


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_short_horizon_holds_every_point_and_a_longer_one_is_tighter(kind):
    question = tiny.question(3, kind, eps=0.05, steps=9, units=4)
    values = question.program.evaluate(tiny.sample(question.region, 200))
    short, whole = box_after(question, 1), box_after(question, None)
    assert ((short.lower - 1e-12 <= values) & (values <= short.upper + 1e-12)).all()
    assert (whole.upper - whole.lower).sum() < (short.upper - short.lower).sum()


def test_only_long_sequences_get_short_passes_and_all_get_the_whole():
    assert [horizons(steps) for steps in (30, 50, 500)] == [[None], [8, None], [8, 32, None]]


def test_the_shortest_horizon_that_did_about_as_well_is_kept():
    assert enough({8: 9.0, 32: 1.05, None: 1.0}) == 32
    assert enough({8: np.inf, None: 1.0}) is None
    assert enough({8: 1.0, None: np.nan}) is None
