"""The forward pass: carries zonotopes through a program, in time that is linear in its steps.

A node is named by its first value. The plan only orders the work: a wrong one raises.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, Floats, like, namespace
from hybrid_verifier.network.program import Affine, Node, Program, Term
from hybrid_verifier.network.roundoff import rates_of
from hybrid_verifier.trusted.cells import CellBounds
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.taylor_cells import Choices, TaylorCell
from hybrid_verifier.trusted.zonotopes import (
    NoiseBlock,
    RowsOf,
    Summand,
    Zonotope,
    affine,
    merged,
    stacked,
)


class Action(IntEnum):
    SUM = 0
    """Adds the terms numbered `parts` to an affine node. With the last, it has its value."""
    CELL = 1
    """Bounds elementwise nodes together, and keeps those in `parts`."""
    LIFTED_CELL = 2
    """The same, with one ellipsoid for the curvature of all their units."""
    MERGE = 3
    """Rewrites nodes with one ball for all but their `parts[0]` newest blocks of errors, and the
    newest `parts[1]` frames."""
    FORGET = 4


class ForwardTask(NamedTuple):
    action: Action
    nodes: tuple[int, ...]
    parts: tuple[int, ...] = ()


class Frames(NamedTuple):
    """Each frame of the input is `center + radii · symbols`, with a block of that `dual` norm."""

    center: Array
    radii: Array
    dual: float


class ForwardPass:
    """`convert` turns each of the program's weights and biases into an array like the frames'."""

    def __init__(
        self,
        program: Program,
        frames: Frames,
        choices: Choices,
        convert: Callable[[Floats], Array] | None = None,
    ) -> None:
        self._program, self._frames, self._choices = program, frames, choices
        self._convert = convert or (lambda numbers: like(numbers, frames.center))
        self._nodes = {node.start: node for node in program.nodes}
        self._starts = [*range(0, program.inputs, program.features), *self._nodes]
        self._rates = rates_of(program)
        self.rounds = bool(self._rates)
        self._known: dict[int, RowsOf] = {}
        self._lacking: dict[int, set[int]] = {}
        self._masses: dict[int, Array] = {}
        self._of_frames: dict[int, NoiseBlock] = {}
        self._constants: dict[int, tuple[Array, Array]] = {}
        self._biases: dict[tuple[int, ...], tuple[Zonotope, Array]] = {}
        self._serials = count(step=2)

    def run(self, plan: Sequence[ForwardTask]) -> Iterator[tuple[slice, Array, Array]]:
        """Runs of values, with their centres and radii. NaN or infinity proves nothing."""
        for action, starts, parts in plan:
            for start, center, radius in self._perform(action, starts, parts):
                yield self._nodes[start].values, center, radius

    def read(self, values: slice) -> RowsOf:
        start = self._starts[bisect_right(self._starts, values.start) - 1]
        if self._lacking.get(start):
            raise ValueError("the plan reads a sum before it has all its terms")
        if start < self._program.inputs:
            whole, rows = self._cast(self._frame(start // self._program.features)), slice(None)
        else:
            whole, rows = self._known[start]
        wanted = range(whole.center.shape[-1])[rows][values.start - start : values.stop - start]
        if len(wanted) != values.stop - values.start:
            raise ValueError("a run of values belongs to one node")
        return RowsOf(whole, slice(wanted.start, wanted.stop, wanted.step))

    def add_up(self, node: Affine, terms: Sequence[Term]) -> tuple[Zonotope, Array]:
        return affine(self._total(node.width, ())[0], [self._summand(term) for term in terms])

    def constant(self, numbers: Floats) -> tuple[Array, Array]:
        if id(numbers) not in self._constants:
            self._constants[id(numbers)] = (converted := self._convert(numbers)), abs(converted)
        return self._constants[id(numbers)]

    def allowance(self, node: Node, mass: Array, result: Array) -> Array:
        return self._rates[node.start].allowance(mass, result, self._program.arithmetic.largest)

    def _perform(
        self, action: Action, starts: tuple[int, ...], parts: tuple[int, ...]
    ) -> list[tuple[int, Array, Array]]:
        if action in (Action.CELL, Action.LIFTED_CELL):
            if any(self._lacking.get(start) for start in starts):
                raise ValueError("the plan puts a sum that it has begun in a cell")
            cell = self._cell([self._nodes[k] for k in starts], action == Action.LIFTED_CELL)
            self._known.update(zip(parts, cell.outputs(parts, next(self._serials)), strict=True))
            return [(start, model.center, model.radius) for start, model in cell.models.items()]
        if action == Action.SUM:
            (start,) = starts
            return self._sum(start, parts)
        if action == Action.MERGE:
            whole, stop = self._merged(stacked([self._known[k] for k in starts]), *parts), 0
            for k in starts:
                self._known[k] = RowsOf(whole, slice(stop, stop := stop + self._nodes[k].width))
        else:
            for start in starts:
                del self._known[start]
        return []

    def _sum(self, start: int, numbers: tuple[int, ...]) -> list[tuple[int, Array, Array]]:
        if not isinstance(node := self._nodes[start], Affine):
            raise ValueError("the plan adds up a node that is no sum")
        if start in self._lacking and not numbers:
            return []
        if start in self._lacking:
            total, mass = stacked([self._known[start]]), self._masses.pop(start)
        else:
            total, mass = self._total(node.width, node.biases)
        lacking = self._lacking.setdefault(start, set(range(len(node.terms))))
        for number in numbers:
            lacking.remove(number)
        total, more = affine(total, [self._summand(node.terms[number]) for number in numbers])
        if lacking:
            self._masses[start] = mass + more
        elif self.rounds:
            total = total.widened(self.allowance(node, mass + more, total.size))
        self._known[start] = RowsOf(total)
        return [] if lacking else [(start, total.center, total.radius + total.slack)]

    def _summand(self, term: Term) -> Summand:
        return Summand(term.rows, *self.constant(term.weight), self.read(term.sources))

    def _total(self, width: int, biases: Sequence[Floats]) -> tuple[Zonotope, Array]:
        """The sum of the biases, and of their sizes."""
        if (key := (width, *map(id, biases))) not in self._biases:
            center, slack = self._zeros(width)
            mass = sum((self.constant(bias)[1] for bias in biases), slack)
            center = sum((self.constant(bias)[0] for bias in biases), center)
            total = Zonotope(center, slack[..., None][..., :0], (), len(biases) * UNIT * mass)
            self._biases[key] = total, mass
        return self._biases[key]

    def _cast(self, frame: Zonotope) -> Zonotope:
        """An input may overflow as a floating-point run casts it."""
        fits = frame.size < self._program.arithmetic.largest
        if (xp := namespace(fits)) is np and fits.all():  # to ask a device is to wait for it
            return frame
        return frame.widened(xp.where(fits, 0.0, np.inf))

    # What a pass on a grid does otherwise.

    def _cell(self, nodes: list[Node], lift: bool) -> CellBounds[Any]:
        return TaylorCell(nodes, self, self._choices, lift)

    def _merged(self, whole: Zonotope, errors: int, frames: int) -> Zonotope:
        newest, of_frames = whole.blocks[::-1], {*self._of_frames.values()}
        old_errors = [block for block in newest if block not in of_frames][errors:]
        old_frames = [block for block in newest if block in of_frames][frames:]
        old = tuple(sorted(old_errors + old_frames))
        weights = self._choices.weights(-1, whole.generators_of(old), old)
        return merged(whole, old, weights, next(self._serials))

    def _frame(self, row: int) -> Zonotope:
        width, (center, radii, dual) = self._program.features, self._frames
        center, radii = center[..., row, :], radii[..., row, :]
        if row not in self._of_frames:
            self._of_frames[row] = NoiseBlock(next(self._serials), width, dual)
        generators = radii[..., None] * like(np.eye(width), radii)
        return Zonotope(center, generators, (self._of_frames[row],), 0 * radii)

    def _zeros(self, width: int) -> tuple[Array, Array]:
        """A centre and a slack."""
        center = self._frames.center
        return (zeros := like(np.zeros((*center.shape[:-2], width)), center)), zeros
