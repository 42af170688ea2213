"""Turns what a search found into a certificate. Nothing here is trusted."""

import math
from typing import Any

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.plans import ForwardRecord
from hybrid_verifier.proof.checker.properties import read_claim
from hybrid_verifier.proof.pruning import Tables, closed_at_once, closing_alone, covered, pruned
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.transcript import Transcript


def certificate(question: Question, transcript: Transcript, reading: dict[str, str]) -> bytes:
    """The proof of a verified question. `reading` holds the flags that the model was read with."""
    if transcript.cases:
        cases = (k if isinstance(k, int) else certificate(k[0], k[1], {}) for k in transcript.cases)
        return _written(question, reading, closed_at_once(0), cases=tuple(cases))
    if transcript.cover:
        return _written(question, reading, closed_at_once(0), cover=covered(transcript.cover))
    alone = closing_alone(question, transcript.forward)
    steps = closed_at_once(len(question.rivals)) if alone else pruned(question, transcript)
    forward = tuple(
        ForwardRecord(bool(question.region.balls), plan, choices)
        for plan, choices, _ in alone or transcript.forward
    )
    return _written(question, reading, steps, forward=forward)


def refutation(question: Question, witness: Floats, reading: dict[str, str]) -> bytes:
    """A falsified question with its counterexample."""
    return _written(question, reading, closed_at_once(0), witness=witness)


def _written(question: Question, reading: dict[str, str], tables: Tables, **rest: Any) -> bytes:
    region, prop, front = question.region, question.prop, question.front
    assert prop is not None
    change = front.entry() if front else {}
    if region.budget is not None:
        change["most"] = region.budget
    if front and "witness" in rest:
        change["variables"] = rest["witness"].tolist()
        saved = front.source.saved(rest["witness"][: front.source.shape[0]])
        rest["witness"] = saved and saved.frames
    encoded = question.source.around.encode()
    encoded["eps"] = (0.0 if region.discrete else region.eps) if math.isfinite(region.eps) else None
    return Certificate(
        network_sha256=(front and front.digest) or prop.network.digest,
        reading=reading,
        claim=read_claim(prop.entry()),
        change=change,
        arithmetic="real" if "witness" in rest else str(question.program.arithmetic),
        **encoded,
        **tables,
        **rest,
    ).to_bytes()
