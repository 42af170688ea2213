"""Keras's recurrent layers."""

from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras.activations import activation_in
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.network.cells import Cell, GruCell, LstmCell, SimpleCell, Weights
from hybrid_verifier.network.held import StateSpec
from hybrid_verifier.network.layers import Merge, Recurrent
from hybrid_verifier.options import Readout

_GATE_ORDER = {"SimpleRNN": [0], "LSTM": [0, 1, 2, 3], "GRU": [1, 0, 2]}
"""Where each of torch's gates is among Keras's, which puts a GRU's update before its reset."""


def read_recurrent(layer: SavedLayer, width: int) -> tuple[Recurrent, SavedLayer]:
    """The layer, for frames of `width` values, and the saved layer of its forward direction."""
    if layer.kind != "Bidirectional":
        return Recurrent(shown(layer.name), _cell(layer, width), readout=_readout(layer)), layer
    forward = layer.inner("layer")
    backward = replace(forward, config=forward.config | {"go_backwards": not _reversed(forward)})
    if layer.config.get("backward_layer"):
        backward = layer.inner("backward_layer")
    merge = layer.config["merge_mode"]
    if merge not in list(Merge):
        raise layer.refusal("returns its directions apart", "give it a merge_mode")
    if _readout(forward) != _readout(backward) or _reversed(forward) == _reversed(backward):
        raise layer.refusal("has directions that do not match", "save the model again")
    count = 3 if _cell_layer(forward).config["use_bias"] else 2
    cells = (
        _cell(replace(forward, weights=layer.weights[:count]), width),
        _cell(replace(backward, weights=layer.weights[count:]), width),
    )
    if merge != Merge.JOIN and cells[0].state_widths[0] != cells[1].state_widths[0]:
        raise layer.refusal("merges directions of different widths", "save the model again")
    return Recurrent(shown(layer.name), *cells, _readout(forward), Merge(merge)), forward


def specs_of(layer: Recurrent) -> list[list[StateSpec]]:
    """Where each direction holds its state."""
    cells = {layer.name: layer.forward, f"{layer.name}.backward": layer.backward}
    parts = {name: zip("hc", c.state_widths, strict=False) for name, c in cells.items() if c}
    return [[StateSpec(f"{name}.{part}", part, 1, n) for part, n in parts[name]] for name in parts]


def _reversed(layer: SavedLayer) -> bool:
    return bool(layer.config.get("go_backwards"))


def _readout(layer: SavedLayer) -> Readout | None:
    return None if layer.config["return_sequences"] else Readout.FINAL


def _cell_layer(layer: SavedLayer) -> SavedLayer:
    """Whichever holds the cell's settings: the layer, or the cell in a general `RNN`."""
    if layer.kind == "RNN":
        cell = layer.inner("cell")
        layer = replace(cell, kind=cell.kind.removesuffix("Cell"))
    if layer.kind not in _GATE_ORDER:
        raise layer.refusal("is not a cell that can be verified", "use SimpleRNN, LSTM or GRU")
    return layer


def _cell(layer: SavedLayer, width: int) -> Cell:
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
    bias_shapes = [(2, rows) if two_biases else (rows,)] if layer.config["use_bias"] else []
    kernel, recurrent, *stored = layer.take((width, rows), (units, rows), *bias_shapes)
    biases = np.zeros((2, rows))
    for bias in stored:
        biases[: 2 if two_biases else 1] = bias

    def arranged(array: Floats) -> Floats:
        gates = np.split(array.T, len(order))
        return np.ascontiguousarray(np.concatenate([gates[k] for k in order]))

    return Weights(*map(arranged, (kernel, recurrent, biases[0], biases[1])))
