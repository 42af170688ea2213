"""The forward pass on a grid: the program's own values at many inputs, and one set for the rest.

At an input inside the grid, each value is E[V] + δ. V are its values at the grid's points, and E is
the mean over the corners of the input's cell that interpolates multilinearly. δ lies in a zonotope,
and holds what interpolation and rounding lose. Where few inputs move, δ stays tiny.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Array, Integers
from hybrid_verifier.network.program import Affine, Node, Program, Term
from hybrid_verifier.trusted.cells import CellBounds
from hybrid_verifier.trusted.forward import Action, ForwardPass, Frames
from hybrid_verifier.trusted.grid_cells import GridCell
from hybrid_verifier.trusted.zonotopes import (
    BALL,
    BOX,
    RowsOf,
    Summand,
    Zonotope,
    boxed,
    columns_of,
    merged,
)


class GridPass(ForwardPass):
    """`points` is `[*grid, batch, rows, width]`. Unless `between` is set, only they are inputs.

    Centres have the grid's axes. Parts that agree in all the rows that have been read are one
    *class*, and the work is done once for each: `_classes` has each part's, and `_firsts` a member.
    """

    def __init__(self, program: Program, points: Array, between: bool) -> None:
        no_choices: Any = None
        super().__init__(program, Frames(points, 0, BOX), no_choices)
        self._between, self._axes = between, points.ndim - 3
        curved = (node.start for node in program.nodes if not isinstance(node, Affine))
        self._first_curved = next(curved, program.size)
        self._boxed: dict[tuple[int, int], RowsOf] = {}
        self._told: set[int] = set()
        self._classes, self._firsts = np.zeros(points.shape[-3], int), np.zeros(1, int)

    def _perform(
        self, action: Action, starts: tuple[int, ...], parts: tuple[int, ...]
    ) -> list[tuple[int, Array, Array]]:
        for node in (self._nodes[k] for k in starts if action not in (Action.MERGE, Action.FORGET)):
            for value in _reads(node, parts if action == Action.SUM else None):
                row = value // self._program.features
                if value < self._program.inputs and row not in self._told:
                    self._tell_apart(row)
        return [
            (start, _taken(center, -2, self._classes), _taken(radius, -2, self._classes))
            for start, center, radius in super()._perform(action, starts, parts)
        ]

    def _tell_apart(self, row: int) -> None:
        """Splits the classes by one more row. Each new one inherits what is known of the old."""
        points = np.moveaxis(self._frames.center[..., row, :], -2, 0)
        numbers: dict[tuple[int, bytes], int] = {}
        self._told.add(row)
        keys = zip(self._classes.tolist(), (each.tobytes() for each in points), strict=True)
        classes = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        if len(numbers) > len(self._firsts):
            self._firsts = np.unique(classes, return_index=True)[1]
            old, self._classes = self._classes[self._firsts], classes

            @cache
            def copied(z: Zonotope) -> Zonotope:
                center, slack = _taken(z.center, -2, old), _taken(z.slack, -2, old)
                return Zonotope(center, _taken(z.generators, -3, old), z.blocks, slack)

            self._known = {k: RowsOf(copied(z), rows) for k, (z, rows) in self._known.items()}
            self._boxed = {k: RowsOf(copied(z), rows) for k, (z, rows) in self._boxed.items()}
            self._masses = {k: _taken(mass, -2, old) for k, mass in self._masses.items()}

    def _cell(self, nodes: list[Node], lift: bool) -> CellBounds[Any]:
        return GridCell(nodes, self, self._between)

    def _summand(self, term: Term) -> Summand:
        """A matrix reads the slack as a box of symbols, so that its rows' errors can cancel."""
        summand = super()._summand(term)
        if term.weight.ndim == 1 or term.source < self._first_curved:
            return summand
        if (run := (term.source, term.weight.shape[1])) not in self._boxed:
            self._boxed[run] = RowsOf(boxed(summand.source, next(self._serials)))
        return summand._replace(source=self._boxed[run])

    def _merged(self, whole: Zonotope, errors: int, frames: int) -> Zonotope:
        """One ball for all the blocks, with the weights that give it the least trace.

        The slack stays a box. A unit that keeps its own value, as a memory does, then pays for its
        own errors alone, where a ball would charge it for every unit's.
        """
        self._boxed.clear()
        blocks = whole.blocks
        squares = np.einsum("...ik,...ik->...k", whole.generators, whole.generators)
        for columns in (columns_of((block,), blocks) for block in blocks if block.dual == BALL):
            squares[..., columns] = squares[..., columns].sum(-1)[..., None]
        alone = replace(whole, slack=0 * whole.slack)
        ball = merged(alone, blocks, np.sqrt(squares), next(self._serials))
        return replace(ball, slack=whole.slack)

    def _frame(self, row: int) -> Zonotope:
        assert row in self._told
        points = self._frames.center[..., self._firsts, row, :]
        first, slack = points[(slice(1),) * (self._axes + 1)], self._zeros(points.shape[-1])[1]
        center = first if (points == first).all() else points
        return Zonotope(center, slack[..., None][..., :0], (), slack)

    def _zeros(self, width: int) -> tuple[Array, Array]:
        slack = np.zeros((1, width))
        return slack[(None,) * self._axes], slack


def _reads(node: Node, terms: Sequence[int] | None) -> Sequence[int]:
    """The first values of what a node reads, or of what some of its terms do."""
    if not isinstance(node, Affine):
        return node.operands
    return [node.terms[k].source for k in (range(len(node.terms)) if terms is None else terms)]


def _taken(array: Array, axis: int, members: Integers) -> Array:
    return array if array.shape[axis] == 1 else array.take(members, axis)
