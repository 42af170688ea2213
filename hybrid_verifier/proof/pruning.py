"""Puts a transcript in the order of a certificate, without the steps that nothing needs.

A mistake here only spoils a certificate.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.activations import SIGMOID, TANH
from hybrid_verifier.network.program import Program, Unary
from hybrid_verifier.proof.certificate import LIMIT, LINE, STEP, StepKind
from hybrid_verifier.proof.checker.plans import CoverRecord
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.transcript import (
    WHOLE_REGION,
    Assumption,
    Choice,
    CoverProof,
    ForwardProof,
    Grid,
    Half,
    ProvedBounds,
    Transcript,
    TreeBounds,
)

Tables = dict[str, Any]
"""A certificate's `steps`, `lines` and `limits`."""


def closing_alone(question: Question, proofs: list[ForwardProof]) -> list[ForwardProof]:
    """Forward steps that close every rival, with none to spare. Empty if one stays open."""
    kept = {k: question.rival_margins(proof.margins) > 0 for k, proof in enumerate(proofs)}
    if not np.any([*kept.values()], axis=0).all():
        return []
    # Later steps are tighter and take longer to check, so they are the first to go.
    for k in reversed(range(len(proofs))):
        if np.any([closed for other, closed in kept.items() if other != k], axis=0).all():
            del kept[k]
    return [proofs[k] for k in kept]


def covered(proof: CoverProof) -> CoverRecord:
    def entry(step: Any) -> Any:
        if isinstance(step, Choice):
            return step.row, None
        return step.points if isinstance(step, Grid) else step

    return CoverRecord(proof.plan, proof.root, tuple(map(entry, proof.tree)))


def closed_at_once(rivals: int) -> Tables:
    steps = [(kind, k, 0, 0, 0) for k in range(rivals) for kind in (StepKind.RIVAL, StepKind.CLOSE)]
    return {
        "steps": np.array(steps, STEP),
        "lines": np.empty(0, LINE),
        "limits": np.empty(0, LIMIT),
    }


def pruned(question: Question, transcript: Transcript) -> Tables:
    """Keeps the whole region's best bounds, and all the steps of the rivals that needed a tree."""
    turns, place = _preorder(transcript, len(question.rivals))
    (best, trees), marks = _best_on_the_region(transcript), _Marks(question.program)
    records, keys, kept = [turns], [_keys(2.0 * np.arange(len(turns)))], []

    def at_root(target: Integers, sign: Floats) -> Floats:
        """In the order of their values, a batch of the whole region's bounds ends early."""
        return 1 + (target + (sign < 0) / 2) / question.program.size

    def keep(step: ProvedBounds, rows: Integers, own: Floats) -> None:
        if len(rows):
            kept.append((len(records), bounds := _Bounds(step, rows, marks)))
            records.append(bounds.steps)
            keys.append(own[:, rows])

    for k, step in enumerate(transcript.steps):
        if isinstance(step, ProvedBounds):
            needed, key = place[step.branch] > 0, 2.0 * place[step.branch] + 1
            needed[best[k]], key[best[k]] = True, at_root(step.target, step.sign)[best[k]]
            keep(step, np.flatnonzero(needed), _keys(key))
        elif place[step.branch] > 0:
            records.append(turns[:1])
            keys.append(_keys(2.0 * place[[step.branch]] + 1))
    for k, wanted in trees.items():
        forest = transcript.trees[k]
        nodes, cuts, ranks = _forest_in_preorder(forest, wanted)
        key = _keys(at_root(forest.target, forest.sign)[tree := forest.nodes["tree"]], ranks)
        records.append(cuts)
        keys.append(key[:, nodes])
        lacking = ranks >= 0
        lacking[nodes] = False
        for step in forest.proofs:
            bound = forest.bound[tree[step.branch]]
            rows = np.flatnonzero(lacking[step.branch] & (step.bound >= bound))
            keep(step._replace(bound=bound), rows, key[:, step.branch])
            lacking[step.branch[rows]] = False
    order = np.lexsort(np.hstack(keys))
    steps, position = np.concatenate(records)[order], np.argsort(order)
    positions = np.split(position, np.cumsum([len(part) for part in records]))
    tables = {"steps": steps}
    for name, column, kind in (("lines", "count", LINE), ("limits", "limits", LIMIT)):
        counts = steps[column].astype(np.intp)
        tables[name], stops = np.zeros(counts.sum(), kind), counts.cumsum()
        for k, bounds in kept:
            own = counts[positions[k]]
            cells = (stops[positions[k]] - own.cumsum()).repeat(own) + np.arange(own.sum())
            for field, numbers in getattr(bounds, name)().items():
                tables[name][field][cells] = numbers
    return tables


def _preorder(transcript: Transcript, rivals: int) -> tuple[NDArray[Any], Integers]:
    """The steps that open, split and close, and which of them each branch's own steps follow.

    The first propagates the whole region, and a branch that is not needed has -1.
    """
    roots, halves = {}, defaultdict(list)
    for number, branch in enumerate(transcript.branches):
        if isinstance(branch, Assumption) and branch.rival not in transcript.closed_at_root:
            roots[branch.rival] = number
        elif isinstance(branch, Half):
            halves[branch.parent].append((not branch.above, number, branch.value, branch.point))
    turns, place = [(StepKind.PROPAGATE, 0, 0.0, 0, 0)], np.full(len(transcript.branches), -1)
    place[WHOLE_REGION] = 0
    for rival in range(rivals):
        turns.append((StepKind.RIVAL, rival, 0.0, 0, 0))
        waiting = [roots.get(rival)]
        while waiting:
            if (at := waiting.pop()) is not None:
                place[at] = len(turns) - 1
            if at is not None and at in halves:
                (_, above, value, point), (_, below, _, _) = sorted(halves[at])
                turns.append((StepKind.SPLIT, value, point, 0, 0))
                waiting += [above, below]
            else:
                turns.append((StepKind.CLOSE, 0, 0.0, 0, 0))
    return np.array(turns, STEP), place


def _keys(major: Floats, minor: Integers | int = 0) -> Floats:
    return np.array(np.broadcast_arrays(minor, major), float)


def _forest_in_preorder(
    forest: TreeBounds, trees: list[int]
) -> tuple[list[int], NDArray[Any], Integers]:
    """The nodes of these trees that have to be cut, their steps, and each node's rank or -1."""
    nodes, ranks, cut = forest.nodes, np.full(len(forest.nodes), -1), []
    enough = (nodes["bound"] >= forest.bound[nodes["tree"]]).tolist()
    below = np.flatnonzero((nodes["parent"] >= 0) & ~nodes["above"])
    half = dict(zip(nodes["parent"][below].tolist(), below.tolist(), strict=True))
    waiting, order = list(trees), []
    while waiting:
        order.append(node := waiting.pop())
        if not enough[node]:
            cut.append(node)
            waiting += [half[node] + 1, half[node]]
    ranks[order], steps = range(len(order)), np.zeros(len(cut), STEP)
    halves = nodes[[half[node] for node in cut]]
    steps["kind"], steps["number"] = StepKind.CUT, halves["point"]
    steps["index"] = forest.operands[halves["column"]]
    return cut, steps, ranks


def _best_on_the_region(transcript: Transcript) -> list[dict[int, list[int]]]:
    """The rows of each step, and the trees of each forest, that give an end its last number."""
    best: dict[tuple[int, float], tuple[float, int, int, int]] = {}
    logs: list[list[Any]] = [transcript.steps, transcript.trees]
    for kind, sources in enumerate(logs):
        for k, found in enumerate(sources):
            if isinstance(found, ProvedBounds | TreeBounds):
                holds = found.branch == WHOLE_REGION if isinstance(found, ProvedBounds) else True
                for row in np.flatnonzero(holds & (found.bound > -np.inf)).tolist():
                    end = found.target.item(row), found.sign.item(row)
                    # Of equal bounds, a plain one is the cheaper.
                    own = found.bound.item(row), -kind, k, row
                    best[end] = max(best.get(end, own), own)
    rows: list[dict[int, list[int]]] = [defaultdict(list), defaultdict(list)]
    for _, kind, k, row in best.values():
        rows[-kind][k].append(row)
    return rows


class _Marks:
    """For each value, its node's start if it is a piecewise-linear activation, or else 0, and
    whether the checker needs the second number of its line."""

    def __init__(self, program: Program) -> None:
        self.kinked, self.has_second = np.zeros(program.size, int), np.ones(program.size, bool)
        for node in program.nodes:
            if isinstance(node, Unary):
                f = node.activation
                self.kinked[node.values] = node.start * f.piecewise_linear
                self.has_second[node.values] = not (f.piecewise_linear or f in (TANH, SIGMOID))


class _Bounds:
    """Some rows of a step. A row needs no line past the last value that it names."""

    def __init__(self, step: ProvedBounds, rows: Integers, marks: _Marks) -> None:
        self.step, self.rows, self.has_second = step, rows, marks.has_second[step.units]
        # Where a sweep ends at its horizon, a whole activation passes nothing on. Without lines,
        # the checker would take its slopes from its intervals.
        nodes, going = marks.kinked[: len(step.slope)], np.zeros(len(marks.kinked), bool)
        going[0] = going[nodes[step.slope != 0]] = going[marks.kinked[step.units]] = True
        self.units = np.concatenate([step.units, np.flatnonzero(~going[nodes])])
        weighed = step.beta[rows] != 0
        self.last = np.maximum(step.target[rows], (weighed * step.operands).max(1, initial=0))
        self.steps = steps = np.empty(len(rows), STEP)
        steps["kind"] = np.where(step.sign[rows] > 0, StepKind.LOWER, StepKind.UPPER)
        steps["index"], steps["number"] = step.target[rows], (step.sign * step.bound)[rows]
        steps["count"] = np.sort(self.units).searchsorted(self.last, "right")
        steps["limits"] = weighed.sum(1)

    def lines(self) -> Tables:
        used = self.units <= self.last[:, None]
        found = {"value": np.broadcast_to(self.units, used.shape)[used]}
        for k, name in enumerate(("first", "second")[: 1 + self.has_second.any()]):
            numbers = np.zeros(used.shape, np.float32)
            own = numbers[:, : len(self.has_second)]
            np.copyto(own, self.step.lines[self.rows, :, k], where=self.has_second if k else True)
            found[name] = numbers[used]
        return found

    def limits(self) -> Tables:
        row, column = np.nonzero(beta := self.step.beta[self.rows])
        return {"value": self.step.operands[column], "weight": beta[row, column]}
