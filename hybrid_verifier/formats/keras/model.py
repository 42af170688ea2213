"""Makes a network of a Keras model that is one chain of layers."""

import math
import re
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from hybrid_verifier import limits
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, parsing, shown
from hybrid_verifier.formats.graph.outputs import Choice, named
from hybrid_verifier.formats.keras.saved import SavedLayer, SavedModel, read_saved
from hybrid_verifier.formats.keras.settings import refuse_unknown
from hybrid_verifier.formats.keras.stack import INERT, Stack, target_shape
from hybrid_verifier.formats.states import Slot, State, require_state, started
from hybrid_verifier.network.activations import SIGMOID
from hybrid_verifier.network.layers import Activate, Dense, LayeredNetwork, Recurrent, Reshape
from hybrid_verifier.network.network import Network

_CHAIN = "verify a model that is one chain of layers, or export it to ONNX"
_LOSSES: dict[Literal["classes", "labels", "values"], str] = {
    "classes": "(sparse)?categorical(focal)?(crossentropy|hinge)|kld|kldivergence",
    "labels": "binary(focal)?crossentropy|bce|(squared)?hinge",
    "values": "mean(squared|absolute).*|mse|mae|mape|msle|huber(loss)?|logcosh|poisson|cosine.*",
}
"""Keras's names for its losses, in lower case and without underscores."""


def read_keras(path: Path, output: Choice = None, initial_state: Any = None) -> Network:
    with parsing(path, "a Keras model"):
        model = read_saved(path)
        for layer in model.layers:
            refuse_unknown(layer)
        if not model.sequential:
            _require_chain(model)
        if model.unused:
            raise UnsupportedModelError(
                f"The weights {listed(model.unused)} belong to no layer: save the model again."
            )
        named([model.layers[-1].name], output)
        network, stateful = _network(model)
        if stateful:
            names = listed(network.layers[k].name for k in stateful)
            require_state(initial_state, f"The model keeps its state between calls ({names})")
        slots = [slot for k in stateful for cell in _slots(network.layers[k]) for slot in cell]
        return started(initial_state, slots, partial(_started, network, stateful))


def _network(model: SavedModel) -> tuple[LayeredNetwork, list[int]]:
    """The network, and the positions of its stateful layers."""
    steps, features = _input_shape(model)
    stack = Stack(steps, features)
    for layer in model.layers:
        stack.add(layer)
    if stack.steps != 1 and stack.squashing and not stack.squashed_whole:
        raise model.layers[-1].refusal(
            "gives a class at every step",
            "end the model with return_sequences=False, pooling or Flatten",
        )
    per_step = (stack.steps != 1 or stack.flattened) and not stack.squashing
    _drop_final_sigmoid(stack)
    loss = _name_of_loss(model.loss)
    plain = re.sub("[^a-z]", "", (loss or "").lower())
    network = LayeredNetwork(
        features=features,
        steps=steps,
        squashing=stack.squashing,
        per_step=per_step,
        loss=loss,
        trained_for=next((t for t, names in _LOSSES.items() if re.fullmatch(names, plain)), None),
        layers=tuple(stack.layers),
    )
    return network, stack.stateful


def _name_of_loss(loss: Any) -> str | None:
    """It is saved as a name, an object or a function, alone or as the one output's."""
    match loss:
        case {"class_name": "__tuple__", "items": [only]} | [only]:
            return _name_of_loss(only)
        case (
            {"class_name": "function", "config": str(name)} | {"class_name": str(name)} | str(name)
        ):
            return shown(name)
        case dict() if len(loss) == 1:
            return _name_of_loss([*loss.values()])
    return None


def _slots(layer: Any) -> list[list[Slot]]:
    """Of each direction of a recurrent layer."""
    cells = {layer.name: layer.forward, f"{layer.name}.backward": layer.backward}
    return [
        [
            Slot(f"{name}.{part}", part, 1, n)
            for part, n in zip("hc", cell.state_widths, strict=False)
        ]
        for name, cell in cells.items()
        if cell
    ]


def _started(network: LayeredNetwork, stateful: list[int], state: State) -> Network:
    layers = list(network.layers)
    for k, layer in enumerate(layers):
        if state and k in stateful and isinstance(layer, Recurrent):
            initial = tuple(tuple(state[slot.name][0] for slot in cell) for cell in _slots(layer))
            layers[k] = replace(layer, initial=initial)
    return replace(network, layers=tuple(layers))


def _drop_final_sigmoid(stack: Stack) -> None:
    while stack.layers and isinstance(stack.layers[-1], Reshape):
        stack.layers.pop()
    last = stack.layers[-1]
    if isinstance(last, Dense | Activate) and last.activation == SIGMOID and not stack.squashing:
        stack.layers[-1:] = [replace(last, activation=None)] if isinstance(last, Dense) else []
        stack.squashing = "sigmoid"


def _input_shape(model: SavedModel) -> tuple[int | None, int]:
    """The steps and the features. A flat or image input takes those of its first Reshape."""
    first = model.layers[0].config
    declared = [first.get("batch_shape"), first.get("batch_input_shape")]
    known = filter(None, [*declared, model.config.get("build_input_shape")])
    shape: list[Any] = list(next(known, []))[1:]
    working = next(layer for layer in model.layers if layer.kind not in INERT)
    if not shape:
        shape = [None, len(next(layer for layer in model.layers if layer.weights).weights[0])]
    if len(shape) != 2 and working.kind == "Reshape" and all(isinstance(n, int) for n in shape):
        shape = target_shape(working, math.prod(shape[:4]))
    match shape:
        case [int() | None as steps, int(features)] if features > 0 and (
            steps is None or steps > 0
        ):
            limits.STEPS.check(steps or 0, "The model")
            limits.UNITS.check(features, "The model")
            return steps, features
    problem = f"takes inputs of shape {shown(str(shape))}"
    raise working.refusal(problem, "give the model an Input of shape (steps, features)")


def _require_chain(model: SavedModel) -> None:
    for previous, layer in pairwise(model.layers):
        sources, keywords = _call_of(layer)
        if sources != [previous.name] or layer.kind == "InputLayer":
            raise layer.refusal("does not read just the layer before it", _CHAIN)
        if given := [key for key, value in keywords.items() if value not in (None, False)]:
            raise layer.refusal(f"is called with {listed(given)}", "call it with its input alone")
    outputs = model.config["output_layers"]
    outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
    ends = [outputs] if isinstance(outputs[0], str) else outputs
    if [end[0] for end in ends] != [model.layers[-1].name]:
        raise model.layers[-1].refusal("is not the model's only output", _CHAIN)


def _call_of(layer: SavedLayer) -> tuple[list[str], dict[str, Any]]:
    """The layers that a layer reads, and its keyword arguments. Neither, unless called once."""
    match layer.calls:
        case [{"args": [{"config": {"keras_history": [str(source), *_]}}], "kwargs": keywords}]:
            return [source], keywords
        case [[[str(source), _, _, *keywords]]]:
            return [source], dict(*keywords)
    return [], {}
