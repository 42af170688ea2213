"""A question in the forms that bounding needs, and the work that an ascent is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.reduction import FastProblem, fast_problem
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.bounding.sketch import Sketch, sketch_of
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.backward import Duals
from hybrid_verifier.trusted.domain import BoundStep
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.packing import AFFINE, PackedProgram, pack_program


@dataclass(frozen=True, eq=False)
class Problem:
    """Each form is built on first use. `fast` is the float32 one, for the ascent and the attack."""

    question: Question

    @cached_property
    def program(self) -> PackedProgram:
        return pack_program(self.question.program)

    @cached_property
    def fast(self) -> FastProblem:
        return fast_problem(self.question.program, self.question.region.hull)

    @cached_property
    def sketch(self) -> Sketch:
        return sketch_of(self.fast.program, self.fast.region)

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


class Proposal(NamedTuple):
    """What an ascent found, in float32. None of it is trusted.

    `estimate` is each row's bound, and `lines` and `limits` are its multipliers, tiled as in
    `Duals`. For the search there are also, by row, the `alpha` and `beta` to start from next time;
    `gain`, `[rows, operands]`, how much of the bound's slack each operand's split may remove; and
    `points`, `[rows, inputs]`, the bounds' minimisers.
    """

    estimate: Floats
    lines: Floats
    limits: Floats
    alpha: Floats
    beta: Floats
    gain: Floats
    points: Floats


class BoundJob(NamedTuple):
    """Rows to bound, over leaves of `box`. What they prove counts only through `step`."""

    problem: Problem
    box: Box
    layout: Layout
    leaves: Leaves
    rows: Rows
    step: BoundStep

    @property
    def sweep_products(self) -> int:
        """About how many multiplications one sweep takes, for one tile."""
        return int(self.problem.products_until[self.layout.nodes - 1])

    def part(self, first: int, stop: int) -> "BoundJob":
        """The tiles from `first` to `stop`."""
        return self._replace(rows=self.rows.take(slice(first * LANES, stop * LANES)))

    def prove(self, lines: Floats, limits: Floats, wanted: Flags) -> Floats:
        """The bounds that these multipliers prove."""
        rows, layout = self.rows, self.layout
        asked = rows.leaf, rows.target, rows.sign, rows.known, wanted
        return self.step.check(
            Duals(*asked, layout.nodes, layout.units, layout.slope, lines, limits)
        )
