"""The log of a proof's steps, from which a certificate is written.

A *branch* is a set of inputs with an interval for every value. Branch 0 is the whole region,
and each leaf is the branch of its own number.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.trusted.backward import Duals, LeafIntervals
from hybrid_verifier.trusted.forward import ForwardTask
from hybrid_verifier.trusted.packing import PackedProgram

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


class ProvedBounds(NamedTuple):
    """Row r proves `sign[r] · values[target[r]] ≥ bound[r]` on branch `branch[r]`.

    `lines`, `[rows, units, 2]`, and `beta`, `[rows, operands]`, are the multipliers of the values
    `units` and `operands`. Any other nonlinear value v has the slope `slope[v]`, or 0 past its end.
    """

    branch: Integers
    target: Integers
    sign: Floats
    bound: Floats
    units: Integers = np.zeros(0, np.int64)
    lines: Floats = np.zeros(0)
    operands: Integers = np.zeros(0, np.int64)
    beta: Floats = np.zeros(0)
    slope: Floats = np.zeros(0)

    def narrow(self, lower: Floats, upper: Floats, cells: Integers) -> None:
        """Enters row r at `cells[r]`, wherever it is tighter than what is there."""
        below = self.sign > 0
        np.maximum.at(lower, cells[below], self.bound[below])
        np.minimum.at(upper, cells[~below], -self.bound[~below])

    def take(self, rows: Flags) -> "ProvedBounds":
        by_row = ("branch", "target", "sign", "bound", "lines", "beta")
        return self._replace(**{name: getattr(self, name)[rows] for name in by_row})

    def with_multipliers(
        self, program: PackedProgram, leaves: LeafIntervals, duals: Duals, rows: Integers
    ) -> "ProvedBounds":
        """With those of these `rows` of `duals`, which only a certificate needs."""
        lines, beta = (tiled[rows // LANES, ..., rows % LANES] for tiled in duals[-2:])
        slope = duals.slope[: program.nodes[duals.nodes - 1]["stop"]]
        return ProvedBounds(
            *self[:4], duals.units.members.copy(), lines, leaves.operands, beta, slope
        )


TREE_NODE = np.dtype(
    [
        *[(name, np.int64) for name in ("tree", "parent", "column")],
        *[(name, np.float64) for name in ("point", "bound")],
        *[(name, bool) for name in ("above", "is_leaf")],
    ]
)
"""The part of its `parent` where operand `column` is at least, or at most, `point`."""


class TreeBounds(NamedTuple):
    """Tree r proves `sign[r] · values[target[r]] ≥ bound[r]` on the whole region.

    Node r is its root, and a node's halves follow each other. The `branch` of `proofs` are nodes.
    """

    target: Integers
    sign: Floats
    bound: Floats
    operands: Integers
    nodes: NDArray[Any]
    proofs: tuple[ProvedBounds, ...]

    def pruned(self) -> "TreeBounds":
        """With only the proof of the first node on each path that has its tree's bound."""
        enough, parent = self.nodes["bound"] >= self.bound[self.nodes["tree"]], self.nodes["parent"]
        first = enough & ~(enough[parent] & (parent >= 0))
        return self._replace(proofs=tuple(p.take(first[p.branch]) for p in self.proofs))


class ForwardProof(NamedTuple):
    """A pass with these float32 `choices` narrowed the intervals, and proved `margins`."""

    plan: tuple[ForwardTask, ...]
    choices: Floats
    margins: Floats


class Cut(NamedTuple):
    """A part of the inputs was split where input `value` is `point`."""

    value: int
    point: float


class Choice(NamedTuple):
    """A part of the inputs was split by whether `row` stays at the centre."""

    row: int


class Grid(NamedTuple):
    """A part was bounded on a grid with so many points along each input that moves."""

    points: int


class CoverProof(NamedTuple):
    """Every rival loses, by at least its entry of `margins`, on each part of the box `root`.

    `tree` has, in preorder, each split and each leaf: a grid, the float32 choices of a pass, or
    None for a part that lies outside the region.
    """

    plan: tuple[ForwardTask, ...]
    root: Floats
    tree: tuple[Cut | Choice | Grid | Floats | None, ...]
    margins: Floats


@dataclass
class Transcript:
    """A branch's steps all come before its children are made. One with none has been emptied."""

    branches: list[Assumption | Half | None] = field(default_factory=lambda: [None])
    steps: list[Propagation | ProvedBounds] = field(default_factory=list)
    trees: list[TreeBounds] = field(default_factory=list)
    forward: list[ForwardProof] = field(default_factory=list)
    cases: list[Any] = field(default_factory=list)
    """A proof by cases: in preorder, each row that is decided and each case's question and log."""
    cover: CoverProof | None = None
    closed_at_root: set[int] = field(default_factory=set)
    _bytes: int = 0

    def propagated(self, branch: int, nodes: range) -> None:
        self.steps.append(Propagation(branch, nodes))

    def bounded(self, bounds: ProvedBounds) -> None:
        self._count(bounds)
        self.steps.append(bounds)

    def bounded_by_trees(self, trees: TreeBounds) -> None:
        for bounds in (trees := trees.pruned()).proofs:
            self._count(bounds)
        self.trees.append(trees)

    def _count(self, bounds: ProvedBounds) -> None:
        self._bytes += bounds.lines.nbytes + bounds.beta.nbytes
        if self._bytes > _MOST_BYTES:
            raise MemoryError
