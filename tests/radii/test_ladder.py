"""The ladder against made-up searches, on a made-up clock."""

import math

import pytest

import tiny
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.ladder import Ladder
from hybrid_verifier.search.answer import Answer, Reason, Verdict

GRID = RadiusGrid(tiny.question(0), 0.01)


def climb(search, upper, seconds=60.0):
    """`search` gives a radius's verdict or reason, and the seconds it needs. Witnesses stay put."""
    ladder, lower, tried = Ladder(GRID, seconds / 32), 0.0, 0
    while seconds > 1e-9 and lower < GRID.enough(upper):
        if (eps := ladder.next_radius(lower, upper)) is None:
            break
        assert lower < eps < upper
        (found, needed), allowed = search(eps), ladder.allowance(seconds)
        found, spent = (found, needed) if needed <= allowed else (Reason.TIMEOUT, allowed)
        verdict, reason = (Verdict.UNKNOWN, found) if isinstance(found, Reason) else (found, None)
        ladder.note(eps, Answer(verdict, reason, seconds=spent))
        lower = eps if verdict == Verdict.VERIFIED else lower
        upper = eps if verdict == Verdict.FALSIFIED else upper
        seconds, tried = seconds - spent, tried + 1
    return lower, upper, tried


@pytest.mark.parametrize("upper", [0.12, 0.3, 5.0, math.inf])
@pytest.mark.parametrize("least", [0.001, 1.0])
def test_it_comes_near_the_largest_radius_that_the_time_allows(upper, least):
    def search(eps):  # a proof at 0.1 takes all the time, and 5% less a third of it
        return Verdict.VERIFIED, least + 60 * math.exp(min(200 * (eps - 0.1), 50))

    assert 0.08 < climb(search, upper)[0] < 0.1


def test_a_proof_that_takes_a_fifth_of_the_time_is_reached():
    assert climb(lambda eps: (Verdict.VERIFIED, 12 * (eps / 0.1) ** 20), 0.1)[0] > 0.099


def test_witnesses_that_cannot_be_pulled_in_are_bisected():
    def search(eps):
        return (Verdict.VERIFIED if eps < 0.3 else Verdict.FALSIFIED), 0.01

    lower, upper, tried = climb(search, math.inf)
    assert lower < 0.3 <= upper <= 1.01 * lower
    assert tried < 40


def test_it_steps_over_a_radius_that_is_too_close_to_call():
    tie = GRID.enough(0.2)

    def search(eps):
        sides = Verdict.VERIFIED if eps < tie else Verdict.FALSIFIED
        return Reason.PRECISION if eps == tie else sides, 0.01

    lower, upper, _ = climb(search, 0.2)
    assert lower < tie < upper <= 1.01 * lower


def test_it_stops_where_nothing_can_be_proved():
    lower, _, tried = climb(lambda _: (Reason.DEPTH, 0.01), 0.2)
    assert lower == 0
    assert tried < 20
