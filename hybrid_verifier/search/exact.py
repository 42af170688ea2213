"""Leaves that splitting leaves open go to a solver. What a MILP claims of them is then proved."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import on_host
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branch_and_bound import BranchAndBound
from hybrid_verifier.search.branching import by_gain
from hybrid_verifier.search.duals import close_by_duals
from hybrid_verifier.search.falsifier import Falsified
from hybrid_verifier.search.frontier import LeafBatch
from hybrid_verifier.search.leaf_bounds import BetaCrown
from hybrid_verifier.search.precision import TooFine
from hybrid_verifier.verdicts import Reason

_NARROWEST_SHARE = 2.0**-12
"""A curve is straight to float32's precision on this share of its interval at the root."""


@dataclass(frozen=True)
class ExactLeaves:
    bounder: Bounder

    def finish(self, batch: LeafBatch) -> None:
        """The solver sees every leaf first, since one counterexample saves all the proving."""
        order = np.argsort(batch.estimate).tolist()
        if claimed := [k for k in order if self._only_claimed(batch, k, exactly=False)]:
            tree = BranchAndBound(BetaCrown(self.bounder), by_gain, None, self._prove_claims)
            tree.search(batch.take(np.array(claimed)))

    def _prove_claims(self, batch: LeafBatch) -> LeafBatch:
        """Returns the leaves to split on: those with a kink, and smooth ones that duals miss."""
        cuts, going = self.bounder.cuts, np.ones(batch.size, bool)
        root, operands = self.bounder.context.state.root.box, self.bounder.layout.operands.members
        ends = on_host(*self.bounder.intervals(batch))
        for k, (lower, upper) in enumerate(zip(*ends, strict=True)):
            points = cuts.points(np.arange(len(operands)), lower, upper)
            if (kinked := cuts.kinked(lower, upper)).any():
                operand = kinked.argmax()
            else:
                # Widths count as shares of the root's, so that every operand gets its turn.
                shares = (upper - lower) / (root.upper[operands] - root.lower[operands])
                shares = np.nan_to_num(shares) * np.isfinite(points)
                operand = shares.argmax()
                going[k] = self._stays_open(batch, k, shares[operand] > _NARROWEST_SHARE)
            batch.operand[k], batch.point[k] = operand, points[operand]
        return batch.take(np.flatnonzero(going))

    def _stays_open(self, batch: LeafBatch, k: int, can_split: bool) -> bool:
        """Tries duals on a leaf without kinks. Z3 comes last, and gives no certificate."""
        context = self.bounder.context
        if close_by_duals(self.bounder, batch.take(np.array([k]))):
            return False
        if not can_split and (context.options.certify or self._only_claimed(batch, k, True)):
            self._leave_open(Reason.PRECISION)
        return can_split

    def _only_claimed(self, batch: LeafBatch, k: int, exactly: bool) -> bool:
        """Asks a solver. True if it finds leaf `k` safe, and its word is not enough to close it."""
        context = self.bounder.context
        tally, deadline = context.tally, context.engine.deadline
        deadline.check()
        tally.statistics.solver_leaves += 1
        outcome, closed = context.state.solve(int(batch.leaf[k]), deadline, exactly)
        tally.solvers.update(outcome.solvers)
        if outcome.witness:
            raise Falsified(outcome.witness, outcome.stage)
        if outcome.trust:
            tally.stages.add(outcome.stage)
            return not closed
        if outcome.candidates and context.options.attack:
            points = context.problem.fast.lower(np.array(outcome.candidates))
            rivals = np.full(len(points), batch.rival[k])
            context.falsifier.from_points(rivals, points, outcome.stage)
        self._leave_open(outcome.reason or Reason.PRECISION)
        return False

    def _leave_open(self, reason: Reason) -> None:
        context = self.bounder.context
        if reason == Reason.PRECISION and context.problem.question.program.arithmetic.unit:
            raise TooFine
        context.tally.reasons.add(reason)
