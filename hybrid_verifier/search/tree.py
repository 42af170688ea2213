"""Branch and bound: split leaves until bounds close them, and give the solver those that stall."""

from dataclasses import dataclass, field

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounds.problem import Effort
from hybrid_verifier.bounds.root import whole
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.options import Mode, Options, Preset
from hybrid_verifier.search.answer import Reason, Stage
from hybrid_verifier.search.bounding import POLICY, Bounded, Bounder
from hybrid_verifier.search.branching import Rule, make_rule
from hybrid_verifier.search.exact import ExactLeaves
from hybrid_verifier.search.frontier import NO_SPLIT, Batch, Frontier
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Ledger
from hybrid_verifier.search.splits import Operands

FRONTIER_BYTES = 1 << 30
"""Past a quarter of this the batches shrink, and at all of it the search gives up."""

_THOROUGH = Effort(steps=40, alpha_rate=0.3, beta_rate=0.6, decay=0.92)
_PATIENT = Effort(steps=200, alpha_rate=0.2, beta_rate=0.6, decay=0.97)
_STALLED = 0.05
"""A leaf has stalled when all its splits together promise less than this share of what it lacks."""

_HUNT_EVERY = 32


@dataclass
class Tree:
    bounder: Bounder
    options: Options
    ledger: Ledger
    hunt: Hunt
    exact: ExactLeaves
    frontier: Frontier = field(default_factory=Frontier)

    def __post_init__(self) -> None:
        self.operands = Operands.of(self.ledger.question.program, self.bounder.layout)
        self._splits = np.zeros(len(self.operands.output), np.int64)
        self._paper = self.options.preset == Preset.PAPER

    def search(self, roots: Batch) -> None:
        """Returns once no leaf is left to work on. The ledger says whether all were closed."""
        problem, deadline = self.bounder.problem, self.bounder.engine.deadline
        self._rule = make_rule(problem, self.operands, roots, self.options, deadline)
        try:
            self._advance(roots, _THOROUGH)
            rounds = 0
            while self.frontier:
                if self.frontier.nbytes > FRONTIER_BYTES:
                    self.ledger.reasons.add(Reason.MEMORY)
                    return
                crowded = self.frontier.nbytes > FRONTIER_BYTES / 4
                parents = self.frontier.pop(1 if crowded else POLICY["batch"])
                rounds += 1
                if rounds % _HUNT_EVERY == 0 or rounds.bit_count() == 1:
                    self._try_minimisers(parents)
                P = POLICY
                self._advance(self._split(parents), Effort(P["steps"], P["ar"], P["br"], P["dec"]))
        finally:
            self._record_splits()

    def _split(self, parents: Batch) -> Batch:
        self.ledger.split(parents.rival)
        np.add.at(self._splits, parents.slot, 1)
        statistics = self.ledger.statistics
        statistics.depth = max(statistics.depth, int(parents.depth.max()) + 1)
        return parents.children()

    def _advance(self, batch: Batch, effort: Effort) -> None:
        """Bounds new leaves, and finds each that stays open a split, the solver or a reason."""
        self.ledger.statistics.leaves += batch.count
        batch, gain = self._bound(batch, effort)
        if not self._paper:
            P = POLICY
            batch.debt[:] += 1
            due = (batch.debt >= P["every"]) & (-batch.estimate < P["ratio"] * gain.sum(axis=1))
            if due.any():
                again = batch.take(due)
                again.debt[:] = 0
                self.bounder.narrow(again, gain[due])
                again, new_gain = self._bound(again, effort)
                batch, gain = (
                    Batch.join([batch.take(~due), again]),
                    np.concatenate([gain[~due], new_gain]),
                )
        if not batch.count:
            return
        stuck = self._choose_splits(batch, gain)
        if stuck.any():
            self._settle(batch.take(stuck))
        going = np.flatnonzero(~stuck)
        self.frontier.push(batch.take(going[np.argsort(-batch.estimate[going])]))

    def _bound(self, batch: Batch, effort: Effort) -> tuple[Batch, Floats]:
        """The leaves that stay open, and their slots' gains."""
        bounded = (
            self.bounder.as_in_the_paper(batch)
            if self._paper
            else self.bounder.margins(batch, effort)
        )
        batch, proved, gain = bounded
        stage = Stage.REFINE if batch.depth.any() else Stage.BOUNDS
        empty = (batch.lower > batch.upper).any(axis=1)
        closed = self.ledger.close(
            batch.rival, np.where(empty, 1.0, proved), batch.assumed | empty, stage
        )
        return batch.take(~closed), gain[~closed]

    def _choose_splits(self, batch: Batch, gain: Floats) -> Flags:
        """Writes each leaf's next split into the batch, and marks those that should not take it."""
        scores, leaf = self._rule(batch, gain), np.arange(batch.count)
        slot = scores.argmax(axis=1)
        ends = batch.lower[leaf, slot], batch.upper[leaf, slot]
        batch.point[:] = self.operands.points(slot, *ends, least_area=self._paper)
        batch.slot[:] = slot
        stuck = ~(scores[leaf, slot] > 0) | np.isnan(batch.point)
        if self.options.depth is not None:
            return stuck | (batch.depth >= self.options.depth)
        return stuck | ~(gain.sum(axis=1) > _STALLED * np.abs(batch.estimate))

    def _settle(self, batch: Batch) -> None:
        """Leaves that splitting has finished with."""
        if not self._paper and self.options.depth is None:
            batch, gain = self._bound(batch, _PATIENT)
            if not batch.count:
                return
            stuck = self._choose_splits(batch, gain)
            self.frontier.push(batch.take(~stuck))
            batch = batch.take(stuck)
        if not batch.count:
            return
        self._try_minimisers(batch)
        if self.options.mode != Mode.COMPLETE:
            self.ledger.reasons.add(Reason.DEPTH)
            self.frontier.__init__()
            return
        for k in np.argsort(batch.estimate):
            self.exact.solve(int(batch.rival[k]), self.bounder.expand(batch, k))

    def _try_minimisers(self, batch: Batch) -> None:
        worst = batch.take(np.argsort(batch.estimate)[:LANES])
        stage = Stage.REFINE if worst.depth.any() else Stage.BOUNDS
        self.hunt.from_points(worst.rival, self.bounder.minimisers(worst), stage)

    def _record_splits(self) -> None:
        slots = np.flatnonzero(self._splits)
        for slot, (place, unit) in zip(slots, self.operands.locate(slots), strict=True):
            key = place.layer, place.step, place.gate, unit
            self.ledger.statistics.splits_at[key] += int(self._splits[slot])


def roots(bounder: Bounder, rivals: np.ndarray, paper: bool) -> Batch:
    """The whole region, once for each rival, with its most promising margin to bound."""
    question, count = bounder.problem.question, len(rivals)
    margins = [
        question.program.outputs.start + np.array(question.rivals[k].margins) for k in rivals
    ]
    leaves = whole(bounder.problem, bounder.box, bounder.layout, paper).take(np.zeros(count, int))
    batch = Batch(
        *leaves,
        rival=rivals,
        margin=np.array([values[bounder.box.lower[values].argmax()] for values in margins]),
        estimate=np.zeros(count),
        assumed=np.zeros(count, bool),
        depth=np.zeros(count, int),
        slot=np.zeros(count, int),
        point=np.zeros(count),
        debt=np.zeros(count),
    )
    if any(len(values) > 1 for values in margins):
        bounder.assume_violation(batch)
    return batch
