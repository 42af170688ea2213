"""Shares a question's time between the margins' trees and ever deeper refinement of the root.

The gap between the bound and the attack's margin falls as about a power of the splits, which says
how many the next pass needs. A tree gets the longer a turn, the smaller the deficit is.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.refinement import Refinement

_FIRST_SPLITS, _LEAST_GROWTH, _GROWTH, _LEAP = 3.0, 1.25, 3.0, 16.0
"""A pass has from `_GROWTH` to `_LEAP` times the splits of the last, where there is time."""
_FREE_SPLITS, _SPARE = 1.5, 1.3
"""α-CROWN counts as so many splits an end. The power falls off, so more are taken than it says."""
_FIXED_COST, _FIXED_SPLITS = 2.0, 6.0
"""A pass with no splits costs as much as so many of α-CROWN, or as so many splits an end."""
_LAST_PASS = 0.85
"""The share of the time left that a pass may expect to take."""

_HOPELESS, _UNLIKELY, _WITHIN_REACH = 0.75, 0.5, 0.15
"""Deficits, as shares of all that the bound is below the clean margin."""
_TRIAL, _PER_PASS, _SHORTEST_TURN = 0.1, 0.15, 0.01
"""An unlikely tree gets the first share of the last pass's time, and a likelier one all of that
time for each of the second by which its deficit is less."""
_LONGEST_TURN = 0.25
"""Of the time left, while another pass may follow."""
_TICK = 1e-3
"""A coarse clock may give a pass no time at all."""
_FEW_STEPS = 3
"""Over so few, slack hardly compounds, and the time is better spent on narrowing the leaves."""

_LESS_WIDTH, _LESS_DEFICIT = 0.98, 0.85
"""Refinement goes on while it leaves less than these shares of either."""
_CERTIFIED = 3e7
"""Splits an end, times the square of the operands: about the multipliers in a certificate."""


class _Pass(NamedTuple):
    """What a pass took, and what it left."""

    splits: float
    seconds: float
    deficit: float
    width: float

    def fitting(self, seconds: float) -> float:
        """The splits of a last pass, when so many seconds are left."""
        return _LAST_PASS * seconds / self.seconds * (self.splits + _FIXED_SPLITS) - _FIXED_SPLITS


def turns(context: Context) -> Iterator[float]:
    """The seconds for which each tree may grow, which may be 0. The root is refined in between."""
    state, deadline = context.state, context.engine.deadline
    refinement, operands = Refinement(context), context.problem.program.is_operand

    def passed(splits: float, seconds: float) -> _Pass:
        width = (state.root.box.upper - state.root.box.lower)[operands].sum()
        return _Pass(splits, max(seconds, _TICK), -state.rival_bounds.min(), width)

    most = _CERTIFIED / max(1, operands.sum()) ** 2 if context.options.certify else math.inf
    before = last = passed(0.0, _FIXED_COST * context.pass_seconds)
    while context.problem.question.steps > _FEW_STEPS:
        turn = min(_turn(context, last), _LONGEST_TURN * deadline.remaining)
        least = max(1, _LEAST_GROWTH * last.splits)
        if not min(most, last.fitting(deadline.remaining - turn)) > least:
            break
        yield turn
        fitting, finish = last.fitting(deadline.remaining), NEVER
        wanted = _needed(context, before, last) if last.splits else _FIRST_SPLITS
        if fitting < wanted * _GROWTH:  # only one more pass fits, so it takes what time it can
            wanted, finish = fitting, Deadline.after(_LAST_PASS * deadline.remaining)
        if wanted > most:
            wanted, finish = most, NEVER
        if not wanted > least:
            break
        started = time.monotonic()
        refinement.run(wanted, finish)
        if not len(state.open_rivals):
            return
        before, last = last, passed(wanted, time.monotonic() - started)
        narrower = last.width < _LESS_WIDTH * before.width
        if not (narrower or last.deficit < _LESS_DEFICIT * before.deficit):
            break
    yield math.inf


def _turn(context: Context, last: _Pass) -> float:
    share = last.deficit / (last.deficit + context.falsifier.clean.min())
    if 0 <= share < _UNLIKELY:
        return max(_SHORTEST_TURN, last.seconds * max(_TRIAL, (_UNLIKELY - share) / _PER_PASS))
    return _TRIAL * last.seconds if share < _HOPELESS and last.splits > _FIRST_SPLITS else 0.0


def _needed(context: Context, before: _Pass, last: _Pass) -> float:
    """The splits that should bring the deficit within a tree's reach."""
    reached = max(0.0, context.falsifier.lowest_margin)
    enough = context.falsifier.clean.min() * _WITHIN_REACH / (1 - _WITHIN_REACH)
    gaps = np.log(reached + np.array([before.deficit, last.deficit, enough]))
    splits = np.log(_FREE_SPLITS + np.array([before.splits, last.splits]))
    needed = np.exp(splits[1] + (splits[1] - splits[0]) * (gaps[1] - gaps[2]) / (gaps[0] - gaps[1]))
    return float(np.fmax(_GROWTH * last.splits, np.minimum(_SPARE * needed, _LEAP * last.splits)))
