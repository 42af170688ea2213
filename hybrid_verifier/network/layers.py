"""A network that is a plain stack of layers, as state dicts and Keras files describe one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import takewhile
from typing import Protocol

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.cells import Cell, unroll
from hybrid_verifier.network.network import Network, State
from hybrid_verifier.network.program import Place, Program
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.options import Readout

_STEPS_WORTH_A_FORECAST = 100


class Layer(Protocol):
    """Maps a sequence of vectors to another. After a readout the sequence has one entry."""

    @property
    def name(self) -> str: ...

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]: ...


def each(
    build: Builder, name: str, sequence: list[Signal], function: Callable[[Signal], Signal]
) -> list[Signal]:
    outputs = []
    for step, vector in enumerate(sequence):
        build.place = Place(name, step if len(sequence) > 1 else None)
        outputs.append(function(vector))
    return outputs


@dataclass(frozen=True, eq=False)
class Dense:
    """`activation(weight @ v + bias)` on each vector."""

    name: str
    weight: Floats
    bias: Floats
    activation: Activation | None = None

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        def dense(vector: Signal) -> Signal:
            return build.apply(self.activation, build.dense(self.weight, vector, self.bias))

        return each(build, self.name, sequence, dense)

    def __str__(self) -> str:
        outputs, inputs = self.weight.shape
        return f"dense, {inputs} to {outputs}" + (f", {self.activation}" if self.activation else "")


@dataclass(frozen=True, eq=False)
class Activate:
    name: str
    activation: Activation

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return each(build, self.name, sequence, lambda v: build.apply(self.activation, v))

    def __str__(self) -> str:
        return str(self.activation)


@dataclass(frozen=True, eq=False)
class Normalise:
    """`(v − mean) ⊙ factor + shift` on each vector."""

    name: str
    mean: Floats
    factor: Floats
    shift: Floats
    folds: bool = False
    """Whether a framework may merge it into the layer before or after it."""

    @classmethod
    def of_batch(
        cls, name: str, mean: Floats, variance: Floats, eps: float, gain: Floats, shift: Floats
    ) -> "Normalise":
        """Batch normalisation at inference. Its factor is irrational, and is rounded to float64."""
        with np.errstate(all="ignore"):
            factor = gain / np.sqrt(variance + eps)
        # A variance that cancels eps would magnify the rounding of eps.
        if not np.isfinite(factor).all() or (variance < -eps / 2).any():
            raise InputError(f"The variances of {name} are not positive: save a trained model.")
        return cls(name, mean, factor, shift, folds=True)

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return each(build, self.name, sequence, lambda vector: self.of(build, vector))

    def of(self, build: Builder, vector: Signal) -> Signal:
        centre, shift = (
            replace(Signal.constant(part), folds=self.folds) for part in (-self.mean, self.shift)
        )
        return build.scale(self.factor, vector + centre) + shift

    def __str__(self) -> str:
        return f"normalisation of {len(self.factor)} values"


@dataclass(frozen=True, eq=False)
class Reshape:
    """The same values, in order, as vectors of `width`."""

    name: str
    width: int

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        joined = Signal.join(sequence)
        return joined.split(joined.width // self.width)

    def __str__(self) -> str:
        return f"reshaped to rows of {self.width}"


@dataclass(frozen=True, eq=False)
class Reverse:
    name: str

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return sequence[::-1]

    def __str__(self) -> str:
        return "steps reversed"


@dataclass(frozen=True, eq=False)
class Average:
    name: str

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        build.place = Place(self.name)
        return [build.mean(sequence)]

    def __str__(self) -> str:
        return "mean over the steps"


@dataclass(frozen=True, eq=False)
class Maximum:
    name: str

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        build.place = Place(self.name)
        return [build.maximum(sequence)]

    def __str__(self) -> str:
        return "maximum over the steps"


class Merge(StrEnum):
    """How the two directions' states become one vector. The values are Keras's."""

    JOIN = "concat"
    SUM = "sum"
    MEAN = "ave"
    PRODUCT = "mul"

    def of(self, build: Builder, states: list[Signal]) -> Signal:
        match self:
            case Merge.JOIN:
                return Signal.join(states)
            case Merge.SUM:
                return states[0] + states[1]
            case Merge.MEAN:
                return build.mean(states)
            case Merge.PRODUCT:
                return build.multiply(states[0], states[1], "merged")


@dataclass(frozen=True, eq=False)
class Recurrent:
    """A cell run over the sequence, merged with a second that runs backwards, if there is one.

    `initial` holds each direction's initial state. Without it they are zero.
    """

    name: str
    forward: Cell
    backward: Cell | None = None
    readout: Readout | None = None
    merge: Merge = Merge.JOIN
    initial: tuple[tuple[Floats | Signal, ...], ...] = ()
    starts: tuple[tuple[tuple[str, int], ...], ...] = ()
    """For each direction and each part of its state, a `StateSpec`'s name and the layer in it."""

    @property
    def width(self) -> int:
        """Of the output at one step."""
        joined = self.backward.state_widths[0] if self.backward and self.merge == Merge.JOIN else 0
        return self.forward.state_widths[0] + joined

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        runs = [self._run(build, self.forward, sequence, backwards=False)]
        if self.backward:
            runs.append(self._run(build, self.backward, sequence, backwards=True))
        build.place = Place(self.name)
        if self.readout == Readout.FINAL:
            return [self.merge.of(build, [runs[0][-1], *(run[0] for run in runs[1:])])]
        outputs = [self.merge.of(build, list(states)) for states in zip(*runs, strict=True)]
        match self.readout:
            case None:
                return outputs
            case Readout.LAST:
                return outputs[-1:]
            case Readout.MEAN:
                return [build.mean(outputs)]
            case Readout.ALL:
                return [Signal.join(outputs)]

    def _run(
        self, build: Builder, cell: Cell, sequence: list[Signal], backwards: bool
    ) -> list[Signal]:
        build.place = Place(f"{self.name} (reverse)" if backwards else self.name)
        given = self.initial[backwards] if self.initial else ()
        initial = tuple(v if isinstance(v, Signal) else Signal.constant(v) for v in given)
        return [state[0] for state in unroll(build, cell, sequence, initial, backwards)]

    def __str__(self) -> str:
        details = {
            "bidirectional": self.backward,
            f"merged by {self.merge.name.lower()}": self.merge != Merge.JOIN,
            "stored initial state": self.initial,
            f"read at {self.readout}": self.readout,
        }
        return ", ".join([str(self.forward), *(text for text, holds in details.items() if holds)])


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LayeredNetwork(Network):
    layers: tuple[Layer, ...]

    def describe(self) -> list[str]:
        return [f"{layer.name}: {layer}" for layer in self.layers]

    def expected_size(self, steps: int) -> int | None:
        if not self._worth_a_forecast(steps) or steps in self._programs:
            return None
        return self._forecast(steps)[0]

    def apply(self, build: Builder, frames: Sequence[Signal], state: State | None) -> Signal:
        if self._worth_a_forecast(len(frames)):
            limits.check_unrolled(*self._forecast(len(frames)))
        sequence, rows = list(frames), self.held.state if state is None else state
        for layer in self.layers:
            if rows and isinstance(layer, Recurrent) and layer.starts:
                initial = tuple(tuple(rows[name][k] for name, k in way) for way in layer.starts)
                layer = replace(layer, initial=initial)
            sequence = layer(build, sequence)
        return Signal.join(sequence)

    def _worth_a_forecast(self, steps: int) -> bool:
        """A window may not fit the few steps that a forecast unrolls."""
        slides = any(hasattr(layer, "windows") for layer in self.layers)
        return steps >= _STEPS_WORTH_A_FORECAST and not slides

    def _forecast(self, steps: int) -> tuple[int, int]:
        """The values and the nodes. Each step after the first adds as much as the one before."""
        two, three = self._front(2), self._front(3)
        values = two.size + (three.size - two.size) * (steps - 2)
        return values, len(two.nodes) + (len(three.nodes) - len(two.nodes)) * (steps - 2)

    def _front(self, steps: int) -> Program:
        """The first layers, as far as they take any number of steps."""
        build = Builder(steps, self.features)
        sequence = build.frames
        for layer in takewhile(lambda layer: not isinstance(layer, Reshape), self.layers):
            if len(sequence) == steps:
                sequence = layer(build, sequence)
        return build.finish(Signal.join(sequence))
