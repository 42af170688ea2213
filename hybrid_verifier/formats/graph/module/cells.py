"""Torch's recurrent layers, and the cells that take one step at a time."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hybrid_verifier.formats.graph.module.operations import Arguments, Operation
from hybrid_verifier.formats.graph.recurrence import recur
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor, constant
from hybrid_verifier.network.activations import RELU, TANH
from hybrid_verifier.network.cells import Cell, Weights, torch_cell

_KINDS = ("rnn_tanh", "rnn_relu", "lstm", "gru")


def _layers(kind: str, tape: Tape, a: Arguments) -> list[Tensor]:
    """The top layer's states, and then each part of every layer's final state."""
    live = None
    if hasattr(a, "batch_sizes"):
        # A packed sequence lists, step by step, the rows that have not ended.
        live = np.arange(a.batch_sizes[0]) < a.batch_sizes[:, None]
        x = tape.move(lambda data: data[live.cumsum().reshape(live.shape) - 1], a.data)
        back = partial(tape.move, lambda array: array[live])
    else:
        back = partial(tape.move, lambda array: array.swapaxes(0, 1) if a.batch_first else array)
        x = back(a.x)
    starts, directions = a.hx if kind == "lstm" else [a.hx], [False, True][: 1 + a.bidirectional]
    each = len(a.params) // (a.num_layers * len(directions))
    name, finals = tape.layer, []
    for layer in range(a.num_layers):
        sequences = []
        for k, backwards in enumerate(directions, layer * len(directions)):
            w, u, *rest = a.params[k * each : (k + 1) * each]
            biases, projection = (rest[:2], rest[2:]) if a.has_biases else ([None, None], rest)
            initial = [tape.move(partial(np.take, indices=k, axis=0), part) for part in starts]
            tape.layer = f"{name} layer {layer}".strip() if a.num_layers > 1 else name
            cell = _cell(kind, [w, u, *biases, *projection])
            states = recur(tape, cell, x, initial, backwards, live)
            sequences.append(states[0].ids)
            finals.append([part.ids[0 if backwards else -1] for part in states])
        x = Symbolic(np.concatenate(sequences, axis=-1))
    return [back(x), *(Symbolic(np.stack(part)) for part in zip(*finals, strict=True))]


def _step(kind: str, tape: Tape, a: Arguments) -> list[Tensor]:
    cell = _cell(kind, [a.w_ih, a.w_hh, a.b_ih, a.b_hh])
    frames = tape.move(lambda x: x[None], a.x)
    states = recur(tape, cell, frames, a.hx if kind == "lstm" else [a.hx])
    return [Symbolic(part.ids[0]) for part in states]


def _cell(kind: str, given: Sequence[Tensor | None]) -> Cell:
    """From two weights, two biases that may be missing, and an LSTM's projection if it has one."""
    rows = next(tensor.shape[0] for tensor in given if tensor is not None)
    arrays = [np.zeros(rows) if t is None else constant(t, "weights") for t in given]
    projection = arrays[4] if len(arrays) > 4 else None
    return torch_cell(Weights(*arrays[:4]), projection, RELU if kind == "rnn_relu" else TANH)


CELL_OPERATIONS: dict[str, Operation] = {
    **{kind: partial(_layers, kind) for kind in _KINDS},
    **{f"{kind}_cell": partial(_step, kind) for kind in _KINDS},
}
