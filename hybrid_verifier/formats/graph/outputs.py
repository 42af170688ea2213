"""Finds the logits among a model's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.graph.tape import Kind, Symbolic, Tape, Tensor, owners
from hybrid_verifier.network.network import Squashing


class LayoutError(UnsupportedModelError):
    """The axis that was taken for the batch is not one."""


@dataclass(frozen=True, eq=False)
class Output:
    """`logits` are `[entries]` ids; `shape` is the output's for one sequence."""

    name: str
    logits: Integers
    squashing: Squashing | None
    batch_axis: int | None
    shape: tuple[int, ...]


def choose(tape: Tape, outputs: Mapping[str, Tensor], batch: int) -> Output:
    """The only output, or else the only one that comes from a dense layer and is not a state."""
    computed = {name: t for name, t in outputs.items() if isinstance(t, Symbolic) and t.size}
    if not computed:
        raise UnsupportedModelError("No output of the model depends on its input: return logits.")
    found = [_unsquashed(tape, name, tensor.ids, batch) for name, tensor in computed.items()]
    if len(found) == 1:
        return found[0]
    heads = {
        output.logits.tobytes(): output
        for output in reversed(found)
        if all(vector.origin.kind == Kind.DENSE for vector in tape.vectors(output.logits))
    }
    if len(heads) != 1:
        names = ", ".join(repr(output.name) for output in [*heads.values()][::-1] or found)
        raise UnsupportedModelError(
            f"Any of the outputs {names} could be the logits: make the model return only those."
        )
    return heads.popitem()[1]


def _unsquashed(tape: Tape, name: str, ids: Integers, batch: int) -> Output:
    axis = _batch_axis(ids, batch)
    ids = ids if axis is None else np.asarray(ids.take(0, axis))
    flat, shape = ids.ravel(), ids.shape
    softmaxes: tuple[Squashing, ...] = ("softmax", "log_softmax")
    for squashing in softmaxes:
        if (logits := tape.logits(flat, squashing)) is not None:
            return Output(name, logits, squashing, axis, shape)
    vectors = tape.vectors(flat)
    if any(vector.signal is None for vector in vectors):
        raise UnsupportedModelError(
            f"The output {name!r} is not one whole softmax: return the logits, without it."
        )
    if all(vector.recipe == "sigmoid" for vector in vectors):
        parts = np.split(flat, np.flatnonzero(np.diff(owners(flat))) + 1)
        logits = np.concatenate([tape.operands(part, "sigmoid")[0] for part in parts])
        return Output(name, logits, "sigmoid", axis, shape)
    return Output(name, flat, None, axis, shape)


def _batch_axis(ids: Integers, batch: int) -> int | None:
    """Every row of the batch is given the same sequence, so its outputs have the same ids."""
    if batch == 1:
        return None
    for axis, size in enumerate(ids.shape):
        if size == batch and (ids == ids.take([0], axis)).all():
            return axis
    raise LayoutError(
        "The model's output does not have one entry for each sequence of a batch: "
        "check that its layers agree on the batch axis (batch_first), or give it a batch of one."
    )
