"""A question in the forms that bounding needs, and the work that an ascent is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounds.check import proved_bounds
from hybrid_verifier.bounds.intervals import Box
from hybrid_verifier.bounds.layout import Layout
from hybrid_verifier.bounds.rows import Leaves, Multipliers, Rows
from hybrid_verifier.kernel.packing import PackedProgram, PackedRegion, pack_program, pack_region
from hybrid_verifier.kernel.reduction import FastProblem, fast_problem
from hybrid_verifier.question.question import Question


@dataclass(frozen=True, eq=False)
class Problem:
    """`program` and `region` are the question itself, in float64. `fast` only ever proposes."""

    question: Question

    @cached_property
    def program(self) -> PackedProgram:
        return pack_program(self.question.program)

    @cached_property
    def region(self) -> PackedRegion:
        return pack_region(self.question.region, np.float64)

    @cached_property
    def fast(self) -> FastProblem:
        return fast_problem(self.question.program, self.question.region)


class Job(NamedTuple):
    """Rows to bound, over leaves of the root's `box`."""

    problem: Problem
    box: Box
    layout: Layout
    leaves: Leaves
    rows: Rows

    def prove(self, multipliers: Multipliers, wanted: Flags) -> Floats:
        """The only way from an ascent's proposal to a bound that anything may rest on."""
        return proved_bounds(
            self.problem.program, self.problem.region, *self[1:], multipliers, wanted
        )


class Effort(NamedTuple):
    """The steps of an ascent, their first sizes, and what it reports beyond its multipliers."""

    steps: int
    alpha_rate: float = 0.4
    beta_rate: float = 0.3
    decay: float = 0.8
    for_search: bool = False
    with_points: bool = False


class Proposal(NamedTuple):
    """What an ascent found. None of it is trusted.

    `estimate` is each row's bound in float32. For the search there are also, by row, the `alpha`
    and `beta` to start from next time; `gain`, `[rows, slots]`, how much of the bound's slack a
    split of each slot may remove; and `points`, `[rows, steps · features]`, the bounds' minimisers.
    """

    estimate: Floats
    multipliers: Multipliers
    alpha: Floats
    beta: Floats
    gain: Floats
    points: Floats
