"""Tightens the pre-activation bounds that cost a leaf most, under the constraint margin ≤ 0.

A leaf only has to exclude points where its margin is at most zero. Under that assumption its
intervals shrink, the relaxations on them tighten, and so the assumption bites harder next time.
"""

import numpy as np

from hybrid_verifier.arrays import (
    Array,
    Flags,
    Floats,
    Integers,
    indices_for,
    like,
    namespace,
    on_host,
)
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.frontier import LeafBatch

_FEWEST_STEPS, _STEPS_A_SPLIT, _MOST_STEPS = 8, 0.7, 40

_SHARE, _MOST_ENDS = 0.65, 192
"""A leaf narrows the fewest ends that promise its deficit, or this share of all they promise."""

_WORTH_KEEPING = 0.01
"""The share of its width that an interval must lose for the change to be checked and kept."""

_FIRST_WEIGHT = 3.0
"""The multiplier of margin ≤ 0 starts at the interval's width over this many times the deficit."""

_USUAL_LOSS, _LARGEST_LOSS, _PRIOR_ROWS, _FORGETTING = 0.15, 0.9, 3.0, 0.03
"""An end's expected loss drifts back to the usual one, so that each is tried again in time."""

_AGAINST_A_SPLIT, _LEAST_PROGRESS = 0.7, 0.005


class Narrower:
    """Learns what share of its interval each end tends to lose."""

    def __init__(self, bounder: Bounder) -> None:
        self._bounder, self._rectified = bounder, bounder.cuts.rectified[:, None]
        self._loss = np.full((len(bounder.cuts.output), 2), _USUAL_LOSS, np.float32)

    def narrow(self, batch: LeafBatch, gain: Array) -> None:
        """From then on a leaf's intervals hold only where its own rival wins."""
        self._bounder.context.state.assume(batch.leaf)
        lower, upper = self._bounder.intervals(batch)
        deficit = np.abs(batch.estimate)
        cells = _most_promising(self._promise(lower, upper, gain), like(deficit, gain))
        cells, lower, upper = on_host(cells, lower.take(pairs := cells // 2), upper.take(pairs))
        if not (count := np.count_nonzero(cells >= 0)):
            return
        leaf, end = np.divmod(cells[:count], self._loss.size)
        operand, top, lower, upper = end // 2, end % 2 == 1, lower[:count], upper[:count]
        known, width = np.where(top, -upper, lower), upper - lower
        rows = Rows.of(
            target=self._bounder.layout.operands.members[operand],
            sign=np.where(top, -1.0, 1.0),
            leaf=leaf,
            known=known + _WORTH_KEEPING * width,
            constraint=batch.margin[leaf],
            weight=_FIRST_WEIGHT * deficit[leaf] / width,
        )
        found = self._bounder.run(batch, rows, _effort(batch.depth.mean()))
        proved = np.maximum(known, found.proved)
        self._learn(end, np.fmin((proved - known) / width, _LARGEST_LOSS))

    @np.errstate(all="ignore")  # a stable unit has no gain, whatever this makes of its gap
    def _promise(self, lower: Array, upper: Array, gain: Array) -> Array:
        """`[leaves, 2 · operands]`: the gain that each end should remove, at its expected loss.

        A ReLU's gap is `a·b / (a + b)` on `[−a, b]`, so its shorter side matters far more.
        """
        xp, loss, rectified = namespace(gain), self._loss, self._rectified
        # Any other unit loses the same share as its interval: `fmin` passes over the NaN.
        most = like(np.where(rectified, 1, loss), gain)
        odds = like(np.where(rectified, loss / (1 - loss), np.nan), gain)
        ratio = xp.asarray(-upper / lower, dtype=xp.float32)
        promise = xp.empty((*gain.shape, 2), dtype=xp.float32, device=gain.device)
        promise[..., 0] = gain * xp.fmin(most[:, 0], odds[:, 0] * ratio)
        promise[..., 1] = gain * xp.fmin(most[:, 1], odds[:, 1] / ratio)
        return xp.fmax(promise, like(np.zeros(1, np.float32), gain)).reshape(len(gain), -1)

    def _learn(self, ends: Integers, losses: Floats) -> None:
        loss = self._loss.ravel()
        rows, total = (np.bincount(ends, weights, len(loss)) for weights in (None, losses))
        loss += (total - rows * loss) / (rows + _PRIOR_ROWS)
        loss += (_USUAL_LOSS - loss) * _FORGETTING


def _effort(depth: float) -> Effort:
    """Deep leaves need longer ascents, which also end in smaller steps."""
    steps = min(round(_FEWEST_STEPS + _STEPS_A_SPLIT * depth), _MOST_STEPS)
    return Effort(steps, 0.3, 0.45, decay=(1.6 / steps) ** (1 / steps), rough=True)


def worth_repeating(before: Floats, after: Floats, greatest_gain: Floats) -> Flags:
    """Where narrowing raised the estimate by about what a split could, and doubled no work."""
    enough = np.maximum(_AGAINST_A_SPLIT * greatest_gain, _LEAST_PROGRESS * np.abs(before))
    return (after < 0) & (after - before > enough)


def _most_promising(promise: Array, deficit: Array) -> Array:
    """The ends to narrow, as flat indices. To count them on a device would take a wait, so there
    they are padded with −1."""
    xp, most = namespace(promise), min(_MOST_ENDS, promise.shape[1])
    top = np.sort(promise)[:, : -most - 1 : -1] if xp is np else promise.topk(most).values
    wanted = xp.minimum(_SHARE * promise.sum(1), deficit)
    short = (top[:, :-1].cumsum(1) < wanted[:, None]).sum(1)
    least = top[indices_for(np.arange(len(top)), top), short]
    chosen = ((promise >= least[:, None]) & (promise > 0)).ravel()
    if xp is np:
        return chosen.nonzero()[0]
    cells = xp.searchsorted(chosen.cumsum(0), xp.arange(len(top) * most, device=top.device) + 1)
    return xp.where(cells < len(chosen), cells, -1)
