"""Keras's recurrent layers on the tape. A masked step is skipped, and keeps the state."""

import numpy as np

from hybrid_verifier.arrays import Flags
from hybrid_verifier.formats.graph.recurrence import recur
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, picked
from hybrid_verifier.formats.keras.call import LayerCall, Value
from hybrid_verifier.formats.keras.cells import (
    cell_of,
    directions,
    is_reversed,
    is_stateful,
    specs_of,
)
from hybrid_verifier.formats.keras.merging import merged
from hybrid_verifier.formats.keras.saved import SavedLayer

_MERGES = {"concat": "Concatenate", "sum": "Add", "ave": "Average", "mul": "Multiply"}


def recurrent(call: LayerCall) -> list[Value]:
    """The output, or each direction's if they are not merged, and then the final states."""
    layer, ways, mask = call.layer, directions(call.layer), call.own_mask
    given = call.argument(1, "initial_state")
    # Keras 3 hands a layer no mask by itself once the call has a second tensor.
    blind = layer.version[0] > 2 and (given is not None or call.node.takes_state)
    live = None if blind and "mask" not in call.keywords else mask
    if call.x.ndim != 3 or (live is not None and live.shape != call.x.shape[:2]):
        raise ValueError("it is given no sequence of vectors, or a mask that does not fit one")
    starts = _starts(call, given)
    runs = [_run(call, way, start, live) for way, start in zip(ways, starts, strict=True)]
    outputs, sequences = [run[0] for run in runs], ways[0].config["return_sequences"]
    if len(runs) == 2:
        outputs[1] = picked(outputs[1], 1, slice(None, None, -1)) if sequences else outputs[1]
        if mode := layer.config["merge_mode"]:
            outputs = [merged(call, _MERGES[mode], outputs)]
    passed = call.passed_on(call.handed_on(mask)) if sequences else None
    return [*(Value(y, passed) for y in outputs), *(Value(s) for run in runs for s in run[1:])]


def _starts(call: LayerCall, given: object) -> list[list[Tensor]]:
    """Each direction's initial state."""
    specs, batch = specs_of(call.layer), call.x.shape[0]
    if given is not None:
        parts = [call.tensor(part) for part in (given if isinstance(given, list) else [given])]
        return [parts] if len(specs) == 1 else [parts[: len(parts) // 2], parts[len(parts) // 2 :]]
    state = call.tape.state if call.node.takes_state or is_stateful(call.layer) else {}
    return [[state.get(s.name, np.zeros((batch, s.units))) for s in way] for way in specs]


def _run(call: LayerCall, way: SavedLayer, start: list[Tensor], live: Flags | None) -> list[Tensor]:
    """One direction's output, in the order in which it is made, and its final states."""
    order = slice(None, None, -1 if is_reversed(way) else 1)
    x = call.move(lambda y: y.swapaxes(0, 1)[order])
    live = None if live is None else live.T[order]
    states = recur(call.tape, cell_of(way, x.shape[-1]), x, start, live=live)
    output: Tensor = states[0]
    sequences, zeroed = way.config["return_sequences"], way.config.get("zero_output_for_mask")
    # The separate Keras 2 had no such zeros, and repeated the initial state too.
    if live is not None and (way.version >= (2, 4) or way.version[1:] in ((2, 1), (3, 1))):
        zeroed = sequences if call.layer.kind == "Bidirectional" else zeroed
        output = _masked(call, way, output, start[0], live[..., None], bool(zeroed))
    output = call.move(lambda y: y.swapaxes(0, 1) if sequences else y[-1], output)
    return [output, *(picked(state, 0, -1) for state in states)]


def _masked(
    call: LayerCall, way: SavedLayer, hiddens: Tensor, start: Tensor, live: Flags, zeroed: bool
) -> Tensor:
    """The outputs. The file does not say which backend runs it, and they differ in two cases."""
    if not zeroed:
        begun = live.cumsum(0) > 0
        if way.version[0] == 2 or not (isinstance(start, Symbolic) or start.any()):
            return call.where(begun, hiddens)
        problem = "starts with a masked step, where JAX gives its state and other backends zero"
        return call.settled(begun, hiddens, problem, "pad at the other end")
    output = call.where(live, hiddens)
    if way.config.get("unroll") and is_reversed(way) and way.config["return_sequences"]:
        problem = "is unrolled backwards, where TensorFlow zeroes the wrong steps' outputs"
        return call.settled(live == live[::-1], output, problem, "build it with unroll=False")
    return output
