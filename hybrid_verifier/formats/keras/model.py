"""Makes a network of a Keras model that is one chain of layers."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hybrid_verifier import limits
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, parsing, shown
from hybrid_verifier.formats.keras.saved import SavedLayer, SavedModel, read_saved
from hybrid_verifier.formats.keras.stack import INERT, READERS, Stack, target_shape
from hybrid_verifier.network.activations import SIGMOID
from hybrid_verifier.network.layers import Activate, Dense, LayeredNetwork, Reshape

_CHAIN = "verify a model that is one chain of layers, or export it to ONNX"


def read_keras(path: Path) -> LayeredNetwork:
    with parsing(path, "a Keras model"):
        model = read_saved(path)
        for layer in model.layers:
            if layer.kind not in READERS:
                raise layer.refusal("cannot be verified")
        if not model.sequential:
            _require_chain(model)
        if model.unused:
            raise UnsupportedModelError(
                f"The weights {listed(model.unused)} belong to no layer: save the model again."
            )
        return _network(model)


def _network(model: SavedModel) -> LayeredNetwork:
    steps, features = _input_shape(model)
    stack = Stack(steps, features)
    for layer in model.layers:
        stack.add(layer)
    if stack.steps != 1:
        if stack.squashing and not stack.squashed_whole:
            raise model.layers[-1].refusal(
                "gives a class at every step",
                "end the model with return_sequences=False, pooling or Flatten",
            )
        stack.notes.append("The output is a sequence, and is read as one flat vector.")
    _drop_final_sigmoid(stack)
    return LayeredNetwork(
        features=features,
        steps=steps,
        squashing=stack.squashing,
        notes=tuple(stack.notes),
        layers=tuple(stack.layers),
    )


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
