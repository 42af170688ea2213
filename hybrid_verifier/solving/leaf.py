"""Decides one leaf: by a MILP where its tolerances allow, and otherwise by Z3 in rationals."""

from dataclasses import dataclass, field

import numpy as np

from hybrid_encodings.big_m import CUTOFF
from hybrid_encodings.enclosure import refine
from hybrid_encodings.input_sets import input_encoding
from hybrid_encodings.leaf import Leaf
from hybrid_encodings.task import SolverResult, SolverStatus, SolverTask
from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.program import Affine
from hybrid_verifier.options import Solver
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.witness import Witness, admit
from hybrid_verifier.solving.solvers import milp_backend, require, run
from hybrid_verifier.verdicts import Reason, Stage, Trust

__all__ = ["LeafOutcome", "require", "solve_leaf"]

_MOST_WEIGHTS = 4_000_000
"""A leaf with more weights than this, unrolled, is not attempted: it would not fit in memory."""
_CANDIDATES_KEPT = 16
_SPARE_SECONDS = 0.02
"""Solvers are asked to stop this early, so that their last point can still be replayed."""


@dataclass(frozen=True, eq=False)
class LeafOutcome:
    """Just one of `trust`, `witness` and `reason` is set.

    `trust` says that the leaf holds no violation. `solvers` are the back ends that ran, and
    `candidates` their points, `[steps, features]` each, that the replay rejected.
    """

    trust: Trust | None
    witness: Witness | None
    reason: Reason | None
    stage: Stage
    solvers: tuple[str, ...]
    candidates: tuple[Floats, ...]


def solve_leaf(
    question: Question,
    rival: Rival,
    lower: Floats,
    upper: Floats,
    allowance: Floats | None = None,
    *,
    solver: Solver,
    deadline: Deadline,
    exactly: bool = True,
    seed: int = 0,
) -> LeafOutcome:
    """Does `rival` win at an input of the region at which every value lies in its interval?

    The arrays are `[program.size]`, as in `Leaf`. A witness may lie outside the leaf. With
    `exactly`, a MILP only looks for witnesses. Several threads may call this at once.
    """
    require(solver)
    leaf = Leaf.of(question, [rival], lower, upper, allowance)
    attempt = _Attempt(question, leaf, solver, deadline, seed)
    if not np.isfinite(leaf.allowance).all():  # a run may overflow
        return attempt.outcome(Reason.PRECISION)
    if (attempt.leaf.lower > attempt.leaf.upper).any():
        return attempt.outcome(Trust.EXACT)
    if _weights(attempt.leaf) > _MOST_WEIGHTS:
        return attempt.outcome(Reason.MEMORY)
    try:
        if solver != Solver.Z3:
            found = attempt.by_milp()
            if found != Reason.PRECISION and not (exactly and found == Trust.SOLVER_TOLERANCE):
                return attempt.outcome(found)
        return attempt.outcome(attempt.by_smt())
    except OutOfTimeError:
        return attempt.outcome(Reason.TIMEOUT)


def _weights(leaf: Leaf) -> int:
    sums = (node for node in leaf.program.nodes if isinstance(node, Affine))
    return sum(term.weight.size for node in sums for term in node.terms)


_Finding = Trust | Witness | Reason


@dataclass(eq=False)
class _Attempt:
    """The work on one leaf. `leaf` is sharpened wherever a solver's point proves false."""

    question: Question
    leaf: Leaf
    solver: Solver
    deadline: Deadline
    seed: int
    ran: list[Solver] = field(default_factory=list)
    candidates: list[Floats] = field(default_factory=list)

    def by_milp(self) -> _Finding:
        """PRECISION here means too close to call, or out of the solver's range."""
        backend, thorough = milp_backend(self.solver), bool(self.leaf.program.smooth_parts)
        while True:
            result = self._ask(backend, thorough)
            if found := self._finding(result, Trust.SOLVER_TOLERANCE):
                return found
            backend = self.ran[-1]
            if not (result.final or thorough):
                thorough = True
            elif refined := refine(self.leaf, result.points[0], CUTOFF):
                self.leaf = refined
            else:
                # The planes at the optimum are the ones that an exact proof is likely to need.
                inputs = input_encoding(self.leaf)
                self.leaf = inputs.with_tangents(result.points[0], touching=True) or self.leaf
                return Reason.PRECISION

    def by_smt(self) -> _Finding:
        """Linear relaxations first, since Z3 seldom finishes on a cone."""
        while True:
            result = self._ask(Solver.Z3, thorough=False)
            if found := self._finding(result, Trust.EXACT):
                return found
            refined = refine(self.leaf, result.points[0], 0.0) or self.leaf
            refined = input_encoding(refined).with_tangents(result.points[0]) or refined
            if refined is self.leaf:
                break
            self.leaf = refined
        if witness := self._among_candidates():
            return witness
        if self.leaf.program.smooth_parts:
            return Reason.PRECISION
        return self._finding(self._ask(Solver.Z3, thorough=True), Trust.EXACT) or Reason.PRECISION

    def outcome(self, found: _Finding) -> LeafOutcome:
        exact = self.solver == Solver.Z3 or Solver.Z3 in self.ran or found == Trust.EXACT
        return LeafOutcome(
            trust=found if isinstance(found, Trust) else None,
            witness=found if isinstance(found, Witness) else None,
            reason=found if isinstance(found, Reason) else None,
            stage=Stage.SMT if exact else Stage.MILP,
            solvers=tuple(dict.fromkeys(map(str, self.ran))),
            candidates=tuple(self.candidates[-_CANDIDATES_KEPT:]),
        )

    def _among_candidates(self) -> Witness | None:
        """Rounding loses corners, which lie on the violations' edge. Their means lie inside."""
        for count in range(2, min(len(self.candidates), _CANDIDATES_KEPT) + 1):
            mean = np.mean(self.candidates[-count:], axis=0)
            if witness := admit(self.question, mean, self.deadline):
                return witness
        return None

    def _ask(self, backend: Solver, thorough: bool) -> SolverResult:
        self.deadline.check()
        early = Deadline(self.deadline.moment - min(_SPARE_SECONDS, self.deadline.remaining / 10))
        backend, result = run(
            SolverTask(backend, self.leaf, early, self.seed, thorough), self.solver
        )
        self.ran.append(backend)
        return result

    def _finding(self, result: SolverResult, trust: Trust) -> _Finding | None:
        """None if the solver has a point, and none replays as a counterexample."""
        if result.status == SolverStatus.EMPTY:
            return trust
        for point in result.points:
            x = point[: self.leaf.program.inputs].reshape(self.leaf.region.center.shape)
            self.candidates.append(x)
            if witness := admit(self.question, x, self.deadline):
                self.candidates.pop()
                return witness
        if result.status == SolverStatus.FOUND and result.points:
            return None
        reasons = {SolverStatus.TIMEOUT: Reason.TIMEOUT, SolverStatus.MEMORY: Reason.MEMORY}
        return reasons.get(result.status, Reason.PRECISION)
