"""Hands a leaf to the solvers, and enters what comes back in the ledger."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.bounds.intervals import Box
from hybrid_verifier.options import Options
from hybrid_verifier.search.answer import Reason
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Falsified, Ledger
from hybrid_verifier.solving.leaf import solve_leaf


@dataclass(frozen=True)
class ExactLeaves:
    options: Options
    ledger: Ledger
    hunt: Hunt

    def solve(self, rival: int, box: Box) -> None:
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
            seed=self.options.seed,
        )
        self.ledger.solvers.update(outcome.solvers)
        if outcome.witness:
            raise Falsified(outcome.witness, outcome.stage)
        if outcome.trust:
            self.ledger.close_by_solver(rival, outcome.stage, outcome.trust)
            return
        self.ledger.reasons.add(outcome.reason or Reason.PRECISION)
        if outcome.candidates and self.options.attack:
            points = self.hunt.problem.fast.lower(np.array(outcome.candidates))
            self.hunt.from_points(np.full(len(points), rival), points, outcome.stage)
