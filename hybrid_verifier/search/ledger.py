"""The account of one search. Only here does a question become `verified` or `falsified`."""

from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.witness import Witness
from hybrid_verifier.search.answer import Answer, Reason, Stage, Statistics, Trust, Unit, Verdict
from hybrid_verifier.search.frontier import Batch

_WEIGHTS_NOTED = 64


class Falsified(Exception):
    """Ends the search with a witness that the gate has admitted."""

    def __init__(self, witness: Witness, stage: Stage) -> None:
        self.witness, self.stage = witness, stage


def _positive(bounds: Floats) -> Flags:
    return np.isfinite(bounds) & (bounds > 0)


@dataclass
class Ledger:
    """Each rival starts with one open leaf, the whole region. A split adds one; a proof ends one.

    `known` bounds each rival's margin on the whole region, and `settled` on its closed leaves.
    """

    question: Question
    statistics: Statistics = field(default_factory=Statistics)
    solvers: set[str] = field(default_factory=set)
    reasons: set[Reason] = field(default_factory=set)

    def __post_init__(self) -> None:
        rivals = len(self.question.rivals)
        self._open = np.ones(rivals, np.int64)
        self._known, self._settled = np.full(rivals, -np.inf), np.full(rivals, np.inf)
        self._splits = np.zeros(self.question.program.size, np.int64)
        self._stages, self._trusts = {Stage.BOUNDS}, set[Trust]()
        self._closing = Lock()

    @property
    def open_rivals(self) -> Integers:
        return np.flatnonzero(self._open)

    @property
    def open_leaves(self) -> Integers:
        """How many each rival has."""
        return self._open.copy()

    def inherit(self, larger: "Ledger") -> None:
        """Starts from what was proved of the same rivals on a region that holds this one."""
        self._open = np.minimum(larger._open, 1)
        self._known, self._settled = larger._known.copy(), larger._settled.copy()
        self._stages, self._trusts = set(larger._stages), set(larger._trusts)

    def replace_roots(self, rivals: Integers) -> None:
        """Takes, for the open rivals, leaves that hold all their violations. None closes here."""
        self._open = np.maximum(self._open, np.bincount(rivals, minlength=len(self._open)))

    def split(self, rivals: Integers, units: Integers, depths: Integers) -> None:
        np.add.at(self._open, rivals, 1)
        np.add.at(self._splits, units, 1)
        self.statistics.splits += len(rivals)
        self.statistics.leaves += 2 * len(rivals)
        self.statistics.depth = max(self.statistics.depth, int(depths.max()) + 1)

    def attribute(self, units: Integers, weights: Floats) -> None:
        """Notes the largest SHAP weights, for reports."""
        for k in np.argsort(-weights)[:_WEIGHTS_NOTED].tolist():
            if weights[k] > 0:
                self.statistics.shap_at[self._unit(int(units[k]))] = float(f"{weights[k]:.3g}")

    def close_rivals(self, proved: Floats) -> None:
        """Enters a bound on the whole region for every rival, before any has been split."""
        self._known = np.fmax(self._known, proved)
        closed = np.flatnonzero(_positive(proved) & (self._open > 0))
        self._remove(closed, proved[closed], Stage.BOUNDS, Trust.ROUNDING_SAFE)

    def close_leaves(self, batch: Batch, proved: Floats) -> Flags:
        """Closes the leaves that have a positive bound or an empty interval, and marks them.

        A leaf that assumed its margin to be at most zero has shown no more than that it is not.
        """
        empty = (batch.lower > batch.upper).any(axis=1)
        closed = _positive(proved) | empty
        margins = np.where(batch.assumed | empty, 0.0, proved)
        stage = Stage.REFINE if batch.depth[closed].any() else Stage.BOUNDS
        self._remove(batch.rival[closed], margins[closed], stage, Trust.ROUNDING_SAFE)
        return closed

    def close_by_solver(self, rival: int, stage: Stage, trust: Trust) -> None:
        self._remove(np.array([rival]), np.zeros(1), stage, trust)

    def _remove(self, rivals: Integers, margins: Floats, stage: Stage, trust: Trust) -> None:
        if not len(rivals):
            return
        with self._closing:
            np.subtract.at(self._open, rivals, 1)
            np.minimum.at(self._settled, rivals, margins)
            self._stages.add(stage)
            self._trusts.add(trust)

    def answer(self, found: Falsified | None, reached: float | None) -> Answer:
        """`reached` is a margin that some input of the region is known not to exceed."""
        lower = np.where(self._open == 0, np.fmax(self._settled, self._known), self._known).min()
        upper = found.witness.margin if found else reached
        verdict, reason, stage, trust = Verdict.UNKNOWN, None, None, None
        if found:
            verdict, stage = Verdict.FALSIFIED, found.stage
        elif not self._open.any():
            verdict = Verdict.VERIFIED
            stage = max(self._stages, key=list(Stage).index)
            trust = max(self._trusts, key=list(Trust).index)
        else:
            reason = min(self.reasons, key=list(Reason).index, default=Reason.DEPTH)
        for value in np.flatnonzero(self._splits).tolist():
            self.statistics.splits_at[self._unit(value)] += int(self._splits[value])
        return Answer(
            verdict,
            reason,
            stage,
            trust,
            margin_lower=self._shifted(float(lower), -np.inf),
            margin_upper=self._shifted(upper, np.inf),
            witness=found.witness if found else None,
            statistics=self.statistics,
            solvers=tuple(sorted(self.solvers)),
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
