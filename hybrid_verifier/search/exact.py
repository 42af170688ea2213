"""What becomes of leaves that splitting leaves open: the solvers, and proofs to replace theirs."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.options import Options
from hybrid_verifier.search.answer import Reason, Trust
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branching import by_gain
from hybrid_verifier.search.duals import dual_bound
from hybrid_verifier.search.frontier import Batch
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Falsified, Ledger
from hybrid_verifier.search.splits import Operands
from hybrid_verifier.search.tree import Strategy, Tree
from hybrid_verifier.solving.leaf import LeafOutcome, solve_leaf
from hybrid_verifier.trusted.intervals import Box

_NARROWEST_SHARE = 2.0**-12
"""A curve is straight to float32's precision on this share of its interval at the root."""


@dataclass(frozen=True)
class ExactLeaves:
    bounder: Bounder
    operands: Operands
    options: Options
    ledger: Ledger
    hunt: Hunt

    def finish(self, batch: Batch) -> None:
        """Gives each leaf to the solver. A proof that the options do not accept is done again."""
        for k in np.argsort(batch.estimate).tolist():
            outcome = self._solve(int(batch.rival[k]), self.bounder.expand(batch, k), strict=False)
            doubted = self.options.strict and outcome.trust == Trust.SOLVER_TOLERANCE
            if outcome.trust and (doubted or self.options.certify):
                again = Strategy(by_gain)
                tree = Tree(
                    self.bounder, self.operands, again, self.ledger, self.hunt, self._prove_again
                )
                tree.search(batch.take(np.array([k])))
            else:
                self._enter(int(batch.rival[k]), outcome)

    def _prove_again(self, batch: Batch) -> Batch:
        """Returns the leaves to split on: those with a kink, and smooth ones that duals miss."""
        going = np.ones(batch.size, bool)
        for k in range(batch.size):
            lower, upper = batch.lower[k], batch.upper[k]
            points = self.operands.points(np.arange(len(lower)), lower, upper)
            if (kinked := self.operands.kinked(lower, upper)).any():
                slot = kinked.argmax()
            else:
                shares = self._shares(lower, upper) * np.isfinite(points)
                slot = shares.argmax()
                going[k] = self._stays_open(batch, k, shares[slot] > _NARROWEST_SHARE)
            batch.slot[k], batch.point[k] = slot, points[slot]
        return batch.take(going)

    def _shares(self, lower: Floats, upper: Floats) -> Floats:
        """Each slot's width as a share of the root's, so that every slot gets its turn."""
        root, slots = self.bounder.box, self.bounder.layout.slots.members
        return np.nan_to_num((upper - lower) / (root.upper - root.lower)[slots])

    def _stays_open(self, batch: Batch, k: int, can_split: bool) -> bool:
        """Tries duals on a leaf without kinks, and then Z3, whose proof gives no certificate."""
        leaf, box = batch.take(np.array([k])), self.bounder.expand(batch, k)
        if self.ledger.close_leaves(leaf, dual_bound(self.bounder, leaf, box)).all():
            return False
        if not self.options.certify:
            self._enter(int(leaf.rival[0]), self._solve(int(leaf.rival[0]), box, strict=True))
            return False
        if not can_split:
            self.ledger.reasons.add(Reason.PRECISION)
        return can_split

    def _solve(self, rival: int, box: Box, strict: bool) -> LeafOutcome:
        question, deadline = self.ledger.question, self.hunt.deadline
        deadline.check()
        self.ledger.statistics.solver_leaves += 1
        outcome = solve_leaf(
            question,
            question.rivals[rival],
            box.lower,
            box.upper,
            solver=self.options.solver,
            deadline=deadline,
            strict=strict,
            seed=self.options.seed,
        )
        self.ledger.solvers.update(outcome.solvers)
        if outcome.witness:
            raise Falsified(outcome.witness, outcome.stage)
        if outcome.candidates and self.options.attack and not outcome.trust:
            points = self.hunt.problem.fast.lower(np.array(outcome.candidates))
            self.hunt.from_points(np.full(len(points), rival), points, outcome.stage)
        return outcome

    def _enter(self, rival: int, outcome: LeafOutcome) -> None:
        if outcome.trust:
            self.ledger.close_by_solver(rival, outcome.stage, outcome.trust)
        else:
            self.ledger.reasons.add(outcome.reason or Reason.PRECISION)
