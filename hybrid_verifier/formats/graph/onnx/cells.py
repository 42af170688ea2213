"""ONNX's RNN, LSTM and GRU nodes."""

from functools import partial

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.graph.onnx.arithmetic import PARAMETERS, activation
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
from hybrid_verifier.formats.graph.recurrence import recur
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, constant, picked
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.cells import Cell, GruCell, LstmCell, SimpleCell, Weights

INITIAL_STATES = slice(5, 7)

_TORCH_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrent(call: Call) -> list[Tensor]:
    """Y is `[steps, directions, batch, units]`, and a final state `[directions, batch, units]`."""
    tape, batch_first = call.tape, call.get("layout", 0)
    swap = partial(tape.move, lambda array: array.swapaxes(0, 1) if batch_first else array)
    x, directions = swap(call[0]), _BACKWARDS[call.get("direction", "forward")]
    _refuse_variants(call)
    lengths = x.shape[0] if call[4] is None else constant(call[4], "sequence_lens")
    live = np.broadcast_to(np.arange(x.shape[0])[:, None] < lengths, x.shape[:2])
    sequences, finals, layer = [], [], tape.layer
    for k, (cell, backwards) in enumerate(zip(_cells(call), directions, strict=True)):
        initial = [
            np.zeros((x.shape[1], width)) if given is None else picked(swap(given), 0, k)
            for given, width in zip((call[5], call[6]), cell.state_widths, strict=False)
        ]
        tape.layer = f"{layer} (reverse)" if backwards else layer
        states = recur(tape, cell, x, initial, backwards, live)
        shown = states[0].ids
        sequences.append(np.where(live[..., None], shown, tape.ids(np.zeros(shown.shape[-1]))))
        finals.append([part.ids[0 if backwards else -1] for part in states])
    y = np.stack(sequences, axis=1)
    ends = [swap(Symbolic(np.stack(part))) for part in zip(*finals, strict=True)]
    return [Symbolic(y.transpose(2, 0, 1, 3) if batch_first else y), *ends]


def _refuse_variants(call: Call) -> None:
    if given := [name for name in ("clip", "input_forget") if call.get(name)]:
        raise ValueError(
            f"its attribute {given[0]} is not supported; the cells of torch and Keras are"
        )
    if call[7] is not None and constant(call[7], "peepholes").any():
        raise ValueError("its peepholes are not supported; the cells of torch and Keras are")


def _cells(call: Call) -> list[Cell]:
    """One for each direction."""
    kind, order = call.node.operator, _TORCH_ORDER[call.node.operator]
    w, r = constant(call[1], "weights"), constant(call[2], "weights")
    count, rows, units = r.shape
    b = np.zeros((count, 2 * rows)) if call[3] is None else constant(call[3], "biases")
    fits = w.shape[:2] == (count, rows) and b.shape == (count, 2 * rows) and count <= 2
    if not fits or rows != len(order) * units or call.get("hidden_size", units) != units:
        raise ValueError("the shapes of its weights do not fit each other")

    def reordered(array: Floats) -> Floats:
        call.tape.budget.spend(entries=array.size)
        return np.concatenate(
            [array[gate * units : (gate + 1) * units] for gate in order], dtype=float
        )

    cells: list[Cell] = []
    for k, functions in enumerate(_activations(call, count)):
        weights = Weights(*map(reordered, (w[k], r[k], b[k, :rows], b[k, rows:])))
        if kind == "RNN":
            cells.append(SimpleCell(weights, *functions))
        elif kind == "GRU":
            cells.append(GruCell(weights, bool(call.get("linear_before_reset")), *functions))
        else:
            cells.append(LstmCell(weights, None, *functions))
    return cells


def _activations(call: Call, directions: int) -> list[list[Activation | None]]:
    """Alphas and betas go, in order, to the activations that take them."""
    defaults = _ACTIVATIONS[call.node.operator]
    names, each = call.get("activations") or defaults * directions, len(defaults)
    if len(names) < each * directions:
        raise ValueError("it lists too few activations")
    supplies = [iter(call.get(name, [])) for name in ("activation_alpha", "activation_beta")]
    functions = [
        activation(name, [next(s, None) for s in supplies[: len(PARAMETERS.get(name.lower(), ()))]])
        for name in names
    ]
    return [functions[k * each : (k + 1) * each] for k in range(directions)]


CELL_OPERATORS: dict[str, Operator] = dict.fromkeys(_TORCH_ORDER, _recurrent)
