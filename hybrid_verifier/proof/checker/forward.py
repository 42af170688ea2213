"""Follows a forward step: a pass of zonotopes through the program."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.limits import FORWARD_HELD
from hybrid_verifier.network.program import Affine, Node, Product, Term
from hybrid_verifier.proof.checker import zonotopes
from hybrid_verifier.proof.checker.cells import ONE, Cubic, CubicCell
from hybrid_verifier.proof.checker.curves import curve_of
from hybrid_verifier.proof.checker.lifting import lifted
from hybrid_verifier.proof.checker.midrad import MidRad, at_least
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.plans import ForwardRecord, Plan, TaskKind
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.region import CheckedRegion
from hybrid_verifier.proof.checker.zonotopes import AffineForms, Symbols, around_zero, room_for

_MOST_VARIABLES, _MOST_NODES = 8, 32


def intervals(model: CheckedProgram, region: CheckedRegion, step: ForwardRecord) -> Floats:
    """A `[values, 2]` box that holds the values of every input of the region."""
    inputs, norm = MidRad.between(*region.ends), "inf"
    if step.balls:
        reach = at_least(region.scale.ravel() * region.eps, 1)
        inputs, norm = MidRad(region.center.ravel(), reach), region.norm
    return Pass(model, inputs, norm, step.choices).box(step.plan)


class Pass:
    """Each frame is `inputs.mid + inputs.rad · symbols`, with symbols in the unit ball of `norm`.

    `known` has a node's value by its start or, while it is `lacking` terms, the sum of the rest.
    """

    def __init__(self, model: CheckedProgram, inputs: MidRad, norm: str, choices: Floats) -> None:
        self.model, program = model, model.program
        self.sizes = np.concatenate([inputs.size, np.full(program.size - program.inputs, np.inf)])
        self.program, self.inputs, self.norm, self.choices = program, inputs, norm, choices
        self.nodes = {node.start: node for node in program.nodes}
        self.starts = [*range(0, program.inputs, program.features), *self.nodes]
        self.known: dict[int, AffineForms] = {}
        self.lacking: dict[int, set[int]] = {}
        self.of_frames: dict[int, Symbols] = {}
        self.numbers, self.held = count(), 0

    def box(self, plan: Plan) -> Floats:
        """An overflow ends the pass, and what it has found by then stands."""
        merges = sum(kind == TaskKind.MERGE for kind, _, _ in plan)
        _require(merges <= len(self.nodes), "merges more often than the model has operations")
        box = np.full((self.program.size, 2), [-np.inf, np.inf])
        with suppress(OverflowError):
            for node, found in (result for task in plan for result in self._perform(*task)):
                if not np.isfinite(ends := np.stack([found.lower, found.upper], 1)).all():
                    raise OverflowError
                box[node.values], self.sizes[node.values] = ends, abs(ends).max(1)
            _require(not len(self.choices), "has too many choices")
        return box

    def _perform(
        self, kind: int, starts: tuple[int, ...], parts: tuple[int, ...]
    ) -> Iterator[tuple[Node, MidRad]]:
        named = len(self.nodes.keys() & starts)
        _require(0 < named == len(starts), "names an operation twice, or one that does not exist")
        nodes = [self.nodes[start] for start in starts]
        if kind == TaskKind.SUM:
            yield from self._sum(nodes, parts)
        elif kind == TaskKind.MERGE:
            _require(len(parts) == 2, "does not say what a merge keeps")
            self._merge(nodes, *parts)
        elif kind == TaskKind.FORGET:
            for start in starts:
                self._take(start)
        else:
            yield from self._cell(nodes, parts, kind == TaskKind.LIFTED_CELL)

    def _sum(self, nodes: list[Node], numbers: Sequence[int]) -> Iterator[tuple[Node, MidRad]]:
        if len(nodes) > 1 or not isinstance(node := nodes[0], Affine):
            raise Rejected("a forward step adds up what is not one affine operation")
        if node.start in self.lacking:
            if not numbers:
                return
            total = self._take(node.start)
        else:
            total = _constant(_bias(node))
            self.lacking[node.start] = set(range(len(node.terms)))
        lacking = self.lacking[node.start]
        _require(len(lacking.intersection(numbers)) == len(numbers), "adds a term that is not due")
        total = self._added(total, node, [node.terms[number] for number in numbers])
        lacking.difference_update(numbers)
        if not lacking:
            found = total.range()
            if self.model.roundoff:
                error = around_zero(self._allowance(node, found))
                total, found = total._replace(center=total.center + error), found + error
            yield node, found
        self._keep(node.start, total)

    def _allowance(self, node: Node, result: MidRad) -> Floats:
        assert self.model.roundoff
        return self.model.roundoff.allowance(
            node, self.model.read_by(node, self.sizes), result.size
        )

    def _added(self, total: AffineForms, node: Affine, terms: Sequence[Term]) -> AffineForms:
        for term in terms:
            source, weight = self._read(term.sources), _weight(node, term)
            blocks, center = zonotopes.union([total, source]), total.center.moved(np.copy)
            generators = zonotopes.widened(total, blocks).copy()
            if term.weight.ndim == 1:
                center[term.rows] += weight * source.center
                added = weight[:, None] * source.generators
            else:
                center[term.rows] += weight @ source.center
                added = weight @ source.generators
            place = term.rows, zonotopes.marks(source.blocks, blocks)
            part = AffineForms.holding(center[term.rows], added + generators[place], source.blocks)
            center[term.rows], generators[place] = part.center, part.generators
            total = AffineForms(center, generators, blocks)
        return total

    def _cell(
        self, nodes: list[Node], kept: Sequence[int], lift: bool
    ) -> Iterator[tuple[Node, MidRad]]:
        units, starts = nodes[0].width, [node.start for node in nodes]
        _require(len(nodes) <= _MOST_NODES, "has too large a cell")
        _require(all(node.width == units for node in nodes), "has a cell of several widths")
        _require(not self.lacking.keys() & starts, "bounds an operation twice")
        _require(0 < len({*kept} & {*starts}) == len(kept), "keeps what its cell does not bound")
        operands: list[AffineForms] = []
        reads = [self._reads(node, starts[:k], operands) for k, node in enumerate(nodes)]
        whole, gram = zonotopes.stacked(operands), None
        rows, columns = whole.generators.shape
        room_for(len(kept) * units, columns + 2 * len(kept) * units)
        if lift:
            room_for(rows, max(rows, len(operands) ** 2 * len(nodes)))
            outer = zonotopes.stretched(whole.generators, whole.blocks, self._choose(columns))
            inner = outer.gram()
            gram = inner.moved(np.reshape, (len(operands), units) * 2).moved(np.diagonal, 0, 1, 3)
        cell = CubicCell(whole, units, len(nodes), gram)
        cubics = {~k: variable for k, variable in enumerate(cell.variables())}
        for node, read in zip(nodes, reads, strict=True):
            terms = [(factor, cubics[key]) for factor, key in read]
            if isinstance(node, Affine):
                cubic = cell.affine(terms, _bias(node))
            elif isinstance(node, Product):
                cubic = cell.product(terms[0][1], terms[1][1])
            else:
                slope, bend = self._choose(units), self._choose(units)
                cubic = cell.activation(curve_of(node.activation), terms[0][1], slope, bend)
            found = cubic.range()
            if self.model.roundoff:
                error = self._allowance(node, found)
                cubic, found = cell.with_error(cubic, error), found + around_zero(error)
            cubics[node.start], self.lacking[node.start] = cubic, set()
            yield node, found
        results = [cubics[start] for start in kept]
        ball = lifted(results, outer, inner, self._choose(rows + 1)) if lift else None
        whole = self._results(cell, results, whole.blocks, ball)
        for k, start in enumerate(kept):
            self._keep(start, whole.rows(slice(k, None, len(kept))))

    def _reads(
        self, node: Node, earlier: list[int], operands: list[AffineForms]
    ) -> list[tuple[MidRad, int]]:
        """Each factor with what it multiplies: an earlier node of the cell, or `~k` for the
        variable of `operands[k]`. That list gains whatever the node reads from outside."""

        def variable(operand: AffineForms) -> int:
            operands.append(operand)
            _require(len(operands) <= _MOST_VARIABLES, "has too large a cell")
            return -len(operands)

        if not isinstance(node, Affine):
            return [
                (ONE, k if k in earlier else variable(self._read(node.run_from(k))))
                for k in node.operands
            ]
        inside = [t for t in node.terms if t.source in earlier and t.weight.shape == (node.width,)]
        reads = [(_weight(node, term), term.source) for term in inside]
        if len(inside) < len(node.terms) or not inside:
            zero = _constant(MidRad(np.zeros(node.width)))
            outside = self._added(zero, node, [term for term in node.terms if term not in inside])
            reads.append((ONE, variable(outside)))
        return reads

    def _results(
        self,
        cell: CubicCell,
        cubics: list[Cubic],
        blocks: zonotopes.SymbolBlocks,
        ball: tuple[MidRad, Floats] | None,
    ) -> AffineForms:
        """With rows `[units · cubics]`. A new box takes all that is left in the centre."""
        parts = [
            AffineForms.holding(
                cubic.center + cubic.offset + around_zero(cubic.beyond()[3 if ball else 1]),
                cell.generators(cubic.linear + cubic.tilt),
                blocks,
            )
            for cubic in cubics
        ]
        center, linear, _ = zonotopes.stacked(parts)
        order = np.arange(len(linear)).reshape(len(cubics), -1).T.ravel()
        center, columns = center[order], [linear[order]]
        if ball:
            center, columns = center + ball[0], [*columns, ball[1]]
            blocks = (*blocks, Symbols(next(self.numbers), len(order), "2"))
        blocks = (*blocks, Symbols(next(self.numbers), len(order), "inf"))
        return AffineForms(MidRad(center.mid), np.hstack([*columns, np.diag(center.rad)]), blocks)

    def _merge(self, nodes: list[Node], errors: int, frames: int) -> None:
        """One new ball holds the old blocks, and the box of the centre's radii."""
        center, generators, blocks = zonotopes.stacked([self._take(node.start) for node in nodes])
        of_frames, rows = set(self.of_frames.values()), len(generators)
        kept = [block for block in blocks[::-1] if block not in of_frames][:errors]
        kept += [block for block in blocks[::-1] if block in of_frames][:frames]
        stays, old = zonotopes.marks(kept, blocks), tuple(sorted({*blocks} - {*kept}))
        room_for(rows, rows + int(stays.sum()))
        outer = zonotopes.stretched(generators[:, ~stays], old, self._choose(int((~stays).sum())))
        ball = zonotopes.factor(zonotopes.with_box(outer.gram(), center.rad))
        blocks = (*sorted(kept), Symbols(next(self.numbers), rows, "2"))
        whole, first = (
            AffineForms(MidRad(center.mid), np.hstack([generators[:, stays], ball]), blocks),
            0,
        )
        for node in nodes:
            self._keep(node.start, whole.rows(slice(first, first + node.width)))
            first += node.width

    def _read(self, values: slice) -> AffineForms:
        start = self.starts[bisect_right(self.starts, values.start) - 1]
        if start < self.program.inputs:
            frame = self.inputs[start : start + self.program.features]
            room_for(width := self.program.features, width)
            block = self.of_frames.setdefault(start, Symbols(next(self.numbers), width, self.norm))
            whole = AffineForms(MidRad(frame.mid), np.diag(frame.rad), (block,))
        else:
            _require(start in self.known and not self.lacking[start], "reads what it does not hold")
            whole = self.known[start]
        _require(values.stop - start <= len(whole.generators), "reads across two operations")
        return whole.rows(slice(values.start - start, values.stop - start))

    def _keep(self, start: int, zonotope: AffineForms) -> None:
        self.known[start], self.held = zonotope, self.held + zonotope.generators.size
        FORWARD_HELD.check(self.held, "The certificate")

    def _take(self, start: int) -> AffineForms:
        _require(start in self.known, "reads what it does not hold")
        self.held -= self.known[start].generators.size
        return self.known.pop(start)

    def _choose(self, amount: int) -> Floats:
        _require(amount <= len(self.choices), "has too few choices")
        chosen, self.choices = self.choices[:amount], self.choices[amount:]
        return chosen.astype(np.float64)


def _constant(center: MidRad) -> AffineForms:
    return AffineForms(center, np.zeros((len(center.mid), 0)), ())


def _bias(node: Affine) -> MidRad:
    return MidRad([np.zeros(node.width), *node.biases]).sum()


def _weight(node: Affine, term: Term) -> MidRad:
    return MidRad(term.weight) if node.divisors is None else MidRad(node.divisors).inverse()


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise Rejected(f"a forward step {fault}")
