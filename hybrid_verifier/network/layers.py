"""A network that is a plain stack of layers, as state dicts and Keras files describe one."""

from dataclasses import dataclass
from typing import Protocol

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.cells import Cell, unroll
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.options import Readout


class Layer(Protocol):
    """Maps a sequence of vectors to another. After a readout the sequence has one entry."""

    @property
    def name(self) -> str: ...

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]: ...


@dataclass(frozen=True, eq=False)
class Dense:
    """`activation(weight @ v + bias)` on each vector."""

    name: str
    weight: Floats
    bias: Floats
    activation: Activation | None = None

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        outputs = []
        for step, vector in enumerate(sequence):
            build.place = Place(self.name, step if len(sequence) > 1 else None)
            total = build.dense(self.weight, vector, self.bias)
            outputs.append(build.apply(self.activation, total))
        return outputs

    def __str__(self) -> str:
        outputs, inputs = self.weight.shape
        return f"dense, {inputs} to {outputs}" + (f", {self.activation}" if self.activation else "")


@dataclass(frozen=True, eq=False)
class Recurrent:
    """A cell run over the sequence, joined with a second that runs backwards, if there is one."""

    name: str
    forward: Cell
    backward: Cell | None = None
    readout: Readout | None = None

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        build.place = Place(self.name)
        runs = [[state[0] for state in unroll(build, self.forward, sequence)]]
        if self.backward:
            build.place = Place(f"{self.name} (reverse)")
            states = unroll(build, self.backward, sequence, backwards=True)
            runs.append([state[0] for state in states])
        outputs = [Signal.join(both) for both in zip(*runs, strict=True)]
        build.place = Place(self.name)
        match self.readout:
            case None:
                return outputs
            case Readout.LAST:
                return outputs[-1:]
            case Readout.FINAL:
                return [Signal.join([runs[0][-1], *(run[0] for run in runs[1:])])]
            case Readout.MEAN:
                return [build.scale(1 / len(outputs), sum(outputs[1:], outputs[0]))]
            case Readout.ALL:
                return [Signal.join(outputs)]

    def __str__(self) -> str:
        both = ", bidirectional" if self.backward else ""
        return f"{self.forward}{both}" + (f", read at {self.readout}" if self.readout else "")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LayeredNetwork(Network):
    layers: tuple[Layer, ...]

    def describe(self) -> list[str]:
        return [f"{layer.name}: {layer}" for layer in self.layers]

    def _build(self, build: Builder) -> Signal:
        sequence = build.frames
        for layer in self.layers:
            sequence = layer(build, sequence)
        return Signal.join(sequence)
