"""A pass on a grid: the program's float64 values V at many inputs, and one set for all the rest.

An input inside the grid is the mean E of the corners of its cell, drawn axis by axis. Each value is
then E[V] + δ. Arrays are `[*grid, parts, units]` or `[parts, units]`, where any axis but the last
may have length 1. NaN or infinity anywhere reaches the radius of whatever reads it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.limits import FORWARD_HELD
from hybrid_verifier.network.program import Affine, Node, Term
from hybrid_verifier.proof.checker.grid_cells import FLOOR, CellOnGrid, GridValue, over_grid
from hybrid_verifier.proof.checker.midrad import UNIT
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.plans import Plan, TaskKind
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.zonotopes import room_for


class Form(NamedTuple):
    """δ is each of `blocks`, `[parts, units, columns]`, times the symbols of that number, give or
    take `slack`. They lie in a Euclidean unit ball or, if the number is negative, in a unit box.
    `radius` is at least |δ|, and `size` at least |V| + |δ|."""

    points: Floats
    blocks: dict[int, Floats]
    slack: Floats
    radius: Floats
    size: Floats

    def rows(self, rows: slice) -> "Form":
        blocks = {number: block[:, rows] for number, block in self.blocks.items()}
        return Form(self.points[..., rows], blocks, *(part[:, rows] for part in self[2:]))


class PassOnGrid:
    """`grid` is `[*grid, parts, inputs]`. Unless `between`, only its points are inputs.

    `known` has each node's form or, while it is `lacking` terms, that of the rest. `masses` has
    the total size of those terms.
    """

    def __init__(self, model: CheckedProgram, grid: Floats, between: bool) -> None:
        self.model, self.grid, self.between, program = model, grid, between, model.program
        self.nodes = {node.start: node for node in program.nodes}
        self.starts = [*range(0, program.inputs, program.features), *self.nodes]
        self.known: dict[int, Form] = {}
        self.lacking: dict[int, set[int]] = {}
        self.masses: dict[int, Floats] = {}
        self.boxed: dict[tuple[int, int], Form] = {}
        self.box_numbers = count(-1, -1)
        curved = (node.start for node in program.nodes if not isinstance(node, Affine))
        self.first_curved = next(curved, program.size)
        self.up = 1 + 4 * (model.roundings + program.size + 64) * UNIT
        """Covers the rounding of any formula here whose terms are not negative."""

    def margins(self, plan: Plan) -> Floats:
        """Their lower ends, `[parts, margins]`."""
        _require(sum(kind == TaskKind.MERGE for kind, _, _ in plan) <= len(self.nodes))
        for number, (kind, starts, parts) in enumerate(plan):
            _require(0 < len(self.nodes.keys() & starts) == len(starts))
            if kind == TaskKind.SUM:
                self._sum(self.nodes[starts[0]], parts)
            elif kind in (TaskKind.CELL, TaskKind.LIFTED_CELL):
                self._cell([self.nodes[start] for start in starts], parts)
            else:
                _require(self.known.keys() >= {*starts})
                forms = [self.known.pop(start) for start in starts]
                if kind == TaskKind.MERGE:
                    self.known.update(zip(starts, self._merged(forms, number), strict=True))
                    held = (k for f in self.known.values() for k in (f.points, *f.blocks.values()))
                    FORWARD_HELD.check(sum(array.size for array in held), "The certificate")
        margins = self._read(self.model.program.outputs)
        return np.nextafter(over_grid(margins.points).min(0) - margins.radius, -np.inf)

    def _form(self, points: Floats, blocks: dict[int, Floats], slack: Floats) -> Form:
        lengths = (
            abs(block).sum(-1) if number < 0 else np.sqrt(np.einsum("...k,...k->...", block, block))
            for number, block in blocks.items()
        )
        slack = slack * self.up + FLOOR
        radius = sum(lengths, slack) * self.up
        return Form(
            points, blocks, slack, radius, (abs(over_grid(points)).max(0) + radius) * self.up
        )

    def _read(self, values: slice) -> Form:
        start = self.starts[bisect_right(self.starts, values.start) - 1]
        if start < self.model.program.inputs:
            points = self.grid[..., start : start + self.model.program.features]
            if (points == (first := points[(slice(1),) * (points.ndim - 1)])).all():
                points = first  # so the work is shared until the inputs differ
            form = self._form(points, {}, np.zeros(points.shape[-2:]))
        else:
            _require(start in self.known and not self.lacking.get(start))
            form = self.known[start]
        _require(values.stop - start <= form.slack.shape[-1])
        return form.rows(slice(values.start - start, values.stop - start))

    def _source(self, term: Term) -> Form:
        """A matrix reads the slack as a box of symbols, which all who read that run share."""
        if term.weight.ndim == 1 or term.source < self.first_curved:
            return self._read(term.sources)
        if (run := (term.source, width := term.weight.shape[1])) not in self.boxed:
            form = self._read(term.sources)
            room_for(len(form.slack) * width, width)
            box = {next(self.box_numbers): form.slack[..., None] * np.eye(width)}
            self.boxed[run] = form._replace(blocks=form.blocks | box, slack=0 * form.slack)
        return self.boxed[run]

    def _sum(self, node: Node, numbers: Sequence[int]) -> None:
        if not isinstance(node, Affine):
            raise Rejected(_WRONG_PLAN)
        if node.start not in self.lacking:
            self.lacking[node.start] = set(range(len(node.terms)))
            self.known[node.start], self.masses[node.start] = self._biases(node)
        elif not numbers:
            return
        lacking = self.lacking[node.start]
        _require(node.start in self.known and len(lacking & {*numbers}) == len(numbers))
        lacking -= {*numbers}
        total, mass = self._added(self.known[node.start], [node.terms[k] for k in numbers])
        mass = mass + self.masses.pop(node.start)
        if lacking:
            self.masses[node.start] = mass
        elif self.model.roundoff:
            error = self.model.roundoff.allowance(node, mass, total.size)
            total = Form(*total[:2], *((part + error) * self.up for part in total[2:]))
        self.known[node.start] = total

    def _biases(self, node: Affine) -> tuple[Form, Floats]:
        mass = self.model.bias_mass[None, node.values]
        points = self.model.bias[node.values].reshape((1,) * (self.grid.ndim - 1) + (-1,))
        return self._form(points, {}, len(node.biases) * UNIT * mass), mass

    def _added(self, total: Form, terms: Sequence[Term]) -> tuple[Form, Floats]:
        """With the total size of the new terms."""
        points, blocks, slack, _, size = total
        blocks, mass, summands = dict(blocks), 0 * size, 2

        def plus(old: Floats | float, new: Floats, axis: int = -1) -> Floats:
            if new.shape[axis] < (width := size.shape[-1]):
                padding = [(0, 0)] * new.ndim
                padding[axis] = term.row, width - term.rows.stop
                new = np.pad(new, padding)
            return old + new

        for term in terms:
            source, weight, sizes = self._source(term), term.weight, self.model.sizes_of(term)
            points = plus(points, _times(weight, source.points))
            slack, mass = (
                plus(slack, _times(sizes, source.slack)),
                plus(mass, _times(sizes, source.size)),
            )
            for number, block in source.blocks.items():
                room_for(len(block) * size.shape[-1], block.shape[-1])
                product = weight @ block if weight.ndim == 2 else weight[:, None] * block
                blocks[number] = plus(blocks.get(number, 0.0), product, -2)
            summands += weight.shape[1] if weight.ndim == 2 else 1
        return self._form(points, blocks, slack + (size + mass) * summands * UNIT), mass * self.up

    def _cell(self, nodes: list[Node], kept: Sequence[int]) -> None:
        cell, width = CellOnGrid(self.up, self.between), nodes[0].width
        operands: dict[int, Form] = {}
        made: dict[int, GridValue] = {}
        _require(all(node.width == width and node.start not in self.lacking for node in nodes))

        def outside(form: Form) -> GridValue:
            operands[len(cell.sizes)] = form
            return cell.operand(form.points, form.radius)

        for node in nodes:
            if isinstance(node, Affine):
                inner = [t for t in node.terms if t.source in made and t.weight.shape == (width,)]
                terms = [(term.weight, made[term.source]) for term in inner]
                rest, mass = self._biases(node)
                mass = sum((abs(weight) * value.size for weight, value in terms), mass)
                if len(inner) < len(node.terms) or node.biases or not terms:
                    rest, more = self._added(rest, [t for t in node.terms if t not in inner])
                    terms, mass = [*terms, (np.ones(1), outside(rest))], mass + more
                value = cell.sum(terms)
            else:
                read = [made.get(k) or outside(self._read(node.run_from(k))) for k in node.operands]
                mass, value = reduce(np.add, [each.size for each in read]), cell.unit(node, read)
            if self.model.roundoff:
                value = cell.widened(value, self.model.roundoff.allowance(node, mass, value.size))
            made[node.start], self.lacking[node.start] = value, set()
        for start in kept:
            _require(start in made)
            blocks: dict[int, Floats] = {}
            slack = (self.up - 1) * made[start].radius
            for symbol, factor in made[start].factors.items():
                form = operands.get(symbol)
                slack = slack + abs(factor) * (form.slack if form else cell.sizes[symbol])
                for number, block in form.blocks.items() if form else ():
                    blocks[number] = blocks.get(number, 0.0) + factor[..., None] * block
            self.known[start] = self._form(made[start].points, blocks, slack)

    def _merged(self, forms: list[Form], number: int) -> list[Form]:
        """One ball for all their blocks. By Cauchy and Schwarz, for any positive weights w, the sum
        of the sets `G·ball` lies in the ellipsoid of `Σw · Σ G·Gᵀ / w`. Each column of a box is
        such a G."""
        self.boxed.clear()
        stops, parts = (
            np.cumsum([form.slack.shape[-1] for form in forms]),
            max(len(f.size) for f in forms),
        )
        runs, rows = list(map(slice, [0, *stops], stops)), int(stops[-1])
        room_for(parts * rows, rows)
        gram, total, terms = np.zeros((parts, rows, rows)), np.zeros(parts), rows + 8
        widths = {k: block.shape[-1] for form in forms for k, block in form.blocks.items()}
        for old, columns in widths.items():
            block, terms = np.zeros((parts, rows, columns)), terms + columns
            for form, run in zip(forms, runs, strict=True):
                block[:, run] = form.blocks.get(old, 0.0)
            squares = np.einsum("pik,pik->pk", block, block)
            weights = np.sqrt(squares if old < 0 else squares.sum(1, keepdims=True)) + FLOOR
            gram, total = gram + block / weights[:, None] @ block.mT, total + weights.sum(1)
        diagonal = np.einsum("pii->pi", gram)
        gram *= (total * self.up)[:, None, None]
        # An error of `doubt[i] · doubt[j]` in each entry is dominated by what the diagonal gains.
        doubt = np.sqrt(8 * terms * UNIT * diagonal) + FLOOR
        diagonal += rows * doubt * doubt
        try:
            ball = np.linalg.cholesky(gram)
        except np.linalg.LinAlgError:
            raise Rejected("a pass on a grid overflows") from None
        missed = abs(ball @ ball.mT - gram) / doubt[:, None] / doubt[..., None]
        ball[~(missed.max((1, 2)) <= 0.5)] = np.nan
        merged = zip(forms, runs, strict=True)
        return [self._form(f.points, {number: ball[:, run]}, f.slack) for f, run in merged]


_WRONG_PLAN = "a pass on a grid has a task that is not allowed"


def _times(weight: Floats, values: Floats) -> Floats:
    if weight.ndim == 1:
        return weight * values
    return (values.reshape(-1, weight.shape[1]) @ weight.T).reshape(*values.shape[:-1], -1)


def _require(holds: object) -> None:
    if not holds:
        raise Rejected(_WRONG_PLAN)
