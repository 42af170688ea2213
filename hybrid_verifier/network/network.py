"""A model as it was read: a recipe that unrolls into a program for any allowed length."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import SIGMOID
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.held import Embedding, Held, StateSpec, by_part
from hybrid_verifier.network.program import Program
from hybrid_verifier.network.signal import Signal

Squashing = Literal["softmax", "log_softmax", "sigmoid"]
Precision = Literal["float32", "float64"]
State = Mapping[str, Sequence[Signal]]
"""For each `StateSpec`, by its name, a signal of its units for each of its layers."""

_PROGRAMS_KEPT = 16
_COPIES_KEPT = 64


def squashed(logits: Floats, squashing: Squashing | None, width: int | None = None) -> Floats:
    """The model's own outputs, from logits `[..., outputs]`. Each softmax takes `width` of them."""
    if squashing is None:
        return logits
    if squashing == "sigmoid":
        return SIGMOID(logits)
    runs = logits.reshape(*logits.shape[:-1], -1, width or logits.shape[-1])
    logarithms = (runs - np.logaddexp.reduce(runs, axis=-1, keepdims=True)).reshape(logits.shape)
    return np.exp(logarithms) if squashing == "softmax" else logarithms


def precision_of(*dtypes: Any) -> Precision:
    """Of a model with weights of these NumPy or torch types. Half precision counts as float32."""
    names = {str(np.dtype(t) if isinstance(t, type) else t).removeprefix("torch.") for t in dtypes}
    return "float64" if {name for name in names if "float" in name} == {"float64"} else "float32"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Network(ABC):
    """What `load` returns. `for_input` gives the copy that holds what comes with one input."""

    features: int
    steps: int | None = None
    """None where any length fits."""
    squashing: Squashing | None = None
    """The model's final softmax or sigmoid, which the program leaves out."""
    softmax_width: int | None = None
    """The entries of each softmax, where there is one for each step."""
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
    precision: Precision = "float32"
    """What the model runs in."""
    embedding: Embedding | None = None
    """Where the model starts with one, its inputs are tokens, and its frames their rows."""
    takes_lengths: bool = False
    """Whether the model is given each input's length beside the padded input."""
    mask_value: float | None = None
    """The model skips a frame whose features all equal this."""
    statics: tuple[tuple[str, int], ...] = ()
    """The name and the width of each input that is held still. A width of 0 takes any."""
    states: tuple[StateSpec, ...] = ()
    """Where an initial state can be given."""
    starts: Mapping[str, Floats] = field(default_factory=dict)
    """`[samples, layers, units]` for each of `states`, where each input has its own."""
    samples: int | None = None
    """How many inputs those are."""
    held: Held = field(default_factory=Held)
    notes: tuple[str, ...] = ()
    """What was left unused in reading the model."""
    _programs: dict[int, Program] = field(default_factory=dict, init=False)
    _open_programs: dict[int, Program] = field(default_factory=dict, init=False)
    _copies: dict[object, Any] = field(default_factory=dict, init=False)

    @abstractmethod
    def describe(self) -> list[str]:
        """The architecture, one line a layer."""

    @abstractmethod
    def apply(self, build: Builder, frames: Sequence[Signal], state: State | None) -> Signal:
        """The logits, for these frames and for what is `held`. A `state` replaces the held one."""

    def check_steps(self, steps: int) -> None:
        if self.steps not in (None, steps):
            raise InputError(
                f"The model takes exactly {self.steps} steps and the input has {steps}: "
                f"give sequences of shape [{self.steps}, {self.features}]."
            )

    def unroll(self, steps: int) -> Program:
        if steps not in self._programs:
            build = self._builder(steps, 0)
            _keep(self._programs, steps, build.finish(self.apply(build, build.frames, None)))
        return self._programs[steps]

    def unroll_open(self, steps: int) -> Program:
        """The program whose input goes on after the frames, with the entries of `initial_state`.

        They fill further frames. What is left of the last of those is not read.
        """
        if not self.states:
            raise InputError(
                "The model takes no initial state, so none can move: leave out --state-eps, or "
                "save the model with its state as an input."
            )
        if steps not in self._open_programs:
            build = self._builder(steps, -(-len(self.initial_state) // self.features))
            start, state = steps * self.features, {}
            for name, _, layers, units in self.states:
                state[name] = Signal.of_values(start, layers * units).split(layers)
                start += layers * units
            logits = self.apply(build, build.frames[:steps], state)
            _keep(self._open_programs, steps, build.finish(logits))
        return self._open_programs[steps]

    @property
    def initial_state(self) -> Floats:
        """The held state as one vector: each of `states` in turn, layer by layer."""
        parts = (self.held.state.get(s.name, np.zeros(s.layers * s.units)) for s in self.states)
        return np.concatenate([np.zeros(0), *map(np.ravel, parts)])

    def state_arrays(self, vector: Floats) -> dict[str, Floats]:
        """A vector like `initial_state`, as the arrays that `--initial-state` takes."""
        ends = np.cumsum([spec.layers * spec.units for spec in self.states])
        arrays = {
            spec.name: values.reshape(spec.layers, spec.units)
            for spec, values in zip(self.states, np.split(vector, ends), strict=False)
        }
        groups = by_part(self.states) or {spec.name: [spec] for spec in self.states}
        return {name: np.vstack([arrays[s.name] for s in specs]) for name, specs in groups.items()}

    def holding(self, **parts: Any) -> Self:
        """With these fields of `held` replaced. Inputs that hold the same share their programs."""
        held = replace(self.held, **parts)
        mine, key = (
            (h.recorded(), *(a.tobytes() for a in h.state.values())) for h in (self.held, held)
        )
        if key == mine and not self.starts:
            return self
        if key not in self._copies:
            copy = replace(self, held=held, starts={}, samples=None)
            _keep(self._copies, key, copy, _COPIES_KEPT)
        return self._copies[key]

    def for_sample(self, index: int) -> "Network":
        """The network that starts from this input's initial state."""
        state = {name: rows[index if len(rows) > 1 else 0] for name, rows in self.starts.items()}
        return self.holding(state=state) if state else self

    def for_input(
        self,
        x: ArrayLike,
        index: int = 0,
        length: int | None = None,
        static: Mapping[str, Floats] | None = None,
    ) -> "Network":
        """The network for one clean input: tokens `[steps]`, or frames `[steps, features]`."""
        x, masked = np.asarray(x), np.zeros(0, bool)
        if x.ndim == 1 and self.embedding:
            masked = x == self.embedding.padding
        elif self.embedding and self.embedding.padding is not None:
            masked = (x == self.embedding.table[self.embedding.padding]).all(axis=1)
        elif self.mask_value is not None:
            masked = (x.astype(self.precision) == np.array(self.mask_value, self.precision)).all(1)
        return self.for_sample(index).holding(
            length=None if length in (None, len(x)) else length,
            masked=tuple(np.flatnonzero(masked).tolist()),
            static=static or {},
        )

    def maskable(self, lower: Floats, upper: Floats) -> list[int]:
        """The frames that could come to equal the mask value, within `[steps, features]` bounds.

        The model would skip such a frame and the program does not, so it proves nothing there.
        """
        if self.mask_value is None:
            return []
        # Rounding is monotone, so whatever rounds to the mask value lies between the rounded ends.
        with np.errstate(over="ignore"):
            low, value, high = (
                np.asarray(a).astype(self.precision) for a in (lower, self.mask_value, upper)
            )
        reached = np.flatnonzero(((low <= value) & (value <= high)).all(axis=1))
        return [step for step in reached.tolist() if step not in self.held.masked]

    def expected_size(self, steps: int) -> int | None:
        """About how many values `unroll` would make, where that can be told much more quickly."""
        return None

    def portable(self, steps: int) -> "Network":
        """What another process is sent, to work on inputs of this length."""
        return self

    def input_order(self, steps: int) -> Integers:
        """For each entry of the source's own flat input, its index in flat `[steps, features]`."""
        return np.arange(steps * self.features)

    def logits(self, x: ArrayLike, lengths: Any = None, static: Any = None) -> Floats:
        """`[..., classes]` in float64, for inputs `[..., steps, features]` or tokens.

        `lengths` is `[...]`, and `static` is `[..., width]` or such arrays by name.
        """
        x = np.asarray(x)
        embed = self.embedding if x.dtype.kind in "iu" else None
        frames = np.asarray(embed(x) if embed else x, np.float64)
        if frames.ndim < 2 or frames.shape[-1] != self.features or not frames.shape[-2]:
            raise InputError(
                f"The input has shape {list(x.shape)}: give [steps, {self.features}] sequences."
            )
        batch, steps = frames.shape[:-2], frames.shape[-2]
        if self.samples and batch != (self.samples,):
            raise self._many_states()
        statics = self.named_statics(self.held.static if static is None else static, batch)
        if lengths is static is self.samples is self.mask_value is embed is None:
            return self.unroll(steps).run(frames)
        ends = np.broadcast_to(self.held.length or steps if lengths is None else lengths, batch)
        rows = []
        for index, at in enumerate(np.ndindex(batch)):
            length, own = int(ends[at]), {name: values[at] for name, values in statics.items()}
            stop = steps if self.reads_padding else length
            network = self.for_input(x[at][:stop], index, length, own)
            rows.append(network.unroll(stop).run(frames[at][:stop]))
        return np.reshape(rows, (*batch, -1))

    @property
    def reads_padding(self) -> bool:
        """Whether an input keeps its padding. For any other model it is cut to its length."""
        return self.takes_lengths or self.mask_value is not None or self.steps is not None

    def named_statics(self, given: Any, batch: tuple[int, ...]) -> dict[str, Floats]:
        """`[*batch, width]` for each of `statics`, from arrays by name or side by side.

        They are rounded as the model rounds them.
        """
        if not self.statics and (not isinstance(given, Mapping) or given):
            raise InputError("The model takes no static features: leave out --static.")
        if not isinstance(given, Mapping):
            widths = np.cumsum([width for _, width in self.statics])[:-1]
            parts = np.split(np.atleast_1d(given), widths, axis=-1)
            given = dict(zip(dict(self.statics), parts, strict=True))
        found: dict[str, Floats] = {}
        for name, width in self.statics:
            with np.errstate(over="ignore"):
                values = np.asarray(given.get(name, ()), self.precision).astype(np.float64)
            if values.ndim > len(batch) + 1 and values.shape[: len(batch)] == batch:
                values = values.reshape(*batch, -1)
            count, width = width or "its", width or max(np.atleast_1d(values).shape[-1], 1)
            fits = values.shape in ((width,), (1, width), (*batch, width), batch * (width == 1))
            if not fits or values.size < width or not np.isfinite(values).all():
                raise InputError(
                    f"The model also takes {name!r}, {count} finite numbers for each input: give "
                    f"them as the array {name} of an .npz, or with --static."
                )
            shape = (*batch, width)
            found[name] = np.broadcast_to(
                values.reshape(shape if values.size > width else width), shape
            )
        return found

    def _builder(self, steps: int, further: int) -> Builder:
        self.check_steps(steps)
        if self.starts:
            raise self._many_states()
        return Builder(steps + further, self.features)

    def _many_states(self) -> InputError:
        return InputError(
            f"There are initial states for {self.samples} inputs: give that many inputs, or one "
            "state of shape [layers, units]."
        )

    def __repr__(self) -> str:
        return f"<Network: {'; '.join(self.describe())}>"


def _keep(kept: dict[Any, Any], key: object, value: object, most: int = _PROGRAMS_KEPT) -> None:
    if len(kept) >= most:
        kept.clear()
    kept[key] = value
