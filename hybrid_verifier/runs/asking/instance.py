"""One input at one radius: the usual job."""

import json
import pickle
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.sketch import NO_SKETCH
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Arithmetic, Options
from hybrid_verifier.proof.checker.words import sha256
from hybrid_verifier.proof.writing import certificate, refutation
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import unroll_for
from hybrid_verifier.question.sources import WordSwaps
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.telling import told
from hybrid_verifier.runs.result import Result, fingerprint
from hybrid_verifier.search import decide
from hybrid_verifier.search.answer import Answer, Reason, Unit, Verdict

_NO_PART_OF_THE_QUESTION = ("timeout", "device", "threads")
"""A result stands when only these options change. The store has its own rule for the timeout."""
_NETWORKS_KEPT, _BYTES_A_VALUE = 64, 200
TRIAGE_SECONDS = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class Instance:
    """`x` is frames or tokens. `model` and `inputs` name the files, for the reader only.

    `reading` holds the flags that the model was loaded with, for its certificate.
    """

    id: str
    index: int
    network: Network
    x: Floats
    claim: Claim
    options: Options
    model: str | None = None
    inputs: str | None = None
    name: str | None = None
    notes: tuple[str, ...] = ()
    reading: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def blank(self) -> Result:
        claim, source = self.claim, self.claim.source(self.network, self.x)
        question, region, arithmetic = claim.described(), source.around, claim.covered(self.network)
        options = {name: value for name, value in vars(self.options).items() if name != "threads"}
        method = {name: options[name] for name in options if name not in _NO_PART_OF_THE_QUESTION}
        program = unroll_for(self.network, region)
        network, x, prop = program.digest, sha256(region.center), claim.prop(self.network, program)
        asked = [self.index, claim.label, region.norm, region.eps, sha256(region.scale), question]
        # Stored results are found by this list, so a new option joins it only where it is used.
        if claim.threshold is not None:
            asked.append(claim.threshold)
        if "layout" in prop.facts():  # one program's outputs may be cut into steps in several ways
            asked.append(prop.facts()["layout"])
        if isinstance(source, WordSwaps):
            asked += [sha256(source.tokens), sha256(source.synonyms)]
        notes = self.network.notes + self.notes
        if arithmetic != Arithmetic.REAL:
            asked.append(arithmetic)
            notes += tuple(note for note in program.notes if note not in notes)
        known = {"features": claim.features, "scale": claim.scale}
        return Result(
            id=self.id,
            index=self.index,
            name=self.name,
            label=prop.label,
            claim=prop.words(),
            label_source=claim.label_source,
            norm=str(region.norm),
            eps=region.eps,
            arithmetic=str(arithmetic),
            notes=notes,
            model=self.model,
            inputs=self.inputs,
            question=question
            | {"task": claim.task, "threshold": claim.threshold and list(claim.threshold)}
            | {name: np.ravel(given).tolist() for name, given in known.items() if given is not None}
            | json.loads(self.network.held.recorded() or "{}")
            | prop.facts(),
            options=options,
            provenance=dict(self.provenance),
            input_sha256=x,
            network_sha256=network,
            fingerprint=fingerprint(network, self.network.squashing, x, asked, method),
        )

    def triage(self) -> Result | None:
        return found if isinstance(found := self.begin(), Result) else None

    def begin(self) -> "Result | Begun | None":
        """As `triage`, but keeps what an undecided search has done."""
        try:
            question = self.claim.pose(self.network, self.x, Deadline.after(TRIAGE_SECONDS))
        except OutOfTimeError:
            return None
        found = decide.triage(question, self.options)
        if isinstance(found, Answer):
            return self._result(question, found)
        return Begun(self, found) if found else None

    def decide(self, options: Options) -> Result:
        deadline = Deadline.after(options.timeout)
        try:
            question = self.claim.pose(self.network, self.x, deadline)
        except OutOfTimeError:
            return self._out_of_time()
        return self._decided(question, replace(options, timeout=deadline.remaining))

    def _out_of_time(self) -> Result:
        return replace(self.blank, verdict=Verdict.UNKNOWN, reason=Reason.TIMEOUT)

    def _decided(self, question: Question, options: Options) -> Result:
        return self._result(question, decide.decide(question, options))

    def _result(self, question: Question, answer: Answer) -> Result:
        assert question.prop is not None
        places = {k: _by_place(getattr(answer.statistics, k)) for k in ("splits_at", "shap_at")}
        result = replace(
            self.blank,
            label=question.label,
            claim=question.prop.words(),
            question=self.blank.question | question.prop.facts(),
            proved_eps=answer.proved_eps,
            verdict=answer.verdict,
            reason=answer.reason,
            real_holds=answer.real_holds,
            stage=answer.stage,
            trust=answer.trust,
            margin_lower=answer.margin_lower,
            margin_upper=answer.margin_upper,
            statistics=vars(answer.statistics) | places,
            solver="+".join(answer.solvers) or None,
            device=answer.device,
        )
        if answer.verdict == Verdict.VERIFIED and answer.transcript is not None:
            proof = certificate(question, answer.transcript, dict(self.reading))
            return replace(result, certificate=proof)
        if (witness := answer.witness) is None:
            return result
        if self.options.certify:
            proof = refutation(question, witness.x, dict(self.reading))
            result = replace(result, certificate=proof)
        return replace(result, **told(self.claim, self.network, question, witness))

    # Unrolled programs and the kernels' plans are cached by identity, so a worker that is sent
    # the same network again must end up with the same object.
    def __getstate__(self) -> dict[str, Any]:
        claim, network = self.claim, _packed(self.network.portable(len(self.x)))
        if claim.synonyms:
            claim = replace(claim, synonyms=claim.synonyms.of(self.x.tolist()))
        return vars(self) | {"network": network, "claim": claim}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, network=_unpacked(state["network"]))


@dataclass(frozen=True, eq=False)
class Begun:
    """An instance's search after triage, to go on with once. In another process it is None."""

    instance: Instance
    search: decide.Search

    @property
    def nbytes(self) -> int:
        """About what keeping it takes."""
        problem = self.search.context.problem
        sketch = vars(problem).get("sketch", NO_SKETCH)  # which is built on first use
        weights = 2 * problem.program.weights.nbytes + sketch.weights.nbytes
        return weights + _BYTES_A_VALUE * len(problem.program.bias)

    def finish(self, options: Options) -> Result:
        question = self.search.context.problem.question
        return self.instance._result(question, decide.decide(question, options, self.search))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


@lru_cache(maxsize=_NETWORKS_KEPT)
def _packed(network: Network) -> bytes:
    return pickle.dumps(network, pickle.HIGHEST_PROTOCOL)


@lru_cache(maxsize=_NETWORKS_KEPT)
def _unpacked(content: bytes) -> Network:
    return cast(Network, pickle.loads(content))


def _by_place(amounts: Mapping[Unit, float]) -> list[dict[str, Any]]:
    places: dict[tuple[str, int | None, str], dict[str, float]] = defaultdict(dict)
    for (layer, step, gate, unit), amount in amounts.items():
        places[layer, step, gate][str(unit)] = amount
    return [
        {"layer": layer, "step": step, "gate": gate, "units": units}
        for (layer, step, gate), units in places.items()
    ]
