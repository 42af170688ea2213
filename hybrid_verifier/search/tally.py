"""What a search reports beside its verdict: counts, stages and reasons. It proves nothing."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.ties import reported
from hybrid_verifier.search.answer import Answer, Statistics, Unit
from hybrid_verifier.search.falsifier import Falsified
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.verdicts import Reason, Stage, Verdict

_WEIGHTS_NOTED = 64


@dataclass
class Tally:
    """`stages` are those that settled a leaf, and `reasons` say why any stayed open."""

    question: Question
    statistics: Statistics = field(default_factory=Statistics)
    solvers: set[str] = field(default_factory=set)
    reasons: set[Reason] = field(default_factory=set)
    stages: set[Stage] = field(default_factory=lambda: {Stage.BOUNDS})
    _splits: Counter[int] = field(default_factory=Counter)

    def split(self, units: Integers, depths: Integers) -> None:
        self._splits.update(units.tolist())
        self.statistics.splits += len(units)
        self.statistics.leaves += 2 * len(units)
        self.statistics.depth = max(self.statistics.depth, int(depths.max()) + 1)

    def attribute(self, units: Integers, weights: Floats) -> None:
        """Notes the largest SHAP weights, for reports."""
        for k in np.argsort(-weights)[:_WEIGHTS_NOTED].tolist():
            if weights[k] > 0:
                self.statistics.shap_at[self._unit(int(units[k]))] = float(f"{weights[k]:.3g}")

    def answer(self, state: ProofState, found: Falsified | None, reached: float | None) -> Answer:
        """`reached` is a margin that some input of the region is known not to exceed."""
        verdict, reason, stage, trust = state.verdict, None, None, None
        if found:
            verdict, stage, reached = Verdict.FALSIFIED, found.stage, found.witness.margin
        elif verdict == Verdict.UNKNOWN:
            reasons = {Reason.MASKING} if state.may_skip else self.reasons
            reason = min(reasons, key=list(Reason).index, default=Reason.DEPTH)
        else:
            stage, trust = max(self.stages, key=list(Stage).index), state.trust
        for value, count in sorted(self._splits.items()):
            self.statistics.splits_at[self._unit(value)] += count
        least = reported(self.question, state.rival_bounds).min()
        return Answer(
            verdict,
            reason,
            stage,
            trust,
            margin_lower=self._shifted(float(least), -np.inf),
            margin_upper=self._shifted(reached, np.inf),
            witness=found.witness if found else None,
            statistics=self.statistics,
            solvers=tuple(sorted(self.solvers)),
            transcript=state.transcript if trust else None,
        )

    def _unit(self, value: int) -> Unit:
        place, unit = self.question.program.locate(value)
        return place.layer, place.step, place.gate, unit

    def _shifted(self, margin: float | None, outwards: float) -> float | None:
        """The margin as the user means it, with `min_margin` added back and rounded outwards."""
        if margin is None or not np.isfinite(margin):
            return None
        shift = self.question.min_margin
        return float(np.nextafter(margin + shift, outwards)) if shift and margin else margin + shift
