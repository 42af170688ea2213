"""The one owner of what is proved about a question. Nothing else makes `verified`.

Its invariant: an input of the region at which a rival wins lies in an open leaf of that rival,
unless the rival's whole region is still open. Every public method keeps this, whatever its
arguments are, and hands out only copies and read-only views.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from threading import RLock
from typing import Any, TypeVar, cast

import numpy as np

from hybrid_verifier.arrays import Array, Flags, Floats, Integers, indices_for, on_host
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.solving.leaf import LeafOutcome, solve_leaf
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.cases import CaseStep
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.trusted.domain import BoundStep, Domain
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.leaves import LeafTable
from hybrid_verifier.trusted.packing import read_only
from hybrid_verifier.trusted.transcript import (
    WHOLE_REGION,
    Assumption,
    Half,
    ProvedBounds,
    Transcript,
)
from hybrid_verifier.verdicts import Trust, Verdict

_Method = TypeVar("_Method", bound=Callable[..., Any])
_SIGNS = np.array([-1.0, 1.0])
"""Of the limits that a split puts on its first half and its second."""


def _atomic(method: _Method) -> _Method:
    """A closed leaf's row goes to a new leaf, so no thread may act between its lookup and use."""

    @wraps(method)
    def locked(state: "ProofState", *args: Any, **named: Any) -> Any:
        with state._lock:
            return method(state, *args, **named)

    return cast(_Method, locked)


class ProofState:
    """With `options.certify`, `transcript` logs every step. Leaves are named by their numbers.

    Several threads may take steps at once.
    """

    def __init__(self, question: Question, options: Options) -> None:
        hull = question.region.hull  # the search shares it, and must not be able to shrink it
        for region in (question.region, hull):
            for array in (region.center, *region.outer_box, hull.scale, hull.floor, hull.ceiling):
                read_only(array)
        self._options = options
        self.transcript = Transcript() if options.certify else None
        self._root = Domain(question, self.transcript)
        self._whole = np.ones(len(question.rivals), bool)
        self._leaves = LeafTable(np.zeros(0, np.int64), WHOLE_REGION + 1)
        self._margin_columns: Integers = np.zeros((len(question.rivals), 0), np.int64)
        self._least_closed = np.full(len(question.rivals), np.inf)
        self._trusts: set[Trust] = set()
        self._lock = RLock()

    # What is known.

    @property
    def root(self) -> Domain:
        """The intervals that hold on the whole region, with the steps that narrow them."""
        return self._root

    @property
    def verdict(self) -> Verdict:
        return Verdict.UNKNOWN if self._is_open().any() or self.may_skip else Verdict.VERIFIED

    @property
    def may_skip(self) -> bool:
        """Whether a frame can reach the value that makes the model, unlike its program, skip it."""
        question = self._root.question
        return bool(question.skipped(*question.region.outer_box))

    @property
    def trust(self) -> Trust | None:
        """The weakest thing that any closed leaf rests on."""
        return max(self._trusts, key=list(Trust).index, default=None)

    @property
    def open_rivals(self) -> Integers:
        return np.flatnonzero(self._is_open())

    @property
    def rival_bounds(self) -> Floats:
        """A lower bound on each rival's margin on the whole region."""
        question = self._root.question
        at_root = question.rival_margins(self._root.box.lower[question.program.outputs])
        return np.where(self._is_open(), at_root, np.fmax(at_root, self._least_closed))

    @_atomic
    def intervals(self, leaves: Integers) -> tuple[Array, Array]:
        """Copies of the leaves' pre-activation bounds, `[leaves, operands]`, on their device."""
        return self._leaves.ends(self._leaves.rows(leaves))

    @_atomic
    def rivals_and_depths(self, leaves: Integers) -> tuple[Integers, Integers]:
        facts = self._leaves.facts[self._leaves.rows(leaves)]
        return facts["rival"].copy(), facts["depth"].copy()

    def box_of(self, leaf: int) -> Box:
        """An interval for every value on a leaf, by IBP. The leaf stays as it is."""
        domain = self._domain_of(leaf)
        domain._log = None
        domain.propagate()
        return domain.box

    # The steps of a proof.

    @_atomic
    def close_rivals(self) -> None:
        """Closes the rivals that have a positive margin on the whole region."""
        bounds = self.rival_bounds
        closed, leaves = _positive(bounds) & self._is_open(), self._leaves.open
        if self.transcript:
            self.transcript.closed_at_root.update(np.flatnonzero(closed).tolist())
        self._settle(np.flatnonzero(closed), bounds[closed], Trust.ROUNDING_SAFE)
        self._leaves.remove(leaves[closed[self.rivals_and_depths(leaves)[0]]])
        self._whole[closed] = False

    def cases(self) -> CaseStep:
        """Starts a proof by cases, which closes every rival once the last case is accepted."""
        return CaseStep(self._root.question, lambda q: ProofState(q, self._options), self._covered)

    @_atomic
    def close_covered(self, cover: Cover) -> None:
        """Closes every rival. Raises unless the closed parts of `cover` hold the whole region."""
        proof = cover.proof_of(self._root.question)
        if self.transcript:
            self.transcript.cover = proof
        self._settle(np.arange(len(self._whole)), proof.margins, Trust.ROUNDING_SAFE)
        self._leaves.remove(self._leaves.open)
        self._whole[:] = False

    @_atomic
    def open_leaves(self, operands: Integers, device: Any = None) -> Integers:
        """All the open leaves, once each rival that has none has been given the whole region.

        A new tree's leaves keep an interval for each of `operands` and of the rivals' margins, on
        the torch `device` if there is one.
        """
        question, box, rivals = self._root.question, self._root.box, np.flatnonzero(self._whole)
        if len(rivals) and not len(self._leaves.open):
            kept = np.zeros(question.program.size, bool)
            kept[operands] = kept[question.margins_of(rivals)] = True
            self._leaves = LeafTable(np.flatnonzero(kept), self._leaves.next_number, device)
            most = max(len(rival.margins) for rival in question.rivals)
            margins = np.array([np.resize(rival.margins, most) for rival in question.rivals])
            self._margin_columns = self._columns(question.program.outputs.start + margins)
        table = self._leaves
        table.intersect(table.open, box)
        if self.transcript:
            self.transcript.branches += map(Assumption, rivals.tolist())
        table.add(box, [(rival, 0, False) for rival in rivals.tolist()])
        self._whole[:] = False
        return table.open

    @_atomic
    def reopen(self) -> None:
        """Gives up every open leaf: its rival has the whole region again."""
        self._whole = self._is_open()
        self._leaves.remove(self._leaves.open)

    @_atomic
    def assume(self, leaves: Integers) -> None:
        """Keeps, of each leaf, only the inputs at which its rival's margins are all at most 0."""
        table, rows = self._leaves, self._leaves.rows(leaves)
        table.facts["assumed"][rows] = True
        columns = self._margin_columns[table.facts["rival"][rows]]
        table.narrow(rows[:, None], False, columns, np.zeros(columns.shape))

    @_atomic
    def bound(self, leaves: Integers) -> BoundStep:
        """Starts a step that narrows these leaves' intervals by what proposed multipliers prove."""
        intervals = LeafIntervals(self._leaves.operands, *self.intervals(leaves))
        return BoundStep(self._root, leaves.copy(), intervals, self._enter)

    @contextmanager
    def expanded(self, leaf: int) -> Iterator[Domain]:
        """A leaf with an interval for every value. It keeps what is proved there of its own."""
        yield (domain := self._domain_of(leaf))
        with self._lock:
            self._leaves.intersect(np.array([leaf]), domain._box)

    @_atomic
    def split(self, leaves: Integers, columns: Integers, points: Floats) -> Integers:
        """Replaces each leaf by two: where operand `column` is at most `point`, then at least."""
        table, points = self._leaves, np.array(points, np.float64)
        if not (np.isfinite(points).all() and leaves.shape == columns.shape == points.shape):
            raise ValueError("each leaf needs one operand and one finite point to be split at")
        rows, columns = table.rows(leaves).repeat(2), np.arange(len(table.operands))[columns]
        facts = table.facts.take(rows)
        facts["depth"] += 1
        if self.transcript:
            values = table.operands[columns]
            cuts = zip(leaves.tolist(), values.tolist(), points.tolist(), strict=True)
            self.transcript.branches += [Half(*cut, up) for cut in cuts for up in (False, True)]
        halves = table.add(rows, facts)
        pairs = table.rows(halves).reshape(-1, 2)
        table.narrow(pairs, _SIGNS > 0, columns[:, None], points[:, None] * _SIGNS)
        table.remove(leaves)
        return halves

    @_atomic
    def close(self, leaves: Integers) -> Flags:
        """Closes the leaves that have a positive margin or an empty interval, and marks them."""
        table, rows = self._leaves, self._leaves.rows(leaves)
        facts, (lower, upper) = table.facts.take(rows), table.ends(rows)
        firsts = np.arange(len(rows))[:, None] * len(table.operands)
        cells = indices_for(firsts + self._margin_columns[facts["rival"]], lower)
        margins, empty = on_host(lower.take(cells), (lower > upper).any(1))
        if not (closed := _positive(margins := margins.max(axis=1)) | empty).any():
            return closed
        # A leaf that assumed its margin to be at most 0 has shown no more than that it is not.
        margins = np.where(facts["assumed"] | empty, 0.0, margins)
        self._settle(facts["rival"][closed], margins[closed], Trust.ROUNDING_SAFE)
        table.remove(leaves[closed])
        return closed

    def solve(self, leaf: int, deadline: Deadline, exactly: bool) -> tuple[LeafOutcome, bool]:
        """What a solver makes of a leaf, and whether that closed it.

        No solver's word goes into a certificate. A MILP's counts only if `strict` is off.
        """
        question, options, box = self._root.question, self._options, self.box_of(leaf)
        rivals, _ = self.rivals_and_depths(leaves := np.array([leaf]))
        outcome = solve_leaf(
            question,
            question.rivals[rivals[0]],
            box.lower,
            box.upper,
            box.allowance,
            solver=options.solver,
            deadline=deadline,
            exactly=exactly,
            seed=options.seed,
        )
        trust = outcome.trust
        if not trust or options.certify or (options.strict and trust != Trust.EXACT):
            return outcome, False
        with self._lock:
            self._settle(rivals, np.zeros(1), trust)
            self._leaves.remove(leaves)
        return outcome, True

    @_atomic
    def shrunk(self, eps: float, keep_leaves: bool) -> "ProofState":
        """The state at a radius no larger. A certificate has to stand alone, and starts afresh."""
        root = self._root.shrunk(eps)
        smaller = ProofState(root.question, self._options)
        if not self._options.certify:
            smaller._root, smaller._whole = root, self._is_open()
            smaller._least_closed, smaller._trusts = self._least_closed.copy(), set(self._trusts)
            if keep_leaves:
                smaller._leaves, smaller._whole = deepcopy(self._leaves), self._whole.copy()
                smaller._margin_columns = self._margin_columns
        return smaller

    @_atomic
    def _is_open(self) -> Flags:
        marks = self._whole.copy()
        marks[self.rivals_and_depths(self._leaves.open)[0]] = True
        return marks

    def _columns(self, values: Integers) -> Integers:
        return self._leaves.operands.searchsorted(values)

    @_atomic
    def _domain_of(self, leaf: int) -> Domain:
        (lower,), (upper,) = on_host(*self.intervals(np.array([leaf])))
        return self._root._part(leaf, self._leaves.operands, lower, upper)

    @_atomic
    def _enter(self, bounds: ProvedBounds) -> None:
        table, columns = self._leaves, self._columns(bounds.target)
        if (table.operands[columns] != bounds.target).any():
            raise ValueError("a leaf keeps no interval for that value")
        table.narrow(table.rows(bounds.branch), bounds.sign > 0, columns, bounds.bound)

    @_atomic
    def _covered(self, bounds: Floats, trusts: set[Trust], tree: list[Any]) -> None:
        if self.transcript:
            self.transcript.cases = tree
        for trust in trusts:
            self._settle(self.open_rivals, bounds[self.open_rivals], trust)
        self._leaves.remove(self._leaves.open)
        self._whole[:] = False

    def _settle(self, rivals: Integers, margins: Floats, trust: Trust) -> None:
        if len(rivals):
            np.minimum.at(self._least_closed, rivals, margins)
            self._trusts.add(trust)


def _positive(bounds: Floats) -> Flags:
    return np.isfinite(bounds) & (bounds > 0)
