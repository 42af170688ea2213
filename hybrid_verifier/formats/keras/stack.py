"""A chain of recurrent and dense layers as a plain stack, which is read without being unrolled."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.keras import basic
from hybrid_verifier.formats.keras.activations import SOFTMAXES, activation_in, name_in
from hybrid_verifier.formats.keras.cells import (
    cell_of,
    directions,
    is_reversed,
    is_stateful,
    specs_of,
)
from hybrid_verifier.formats.keras.kinds import known
from hybrid_verifier.formats.keras.network import KerasGraph
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.formats.keras.wiring import FOLD, RECURRENT, UNFOLD, KerasNode
from hybrid_verifier.network.activations import SIGMOID, Activation
from hybrid_verifier.network.layers import (
    Activate,
    Average,
    Dense,
    Layer,
    LayeredNetwork,
    Maximum,
    Merge,
    Recurrent,
    Reshape,
    Reverse,
)
from hybrid_verifier.network.network import Squashing
from hybrid_verifier.options import Readout


class _NoStack(Exception):
    """The model is something else, and is left to the tape."""


def _require(holds: object) -> None:
    if not holds:
        raise _NoStack


def stacked(graph: KerasGraph, several: bool, **fields: Any) -> LayeredNetwork | None:
    """`several` says that the model has other outputs too."""
    inputs, nodes = graph.inputs, list(graph.nodes.items())
    stack = _Stack(inputs.steps, inputs.features, framed=len(inputs.shape) == 2)
    reads = [*(node.reads[: 1 if node.layer.kind == UNFOLD else None] for _, node in nodes[1:])]
    reads.append([graph.end])
    try:
        for (number, node), refs in zip(nodes, reads, strict=True):
            _require([ref.node for ref in refs] == [number] and not node.keywords)
            stack.add(node, refs[0].position)
        _require(stack.framed and stack.layers)
    except _NoStack:
        return None
    stack.drop_final_sigmoid()
    return LayeredNetwork(
        features=inputs.features,
        steps=inputs.steps,
        squashing=stack.squashing,
        per_step=(stack.steps != 1 or stack.flattened) and stack.squashing in (None, "sigmoid"),
        outputs=((graph.name, (stack.steps, stack.width)),) if several and stack.steps else (),
        precision=graph.precision,
        layers=tuple(stack.layers),
        **fields,
    )


@dataclass
class _Stack:
    """The layers so far. They give `steps` vectors of `width`, on a time axis if `timed`.

    `framed` says that the tensor is so shaped, as a flat input is not. `flattened` says that one
    vector holds several steps' outputs, and `folded` that the layers are in `TimeDistributed`.
    """

    steps: int | None
    width: int
    framed: bool
    timed: bool = True
    flattened: bool = False
    folded: bool = False
    squashing: Squashing | None = None
    layers: list[Layer] = field(default_factory=list)

    def add(self, node: KerasNode, position: int) -> None:
        """`position` is that of the output which is read."""
        layer, name, read = node.layer, shown(node.layer.name), known(node.layer).read
        _require(position <= (layer.kind in RECURRENT[:-1]))
        _require(len(node.args) <= 1 + (layer.kind == UNFOLD))
        if read is basic.nothing or layer.kind == "Identity":
            return
        _require(layer.config.get("data_format") != "channels_first")
        _require(layer.config.get("axis", -1) in (-1, [-1], 1 + self.timed, [1 + self.timed]))
        if layer.kind in ("Reshape", "Flatten"):
            self._reshape(layer)
            return
        _require(self.framed and (not self.squashing or layer.kind == UNFOLD))
        if layer.kind in (FOLD, UNFOLD):
            _require(self.timed or layer.kind == UNFOLD)
            self.timed, self.folded = layer.kind == UNFOLD, layer.kind == FOLD
        elif layer.kind in RECURRENT:
            self._recurrent(node, final=bool(position))
        elif read is basic.dense:
            kernel, bias = basic.dense_weights(layer, self.width)
            self.width, self.flattened = len(bias), False
            weight = np.ascontiguousarray(kernel.T)
            self.layers.append(Dense(name, weight, bias + 0.0, self._activation(layer)))
        elif read is basic.activation or layer.kind == "Softmax":
            if activation := self._activation(layer):
                self.layers.append(Activate(name, activation))
        elif read is basic.batch_norm:
            self.layers.append(basic.batch_weights(layer, self.width))
        else:
            _require(self.timed and layer.kind in ("GlobalMaxPooling1D", "GlobalAveragePooling1D"))
            self.layers.append((Maximum if "Max" in layer.kind else Average)(name))
            self.steps, self.timed = 1, bool(layer.config.get("keepdims"))

    def drop_final_sigmoid(self) -> None:
        while len(self.layers) > 1 and isinstance(self.layers[-1], Reshape):
            self.layers.pop()
        last = self.layers[-1]
        if isinstance(last, Dense | Activate) and last.activation == SIGMOID and not self.squashing:
            self.layers[-1:] = [replace(last, activation=None)] if isinstance(last, Dense) else []
            self.squashing = "sigmoid"

    def _activation(self, layer: SavedLayer) -> Activation | None:
        """The layer's, unless it is a softmax, which ends the stack instead."""
        _require((name := name_in(layer)) not in ("selu", "exponential"))
        if name not in SOFTMAXES:
            return activation_in(layer)
        _require(self.steps == 1 and self.width > 1)
        self.squashing = SOFTMAXES[name]
        return None

    def _recurrent(self, node: KerasNode, final: bool) -> None:
        """The first of the `final` states is the last hidden one."""
        layer, ways = node.layer, directions(node.layer)
        merge = layer.config.get("merge_mode", Merge.JOIN)
        _require(self.timed and merge in list(Merge))
        forward, *backward = (cell_of(way, self.width) for way in ways)
        _require(merge == Merge.JOIN or forward.state_widths[0] == backward[0].state_widths[0])
        held = specs_of(layer) if node.takes_state or is_stateful(layer) else []
        recurrent = Recurrent(
            shown(layer.name),
            forward,
            backward[0] if backward else None,
            None if ways[0].config["return_sequences"] and not final else Readout.FINAL,
            Merge(merge),
            starts=tuple(tuple((spec.name, 0) for spec in way) for way in held),
        )
        # Keras leaves such a layer's outputs in the order in which it made them.
        if is_reversed(ways[0]):
            self.layers.append(Reverse(f"before {recurrent.name}"))
        self.layers.append(recurrent)
        self.width, self.flattened = recurrent.width, False
        if recurrent.readout:
            self.steps, self.timed = 1, False

    def _reshape(self, layer: SavedLayer) -> None:
        *rows, width = [-1] if layer.kind == "Flatten" else map(int, layer.config["target_shape"])
        size, steps = (self.steps or 0) * self.width, rows[0] if rows else 1
        _require(size and not self.folded and len(rows) < 2 and steps and width)
        steps, width = size // width if steps < 0 else steps, size // steps if width < 0 else width
        _require(steps * width == size and width > 0 and (self.framed or rows))
        self.flattened = self.flattened or self.steps != 1
        self.steps, self.width, self.timed, self.framed = steps, width, bool(rows), True
        self.layers.append(Reshape(shown(layer.name), width))
