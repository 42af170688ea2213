"""A model as it was read: a recipe that unrolls into a program for any allowed length."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import SIGMOID
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.program import Program
from hybrid_verifier.network.signal import Signal

Squashing = Literal["softmax", "log_softmax", "sigmoid"]

_PROGRAMS_KEPT = 16


def squashed(logits: Floats, squashing: Squashing | None) -> Floats:
    """The model's own outputs, from logits `[..., outputs]`."""
    if squashing is None:
        return logits
    if squashing == "sigmoid":
        return SIGMOID(logits)
    logarithms = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return np.exp(logarithms) if squashing == "softmax" else logarithms


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Network(ABC):
    """What `load` returns."""

    features: int
    steps: int | None = None
    """None where any length fits."""
    squashing: Squashing | None = None
    """The model's final softmax or sigmoid, which the program leaves out."""
    ending_known: bool = True
    """False where neither the file nor the user says whether there is such a squashing."""
    per_step: bool = False
    """Whether the output has a time axis. It is read flat, step by step."""
    outputs: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The name and the shape, for one sequence, of each output that is read, if it has a name."""
    loss: str | None = None
    """The loss that the file records, in its framework's words."""
    trained_for: Literal["classes", "labels", "values"] | None = None
    """The task which that loss shows."""
    samples: int | None = None
    """The number of initial states, where each input has its own. See `for_sample`."""
    notes: tuple[str, ...] = ()
    """What was left unused in reading the model."""
    _programs: dict[int, Program] = field(default_factory=dict, init=False)

    @abstractmethod
    def describe(self) -> list[str]:
        """The architecture, one line a layer."""

    @abstractmethod
    def _build(self, build: Builder) -> Signal:
        """The logits, from `build.frames`."""

    def check_steps(self, steps: int) -> None:
        if self.steps not in (None, steps):
            raise InputError(
                f"The model takes exactly {self.steps} steps and the input has {steps}: "
                f"give sequences of shape [{self.steps}, {self.features}]."
            )

    def unroll(self, steps: int) -> Program:
        self.check_steps(steps)
        if (program := self._programs.get(steps)) is None:
            build = Builder(steps, self.features)
            program = build.finish(self._build(build))
            if len(self._programs) >= _PROGRAMS_KEPT:
                self._programs.clear()
            self._programs[steps] = program
        return program

    def for_sample(self, index: int) -> "Network":
        """The network that starts from this input's initial state."""
        return self

    def expected_size(self, steps: int) -> int | None:
        """About how many values `unroll` would make, where that can be told much more quickly."""
        return None

    def portable(self, steps: int) -> "Network":
        """What another process is sent, to work on inputs of this length."""
        return self

    def input_order(self, steps: int) -> Integers:
        """For each entry of the source's own flat input, its index in flat `[steps, features]`."""
        return np.arange(steps * self.features)

    def logits(self, x: ArrayLike) -> Floats:
        """`[..., classes]` in float64, for inputs `[..., steps, features]`."""
        x = np.asarray(x, np.float64)
        if x.ndim < 2 or x.shape[-1] != self.features or not x.shape[-2]:
            raise InputError(
                f"The input has shape {list(x.shape)}: give [steps, {self.features}] sequences."
            )
        return self.unroll(x.shape[-2]).run(x)

    def __repr__(self) -> str:
        return f"<Network: {'; '.join(self.describe())}>"
