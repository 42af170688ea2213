"""The search for one input's radius, as a job that can be saved, resumed and sent to a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hybrid_verifier.deadline import NEVER, Deadline, OutOfTimeError
from hybrid_verifier.options import Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.witness import admit
from hybrid_verifier.radii.bracket import Bracket, Proof, bracket, clean_violation
from hybrid_verifier.radii.grid import RadiusGrid, checked_tolerance
from hybrid_verifier.radii.nearest import NearWitness
from hybrid_verifier.runs.asking.instance import TRIAGE_SECONDS, Instance
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.asking.telling import variables_of
from hybrid_verifier.runs.job import OnDemand
from hybrid_verifier.runs.result import Result, fingerprint
from hybrid_verifier.search.answer import Answer
from hybrid_verifier.verdicts import Stage, Verdict

_OF_THE_WITNESS = ("counterexample", "clean", "state", "float32_confirms", "change")
_OF_THE_PROOF = ("stage", "trust", "certificate", "device")
_SUMMED = ("leaves", "splits", "solver_leaves")


@dataclass(frozen=True, eq=False, kw_only=True)
class RadiusJob(Instance):
    """An instance whose radius is sought, and not given. `earlier` left its bracket open."""

    tolerance: float
    earlier: Result | None = None

    @cached_property
    def blank(self) -> Result:
        at_zero = super().blank
        return replace(
            at_zero,
            eps=None,
            options=at_zero.options | {"tolerance": self.tolerance},
            fingerprint=fingerprint("radius", at_zero.fingerprint, self.tolerance),
        )

    def triage(self) -> Result | None:
        """Only a misclassified input takes no search."""
        try:
            question = self.claim.pose(self.network, self.x, Deadline.after(TRIAGE_SECONDS))
            grid = RadiusGrid(question, self.tolerance)
            clean = clean_violation(grid, Deadline.after(TRIAGE_SECONDS))
        except OutOfTimeError:
            return None
        return self._bracketed(grid, Bracket(nearest=NearWitness(clean, 0.0))) if clean else None

    def _out_of_time(self) -> Result:
        return (
            replace(super()._out_of_time(), radius_lower=0.0)
            if self.earlier is None
            else self.earlier
        )

    def _decided(self, question: Question, options: Options) -> Result:
        grid, known, earlier = RadiusGrid(question, self.tolerance), Bracket(), self.earlier
        if earlier is not None and earlier.radius_lower:
            known.proof = Proof(earlier.radius_lower, None)
        if earlier is not None and earlier.radius_upper and earlier.counterexample is not None:
            candidate = variables_of(earlier, self.network, grid.question)
            witness = admit(grid.at(earlier.radius_upper), candidate, NEVER)
            known.nearest = NearWitness(witness, earlier.radius_upper) if witness else None
        return self._bracketed(grid, bracket(grid, options, known))

    def _bracketed(self, grid: RadiusGrid, found: Bracket) -> Result:
        """The proof's own result with the witness added: `verified` if the bracket closed."""
        result = replace(self.blank, label=grid.question.label)
        if found.proof and found.proof.answer:
            result = self._result(grid.at(found.lower), found.proof.answer)
        elif found.proof:
            kept = {name: getattr(self.earlier, name) for name in _OF_THE_PROOF}
            result = replace(result, verdict=Verdict.VERIFIED, reason=None, **kept)
        if found.nearest:
            met = Answer(Verdict.FALSIFIED, stage=Stage.ATTACK, witness=found.nearest.witness)
            broken = self._result(grid.at(found.upper), met)
            shown = {name: getattr(broken, name) for name in _OF_THE_WITNESS}
            result = replace(result, **shown) if found.upper else broken
        if found.reason:
            result = replace(result, verdict=Verdict.UNKNOWN, reason=found.reason)
        counts = {
            name: sum(getattr(answer.statistics, name) for answer in found.answers)
            for name in _SUMMED
        }
        counts["searches"] = len(found.answers)
        counts["whole_range"] = bool(found.proof) and found.lower >= grid.whole_range
        solvers = {solver for answer in found.answers for solver in answer.solvers}
        return replace(
            result,
            margin_lower=None,
            margin_upper=None,
            radius_lower=found.lower,
            radius_upper=found.upper if found.nearest else None,
            statistics=result.statistics | counts,
            solver="+".join(sorted(solvers)) or None,
        )


def radius_jobs(subject: Subject, tolerance: float, options: Options) -> Sequence[RadiusJob]:
    tolerance = checked_tolerance(tolerance)
    subject = replace(subject, claim=replace(subject.claim, max_words=None))  # it is the radius

    def make(position: int) -> RadiusJob:
        index = subject.indices[position]
        instance = replace(subject.instance(index, 0.0, options), id=f"{index}@radius")
        return RadiusJob(**vars(instance), tolerance=tolerance)

    return OnDemand(len(subject.indices), make)
