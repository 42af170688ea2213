"""Softmax and attention, as trees of convex combinations.

Two groups of scores whose log-sum-exps are `a` and `b` share their weight as `1 − g` to `g`, with
`g = sigmoid(b − a)`, and together have the log-sum-exp `a + softplus(b − a)`. So the weights sum to
one in every relaxation too, a shift of all the scores cancels, and nothing can overflow.
"""

from collections.abc import Sequence

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import SIGMOID, SOFTPLUS
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal

ScoreMask = Sequence[bool] | None
"""True where a score counts. The others have no weight."""


def softmax_roundings(count: int) -> int:
    """Of each term of a framework's `Σ exp(s − max) · v / Σ exp(s − max)`.

    Each sum takes `count`, and the errors of the denominator's terms average fewer. Rounding
    `s − max` counts as at most 104, before `exp` underflows, and what underflows is far less than
    a sigmoid's allowance.
    """
    return 3 * count + 128


def softmax(build: Builder, scores: Sequence[Signal], mask: ScoreMask = None) -> list[Signal]:
    """Along the list. Each entry of the vectors has a softmax of its own."""
    width, kept = scores[0].width, _kept(len(scores), mask)
    level, shares = build.store(Signal.join([scores[k] for k in kept])), []
    while half := level.width // width // 2 * width:
        share, total = _meet(build, level[:half], level[-half:])
        shares.append(share)
        level = build.store(Signal.join([total, level[half:-half]]))
    weights = Signal.constant(np.ones(width))
    for share in reversed(shares):
        pairs, odd = weights[: share.width], weights[share.width :]
        second = build.multiply(pairs, share, "weight")
        weights = build.store(Signal.join([pairs - second, odd, second]))
    weights = build.store(weights.rounded(softmax_roundings(len(kept))), "weight")
    found = dict(zip(kept, weights.split(len(kept)), strict=True))
    return [found.get(k, Signal(width)) for k in range(len(scores))]


def attend(
    build: Builder, scores: Sequence[Signal], values: Sequence[Signal], mask: ScoreMask = None
) -> Signal:
    """`Σ softmax(scores)[t] · values[t]`. Scores have an entry for each head: a run of a value."""
    kept = _kept(len(scores), mask)
    level = [
        (scores[k], build.selection(values[k]).rounded(softmax_roundings(len(kept)))) for k in kept
    ]
    while len(level) > 1:
        merged = []
        for (a, first), (b, second) in zip(level[::2], level[1::2], strict=False):
            share, total = _meet(build, a, b)
            moved = build.multiply(build.spread(share, first.width), second - first, "attended")
            merged.append((total, build.store(first + moved, "attended")))
        level = merged + level[2 * len(merged) :]
    return level[0][1]


def dot(build: Builder, left: Signal, right: Signal, heads: int = 1) -> Signal:
    """The inner product of each of so many equal runs of both vectors.

    Frameworks may round the root of attention's scale, and put it on both factors.
    """
    return build.sums(build.multiply(left, right, "score"), heads).rounded(8)


def _meet(build: Builder, a: Signal, b: Signal) -> tuple[Signal, Signal]:
    """The second's share of the weight, and the log-sum-exp of both."""
    a, b = build.selection(a), build.selection(b)
    lead = build.store(b - a)
    share = build.apply(SIGMOID, lead, "share")
    return share, a + build.apply(SOFTPLUS, lead, "log-sum-exp")


def _kept(count: int, mask: ScoreMask) -> list[int]:
    if not (kept := [k for k in range(count) if mask is None or mask[k]]):
        raise InputError("A softmax has all its scores masked, which gives NaN: leave one in.")
    return kept
