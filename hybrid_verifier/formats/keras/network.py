"""A Keras model of any shape, run layer by layer on the tape."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.fitting import TRIAL_STEPS
from hybrid_verifier.formats.graph.outputs import Output, choose
from hybrid_verifier.formats.graph.sliding import ShortError
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, picked
from hybrid_verifier.formats.graph.tokens import tokens_of
from hybrid_verifier.formats.keras.basic import table_of
from hybrid_verifier.formats.keras.call import UNSETTLED, Findings, LayerCall, Value
from hybrid_verifier.formats.keras.inputs import KerasInputs
from hybrid_verifier.formats.keras.kinds import known
from hybrid_verifier.formats.keras.wiring import KerasNode, Ref, behind, mapped
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.held import Embedding, Held
from hybrid_verifier.network.network import Network, Precision, State
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal

_TRIALS = tuple(TRIAL_STEPS * 4**k for k in range(5))
"""The lengths at which a model of any length is tried, until its windows fit."""


@dataclass(frozen=True, eq=False)
class KerasGraph:
    """The nodes behind the output `end`, which is called `name`."""

    nodes: dict[int, KerasNode]
    inputs: KerasInputs
    name: str
    end: Ref
    precision: Precision

    def trace(self, tape: Tape, table: Floats | None) -> tuple[Signal, Output, Findings]:
        """With a batch of one. `table` is the embedding's."""
        x = Symbolic(tape.frames) if table is None else tokens_of(tape, tape.frames, table)
        shape = [size or -1 for size in self.inputs.shape]
        done = {self.inputs.sequence: [Value(Symbolic(x.ids.reshape(1, *shape)))]}
        for number, (name, sizes) in self.inputs.statics.items():
            done[number] = [Value(_static(tape.held, name, sizes))]
        findings = Findings()
        with np.errstate(all="ignore"):
            for number, node in self.nodes.items():
                if number not in done:
                    done[number] = _returned(tape, findings, node, done, self.precision)
            for node, value in findings.remasked:
                self._refuse_rivals(node, value, done)
            result = done[self.end.node][self.end.position].tensor
            result = picked(result, 0, 0) if result.ndim > 1 == result.shape[0] else result
            output = choose(tape, {self.name: result}, 1, None)
        try:
            logits = tape.read(output.logits)
        except ValueError as error:
            raise self.nodes[self.end.node].layer.refusal(*_blamed(error)) from error
        tape.build.place = Place(tape.layer)
        # Finishing a program leaves out the nodes that its outputs do not depend on.
        for made in tape.build.finish(logits).nodes if findings.unsettled else ():
            if made.place.gate == UNSETTLED:
                raise findings.unsettled[made.place.layer]
        return logits, output, findings

    def _refuse_rivals(self, taker: KerasNode, value: Value, done: dict[int, list[Value]]) -> None:
        """Whether a layer beside the `taker` sees the value's mask depends on which runs first."""
        (own,) = (number for number, node in self.nodes.items() if node is taker)
        for number, node in self.nodes.items():
            reads = any(done[ref.node][ref.position] is value for ref in node.reads)
            first, last = sorted((own, number))
            if reads and "mask" not in node.keywords and first not in behind(self.nodes, last):
                problem = f"changes the mask of a tensor that {shown(node.layer.name)} reads too"
                raise taker.layer.refusal(
                    problem, "give it a layer of its own before it, such as LayerNormalization"
                )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KerasNetwork(Network):
    graph: KerasGraph
    lines: tuple[str, ...]

    @classmethod
    def of(cls, graph: KerasGraph, notes: tuple[str, ...], **fields: Any) -> "KerasNetwork":
        """Traces the graph once, to find how it ends and what it masks."""
        inputs, statics = graph.inputs, dict(graph.inputs.statics.values())
        table = table_of(inputs.embedding) if inputs.embedding else None
        # Zeros might be padding.
        held = Held(static={name: np.ones(_tried(shape)) for name, shape in statics.items()})

        def traced(steps: int) -> tuple[Tape, Signal, Output, Findings]:
            tape = Tape(Builder(steps, inputs.features), held=held)
            return tape, *graph.trace(tape, table)

        found = None
        for steps in () if inputs.steps else _TRIALS[:-1]:
            with suppress(ShortError):
                found = found or traced(steps)
        tape, logits, output, findings = found or traced(inputs.steps or _TRIALS[-1])
        padding = None if tape.padding is None else int(tape.padding)
        if still := [name for name, shape in statics.items() if len(shape) > 1]:
            notes += (f"Only the first sequence moves. These are held still: {listed(still)}.",)
        network = cls(
            features=inputs.features,
            steps=inputs.steps,
            squashing=output.squashing,
            softmax_width=output.softmax_width,
            per_step=output.per_step,
            outputs=((graph.name, output.shape),),
            embedding=None if table is None else Embedding(table, padding),
            mask_value=findings.mask_value,
            statics=tuple((name, math.prod(shape)) for name, shape in statics.items()),
            notes=(*notes, *findings.notes),
            precision=graph.precision,
            graph=graph,
            lines=tuple(tape.lines),
            **fields,
        )
        if not statics:
            network._programs[len(tape.frames)] = tape.build.finish(logits)
        return network

    def describe(self) -> list[str]:
        return list(self.lines)

    def apply(self, build: Builder, frames: Sequence[Signal], state: State | None) -> Signal:
        table = self.embedding.table if self.embedding else None
        logits, output, _ = self.graph.trace(Tape(build, frames, self.held, state), table)
        widths = {ending.softmax_width or len(output.logits) for ending in (output, self)}
        if output.squashing != self.squashing or len(widths) > 1:
            raise UnsupportedModelError(
                "The model ends differently on this input: save it with a fixed length."
            )
        return logits


def _tried(sizes: tuple[int, ...]) -> list[int]:
    return [size or TRIAL_STEPS for size in sizes]


def _static(held: Held, name: str, sizes: tuple[int, ...]) -> Floats:
    """As a batch of one."""
    values = held.static.get(name, np.zeros(_tried(sizes)))
    if values.size % (width := math.prod(sizes[1:])):
        raise InputError(f"The model takes {name!r} as steps of {width} numbers: give whole steps.")
    return values.reshape(1, -1, *sizes[1:])


def _returned(
    tape: Tape,
    findings: Findings,
    node: KerasNode,
    done: dict[int, list[Value]],
    precision: Precision,
) -> list[Value]:
    layer, kind = node.layer, known(node.layer)
    args, keywords = mapped([node.args, node.keywords], Ref, lambda r: done[r.node][r.position])
    if layer.kind.startswith("ops."):  # whose settings are arguments
        keywords = {k: v for k, v in layer.config.items() if v is not None} | keywords
    call, tape.layer = LayerCall(tape, findings, node, args, keywords, precision), shown(layer.name)
    tape.budget.spend(operations=1)
    try:
        result = kind.read(call)
        if not isinstance(result, Value | list):
            masks = kind.masks_since and layer.version[0] >= kind.masks_since
            result = Value(result, call.handed_on(call.own_mask) if masks else None)
    except VerifierError:
        raise
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        raise layer.refusal(*_blamed(error)) from error
    if left := [k for k, v in keywords.items() if k not in ("mask", "name") and v is not False]:
        raise layer.refusal(f"is called with {listed(left)}", "call it without that")
    if any(given is not None for given in args[1:]):
        raise layer.refusal("is called with further arguments", "give them by their names")
    values = result if isinstance(result, list) else [result]
    tape.budget.spend(entries=sum(value.tensor.size for value in values))
    return values


def _blamed(error: Exception) -> tuple[str, str]:
    return f"cannot be read ({shown(str(error), 200)})", "change the model there"
