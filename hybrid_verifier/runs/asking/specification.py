"""A VNN-LIB property as one job: its boxes share the time, and one verdict covers them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.vnnlib.reader import BoxCase, Specification
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Options
from hybrid_verifier.proof.writing import refutation
from hybrid_verifier.question.conditions import avoiding, stretch
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.witness import Witness, admit
from hybrid_verifier.runs.asking.claim import BoxClaim
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.result import Result, fingerprint
from hybrid_verifier.search import decide
from hybrid_verifier.search.answer import Reason, Stage, Trust, Verdict

_NEAREST = (
    "The property holds inputs at numbers that no float64 equals. The violation is proved at "
    "those numbers, and the counterexample holds the nearest float64s."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpecificationJob:
    """`reading` holds the flags that the model was loaded with."""

    network: Network
    specification: Specification
    options: Options
    arithmetic: str | None = None
    model: str | None = None
    reading: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.options.certify and len(self.specification.cases) > 1:
            raise InputError("A certificate covers one box of inputs: give each a file of its own.")

    @cached_property
    def blank(self) -> Result:
        specification = self.specification
        first = self._instance(specification.cases[0]).blank
        return replace(
            first,
            index=None,
            norm=None,
            eps=None,
            inputs=str(specification.path),
            question={"vnnlib": specification.variables.version, "boxes": len(specification.cases)},
            input_sha256=specification.digest,
            fingerprint=fingerprint(first.fingerprint, specification.digest),
        )

    def triage(self) -> Result | None:
        return None

    def decide(self, options: Options) -> Result:
        deadline = Deadline.after(options.timeout - self.specification.seconds)
        cases = self.specification.cases
        found: list[Result | None] = [None] * len(cases)
        # A quick look at every box first, so that a hard one cannot hide an easy counterexample.
        for quick in (True, False) if len(cases) > 1 else (False,):
            for k, case in enumerate(cases):
                if found[k] is None and deadline.remaining:
                    found[k] = result = self._case(case, options, deadline, quick)
                    if result is not None and result.verdict == Verdict.FALSIFIED:
                        return self._whole(result, found)
        late = replace(self.blank, reason=Reason.TIMEOUT)
        results = [late if result is None else result for result in found]
        if unknown := [result for result in results if result.verdict != Verdict.VERIFIED]:
            return self._whole(unknown[0], results)
        hardest = max(results, key=lambda result: list(Stage).index(result.stage or Stage.BOUNDS))
        trust = max((result.trust for result in results if result.trust), key=list(Trust).index)
        return self._whole(replace(hardest, trust=trust), results)

    def _whole(self, deciding: Result, boxes: Sequence[Result | None]) -> Result:
        """The result of the box that decides, as that of the whole property."""
        lowers = [box.margin_lower for box in boxes if box is not None]
        bounds = [lower for lower in lowers if lower is not None]
        shared = ("index", "norm", "eps", "inputs", "question", "input_sha256", "fingerprint")
        return replace(
            deciding,
            proved_eps=None,
            margin_lower=min(bounds) if len(bounds) == len(boxes) else None,
            **{name: getattr(self.blank, name) for name in shared},
        )

    def _case(
        self, case: BoxCase, options: Options, deadline: Deadline, quick: bool
    ) -> Result | None:
        """Searches the box rounded outwards. None if a `quick` look leaves it open."""
        instance = self._instance(case)
        result = instance.triage() if quick else instance.decide(_until(deadline, options))
        if result is None:
            return None
        lower = _unstretched(result.margin_lower, stretch(case.unsafe), -math.inf)
        result = replace(result, margin_lower=lower, margin_upper=None)
        if result.verdict != Verdict.FALSIFIED:
            return result
        try:
            confirmed = self._confirmed(case, result, options, deadline)
        except OutOfTimeError:
            confirmed = None
        if confirmed is not None:
            return confirmed
        reason = Reason.PRECISION if deadline.remaining else Reason.TIMEOUT
        return replace(self.blank, reason=reason, margin_lower=lower)

    def _confirmed(
        self, case: BoxCase, found: Result, options: Options, deadline: Deadline
    ) -> Result | None:
        """`found` with a counterexample that is inside the box as it was written, if there is one.

        The search's own may lie a rounding error outside.
        """
        assert found.counterexample is not None
        assert found.change
        inner = avoiding(self.network, case.box.inner, case.unsafe)
        witness = admit(inner, found.counterexample, deadline)
        if witness is None:
            witness = decide.decide(inner, _until(deadline, options)).witness
        if witness is None:
            return None
        exact = not case.box.gaps.any()
        if not (exact or self._violated_around(case, inner, witness, _until(deadline, options))):
            return None
        factor = stretch(case.unsafe)
        margin = min(0.0, _unstretched(witness.margin, factor, math.inf) or 0.0)
        change = replace(
            found.change,
            rival=witness.rival.name,
            clean_margin=found.change.clean_margin / float(factor),
            margin=margin,
            distances=case.box.outer.distances(witness.x.astype(np.float64)).tolist(),
            logits=witness.logits.tolist(),
        )
        certified = options.certify and exact
        return replace(
            found,
            certificate=refutation(inner, witness.x, self.reading) if certified else None,
            counterexample=witness.x,
            float32_confirms=witness.float32_confirms,
            margin_upper=margin if exact else 0.0,
            change=change,
            notes=found.notes + (_NEAREST,) * (not exact),
        )

    def _violated_around(
        self, case: BoxCase, inner: Question, witness: Witness, options: Options
    ) -> bool:
        """Whether the witness's conditions provably hold at the nearby point that is in the box."""
        _, conditions = case.unsafe[inner.rivals.index(witness.rival)]
        escapes = [("", [condition.negated()]) for condition in conditions]
        question = avoiding(self.network, case.box.around(witness.x), escapes)
        proof = decide.decide(question, replace(options, strict=True, certify=False))
        return proof.verdict == Verdict.VERIFIED

    def _instance(self, case: BoxCase) -> Instance:
        return Instance(
            id=self.specification.path.name,
            index=0,
            network=self.network,
            x=case.box.outer.center,
            claim=BoxClaim(box=case.box.outer, unsafe=case.unsafe, arithmetic=self.arithmetic),
            options=self.options,
            model=self.model,
            reading=self.reading,
        )


def _until(deadline: Deadline, options: Options) -> Options:
    return replace(options, timeout=deadline.remaining)


def _unstretched(margin: float | None, factor: Fraction, outwards: float) -> float | None:
    """A margin in the units of the file's own conditions, rounded towards `outwards`."""
    if not margin or factor == 1 or not math.isfinite(margin):
        return margin
    return math.nextafter(float(Fraction(margin) / factor), outwards)
