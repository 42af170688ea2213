"""Branch and bound on the input, as a step of a search.

It pays where few inputs matter: halving the widest quarters its share of the curvature.
"""

import numpy as np

from hybrid_verifier.bounding.forward_plan import long_tail
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.witness import admit
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.falsifier import Falsified
from hybrid_verifier.search.influence import Influence
from hybrid_verifier.search.input_tree import InputTree
from hybrid_verifier.search.part_shapes import has_few_variables, moving_at_once, on_grids
from hybrid_verifier.search.precision import TooFine
from hybrid_verifier.verdicts import Reason, Stage

_MOST_INPUTS = 256
_FIRST_LIMIT = 0.95
"""Of the whole region's load, on which Taylor models have failed already."""
_HOPELESS = 3.0
"""The tree is given up once it should take so many times the time that is left."""


def is_worth_splitting(question: Question) -> bool:
    """Whether few inputs move, or a few of them account for the widest pre-activations."""
    region = question.region
    if not np.isfinite(region.outer_box).all():
        return False
    if has_few_variables(question):
        return True
    if region.balls or moving_at_once(question) > _MOST_INPUTS or long_tail(question.program):
        return False
    return region.discrete or Influence(question, measured=True).is_concentrated


def split_inputs(context: Context, deadline: Deadline) -> None:
    question, program = context.problem.question, context.problem.question.program
    if not is_worth_splitting(question):
        return
    tree = InputTree(question, context.options)
    try:
        _search(tree, deadline)
    except OutOfTimeError:
        context.tally.reasons.add(Reason.TIMEOUT)
        return
    if not tree.stuck:
        tree.count(context.tally)
        context.state.close_covered(tree.cover)
    elif tree.stuck[1] == Reason.PRECISION and program.arithmetic.unit and program.smooth_parts:
        raise TooFine  # where the program is piecewise linear, exact leaves may yet decide
    else:
        context.tally.reasons.add(tree.stuck[1])


def _search(tree: InputTree, deadline: Deadline) -> None:
    question, region = tree.question, tree.question.region
    by_taylor = not (region.discrete or on_grids(question))
    if by_taylor:
        tree.settle_choices(deadline)
    if by_taylor and region.budget is None:
        tree.taylor.limit = _FIRST_LIMIT * tree.load_at(region.eps)
    while tree.has_work and not tree.stuck:
        if by_taylor and tree.passes_to(region.eps) * tree.seconds > _HOPELESS * deadline.remaining:
            raise OutOfTimeError
        candidate = tree.advance(deadline)
        if candidate is not None and (witness := admit(question, candidate, deadline)):
            raise Falsified(witness, Stage.REFINE)
