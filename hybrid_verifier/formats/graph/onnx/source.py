"""An ONNX graph as it is traced and run: at once, or step by step if it streams."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.layout import InputLayout
from hybrid_verifier.formats.graph.onnx.inputs import Input, InputRole
from hybrid_verifier.formats.graph.onnx.interpreter import interpret
from hybrid_verifier.formats.graph.onnx.node import Graph
from hybrid_verifier.formats.graph.onnx.runtime import Runtime
from hybrid_verifier.formats.graph.onnx.shapes import join
from hybrid_verifier.formats.graph.outputs import OutputChoice
from hybrid_verifier.formats.graph.source import Extras
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.network.held import Held
from hybrid_verifier.network.network import precision_of


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """`graph` holds the nodes behind the outputs that may be meant. Its inputs are `inputs`."""

    graph: Graph
    runtime: Runtime
    opset: int
    inputs: list[Input]
    output: OutputChoice
    unused: tuple[str, ...]
    framework = "onnxruntime"

    @property
    def precision(self) -> type[np.floating]:
        return self.runtime.precision

    def of_role(self, role: InputRole) -> list[Input]:
        return [given for given in self.inputs if given.role == role]

    def extras(self, batch: int) -> Extras:
        return Extras(
            tuple(state.spec(batch) for state in self.of_role(InputRole.STATE)),
            tuple((static.name, static.width(batch)) for static in self.of_role(InputRole.STATIC)),
            bool(self.of_role(InputRole.LENGTHS)),
            self.inputs[0].table,
            precision_of(*self.runtime.reals),
        )

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        return self.call(tape, x, self.traced(tape, batch))

    def run(self, inputs: list[NDArray[Any]], batch: int, output: str, held: Held) -> list[Floats]:
        rest = self.fed(held, batch)
        return self.runtime.run(
            lambda call: [call({self.inputs[0].name: x, **rest}, [output])[0] for x in inputs]
        )

    def notes(self, output: str) -> list[str]:
        unused = listed(self.unused)
        halves = listed(real.name for real in self.runtime.reals if real.itemsize < 4)
        notes = {
            f"The output does not use these weights: {unused}.": unused,
            f"The model computes in {halves}. Proofs cover its weights run in float32.": halves,
        }
        return [note for note, applies in notes.items() if applies]

    def call(self, tape: Tape, x: Tensor, rest: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inputs = [x, *(rest[given.name] for given in self.inputs[1:])]
        outputs = interpret(tape, self.opset, {}, self.graph, inputs)
        return dict(zip(self.graph.outputs, outputs, strict=True))

    def traced(self, tape: Tape, batch: int) -> dict[str, Tensor]:
        """The inputs beside the sequence."""
        values = {**tape.held.static, **tape.state}
        values |= self._lengths(tape.held.length or len(tape.frames), batch)
        return {s.name: s.traced(tape, values.get(s.name), batch) for s in self.inputs[1:]}

    def fed(self, held: Held, batch: int) -> dict[str, NDArray[Any]]:
        """The same, for onnxruntime."""
        values = {**held.static, **held.state, **self._lengths(held.length or 0, batch)}
        return {s.name: s.given(values.get(s.name), batch) for s in self.inputs[1:]}

    def _lengths(self, length: int, batch: int) -> dict[str, Floats]:
        return {
            s.name: np.full(s.width(batch), float(length)) for s in self.of_role(InputRole.LENGTHS)
        }


@dataclass(frozen=True, eq=False)
class Stream:
    """A graph of one `step`, whose input has this `layout`, called for each frame in turn.

    `successors` names the output that is each state's next value. The output that is `meant` is
    read at `every_step`, or at the last.
    """

    step: OnnxSource
    layout: InputLayout
    successors: Mapping[str, str]
    meant: str
    every_step: bool
    framework = OnnxSource.framework
    output = None

    @property
    def precision(self) -> type[np.floating]:
        return self.step.precision

    @property
    def whole_layout(self) -> InputLayout:
        """Of all the frames."""
        step = self.layout
        return InputLayout((None, step.features), 0, step.batch, step.any_batch)

    def extras(self, batch: int) -> Extras:
        return self.step.extras(batch)

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        rest, found = self.step.traced(tape, batch), []
        for frame in self._frames(x.ids):
            outputs = self.step.call(tape, Symbolic(frame), rest)
            found.append(outputs[self.meant])
            for state, name in self.successors.items():
                if outputs[name].shape != rest[state].shape:
                    raise UnsupportedModelError(
                        f"The state {shown(state)!r} comes back in another shape, as "
                        f"{shown(name)!r}: export the model so that it can be passed in again."
                    )
                rest[state] = outputs[name]
        return {self.meant: join(tape, found, 0, True) if self.every_step else found[-1]}

    def run(self, inputs: list[NDArray[Any]], batch: int, output: str, held: Held) -> list[Floats]:
        def streamed(call: Any, x: NDArray[Any]) -> Floats:
            feed, found = self.step.fed(held, batch), []
            for frame in self._frames(x):
                feed[self.step.inputs[0].name] = frame
                y, *states = call(feed, [output, *self.successors.values()])
                feed.update(zip(self.successors, states, strict=True))
                found.append(y)
            return np.stack(found) if self.every_step else found[-1]

        return self.step.runtime.run(lambda call: [streamed(call, x) for x in inputs])

    def notes(self, output: str) -> list[str]:
        fed = listed(f"{name} as {state}" for state, name in self.successors.items())
        read = "every step (--readout last reads only the last)" if self.every_step else "the last"
        note = f"The graph makes one step. It is fed its {fed}, and is read at {read}."
        return [note, *self.step.notes(output)]

    def _frames(self, x: NDArray[Any]) -> list[NDArray[Any]]:
        """The graph's inputs, from `[batch, steps, features]` or from `[batch, steps]` tokens."""
        if x.ndim == 3:
            return [self.layout.arrange(x[:, [step]]) for step in range(x.shape[1])]
        entries = np.broadcast_to(x[..., None], (*x.shape, self.layout.features))
        return [frame[..., 0] for frame in self._frames(entries)]
