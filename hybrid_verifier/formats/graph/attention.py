"""Softmax on the tape, and the sums that it weighs."""

from functools import partial

import numpy as np

from hybrid_verifier.arrays import Integers
from hybrid_verifier.formats.graph.folding import fold
from hybrid_verifier.formats.graph.tape import (
    Kind,
    Symbolic,
    Tape,
    Tensor,
    by_row,
    offsets,
    owners,
    refusal,
)
from hybrid_verifier.network import attention
from hybrid_verifier.network.network import Squashing
from hybrid_verifier.network.signal import Signal

_FAINT, _ABSENT = -1e3, -1e17
"""−∞ starts short of the size at which a float32 proof gives a value up."""
_LOGARITHM = "it computes with a log-softmax, which can only be a model's last operation"


def softmax(tape: Tape, a: Tensor, axis: int, name: Squashing) -> Tensor:
    """It gets no nodes if it is the model's output, or if it only weighs a sum."""
    ids = by_row(partial(softmax_of, tape, name=name), tape, np.moveaxis(tape.ids(a), axis, -1))
    return Symbolic(np.moveaxis(ids, -1, axis))


def softmax_of(tape: Tape, scores: Integers, name: Squashing = "softmax") -> Integers:
    """Of `[entries]` ids."""

    def make() -> Signal:
        order = _unmasked_first(tape, scores[:, None])
        weights = attention.softmax(tape.build, [tape.read(scores[[k]]) for k in order])
        found = dict(zip(order, weights, strict=True))
        tape.describe("softmax")
        return Signal.join([found.get(k, Signal(1)) for k in range(len(scores))])

    origin = tape.origin([scores], Kind.HIDDEN)
    return tape.defer(make if name == "softmax" else refusal(_LOGARITHM), origin, name, scores)


def scores_of(tape: Tape, ids: Integers, name: Squashing) -> Integers | None:
    """What a softmax was taken of, if `[entries]` ids are all of it, each entry once."""
    vector, *others = tape.vectors(ids)
    if others or not (found := tape.operands(ids, name)):
        return None
    return found[0] if len(ids) == len(set(ids.tolist())) == len(vector.operands[0]) else None


def maskings(tape: Tape, rows: Integers) -> Integers:
    """For each of `[rows, entries]`: 1 if a mask put it far below zero, 2 if at −∞, or else 0.

    Such a row is exact like any other, but is best compared last.
    """
    tops = np.array([np.max(sum(tape.read(row).biases, np.zeros(1))) for row in rows])
    return (tops <= _FAINT).astype(np.int64) + (tops <= _ABSENT)


def logarithm(tape: Tape, a: Tensor) -> Tensor:
    """Of a constant, or of a softmax."""
    if not isinstance(a, Symbolic):
        return fold(tape, np.log, a)

    def of_row(row: Integers) -> Integers:
        if (logits := scores_of(tape, row, "softmax")) is None:
            raise ValueError(
                "only the logarithm of a whole softmax can be verified; give the model its "
                "features after any logarithm"
            )
        return softmax_of(tape, logits, "log_softmax")

    return Symbolic(by_row(of_row, tape, a.ids))


def attended(tape: Tape, weights: Integers, values: Integers) -> Integers | None:
    """The sums of `weights ⊙ values`, both `[rows, entries]`, if a softmax weighs each column."""
    if not any(vector.recipe == "softmax" for vector in tape.vectors(weights[:, 0])):
        return None
    pairs, back = np.unique(np.concatenate([weights, values]), axis=1, return_inverse=True)
    heads, head_of = np.unique(pairs[: len(weights)], axis=1, return_inverse=True)
    found = [
        _scored(tape, column, pairs[len(weights) :, head_of.ravel() == k])
        for k, column in enumerate(heads.T)
    ]
    if len(parts := [part for part in found if part]) < len(found):
        return None
    # With a softmax for each feature, all make one vector. `pairs` are sorted by their weights.
    each_alone = 1 < len(parts) == pairs.shape[1]
    if each_alone and len({maskings(tape, scores).tobytes() for scores, _ in parts}) == 1:
        parts = [(np.hstack([s for s, _ in parts]), np.hstack([v for _, v in parts]))]
    return np.concatenate([_attend(tape, *part) for part in parts])[back.ravel()]


def _scored(tape: Tape, weights: Integers, values: Integers) -> tuple[Integers, Integers] | None:
    """All of the softmax's `[scores, 1]`, and the row of values that each weighs, or zeros.

    A weight that is not the softmax's must be zero, as after a mask.
    """
    live = np.array([not tape.is_zero(weight) for weight in weights[:, None]])
    if not (live.any() and tape.operands(kept := weights[live], "softmax")):
        return None
    if np.ptp(owners(kept)) or len(np.unique(kept)) < len(kept):
        return None
    (scores,) = tape.vectors(kept)[0].operands
    rows = tape.ids(np.zeros((len(scores), values.shape[1])))
    rows[offsets(kept)] = values[live]
    return scores[:, None], rows


def _attend(tape: Tape, scores: Integers, values: Integers) -> Integers:
    order = _unmasked_first(tape, scores)
    origin = tape.origin([scores.ravel(), values.ravel()], Kind.HIDDEN)
    tape.budget.spend(operations=len(order))
    tape.enter(origin)
    parts = [tape.read(scores[k]) for k in order], [tape.stored(values[k]) for k in order]
    tape.enter(origin)
    tape.describe("attention")
    return tape.add(attention.attend(tape.build, *parts), origin)


def _unmasked_first(tape: Tape, scores: Integers) -> list[int]:
    levels = maskings(tape, scores)
    if levels.min() == 2:
        raise ValueError("a softmax has all its scores masked, which gives NaN")
    return [k for k in np.argsort(levels, kind="stable").tolist() if levels[k] < 2]
