"""The one gate through which an input becomes a counterexample."""

from dataclasses import dataclass, replace

import numpy as np
from flint import arb

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.network.activations import Number
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.replay import rational, replay, rounded_up


@dataclass(frozen=True, eq=False)
class Witness:
    """An input `x` of the program that is exactly inside the region and violates the property.

    `sequence` is what the user's model takes for it: frames, or tokens. Where that is rounded, it
    violates the property too. `margin` is rounded up, and still has `min_margin` subtracted.
    """

    x: Floats
    sequence: Floats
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
            inside = region.contains(x) and not question.skipped(x, x)
            if inside and (witness := _as_saved(question, x, deadline)):
                return witness
    return None


def _as_saved(question: Question, x: Floats, deadline: Deadline) -> Witness | None:
    """Replays the frames that will be saved and, if they are rounded, the exact ones too."""
    if (front := question.front) is None:
        return _violation(question, x, deadline)
    assert question.prop is not None
    saved = front.source.saved(x[: front.source.shape[0]])
    if saved is None or not (saved.exact or _violation(question, x, deadline)):
        return None
    plain = replace(question, program=front.plain.before(question.prop.margins()[0]))
    found = _violation(plain, front.variables(saved.frames, front.state(x)), deadline)
    return found and replace(found, x=x, sequence=saved.sequence)


def _violation(question: Question, x: Floats, deadline: Deadline) -> Witness | None:
    for values in replay(question.program, x, deadline):
        margins = values[question.program.outputs]
        winners = [
            rival for rival in question.violations if _wins(rival, margins, -rational(rival.slack))
        ]
        if winners:
            rounded = np.array([rounded_up(margin) for margin in margins])
            rival = min(winners, key=lambda rival: rounded[list(rival.margins)].max())
            in_float32 = question.program.run(x, np.float32).tolist()
            return Witness(
                x=x,
                sequence=x,
                rival=rival,
                margin=min(0.0, float(rounded[list(rival.margins)].max())),
                logits=np.array([float(arb(logit)) for logit in values[question.logits]]),
                float32_confirms=_wins(rival, in_float32, -rival.slack),
            )
        if all(any(margins[k] > 0 for k in rival.margins) for rival in question.violations):
            break
    return None


def _wins(rival: Rival, margins: list[Number], most: Number) -> bool:
    return all(
        margins[k] < most if k in rival.strict else margins[k] <= most for k in rival.margins
    )
