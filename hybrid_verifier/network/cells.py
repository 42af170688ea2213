"""Recurrent cells. Each is one step of unrolling; readers put the gates in torch's order."""

from dataclasses import dataclass, replace

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import SIGMOID, TANH, Activation
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal

CellState = tuple[Signal, ...]
"""The hidden state first, then an LSTM's memory."""


@dataclass(frozen=True, eq=False)
class Weights:
    """`[gates · units, inputs]`, `[gates · units, hidden]`, and a `[gates · units]` bias each."""

    input: Floats
    recurrent: Floats
    input_bias: Floats
    recurrent_bias: Floats

    def of_frame(self, build: Builder, frame: Signal) -> Signal:
        return build.dense(self.input, frame, self.input_bias)

    def of_hidden(self, build: Builder, hidden: Signal, rows: slice = slice(None)) -> Signal:
        return build.dense(self.recurrent[rows], hidden, self.recurrent_bias[rows])


@dataclass(frozen=True, eq=False)
class SimpleCell:
    """`h = activation(W x + U h + b)`."""

    weights: Weights
    activation: Activation | None

    @property
    def state_widths(self) -> tuple[int, ...]:
        return (len(self.weights.recurrent),)

    def step(self, build: Builder, frame: Signal, state: CellState) -> CellState:
        total = self.weights.of_frame(build, frame) + self.weights.of_hidden(build, state[0])
        return (build.store(build.apply(self.activation, total, "hidden")),)

    def __str__(self) -> str:
        return f"RNN, {self.state_widths[0]} {self.activation or 'linear'} units"


@dataclass(frozen=True, eq=False)
class LstmCell:
    """Gates in the order input, forget, candidate, output. `projection` is `[hidden, units]`."""

    weights: Weights
    projection: Floats | None = None
    gate: Activation | None = SIGMOID
    candidate: Activation | None = TANH
    squash: Activation | None = TANH

    @property
    def state_widths(self) -> tuple[int, ...]:
        return self.weights.recurrent.shape[1], len(self.weights.recurrent) // 4

    def step(self, build: Builder, frame: Signal, state: CellState) -> CellState:
        hidden, memory = state
        total = self.weights.of_frame(build, frame) + self.weights.of_hidden(build, hidden)
        i, f, g, o = build.store(total).split(4)
        i, g = build.apply(self.gate, i, "input"), build.apply(self.candidate, g, "candidate")
        kept = build.multiply(build.apply(self.gate, f, "forget"), memory, "kept")
        memory = build.store(kept + build.multiply(i, g, "written"), "memory")
        shown = build.apply(self.squash, memory, "memory")
        hidden = build.multiply(build.apply(self.gate, o, "output"), shown, "hidden")
        if self.projection is not None:
            hidden = build.store(build.dense(self.projection, hidden), "projection")
        return hidden, memory

    def __str__(self) -> str:
        hidden, units = self.state_widths
        projected = "" if self.projection is None else f", projected to {hidden}"
        return f"LSTM, {units} {self.candidate or 'linear'} units, {self.gate} gates{projected}"


@dataclass(frozen=True, eq=False)
class GruCell:
    """Gates in the order reset, update, candidate.

    With `reset_after`, as in torch, the reset gate multiplies `U h + b`; without it, `h`.
    """

    weights: Weights
    reset_after: bool = True
    gate: Activation | None = SIGMOID
    candidate: Activation | None = TANH

    @property
    def state_widths(self) -> tuple[int, ...]:
        return (self.weights.recurrent.shape[1],)

    def step(self, build: Builder, frame: Signal, state: CellState) -> CellState:
        (hidden,) = state
        gates, rest = slice(2 * hidden.width), slice(2 * hidden.width, None)
        driven = self.weights.of_frame(build, frame)
        r, z = build.store(driven[gates] + self.weights.of_hidden(build, hidden, gates)).split(2)
        r, z = build.apply(self.gate, r, "reset"), build.apply(self.gate, z, "update")
        if self.reset_after:
            recalled = build.multiply(r, self.weights.of_hidden(build, hidden, rest), "recalled")
        else:
            recalled = self.weights.of_hidden(build, build.multiply(r, hidden, "recalled"), rest)
        new = build.store(build.apply(self.candidate, driven[rest] + recalled, "candidate"))
        # (1 − z)·new + z·hidden, with one product to relax where that form has two.
        return (build.store(new + build.multiply(z, hidden - new, "kept"), "hidden"),)

    def __str__(self) -> str:
        units = f"{self.state_widths[0]} {self.candidate or 'linear'} units"
        return f"GRU, {units}, {self.gate} gates, reset {'after' if self.reset_after else 'before'}"


Cell = SimpleCell | LstmCell | GruCell


def torch_cell(weights: Weights, projection: Floats | None, activation: Activation | None) -> Cell:
    """The shapes show the number of gates. Only a plain RNN takes the activation."""
    rows, hidden = weights.recurrent.shape
    if projection is not None or rows == 4 * hidden:
        return LstmCell(weights, projection)
    return GruCell(weights) if rows == 3 * hidden else SimpleCell(weights, activation)


def unroll(
    build: Builder,
    cell: Cell,
    frames: list[Signal],
    initial: CellState | None = None,
    backwards: bool = False,
) -> list[CellState]:
    """The state after each frame, in the frames' order. The initial state defaults to zero."""
    state = initial or tuple(Signal(width) for width in cell.state_widths)
    outside, states = build.place, {}
    for step in reversed(range(len(frames))) if backwards else range(len(frames)):
        build.place = replace(outside, step=step)
        state = states[step] = cell.step(build, frames[step], state)
    build.place = outside
    return [states[step] for step in range(len(frames))]
