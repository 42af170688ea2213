"""A question in the forms that bounding needs, and the work that an ascent is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.reduction import FastProblem, fast_problem
from hybrid_verifier.bounding.rows import Leaves, Multipliers, Rows
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.backward import Duals, LeafIntervals, proved_bounds
from hybrid_verifier.trusted.domain import BoundStep
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.packing import (
    AFFINE,
    PackedProgram,
    PackedRegion,
    pack_program,
    pack_region,
)


@dataclass(frozen=True, eq=False)
class Problem:
    """Each form is built on first use. `fast` is the float32 one, for the ascent and the attack."""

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

    def far_from(self, node: int, horizon: int) -> Flags:
        """The nodes more than `horizon` steps from this one. The head is far from none."""
        return np.abs(self._steps - self._steps[node]) > horizon

    @cached_property
    def _steps(self) -> Floats:
        return np.array([node.place.step for node in self.question.program.nodes], float)

    @cached_property
    def crown_products(self) -> float:
        """About how many multiplications by a tile it takes to bound every affine value."""
        nodes = self.program.nodes
        tiles = np.ceil(2 * (nodes["stop"] - nodes["start"]) / LANES)
        return float((tiles * self.products_until)[nodes["kind"] == AFFINE].sum())

    @cached_property
    def products_until(self) -> Integers:
        """For each node, about how many multiplications a sweep from there down takes."""
        nodes, terms = self.program.nodes, self.program.terms
        sizes = terms["rows"] * np.where(terms["diagonal"], 1, terms["sources"])
        before = np.concatenate([[0], np.cumsum(sizes)])
        return before[np.searchsorted(terms["row"], nodes["stop"])] + 16 * nodes["stop"]


class Job(NamedTuple):
    """Rows to bound, over leaves of `box`. What they prove counts only through `step`."""

    problem: Problem
    box: Box
    layout: Layout
    leaves: Leaves
    rows: Rows
    step: BoundStep | None = None

    def prove(self, multipliers: Multipliers, wanted: Flags) -> Floats:
        """The bounds that the multipliers prove: with no `step`, given the job's own intervals."""
        problem, box, layout, leaves, rows, step = self
        asked = rows.leaf, rows.target, rows.sign, rows.known, wanted
        duals = Duals(*asked, layout.nodes, layout.units, layout.slope, *multipliers)
        if step:
            return step.check(duals)
        intervals = LeafIntervals(layout.operands.members, leaves.lower, leaves.upper)
        return proved_bounds(problem.program, problem.region, box.copy(), intervals, duals)


class Proposal(NamedTuple):
    """What an ascent found. None of it is trusted.

    `estimate` is each row's bound in float32. For the search there are also, by row, the `alpha`
    and `beta` to start from next time; `gain`, `[rows, operands]`, how much of the bound's slack
    each operand's split may remove; and `points`, `[rows, inputs]`, the bounds' minimisers.
    """

    estimate: Floats
    multipliers: Multipliers
    alpha: Floats
    beta: Floats
    gain: Floats
    points: Floats
