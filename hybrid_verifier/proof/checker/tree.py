"""Follows a proof's steps, and sees that they leave no rival any part of the region.

The current leaf holds the values of every input that is still in question: at first the whole
region, and after a `RIVAL` step the inputs at which that rival wins, on one side of each split.
A bound is used at once, and proved later with others, from the intervals as they were.
"""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.limits import OPEN_INTERVALS
from hybrid_verifier.proof.certificate import Certificate, StepKind
from hybrid_verifier.proof.checker import forward
from hybrid_verifier.proof.checker.cover import follow_cover
from hybrid_verifier.proof.checker.model import CheckedProgram, ProvedBox
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.region import CheckedRegion
from hybrid_verifier.proof.checker.roundoff import Roundoff, as_run
from hybrid_verifier.proof.checker.sweep import BoundRows, Intervals, proved
from hybrid_verifier.proof.checker.tails import Margins

_Path = tuple[tuple[int, int, float], ...]
"""Each cut on the way to a bound: its side, its column and its point."""
_DEEPEST = 1024
_BATCH_VALUES, _LEAST_BATCH, _MOST_BATCH = 2**18, 32, 512
_PROPAGATE, _LOWER, _UPPER, _RIVAL, _SPLIT, _CLOSE, _CUT = map(int, StepKind)


@np.errstate(all="ignore")
def follow(certificate: Certificate, margins: Margins) -> str:
    """Returns only if no input of the region violates the claim. Says how much work that was."""
    program, inputs, roundoff = margins.program, CheckedRegion(certificate), None
    if certificate.arithmetic != "real":
        roundoff = Roundoff(program := as_run(program), certificate.arithmetic)
        if not (abs(inputs.ends) <= roundoff.largest).all():
            raise Rejected(f"its inputs may overflow in {certificate.arithmetic}")
    ends = np.full((2, program.size), [[-np.inf], [np.inf]])
    ends[:, : program.inputs] = inputs.ends
    model = CheckedProgram(program, roundoff)
    if cover := certificate.cover:
        follow_cover(certificate, cover, model, inputs, margins.rivals)
        return f"parts of the inputs {(len(cover.tree) + 1) // 2:,}"
    for step in certificate.forward:
        low, high = forward.intervals(model, inputs, step).T
        ends[:] = np.maximum(ends[0], low), np.minimum(ends[1], high)
    _Proof(certificate, model, inputs).follow(ends, margins.rivals)
    counts = np.bincount(certificate.steps["kind"], minlength=len(StepKind)).tolist()
    passes = f"forward passes {len(certificate.forward)}, " * bool(certificate.forward)
    bounds, splits = counts[_LOWER] + counts[_UPPER], counts[_SPLIT] + counts[_CUT]
    return f"{passes}bounds {bounds:,}, splits {splits:,}, leaves {counts[_CLOSE]:,}"


class _Leaf(NamedTuple):
    """The box of the latest propagation, and inside it the `ends` of the values that are kept."""

    box: ProvedBox
    ends: Floats

    @property
    def is_empty(self) -> bool:
        return bool(np.count_nonzero(self.ends[0] > self.ends[1]))


class _Proof:
    """Bounds are numbered as *rows*. Those from `done` on wait, with their leaves' `ends`."""

    def __init__(self, given: Certificate, model: CheckedProgram, inputs: CheckedRegion) -> None:
        self.given, self.model, self.inputs = given, model, inputs
        steps, program = given.steps, model.program
        self.is_bound = np.isin(steps["kind"], (_LOWER, _UPPER))
        self.bounds = steps[self.is_bound]
        self.sign = np.where(self.bounds["kind"] == _LOWER, 1.0, -1.0)
        self.counts = np.array([self.bounds["count"], self.bounds["limits"]], np.intp)
        self.offsets = np.hstack([[[0], [0]], self.counts.cumsum(1)])
        named = (
            steps["index"][self.is_bound | np.isin(steps["kind"], (_SPLIT, _CUT))],
            given.limits["value"],
        )
        if max(values.max(initial=0) for values in (*named, given.lines["value"])) >= program.size:
            raise Rejected("a step names a value that does not exist")
        self.kept = model.is_operand.copy()
        self.kept[named[0]] = self.kept[named[1]] = self.kept[program.outputs] = True
        self.column = self.kept.cumsum() - 1
        self.batch = min(max(_LEAST_BATCH, _BATCH_VALUES // program.size), _MOST_BATCH)
        self.waiting, self.done, self.row = np.empty((self.batch, 2, self.kept.sum())), 0, 0

    def follow(self, ends: Floats, rivals: list[list[int]]) -> None:
        """`leaves` has the whole region first, and then those that are yet to be shown empty."""
        steps, program, column = self.given.steps, self.model.program, self.column.tolist()
        box = ProvedBox(ends, *np.full((2, program.size), np.inf))
        leaves, missing = [_Leaf(box, ends[:, self.kept])], set(range(len(rivals)))
        is_plain = np.isin(steps["kind"], (_PROPAGATE, _LOWER, _UPPER, _CUT))
        of_limit = np.flatnonzero(self.is_bound).repeat(self.counts[1])
        is_plain[of_limit[self.given.limits["value"] >= steps["index"][of_limit]]] = False
        stops, skip_to = np.flatnonzero(np.append(~is_plain, True)), 0
        single = {node.start for node in program.nodes if node.width == 1}
        columns = (steps[name].tolist() for name in ("kind", "index", "number", "count"))
        for step, (kind, index, number, count) in enumerate(zip(*columns, strict=True)):
            if step < skip_to:
                continue
            leaf, is_open = leaves[-1], len(leaves) > 1
            if kind in (_LOWER, _UPPER):
                if leaf.box is not box or self.row - self.done == self.batch:
                    self._prove_waiting(box)
                box, self.waiting[self.row - self.done] = leaf
                self.row += 1
                _narrow(leaf.ends, kind, column[index], number)
            elif kind == _PROPAGATE:
                if count != 1 or index in single:  # a sweep narrows single activations itself
                    self._prove_waiting(box)
                    skip_to = stops[stops.searchsorted(step)]
                    leaves[-1] = self._propagated(leaf, step, skip_to)
            elif kind == _RIVAL:
                _require(not is_open, step, "starts on a rival while a leaf is open")
                _require(index < len(rivals), step, "names a rival that does not exist")
                leaves.append(_Leaf(leaf.box, leaf.ends.copy()))
                for margin in rivals[index]:
                    _narrow(leaves[-1].ends, _UPPER, column[program.outputs.start + margin], 0)
                missing.discard(index)
            elif kind == _SPLIT:  # the half above the point waits until the other is closed
                _require(is_open, step, "has nothing to split")
                OPEN_INTERVALS.check(len(leaves) * program.size, "The certificate")
                leaves.append(_Leaf(leaf.box, leaf.ends.copy()))
                _narrow(leaf.ends, _LOWER, column[index], number)
                _narrow(leaves[-1].ends, _UPPER, column[index], number)
            else:
                _require(kind == _CLOSE, step, "cuts outside a propagation")
                _require(is_open and leaves.pop().is_empty, step, "closes a leaf that is not empty")
        self._prove_waiting(box)
        if len(leaves) > 1:
            raise Rejected("its leaves do not cover the region")
        if missing:
            raise Rejected(f"it leaves out {len(missing)} of the {len(rivals)} rivals")

    def _propagated(self, leaf: _Leaf, step: int, stop: int) -> _Leaf:
        """Takes in the bounds up to step `stop`, and propagates every operation.

        Their limits and cuts are on earlier values. Each interval then rests only on earlier ones,
        so by induction all are true once each row follows from those. Past the first empty one,
        nothing is left to prove.
        """
        ends, first, cuts = leaf.box.ends.copy(), self.row, self._cuts(step, stop)
        self.done = self.row = first + len(cuts)
        if leaf.is_empty:
            return leaf
        ends[:, self.kept], bounds = leaf.ends, self.bounds[first : self.row]
        for side, kind, tighter in ((0, _LOWER, np.maximum), (1, _UPPER, np.minimum)):
            chosen = bounds[bounds["kind"] == kind]
            tighter.at(ends[side], chosen["index"], chosen["number"])
        box = self.model.propagated(ends)
        leaf, empty = _Leaf(box, ends[:, self.kept]), np.flatnonzero(ends[0] > ends[1])
        for start in range(first, self.row, self.batch):
            rows, own = slice(start, min(start + self.batch, self.row)), None
            if any(paths := cuts[start - first : rows.stop - first]):
                known = self.kept.nonzero()[0].searchsorted(self.bounds["index"][rows])
                own = Intervals(leaf.ends[..., None].repeat(len(paths), 2), self.column, known)
                for row, path in enumerate(paths):
                    for cut in path:
                        _narrow(own.ends[..., row], *cut)
            self._prove(box, rows, own, empty.min(initial=ends.size))
        if len(empty):
            leaf.ends[:, 0] = np.inf, -np.inf
        return leaf

    def _cuts(self, first: int, stop: int) -> list[_Path]:
        """For each bound, those that it may assume. Both halves of a cut prove the same bound."""
        waiting: list[_Path] = []
        paths, stated, last = [], set(), -1
        for step, (kind, index, number, _, _) in enumerate(
            self.given.steps[first:stop].tolist(), first
        ):
            if kind == _PROPAGATE:
                continue
            path = waiting.pop() if waiting else ()
            if kind == _CUT:
                column, last = self.column.item(index), max(last, index)
                waiting += [(*path, (side, column, number)) for side in (_LOWER, _UPPER)]
                _require(len(path) < _DEEPEST, step, "cuts too often")
                continue
            paths.append(path)
            stated.add((kind, index, number))
            _require(len(stated) == 1, step, "states another bound than the other half of its cut")
            _require(last < index, step, "rests on a cut of a value that is not an earlier one")
            if not waiting:
                stated, last = set(), -1
        _require(not waiting, stop - 1, "leaves half of a cut without its bound")
        return paths

    def _prove_waiting(self, box: ProvedBox) -> None:
        if count := self.row - self.done:
            own = Intervals(
                np.moveaxis(self.waiting[:count], 0, 2).copy(), self.column, len(self.kept)
            )
            self._prove(box, slice(self.done, self.row), own, self.model.program.size)
            self.done = self.row

    def _prove(self, box: ProvedBox, rows: slice, own: Intervals | None, last: int) -> None:
        """These rows, but for those whose target lies past the value `last`."""
        bounds, sign = self.bounds[rows], self.sign[rows]
        lines, limits = (slice(*offsets[[rows.start, rows.stop]]) for offsets in self.offsets)
        tables = self.counts[:, rows], self.given.lines[lines], self.given.limits[limits]
        found = proved(self.model, self.inputs, box, BoundRows(bounds["index"], sign, *tables), own)
        for row in np.flatnonzero(~(found >= sign * bounds["number"]) & (bounds["index"] <= last)):
            step = int(np.flatnonzero(self.is_bound)[rows.start + row])
            _require(np.isfinite(found[row]), step, "uses an interval with no end")
            raise Rejected(f"step {step} states a bound that its multipliers miss")


def _narrow(ends: Floats, kind: int, column: int, number: float) -> None:
    if kind == _LOWER:
        ends[0, column] = max(ends.item(0, column), number)
    else:
        ends[1, column] = min(ends.item(1, column), number)


def _require(holds: object, step: int, fault: str) -> None:
    if not holds:
        raise Rejected(f"step {step} {fault}")
