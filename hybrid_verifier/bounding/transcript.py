"""Everything that a proof used, in order, so that a certificate can be written from it.

A *branch* is a set of inputs with an interval for every value. Branch 0 is the whole region.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.problem import Job
from hybrid_verifier.bounding.rows import Multipliers, by_row

WHOLE_REGION = 0
_MOST_BYTES = 1 << 30


class Assumption(NamedTuple):
    """A branch that is what is left of branch 0 once all of `rival`'s margins are at most zero."""

    rival: int


class Half(NamedTuple):
    """A branch that is the part of `parent` where `value` is at least, or at most, `point`."""

    parent: int
    value: int
    point: float
    above: bool


class Propagation(NamedTuple):
    """The branch's intervals for these nodes were narrowed by interval arithmetic, in order."""

    branch: int
    nodes: range


class Bounds(NamedTuple):
    """Row r proves `sign[r] · values[target[r]] ≥ bound[r]` on branch `branch[r]`.

    `lines`, `[rows, units, 2]`, and `beta`, `[rows, slots]`, are the multipliers of the values
    `units` and `slots`. Any other nonlinear value v has the slope `slope[v]`, or 0 past its end.
    """

    branch: Integers
    target: Integers
    sign: Floats
    bound: Floats
    units: Integers
    lines: Floats
    slots: Integers
    beta: Floats
    slope: Floats


@dataclass
class Transcript:
    """A branch's steps all come before its children are made. One with none has been emptied."""

    branches: list[Assumption | Half | None] = field(default_factory=lambda: [None])
    steps: list[Propagation | Bounds] = field(default_factory=list)
    _bytes: int = 0

    def grow(self, branches: list[Assumption] | list[Half]) -> Integers:
        """The numbers of the new branches."""
        self.branches += branches
        return np.arange(len(self.branches) - len(branches), len(self.branches))

    def propagated(self, branch: int, nodes: range) -> None:
        self.steps.append(Propagation(branch, nodes))

    def bounded(self, job: Job, multipliers: Multipliers, proved: Floats) -> None:
        kept = np.flatnonzero(np.isfinite(proved))
        if not len(kept):
            return
        rows, layout = job.rows.take(kept), job.layout
        lines, beta = (by_row(array, kept) for array in multipliers)
        self._bytes += lines.nbytes + beta.nbytes
        if self._bytes > _MOST_BYTES:
            raise MemoryError
        units, slots = layout.units.members.copy(), layout.slots.members.copy()
        slope = layout.slope[: job.problem.program.nodes[layout.nodes - 1]["stop"]]
        branch = job.branch[rows.leaf]
        self.steps.append(
            Bounds(branch, rows.target, rows.sign, proved[kept], units, lines, slots, beta, slope)
        )
