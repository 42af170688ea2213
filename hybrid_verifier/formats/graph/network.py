"""A network that interprets its source anew for each length."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.graph.layout import InputLayout
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.outputs import Output, choose
from hybrid_verifier.formats.graph.source import Source, compare
from hybrid_verifier.formats.graph.tape import Symbolic, Tape
from hybrid_verifier.formats.graph.tokens import tokens_of
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.network.network import Network, State, precision_of
from hybrid_verifier.network.program import Place, Program
from hybrid_verifier.network.signal import Signal

LONG = 500
"""From this many steps on, unrolling takes long enough to be put off until it is needed."""

_SHORT = 20


@dataclass(frozen=True, eq=False)
class Trace:
    """A source as it was read, and checked, at one length."""

    layout: InputLayout
    output: Output
    program: Program
    lines: tuple[str, ...]
    notes: tuple[str, ...]
    padding: float | None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraphNetwork(Network):
    """`source` is None in a copy that has one length, and carries its program."""

    source: Source | None
    layout: InputLayout
    output: str
    lines: tuple[str, ...]

    @classmethod
    def of(cls, source: Source, trace: Trace) -> "GraphNetwork":
        states, statics, takes_lengths, table, precision = source.extras(trace.layout.batch)
        token = None if trace.padding is None else int(trace.padding)
        network = cls(
            features=trace.layout.features,
            steps=trace.layout.steps,
            squashing=trace.output.squashing,
            softmax_width=trace.output.softmax_width,
            per_step=trace.output.per_step,
            outputs=tuple((part.name, part.shape) for part in trace.output.parts),
            precision=precision or precision_of(source.precision),
            embedding=None if table is None else Embedding(table, token),
            mask_value=trace.padding if table is None else None,
            takes_lengths=takes_lengths,
            statics=statics,
            states=states,
            notes=trace.notes,
            source=source,
            layout=trace.layout,
            output=trace.output.name,
            lines=trace.lines,
        )
        network._programs[trace.program.steps] = trace.program
        return network

    def describe(self) -> list[str]:
        return list(self.lines)

    def input_order(self, steps: int) -> Integers:
        indices = super().input_order(steps).reshape(1, steps, self.features)
        return self.layout.arrange(indices).ravel()

    def expected_size(self, steps: int) -> int | None:
        if steps < LONG or steps in self._programs or not self._short_sizes:
            return None
        one, two = self._short_sizes
        return one + (two - one) * (steps - _SHORT) // _SHORT

    def without_source(self, steps: int) -> "GraphNetwork":
        kept = {part.name: getattr(self, part.name) for part in fields(GraphNetwork) if part.init}
        kept.update(steps=steps, source=None)
        network = GraphNetwork(**kept)
        network._programs[steps] = self.unroll(steps)
        network._open_programs.update(self._open_programs)
        return network

    @cached_property
    def _short_sizes(self) -> list[int]:
        """The program's size at `_SHORT` steps and at twice as many, if it can be read there."""
        free = self.layout.of_any_length()
        if self.source and free:
            with suppress(InputError):
                return [read_at(self.source, free, n * _SHORT).program.size for n in (1, 2)]
        return []

    def apply(self, build: Builder, frames: Sequence[Signal], state: State | None) -> Signal:
        assert self.source
        tape = Tape(build, frames, self.held, state)
        if frames is build.frames and state is None:
            output = read(self.source, self.layout, tape).output
        else:
            self.unroll(len(frames))  # which is compared with the framework
            output = _traced(self.source, self.layout, tape)
        if (output.name, output.squashing) != (self.output, self.squashing):
            raise UnsupportedModelError(
                f"The model ends differently at {len(frames)} steps: load it for that length."
            )
        if tape.padding != (self.embedding.padding if self.embedding else self.mask_value):
            raise UnsupportedModelError(
                "The model tests for padding at some lengths only: load it for one length."
            )
        return _logits(tape, output)


def read_at(source: Source, layout: InputLayout, steps: int) -> Trace:
    return read(source, layout, Tape(Builder(steps, layout.features)))


def read(source: Source, layout: InputLayout, tape: Tape) -> Trace:
    """Traces the source onto the tape, and compares the result with the source's own run."""
    output = _traced(source, layout, tape)
    program = tape.build.finish(_logits(tape, output))
    with np.errstate(all="ignore"):
        compare(program, source, layout, output, tape)
    notes = *source.notes(output.name), *program.notes
    return Trace(layout, output, program, tuple(tape.lines), notes, tape.padding)


def _traced(source: Source, layout: InputLayout, tape: Tape) -> Output:
    shape = check_shape((layout.batch, *tape.frames.shape))
    x = Symbolic(layout.arrange(np.broadcast_to(tape.frames, shape)))
    if (table := source.extras(layout.batch).table) is not None:
        x = tokens_of(tape, x.ids, table)
    with np.errstate(all="ignore"):
        return choose(tape, source.trace(tape, x, layout.batch), layout.batch, source.output)


def _logits(tape: Tape, output: Output) -> Signal:
    try:
        logits = tape.read(output.logits)
    except ValueError as error:
        raise UnsupportedModelError(
            f"The output {output.name!r} cannot be read ({error}): change the model there."
        ) from error
    tape.build.place = Place(tape.layer)
    return logits
