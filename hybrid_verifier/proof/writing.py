"""Turns what a search found into a certificate. Nothing here is trusted."""

import math
from collections.abc import Sequence

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.transcript import Transcript
from hybrid_verifier.network.program import Affine, Program
from hybrid_verifier.proof.certificate import LIMIT, LINE, STEP, Certificate, Conditions, Label
from hybrid_verifier.proof.pruning import Step, pruned
from hybrid_verifier.question.question import Question

_SQUASHINGS = ("sigmoid", "softmax")


def certificate(question: Question, transcript: Transcript, reading: dict[str, str]) -> bytes:
    """The proof of a verified question. `reading` holds the flags that the model was read with."""
    return _written(question, reading, pruned(question, transcript))


def refutation(question: Question, witness: Floats, reading: dict[str, str]) -> bytes:
    """A falsified question with its counterexample."""
    return _written(question, reading, [], witness)


def _written(
    question: Question, reading: dict[str, str], steps: Sequence[Step], x: Floats | None = None
) -> bytes:
    region, nodes = question.region, list(question.program.nodes[:-1])
    squashing = None
    while nodes[-1].place.gate in _SQUASHINGS:
        squashing = nodes.pop().place.gate
    network = Program(question.program.steps, question.program.features, tuple(nodes))
    return Certificate(
        network_sha256=network.digest,
        reading=reading,
        claim=_claim(question, nodes[-1].width, squashing),
        norm=str(region.norm),
        eps=region.eps if math.isfinite(region.eps) else None,
        center=region.center,
        scale=region.scale,
        floor=region.floor,
        ceiling=region.ceiling,
        steps=np.array([(*step[:4], len(step.limits)) for step in steps], STEP),
        lines=np.frombuffer(b"".join(step.lines.tobytes() for step in steps), LINE),
        limits=np.frombuffer(b"".join(step.limits.tobytes() for step in steps), LIMIT),
        witness=x,
    ).to_bytes()


def _claim(question: Question, outputs: int, squashing: str | None) -> Label | Conditions:
    rivals, margins = question.rivals, question.program.nodes[-1]
    if question.label is not None:
        target = int(rivals[0].name) if len(rivals) < outputs - 1 else None
        return Label(question.label, target, question.min_margin)
    assert isinstance(margins, Affine)
    return Conditions(
        squashing,
        weights=[term.weight.tolist() for term in margins.terms],
        biases=[bias.tolist() for bias in margins.biases],
        rivals=[list(rival.margins) for rival in rivals],
        strict=sorted({margin for rival in rivals for margin in rival.strict}),
    )
