"""The one gate through which an input becomes a counterexample."""

from dataclasses import dataclass

import numpy as np
from flint import arb

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.network.activations import Number
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.replay import replay, rounded_up


@dataclass(frozen=True, eq=False)
class Witness:
    """An input, `[steps, features]`, that is exactly inside the region and violates the property.

    `margin` is rounded up, and still has the question's `min_margin` subtracted.
    """

    x: Floats
    rival: Rival
    margin: float
    logits: Floats
    float32_confirms: bool


def admit(question: Question, candidate: Floats, deadline: Deadline = NEVER) -> Witness | None:
    """The candidate as a witness, in float32 if that works, or None.

    The candidate may come from anywhere, and may lie a little outside the region.
    """
    region = question.region
    candidate = np.reshape(candidate, region.center.shape)
    if not np.isfinite(candidate).all():
        return None
    tried: list[Floats] = []
    for dtype in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            points: list[Floats] = [candidate.astype(dtype), region.project(candidate, dtype)]
        for x in points:
            if any(np.array_equal(x, earlier) for earlier in tried):
                continue
            tried.append(x)
            if region.contains(x) and (witness := _violation(question, x, deadline)):
                return witness
    return None


def _violation(question: Question, x: Floats, deadline: Deadline) -> Witness | None:
    for values in replay(question.program, x, deadline):
        margins = values[question.program.outputs]
        winners = [rival for rival in question.rivals if _wins(rival, margins)]
        if winners:
            rounded = np.array([rounded_up(margin) for margin in margins])
            rival = min(winners, key=lambda rival: rounded[list(rival.margins)].max())
            return Witness(
                x=x,
                rival=rival,
                margin=min(0.0, float(rounded[list(rival.margins)].max())),
                logits=np.array([float(arb(logit)) for logit in values[question.logits]]),
                float32_confirms=_wins(rival, list(question.program.run(x, np.float32))),
            )
        if all(any(margins[k] > 0 for k in rival.margins) for rival in question.rivals):
            break
    return None


def _wins(rival: Rival, margins: list[Number]) -> bool:
    return all(margins[k] < 0 if k in rival.strict else margins[k] <= 0 for k in rival.margins)
