"""Which of a model's outputs is meant, and the logits behind it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import ChoiceError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.attention import scores_of
from hybrid_verifier.formats.graph.tape import (
    FINAL_STATE,
    Kind,
    Symbolic,
    Tape,
    Tensor,
    owners,
    raw,
)
from hybrid_verifier.network.network import Squashing

OutputChoice = str | int | None
"""An output's name or position, or `ALL`."""

ALL = "*"
"""Every output, flattened and joined in order, as VNN-LIB numbers them."""


_SOFTMAXES: tuple[Squashing, ...] = ("softmax", "log_softmax")


class LayoutError(UnsupportedModelError):
    """The axis that was taken for the batch is not one."""


class ModelOutput(NamedTuple):
    """One of the model's outputs. `shape` is for one sequence.

    It is `merged` if its first axis runs through both the batch and the steps.
    """

    name: str
    batch_axis: int | None
    shape: tuple[int, ...]
    merged: bool = False

    def by_sequence(self, result: NDArray[Any], batch: int) -> NDArray[Any]:
        """`[batch, entries]`, from the output as the model gives it."""
        if self.merged:
            result = result.reshape(*(batch, -1)[:: -1 if self.batch_axis else 1], *self.shape[1:])
        if batch > 1 and self.batch_axis:
            result = np.moveaxis(result, self.batch_axis, 0)
        return result.reshape(batch, -1)


@dataclass(frozen=True, eq=False)
class Output:
    """`logits` are `[entries]` ids."""

    parts: tuple[ModelOutput, ...]
    logits: Integers
    squashing: Squashing | None
    per_step: bool
    softmax_width: int | None = None

    @property
    def name(self) -> str:
        return ", ".join(part.name for part in self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape if len(self.parts) == 1 else self.logits.shape


def named(names: list[str], choice: OutputChoice) -> list[str]:
    """The outputs that `choice` names. None leaves them all."""
    if choice in (None, ALL):
        return names
    by_position = {str(k): name for k, name in enumerate(names)}
    if (name := (by_position | {name: name for name in names}).get(str(choice))) is None:
        raise undecided(names, f"The model has no output {shown(str(choice))!r}")
    return [name]


def undecided(names: Iterable[str], cause: str = "The model has several outputs") -> ChoiceError:
    names = tuple(names)
    fix = f"give --output with one of {listed(names)}, by name or by position from 0"
    return ChoiceError(f"{cause}: {fix}.", "output", names)


def choose(tape: Tape, outputs: Mapping[str, Tensor], batch: int, choice: OutputChoice) -> Output:
    """Without a choice, the one output that is neither a constant nor a layer's final state."""
    names = named(list(outputs), choice)
    computed = [
        name for name in names if isinstance(outputs[name], Symbolic) and outputs[name].size
    ]
    if not computed:
        raise UnsupportedModelError("No output of the model depends on its input: return logits.")
    if choice != ALL:
        names = [n for n in computed if not _is_final_state(tape, raw(outputs[n]))] or computed
        if len({raw(outputs[name]).tobytes() for name in names}) > 1:
            raise undecided(outputs)
        names = names[:1]
    parts, rows = zip(*(_part(name, tape.ids(outputs[name]), batch) for name in names), strict=True)
    flat = np.concatenate(rows)
    if any(v.recipe in _SOFTMAXES and len(v.operands[0]) == 1 for v in tape.vectors(flat)):
        raise UnsupportedModelError(
            "The model ends in a softmax over a single number, which is constant: use a sigmoid."
        )
    logits, squashing = _unsquashed(tape, flat)
    if len(names) == 1 and not squashing and (found := _softmax_of_each_step(tape, flat)):
        return Output(parts, found[0].ravel(), found[1], True, found[0].shape[1])
    if any(vector.recipe in _SOFTMAXES for vector in tape.vectors(logits)):
        if len(names) > 1:
            raise undecided(outputs, "A softmax cannot be joined with the model's other outputs")
        raise UnsupportedModelError(
            f"The output {names[0]!r} is not one whole softmax, nor one for each step along its "
            "last axis: return the logits, without it."
        )
    matrix = any(sum(size > 1 for size in part.shape) > 1 for part in parts)
    per_step = squashing in (None, "sigmoid") and (matrix or _of_several_steps(tape, logits))
    return Output(parts, logits, squashing, per_step)


def _softmax_of_each_step(tape: Tape, flat: Integers) -> tuple[Integers, Squashing] | None:
    """The `[steps, classes]` logits of a tagger."""
    first = tape.vectors(flat[:1])[0]
    for squashing in _SOFTMAXES:
        if first.recipe == squashing and not len(flat) % (width := len(first.operands[0])):
            rows = [scores_of(tape, row, squashing) for row in flat.reshape(-1, width)]
            found = [row for row in rows if row is not None]
            return (np.stack(found), squashing) if len(found) == len(rows) else None
    return None


def _of_several_steps(tape: Tape, ids: Integers) -> bool:
    """Whether the outputs arise one after another, as some steps' or a decoder's do.

    The two directions of a layer end at the first and the last step, and do not count as such.
    """
    origins = [v.origin for v in tape.vectors(ids) if v.origin.kind != Kind.CONSTANT]
    steps, last = {origin.step for origin in origins}, len(tape.frames) - 1
    both_directions = steps == {0, last} and last > 1
    return len({(o.step, o.depth) for o in origins}) > 2 or (len(steps) > 1 and not both_directions)


def _is_final_state(tape: Tape, ids: Integers) -> bool:
    """As a recurrent layer returns it for the next call, `[layers, batch, units]`."""
    return ids.ndim == 3 and all(v.recipe == FINAL_STATE for v in tape.vectors(ids.ravel()))


def _unsquashed(tape: Tape, flat: Integers) -> tuple[Integers, Squashing | None]:
    for squashing in _SOFTMAXES:
        if (logits := scores_of(tape, flat, squashing)) is not None:
            return logits, squashing
    if all(vector.recipe == "sigmoid" for vector in tape.vectors(flat)):
        parts = np.split(flat, np.flatnonzero(np.diff(owners(flat))) + 1)
        return np.concatenate([tape.operands(part, "sigmoid")[0] for part in parts]), "sigmoid"
    return flat, None


def _part(name: str, ids: Integers, batch: int) -> tuple[ModelOutput, Integers]:
    """Every row of the batch is given the same sequence, so its outputs have the same ids."""
    if batch == 1:
        return ModelOutput(name, None, ids.shape), ids.ravel()
    for axis, size in enumerate(ids.shape):
        if size == batch and (ids == ids.take([0], axis)).all():
            row = np.asarray(ids.take(0, axis))
            return ModelOutput(name, axis, row.shape), row.ravel()
    for axis in (0, 1) if ids.ndim and not len(ids) % batch else ():
        part = ModelOutput(name, axis, (len(ids) // batch, *ids.shape[1:]), merged=True)
        if ((rows := part.by_sequence(ids, batch)) == rows[0]).all():
            return part, rows[0]
    raise LayoutError(
        "The model's output does not have one entry for each sequence of a batch: "
        "check that its layers agree on the batch axis (batch_first), or give it a batch of one."
    )
