"""Shares a question's time between the margins' trees and ever deeper refinement of the root.

Neither can tell beforehand how much it needs, so they take turns that grow geometrically.
"""

import math
import time
from collections.abc import Iterator

import numpy as np

from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.refinement import Refinement
from hybrid_verifier.search.strategies import attack_harder

_FIRST_SPLITS, _GROWTH, _LEAP, _LEAST_GROWTH = 2.0, 4.0, 6.0, 1.25
_FIXED_COST, _FIXED_SPLITS = 2.0, 3.0
"""A pass with no splits costs as much as so many of α-CROWN, or as so many splits an end."""
_LAST_PASS = 0.8
"""The share of the time left that a pass may expect to take."""

_TREE_SHARE, _SHORTEST_TURN = 0.35, 0.05
"""A tree's turn is this share of the time of the pass before, and at least so many seconds."""
_HOPELESS = 3.0
_FEW_STEPS = 3
"""Over so few, slack hardly compounds, and the time is better spent on narrowing the leaves."""

_LESS_WIDTH, _LESS_DEFICIT = 0.98, 0.85
"""Refinement goes on while it leaves less than these shares of either."""
_CERTIFIED = 3e7
"""Splits an end, times the square of the operands: about the multipliers in a certificate."""


def turns(context: Context) -> Iterator[float]:
    """The seconds for which each tree may grow. The root is refined in between."""
    state, deadline = context.state, context.engine.deadline
    refinement, splits, seconds = Refinement(context), 0.0, _FIXED_COST * context.pass_seconds
    most = _CERTIFIED / max(1, len(_widths(context))) ** 2 if context.options.certify else math.inf
    while True:
        hopeless = _is_hopeless(context)
        if not hopeless:
            yield max(_TREE_SHARE * seconds, _SHORTEST_TURN)
        attack_harder(context)
        if context.problem.question.steps <= _FEW_STEPS:
            break
        each, left = seconds / (splits + _FIXED_SPLITS), _LAST_PASS * deadline.remaining
        fitting, finish = left / each - _FIXED_SPLITS, NEVER
        wanted = max(_FIRST_SPLITS, splits * (_LEAP if hopeless else _GROWTH))
        if fitting < wanted * _GROWTH:  # only one more pass fits, so it takes what time it can
            wanted, finish = fitting, Deadline.after(left)
        if wanted > most:
            wanted, finish = most, NEVER
        if not wanted > max(1, _LEAST_GROWTH * splits):
            break
        before, started, splits = _looseness(context), time.monotonic(), wanted
        refinement.run(splits, finish)
        seconds = time.monotonic() - started
        if not len(state.open_rivals):
            return
        if not (_looseness(context) < before * [_LESS_WIDTH, _LESS_DEFICIT]).any():
            break
    yield math.inf


def _is_hopeless(context: Context) -> bool:
    """Whether the deficit is past the clean margin, and far past what an attack takes off it."""
    clean, falsifier = context.falsifier.clean.min(), context.falsifier
    taken = clean - falsifier.lowest_margin if falsifier.attack else math.inf
    return bool(-context.state.rival_bounds.min() > max(clean, _HOPELESS * taken))


def _widths(context: Context) -> np.ndarray:
    box = context.state.root.box
    return (box.upper - box.lower)[context.problem.program.is_operand]


def _looseness(context: Context) -> np.ndarray:
    return np.array([_widths(context).sum(), -context.state.rival_bounds.min()])
