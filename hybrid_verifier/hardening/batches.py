"""A subject's questions as batches of tensors. Inputs that share a program are batched together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.hardening.changes import Changes
from hybrid_verifier.hardening.goals import Goal, goal_of
from hybrid_verifier.hardening.live import LiveProgram
from hybrid_verifier.hardening.marks import Link, Marks
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Property
from hybrid_verifier.question.sources import WordSwaps
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.trusted.packing import PackedRegion, pack_region

PROGRAMS_KEPT = 96
_INPUTS_KEPT = 1024


class Batch(NamedTuple):
    """Inputs with their question, and the `numbers` of their program at some weights."""

    indices: list[int]
    live: LiveProgram
    numbers: Tensor
    changes: Changes
    goal: Goal

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.live.run(self.numbers, inputs)[0]


class MarkedModel:
    """A `network` that was read with `marks`, and its programs for all that inputs come with."""

    def __init__(self, network: Network, marks: Marks) -> None:
        self.network, self.marks = network, marks
        self.table = marks.link(network.embedding.table) if network.embedding else None
        self._lives: dict[object, LiveProgram] = {}

    def live(self, subject: Subject, index: int) -> LiveProgram:
        moves = bool(subject.claim.state_eps)
        if (live := self._lives.pop(key := (_kind(subject, index), moves), None)) is None:
            network = subject.inputs.network_for(self.network, index)
            unroll = network.unroll_open if moves else network.unroll
            live = LiveProgram(unroll(subject.inputs.steps(index)), self.marks)
        self._lives[key] = live
        if len(self._lives) > PROGRAMS_KEPT:
            del self._lives[next(iter(self._lives))]
        return live

    def embedded(self, weights: Tensor, tokens: Integers) -> Tensor:
        """The padding token gets no gradient."""
        assert self.table
        assert self.network.embedding
        rows = Link(*(part[tokens] for part in self.table))(weights)
        words = torch.tensor(tokens != self.network.embedding.padding, device=weights.device)
        return rows.where(words[..., None], rows.detach())


class _Asked(NamedTuple):
    """Of one input. `x` is its tokens or the frames that the model receives, and `factors` are the
    synonyms or as in `Changes`."""

    variables: InputSet
    hull: PackedRegion
    x: Any
    state: Floats
    factors: Any
    prop: Property


class Batches:
    """`spread` is the deviation of the model's outputs from input to input, if they are values."""

    def __init__(self, subject: Subject, eps: float, model: MarkedModel) -> None:
        claim = subject.claim
        if claim.target is not None:
            raise InputError("Hardening keeps the label against all rivals: leave out --target.")
        if claim.threshold and subject.network.squashing in ("softmax", "log_softmax"):
            raise InputError("A softmax is hardened for its top class: leave out --threshold.")
        self.subject, self.eps, self.model, self.spread = subject, eps, model, 1.0
        self._asked: Callable[[int], _Asked] = lru_cache(_INPUTS_KEPT)(self._ask)

    def groups(self, indices: Iterable[int]) -> list[list[int]]:
        """Those that share a program."""
        return _grouped(indices, lambda index: _kind(self.subject, index))

    def of(self, group: list[int], weights: Tensor) -> Iterator[Batch]:
        """Mostly one: only texts with other numbers of synonyms are kept apart."""
        live = self.model.live(self.subject, group[0])
        for some in _grouped(group, lambda index: self._asked(index).factors.shape):
            sets, hulls, x, state, factors, props = zip(*map(self._asked, some), strict=True)
            frames, moved = (self._tensor(np.array(part), weights) for part in (x, factors))
            moved = moved - frames[:, :, None] if moved.ndim > frames.ndim else moved
            clean = torch.cat([frames.flatten(1), weights.new_tensor(np.array(state))], 1)
            goal = goal_of(props, self.spread, weights.device)
            yield Batch(
                some, live, live.numbers(weights), Changes.of(sets, hulls, clean, moved), goal
            )

    def _tensor(self, array: Any, weights: Tensor) -> Tensor:
        tokens = array.dtype.kind == "i"
        return self.model.embedded(weights, array) if tokens else weights.new_tensor(array)

    def _ask(self, index: int) -> _Asked:
        subject, program = self.subject, self.model.live(self.subject, index).program
        network, x = subject.inputs.network_for(self.model.network, index), subject.inputs[index]
        claim, frames = subject.claim_of(index, self.eps), subject.inputs.received(index)
        variables, front = claim.changes(network, x)
        factors: Any = np.ones_like(frames)
        if front and isinstance(front.source, WordSwaps):
            factors = front.source.synonyms
        elif front:
            # Each entry of a frame follows one variable.
            factors = front.frames(variables.center + 1) - front.frames(variables.center)
        state = np.zeros(program.inputs - frames.size)
        if claim.state_eps:
            state[: len(network.initial_state)] = network.initial_state
        prop = claim.prop(network, network.unroll(len(x))).at(frames)
        hull = pack_region(variables.hull, np.float64)
        return _Asked(variables, hull, x if x.ndim == 1 else frames, state, factors, prop)


def _kind(subject: Subject, index: int) -> object:
    """Equal for inputs that share a program."""
    held = subject.network_of(index).held
    return (
        subject.inputs.steps(index),
        held.recorded(),
        *map(np.ndarray.tobytes, held.state.values()),
    )


def _grouped(indices: Iterable[int], key: Callable[[int], object]) -> list[list[int]]:
    found = defaultdict(list)
    for index in indices:
        found[key(index)].append(index)
    return list(found.values())
