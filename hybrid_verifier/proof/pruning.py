"""Puts a transcript in the order of a certificate, without the steps that nothing needs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.network.program import Node
from hybrid_verifier.proof.certificate import LIMIT, LINE, StepKind
from hybrid_verifier.proof.reads import LOWER, UPPER, followers, has_second, reads_of
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.transcript import (
    WHOLE_REGION,
    Assumption,
    ForwardProof,
    Half,
    Propagation,
    ProvedBounds,
    Transcript,
)

_BATCH_VALUES = 2**20


class Step(NamedTuple):
    """A record of the certificate's `steps`, with its multipliers."""

    kind: StepKind
    value: int = 0
    number: float = 0.0
    values: int = 0
    lines: NDArray[Any] = np.empty(0, LINE)
    limits: NDArray[Any] = np.empty(0, LIMIT)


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


def closed_at_once(question: Question) -> list[Step]:
    rivals = range(len(question.rivals))
    return [step for k in rivals for step in (Step(StepKind.RIVAL, k), Step(StepKind.CLOSE))]


def pruned(question: Question, transcript: Transcript) -> list[Step]:
    pruner = _Pruner(question, transcript)
    with np.errstate(all="ignore"):
        for step in reversed(transcript.steps):
            pruner.consider(step)
        return list(pruner.in_order())


class _Pruner:
    """Goes through the steps from last to first, so `kept` holds each branch's in reverse.

    `needs[branch]` is what the steps met so far need of the earlier ones, as in `Reads`.
    """

    def __init__(self, question: Question, transcript: Transcript) -> None:
        self.question, self.program, self.branches = question, question.program, transcript.branches
        self.followers, self.has_second = followers(self.program), has_second(self.program)
        self.needs: dict[int, Floats] = {}
        self.kept: dict[int, list[Step]] = defaultdict(list)
        self.children: dict[int, list[int]] = defaultdict(list)
        self.roots: dict[int, int] = {}
        self.rival = [0] * len(self.branches)
        for number, branch in enumerate(self.branches):
            if isinstance(branch, Assumption):
                self.roots[branch.rival], self.rival[number] = number, branch.rival
            elif isinstance(branch, Half):
                self.children[branch.parent].append(number)
                self.rival[number] = self.rival[branch.parent]
        for rival in transcript.closed_at_root:
            self.roots.pop(rival, None)
        self.bounded: dict[int, list[tuple[int, float, float]]] = defaultdict(list)
        for step in transcript.steps:
            if isinstance(step, ProvedBounds):
                for number, *row in zip(*(column.tolist() for column in step[:4]), strict=True):
                    self.bounded[number].append(tuple(row))
        self.propagated = {s.branch for s in transcript.steps if isinstance(s, Propagation)}
        # Every interval of the whole region is kept, each with only its best bounds.
        self.needs[WHOLE_REGION] = np.full((2, self.program.size), -np.inf)

    def consider(self, step: ProvedBounds | Propagation) -> None:
        if isinstance(step, ProvedBounds):
            self._consider_bounds(step)
        elif step.branch != WHOLE_REGION:
            needs = self._needs(step.branch)
            for node in (self.program.nodes[n] for n in reversed(step.nodes)):
                if (needs[:, node.values] < np.inf).any():
                    self.kept[step.branch].append(_propagation(node))
                    needs[:, : node.start] = -np.inf

    def in_order(self) -> Iterator[Step]:
        # On the whole region a bound rests only on earlier nodes, so all passes merge into one.
        bounds = sorted(self.kept[WHOLE_REGION], key=lambda step: -step.value)
        for node in self.program.nodes:
            yield _propagation(node)
            while bounds and bounds[-1].value < node.values.stop:
                yield bounds.pop()
        for rival in range(len(self.question.rivals)):
            yield Step(StepKind.RIVAL, rival)
            if rival in self.roots:
                self._needs(self.roots[rival])
                yield from self._subtree(self.roots[rival])
            else:
                yield Step(StepKind.CLOSE)

    def _subtree(self, root: int) -> Iterator[Step]:
        waiting: list[int | Step] = [root]
        while waiting:
            if isinstance(branch := waiting.pop(), Step):
                yield branch
                continue
            for step in reversed(self.kept[branch]):
                yield step
                if step.kind != StepKind.PROPAGATE:
                    yield from self._following(step.value)
            if len(children := self.children[branch]) == 2:
                cut = self._half(children[0])
                yield Step(StepKind.SPLIT, cut.value, cut.point)
                for child in sorted(children, key=lambda child: not self._half(child).above):
                    waiting += [child, *reversed(self._following(cut.value))]
            else:
                waiting += children or [Step(StepKind.CLOSE)]

    def _following(self, value: int) -> list[Step]:
        return [
            Step(StepKind.PROPAGATE, later, values=1) for later in self.followers.get(value, [])
        ]

    def _half(self, branch: int) -> Half:
        half = self.branches[branch]
        assert isinstance(half, Half)
        return half

    def _consider_bounds(self, step: ProvedBounds) -> None:
        needed = []
        for row in np.argsort(-step.bound).tolist():
            needs = self._needs(int(step.branch[row]))
            end = LOWER if step.sign[row] > 0 else UPPER, step.target[row]
            if step.bound[row] > needs[end]:
                needs[end] = step.bound[row]
                needed.append(row)
        most = max(1, _BATCH_VALUES // self.program.size)
        for start in range(0, len(needed), most):
            self._keep(step, np.array(needed[start : start + most]))

    def _keep(self, step: ProvedBounds, rows: Integers) -> None:
        for row, wanted, used in zip(rows, *reads_of(self.program, step, rows), strict=True):
            branch = int(step.branch[row])
            self.kept[branch].append(self._bound(step, row, used))
            if branch != WHOLE_REGION:
                np.minimum(self.needs[branch], wanted, out=self.needs[branch])

    def _bound(self, step: ProvedBounds, row: int, used: Flags) -> Step:
        weighed, units = step.beta[row] != 0, step.units[used]
        lines, limits = np.empty(len(units), LINE), np.empty(weighed.sum(), LIMIT)
        lines["value"], lines["first"] = units, step.lines[row, used, 0]
        lines["second"] = np.where(self.has_second[units], step.lines[row, used, 1], 0)
        limits["value"], limits["weight"] = step.operands[weighed], step.beta[row, weighed]
        kind, end = (
            StepKind.LOWER if step.sign[row] > 0 else StepKind.UPPER,
            step.sign[row] * step.bound[row],
        )
        return Step(kind, int(step.target[row]), float(end), len(lines), lines, limits)

    def _needs(self, branch: int) -> Floats:
        """Made on first use, by when all the steps of the branch's descendants have been met."""
        waiting = [branch]
        while branch not in self.needs:
            children = self.children[waiting[-1]]
            if missing := [child for child in children if child not in self.needs]:
                waiting += missing
            else:
                last = waiting.pop()
                self.needs[last] = self._of_halves(last) if children else self._of_leaf(last)
        return self.needs[branch]

    def _of_halves(self, branch: int) -> Floats:
        """If one half's proof makes no use of the split, it proves the other half too."""
        halves = {child: self.needs.pop(child) for child in self.children[branch]}
        for child, needs in halves.items():
            _, value, point, above = self._half(child)
            side, bound = (LOWER, point) if above else (UPPER, -point)
            if not bound > needs[side, value]:
                self.children[branch] = [child]
                return needs
            needs[side, value] = bound
        return np.minimum(*halves.values())

    def _of_leaf(self, branch: int) -> Floats:
        """A leaf ends with a positive margin, or else with an interval that it has emptied."""
        needs, rows = np.full((2, self.program.size), np.inf), self.bounded[branch]
        margins = self.question.margins_of([self.rival[branch]]).tolist()
        if won := [value for value, sign, bound in rows if value in margins and sign > 0 < bound]:
            needs[LOWER, won[0]] = 0
        elif branch in self.propagated:
            needs[:] = -np.inf
        else:
            half = self.branches[branch]
            split = [half.value] if isinstance(half, Half) else []
            needs[:, [*margins, *split, *(value for value, _, _ in rows)]] = -np.inf
        return needs


def _propagation(node: Node) -> Step:
    return Step(StepKind.PROPAGATE, node.start, values=node.width)
