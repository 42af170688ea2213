"""Rough seconds on one core for each way of bounding. They only decide what is tried first."""

from functools import lru_cache

from hybrid_verifier.bounding.forward_plan import (
    QUICK,
    SHORT,
    TIGHT,
    TIGHTEST,
    Level,
    Work,
    forward_work,
    long_tail,
)
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.limits import CROWN_VALUES
from hybrid_verifier.network.program import Product, Program
from hybrid_verifier.trusted.forward import Action

_A_TILE_PRODUCT = 3.7e-9
_A_TASK = {Action.SUM: 3e-5, Action.CELL: 3.3e-4, Action.LIFTED_CELL: 7e-4, Action.MERGE: 2e-4}
_A_GENERATOR_ENTRY, _A_GRAM_PRODUCT, _A_LIFTED_PRODUCT = 1.7e-9, 2.4e-11, 2.2e-10
_SLOW_WITH_GATES, _SLOW_WITHOUT = 0.02, 0.5
"""CROWN comes first below these. Where there are no gates, it is often the tighter of the two."""
_SETTING_UP = 0.08
_ROOM_FOR = 10
_A_TAIL_NODE = 0.01
"""For about three passes. Only to plan one would take too long."""


def crown_seconds(problem: Problem) -> float:
    """For one pass of CROWN over every pre-activation."""
    return problem.crown_products * _A_TILE_PRODUCT


@lru_cache(maxsize=12)
def forward_seconds(program: Program, level: Level) -> float:
    return sum(map(_task_seconds, forward_work(program, level)))


def _task_seconds(work: Work) -> float:
    (action, nodes, parts), read, written, columns = work
    seconds = _A_TASK.get(action, 0) + _A_GENERATOR_ENTRY * (read + written) * columns
    if action == Action.MERGE:
        return seconds + _A_GRAM_PRODUCT * read**2 * (columns + read)
    if action in (Action.CELL, Action.LIFTED_CELL):
        seconds += _A_TASK[action] * (len(nodes) ** 0.5 - 1) + _A_GENERATOR_ENTRY * written**2
    if action == Action.LIFTED_CELL:
        units = written // len(parts)
        seconds += _A_GRAM_PRODUCT * read**2 * columns
        seconds += _A_LIFTED_PRODUCT * written * units * (read / units) ** 4
    return seconds


def has_gates(program: Program) -> bool:
    return any(isinstance(node, Product) for node in program.nodes)


def forward_pays(problem: Problem) -> bool:
    """Whether a forward pass is so much quicker than CROWN that it should come first."""
    program = problem.question.program
    if program.size > CROWN_VALUES.most:
        return True
    crown = crown_seconds(problem)
    slow = _SLOW_WITH_GATES if has_gates(program) else _SLOW_WITHOUT
    return crown > slow and crown > 2 * _probe_seconds(program)


def probe_seconds(problem: Problem) -> float:
    """For the quicker of the two."""
    if not forward_pays(problem):
        return crown_seconds(problem)
    return _SETTING_UP + _probe_seconds(problem.question.program)


def _probe_seconds(program: Program) -> float:
    return forward_seconds(program, SHORT if long_tail(program) else TIGHT)


def level_for(program: Program, seconds: float, passes: int = _ROOM_FOR) -> Level:
    """The tightest level of which so many passes fit, or else the tightest of which one does."""
    if (tail := long_tail(program)) and tail * _A_TAIL_NODE > seconds:
        return SHORT
    if passes * forward_seconds(program, TIGHTEST) < seconds:
        return TIGHTEST
    return TIGHT if 1.5 * forward_seconds(program, TIGHT) < seconds else QUICK
