"""The one gate through which an input becomes a counterexample."""

import math
from dataclasses import dataclass

import numpy as np
from flint import arb

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.replay import Number, rational, replay, rounded_up

_UNDERFLOW = 1e-150
"""More than a rounded distance can lose when its squares underflow."""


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
            points: list[Floats] = [candidate.astype(dtype), region.pull_inside(candidate, dtype)]
        for x in points:
            if any(np.array_equal(x, earlier) for earlier in tried):
                continue
            tried.append(x)
            if contains(region, x) and (witness := _violation(question, x, deadline)):
                return witness
    return None


def contains(region: Region, x: Floats) -> bool:
    """Whether `x` lies in the region, decided without rounding."""
    x = x.astype(np.float64)
    (lower, upper), (sure_lower, sure_upper) = region.outer_box, region.inner_box
    if not (np.isfinite(x) & (lower <= x) & (x <= upper)).all():
        return False
    if math.isinf(region.eps):
        return True
    # The outer box has settled the floor, the ceiling, and the entries that cannot move.
    if region.norm == Norm.INF:
        doubtful = (x < sure_lower) | (x > sure_upper)
    else:
        with np.errstate(all="ignore"):
            rounded = region.distances(x) * (1 + (x.shape[1] + 8) * 2.0**-52) + _UNDERFLOW
        doubtful = (x != region.center) & ~(rounded < region.eps)[:, None]
    eps = rational(region.eps)
    for step in np.flatnonzero(doubtful.any(axis=1)):
        columns = (
            array[step, doubtful[step]].tolist() for array in (x, region.center, region.scale)
        )
        moves = [
            abs(rational(entry) - rational(center)) / rational(scale)
            for entry, center, scale in zip(*columns, strict=True)
        ]
        if region.norm == Norm.L2:
            inside = sum(move * move for move in moves) <= eps * eps
        else:
            inside = (max(moves) if region.norm == Norm.INF else sum(moves)) <= eps
        if not inside:
            return False
    return True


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
                logits=np.array([_nearest(logit) for logit in values[question.logits]]),
                float32_confirms=_wins(rival, list(question.program.run(x, np.float32))),
            )
        if all(any(margins[k] > 0 for k in rival.margins) for rival in question.rivals):
            break
    return None


def _wins(rival: Rival, margins: list[Number]) -> bool:
    return all(margins[k] < 0 if k in rival.strict else margins[k] <= 0 for k in rival.margins)


def _nearest(number: Number) -> float:
    return float(arb(number))
