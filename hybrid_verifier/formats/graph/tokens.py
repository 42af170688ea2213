"""Tokens, which a model may embed and tell from padding, and frames that it takes for padding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.formats.graph import folding
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Kind, Origin, Symbolic, Tape, Tensor, owners, refusal

_TOKEN = "token"
_OTHER_USE = "it computes with tokens, which may only be embedded and compared with one for padding"


def tokens_of(tape: Tape, frames: Integers, table: Floats) -> Symbolic:
    """The `[...]` tokens whose rows of the table are the `[..., features]` frames."""
    tape.table = table
    ids = tape.defer(refusal(_OTHER_USE), Origin(Kind.FRAME), _TOKEN, np.arange(len(tape.frames)))
    return Symbolic(ids[owners(frames[..., 0])])


def steps_of(tape: Tape, tensor: Tensor) -> Integers | None:
    """The step of each entry, if all are tokens."""
    if tape.table is None or not isinstance(tensor, Symbolic) or not tensor.size:
        return None
    found = tape.operands(tensor.ids.ravel(), _TOKEN)
    return found[0].reshape(tensor.shape) if found else None


def embed(tape: Tape, table: Tensor, tokens: Symbolic) -> Symbolic:
    """`table[tokens]`: the frames."""
    if (steps := steps_of(tape, tokens)) is None or tape.table is None:
        raise ValueError("its indices depend on the input's values")
    if isinstance(table, Symbolic) or not np.array_equal(table, tape.table):
        raise ValueError("it is a second embedding of the tokens; join the two tables into one")
    check_shape((*steps.shape, table.shape[1]))
    tape.build.constant_errors.require("an embedding's table", table)
    tape.describe(f"embedding, {len(table)} tokens to {table.shape[1]}")
    return Symbolic(tape.frames[steps])


def compare(tape: Tape, test: Callable[[Any, Any], Any], a: Tensor, b: Tensor) -> Flags:
    """`test(a, b)` on constants, or on tokens if it gives one answer for all but the padding."""
    if not isinstance(a, Symbolic):
        if isinstance(b, Symbolic):
            return compare(tape, lambda left, right: test(right, left), b, a)
        return folding.compare(tape, test, a, b)
    steps = steps_of(tape, a)
    if steps is None or tape.table is None:
        raise ValueError("what the model does then depends on the input's values")
    if isinstance(b, Symbolic) or np.unique(b).size != 1:
        raise ValueError(_OTHER_USE)
    answers = folding.compare(tape, test, np.arange(len(tape.table)), b.ravel()[:1])
    usual = answers[-1] if len(answers) < 3 else 2 * answers.sum() > len(answers)
    odd = np.flatnonzero(answers != usual).tolist()
    if len(odd) > 1:
        raise ValueError(_OTHER_USE)
    padded = _padded(tape, odd[0], steps) if odd else False
    return np.broadcast_to(padded != usual, np.broadcast_shapes(a.shape, b.shape))


def unmasked(tape: Tape, x: Symbolic, value: float) -> Flags:
    """Whether each of the `[..., features]` frames differs anywhere from the mask value."""
    steps = np.minimum(owners(x.ids[..., 0]), len(tape.frames) - 1)
    if tape.table is not None or not np.array_equal(tape.frames[steps], x.ids):
        raise ValueError(
            "it masks by computed values; only whole frames of the input can be masked"
        )
    tape.build.constant_errors.require("a mask value", value)
    return ~_padded(tape, value, steps)


def _padded(tape: Tape, padding: float, steps: Integers) -> Flags:
    if tape.padding not in (None, padding):
        raise ValueError(f"it takes both {tape.padding:g} and {padding:g} for padding")
    tape.padding = padding
    return np.isin(steps, tape.held.masked)
