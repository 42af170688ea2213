"""The cells of Keras's recurrent layers."""

from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.activations import activation_in
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.network.cells import Cell, GruCell, LstmCell, SimpleCell, Weights
from hybrid_verifier.network.held import StateSpec

_GATE_ORDER = {"SimpleRNN": [0], "LSTM": [0, 1, 2, 3], "GRU": [1, 0, 2]}
"""Where each of torch's gates is among Keras's, which puts a GRU's update before its reset."""
_CUDNN = {
    "cudnn": True,
    "activation": "tanh",
    "recurrent_activation": "sigmoid",
    "use_bias": True,
    "reset_after": True,
}


def directions(layer: SavedLayer) -> list[SavedLayer]:
    """The layer itself, or the two within a `Bidirectional`, each with its weights."""
    if layer.kind != "Bidirectional":
        return [layer]
    forward = layer.inner("layer")
    backward = replace(forward, config=forward.config | {"go_backwards": not is_reversed(forward)})
    if layer.config.get("backward_layer"):
        backward = layer.inner("backward_layer")
    alike = forward.config["return_sequences"] == backward.config["return_sequences"]
    if not alike or is_reversed(forward) == is_reversed(backward):
        raise layer.refusal("has directions that do not match", "save the model again")
    count = 3 if _cell_layer(forward).config["use_bias"] else 2
    return [
        replace(forward, weights=layer.weights[:count]),
        replace(backward, weights=layer.weights[count:]),
    ]


def specs_of(layer: SavedLayer) -> list[list[StateSpec]]:
    """Where each direction holds its state."""
    name = shown(layer.name)
    return [
        [
            StateSpec(f"{way}.{part}", part, 1, int(cell.config["units"]))
            for part in ("hc" if cell.kind == "LSTM" else "h")
        ]
        for way, cell in zip(
            (name, f"{name}.backward"), map(_cell_layer, directions(layer)), strict=False
        )
    ]


def is_stateful(layer: SavedLayer) -> bool:
    return bool(directions(layer)[0].config.get("stateful"))


def is_reversed(layer: SavedLayer) -> bool:
    return bool(layer.config.get("go_backwards"))


def _cell_layer(layer: SavedLayer) -> SavedLayer:
    """Whichever holds the cell's settings: the layer, or the cell in a general `RNN`."""
    if layer.kind == "RNN":
        cell = layer.inner("cell")
        layer = replace(cell, kind=cell.kind.removesuffix("Cell"))
    if layer.kind.startswith("CuDNN"):
        return replace(layer, kind=layer.kind.removeprefix("CuDNN"), config=layer.config | _CUDNN)
    if layer.kind not in _GATE_ORDER:
        fix = "use layers of SimpleRNN, LSTM or GRU, one after another"
        raise layer.refusal("is not a cell that can be verified", fix)
    return layer


def cell_of(layer: SavedLayer, width: int) -> Cell:
    """Of one direction, for frames of `width` values."""
    layer = _cell_layer(layer)
    reset_after = layer.kind == "GRU" and bool(layer.config.get("reset_after"))
    weights, activation = _weights(layer, width, reset_after), activation_in(layer)
    if layer.kind == "SimpleRNN":
        return SimpleCell(weights, activation)
    gate = activation_in(layer, "recurrent_activation")
    if layer.kind == "LSTM":
        return LstmCell(weights, None, gate, activation, activation)
    return GruCell(weights, reset_after, gate, activation)


def _weights(layer: SavedLayer, width: int, two_biases: bool) -> Weights:
    order, units = _GATE_ORDER[layer.kind], int(layer.config["units"])
    rows = len(order) * units
    cudnn = layer.config.get("cudnn")
    shape = (2 * rows,) if cudnn else (2, rows) if two_biases else (rows,)
    kernel, recurrent, bias = layer.with_bias((width, rows), (units, rows), bias=shape)
    biases = np.append(bias, np.zeros(2 * rows - bias.size)).reshape(2, rows)
    if cudnn:  # which fills each gate's block with the entries of its transpose, row by row
        kernel, recurrent = (
            np.hstack([gate.reshape(units, -1).T for gate in np.hsplit(matrix, len(order))])
            for matrix in (kernel, recurrent)
        )

    def arranged(array: Floats) -> Floats:
        gates = np.split(array.T, len(order))
        return np.ascontiguousarray(np.concatenate([gates[k] for k in order]))

    return Weights(*map(arranged, (kernel, recurrent, biases[0], biases[1])))
