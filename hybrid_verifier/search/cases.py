"""Branch and bound on which frames move, or which words are swapped, with a search for each choice.

Bounds on the hull of such a set can fail however finely units are split. Its cases are convex.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.options import Mode
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.witness import admit
from hybrid_verifier.search.answer import Answer
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.falsifier import Falsified
from hybrid_verifier.trusted.cases import RowChoice
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.verdicts import Reason, Stage, Verdict

_TRIED_POINTS = 2


class _CaseSearch(Protocol):
    def answer(self, thorough: bool) -> Answer: ...

    def probe(self) -> Answer: ...


def has_cases(question: Question) -> bool:
    """Whether the set is smaller than its hull."""
    region, (lower, upper) = question.region, question.region.outer_box
    movable = (lower < upper)[: region.counted].any(axis=1).sum()
    return region.budget is not None and movable > (0 if region.discrete else region.budget)


def search_cases(context: Context, search: Callable[[ProofState], _CaseSearch]) -> Answer | None:
    """Depth first, and the rows that matter most first. Returns a case's unknown answer."""
    question, tally, deadline = context.problem.question, context.tally, context.engine.deadline
    if context.options.mode == Mode.BOUNDS or context.options.depth == 0:
        return None
    step, effects, budget = context.state.cases(), _effects(context), question.region.budget
    assert budget is not None
    while case := step.waiting:
        deadline.check()
        if _is_exact(question, case, budget):
            answer = search(step.begin()).answer(thorough=True)
            if answer.witness and (witness := admit(question, answer.witness.x, deadline)):
                raise Falsified(witness, answer.stage or Stage.REFINE)
            if answer.verdict != Verdict.VERIFIED:
                tally.reasons.add(answer.reason or Reason.PRECISION)
                return answer
        elif (answer := search(step.begin()).probe()).verdict != Verdict.VERIFIED:
            step.split(max(case.undecided, key=effects.__getitem__))
            tally.statistics.splits += 1
            continue
        step.accept()
        tally.stages |= {Stage.REFINE, answer.stage or Stage.REFINE}
        tally.solvers.update(answer.solvers)
        tally.statistics.leaves += 1 + answer.statistics.leaves
        tally.statistics.splits += answer.statistics.splits
        tally.statistics.solver_leaves += answer.statistics.solver_leaves
    return None


def _is_exact(question: Question, case: RowChoice, budget: int) -> bool:
    fits = len(case.chosen) + len(case.undecided) <= budget
    return not case.undecided or (fits and not question.region.discrete)


def _effects(context: Context) -> Floats:
    """For each counted row, how far it alone was seen to move the margins."""
    question, rng = context.problem.question, context.falsifier.rng
    region, clean = question.region, question.program.run(question.region.center)
    effects = np.zeros(region.counted)
    for point in region.hull.sample(rng, _TRIED_POINTS):
        for rows in np.array_split(np.arange(region.counted), -(-region.counted // 32)):
            if not context.engine.deadline.remaining:
                raise OutOfTimeError
            alone = (rows[:, None] == np.arange(len(point)))[..., None]
            moved = question.program.run(np.where(alone, point, region.center))
            effects[rows] += np.nan_to_num(np.abs(moved - clean).sum(axis=1))
    return effects
