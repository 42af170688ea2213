"""The forward pass: carries zonotopes through a program, in time that is linear in its steps.

A node is named by its first value. The plan only orders the work: a wrong one raises.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, like
from hybrid_verifier.network.program import Affine, Program, Term
from hybrid_verifier.trusted.cells import Choices, TaylorCell
from hybrid_verifier.trusted.zonotopes import (
    NoiseBlock,
    RowsOf,
    Zonotope,
    affine,
    columns_of,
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
    def __init__(self, program: Program, frames: Frames, choices: Choices) -> None:
        self._program, self._frames, self._choices = program, frames, choices
        self._nodes = {node.start: node for node in program.nodes}
        self._starts = [*range(0, program.inputs, program.features), *self._nodes]
        self._known: dict[int, RowsOf] = {}
        self._lacking: dict[int, set[int]] = {}
        self._of_frames: dict[int, NoiseBlock] = {}
        self._frame_blocks: set[NoiseBlock] = set()
        self._serials = count(step=2)

    def run(self, plan: Sequence[ForwardTask]) -> Iterator[tuple[slice, Array, Array]]:
        """Runs of values, with their centres and radii. NaN or infinity proves nothing."""
        for action, starts, parts in plan:
            for start, center, radius in self._perform(action, starts, parts):
                yield self._nodes[start].values, center, radius

    def _perform(
        self, action: Action, starts: tuple[int, ...], parts: tuple[int, ...]
    ) -> list[tuple[int, Array, Array]]:
        if action in (Action.CELL, Action.LIFTED_CELL):
            if any(self._lacking.get(start) for start in starts):
                raise ValueError("the plan puts a sum that it has begun in a cell")
            nodes, lift = [self._nodes[k] for k in starts], action == Action.LIFTED_CELL
            cell = TaylorCell(nodes, self._read, self._terms, self._choices, lift)
            self._known.update(zip(parts, cell.outputs(parts, next(self._serials)), strict=True))
            return [(start, model.center, model.radius) for start, model in cell.models.items()]
        if action == Action.SUM:
            (start,) = starts
            return self._sum(start, parts)
        if action == Action.MERGE:
            self._merge(starts, *parts)
        else:
            for start in starts:
                del self._known[start]
        return []

    def _sum(self, start: int, numbers: tuple[int, ...]) -> list[tuple[int, Array, Array]]:
        if not isinstance(node := self._nodes[start], Affine):
            raise ValueError("the plan adds up a node that is no sum")
        terms, biases = [], node.biases
        if start in self._lacking:
            ones = like(np.ones(node.width), self._frames.center)
            terms, biases = [(slice(None), ones, self._known[start])], ()
        lacking = self._lacking.setdefault(start, set(range(len(node.terms))))
        for number in numbers:
            lacking.remove(number)
            terms.append(self._weighted(node.terms[number]))
        total = affine(terms, self._biases(node, biases))
        self._known[start] = RowsOf(total)
        return [] if lacking else [(start, total.center, total.radius + total.slack)]

    def _merge(self, starts: tuple[int, ...], errors: int, frames: int) -> None:
        whole, of_frames = stacked([self._known[k] for k in starts]), self._frame_blocks
        newest = whole.blocks[::-1]
        old_errors = [block for block in newest if block not in of_frames][errors:]
        old_frames = [block for block in newest if block in of_frames][frames:]
        old = tuple(sorted(old_errors + old_frames))
        generators = whole.generators[..., columns_of(old, whole.blocks)]
        whole = merged(whole, old, self._choices.weights(-1, generators, old), next(self._serials))
        first = 0
        for start in starts:
            self._known[start] = RowsOf(
                whole, slice(first, first := first + self._nodes[start].width)
            )

    def _terms(self, node: Affine, terms: Sequence[Term]) -> Zonotope:
        return affine([self._weighted(term) for term in terms], self._biases(node, ()))

    def _weighted(self, term: Term) -> tuple[slice, Array, RowsOf]:
        return term.rows, like(term.weight, self._frames.center), self._read(term.sources)

    def _biases(self, node: Affine, biases: Sequence[Array]) -> Array:
        center = self._frames.center
        rows = np.array([np.zeros(node.width), *biases])
        return (
            like(rows, center).reshape(len(rows), *[1] * (center.ndim - 2), -1)
            + 0 * center[..., 0, :1]
        )

    def _read(self, values: slice) -> RowsOf:
        start = self._starts[bisect_right(self._starts, values.start) - 1]
        if self._lacking.get(start):
            raise ValueError("the plan reads a sum before it has all its terms")
        whole, rows = self._frame(start) if start < self._program.inputs else self._known[start]
        wanted = range(whole.center.shape[-1])[rows][values.start - start : values.stop - start]
        if len(wanted) != values.stop - values.start:
            raise ValueError("a run of values belongs to one node")
        return RowsOf(whole, slice(wanted.start, wanted.stop, wanted.step))

    def _frame(self, start: int) -> RowsOf:
        width, (center, radii, dual) = self._program.features, self._frames
        center, radii = center[..., start // width, :], radii[..., start // width, :]
        if start not in self._of_frames:
            self._of_frames[start] = NoiseBlock(next(self._serials), width, dual)
            self._frame_blocks.add(self._of_frames[start])
        generators = radii[..., None] * like(np.eye(width), radii)
        return RowsOf(Zonotope(center, generators, (self._of_frames[start],), 0 * radii))
