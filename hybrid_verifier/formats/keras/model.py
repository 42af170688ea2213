"""Makes a network of a Keras model output that one chain of layers computes."""

import math
import re
from pathlib import Path
from typing import Any, Literal

from hybrid_verifier import limits
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed, parsing, shown
from hybrid_verifier.formats.graph.outputs import Choice
from hybrid_verifier.formats.keras.chain import chain, chosen, outputs_of
from hybrid_verifier.formats.keras.saved import SavedLayer, read_saved
from hybrid_verifier.formats.keras.stack import (
    Stack,
    dtype_of,
    is_inert,
    refuse_unknown,
    target_shape,
)
from hybrid_verifier.formats.states import require_state, starting
from hybrid_verifier.network.layers import LayeredNetwork
from hybrid_verifier.network.network import Network, precision_of

_LOSSES: dict[Literal["classes", "labels", "values"], str] = {
    "classes": "(sparse)?categorical(focal)?(crossentropy|hinge)|kld|kldivergence",
    "labels": "binary(focal)?crossentropy|bce|(squared)?hinge",
    "values": ".*(mean(squared?|absolute)|mse|mae|mape|msle|huber|logcosh|quantile|pinball).*"
    "|poisson|cosine.*",
}
"""Keras's names for its losses, and users' for theirs, in lower case and without underscores."""


def read_keras(path: Path, output: Choice = None, initial_state: Any = None) -> Network:
    with parsing(path, "a Keras model"):
        model = read_saved(path)
        outputs = outputs_of(model)
        name = chosen(outputs, output)
        layers = chain(model, outputs[name])
        for layer in layers:
            refuse_unknown(layer)
        if model.unused:
            raise UnsupportedModelError(
                f"The weights {listed(model.unused)} belong to no layer: save the model again, as "
                "a .keras file."
            )
        steps, features = _input_shape(layers, model.config.get("build_input_shape"))
        stack = Stack(steps, features)
        for layer in layers:
            stack.add(layer)
        stack.drop_final_sigmoid()
        if stack.specs:
            takes = any(layer.state_inputs for layer in layers)
            how = "takes its state as an input" if takes else "keeps its state between calls"
            names = listed(spec.name for spec in stack.specs)
            require_state(initial_state, f"The model {how} ({names})")
        loss = _name_of_loss(model.loss, list(outputs), name)
        plain = re.sub("[^a-z]", "", (loss or "").lower())
        network = LayeredNetwork(
            features=features,
            steps=steps,
            squashing=stack.squashing,
            per_step=(stack.steps != 1 or stack.flattened) and stack.squashing in (None, "sigmoid"),
            outputs=((name, (stack.steps, stack.width)),)
            if len(outputs) > 1 and stack.steps
            else (),
            loss=loss,
            trained_for=next((t for t in _LOSSES if re.fullmatch(_LOSSES[t], plain)), None),
            precision=precision_of(*(dtype_of(layer) for layer in layers if not is_inert(layer))),
            states=tuple(stack.specs),
            layers=tuple(stack.layers),
        )
        return starting(initial_state, network)


def _name_of_loss(loss: Any, outputs: list[str], output: str) -> str | None:
    """It is saved as a name, an object or a function, for all the outputs or for each."""
    match loss:
        case {"class_name": "__tuple__", "items": each} | [*each] if len(each) == len(outputs):
            return _name_of_loss(each[outputs.index(output)], outputs, output)
        case (
            {"class_name": "function", "config": str(name)} | {"class_name": str(name)} | str(name)
        ):
            return shown(name)
        case dict():
            own = loss.get(output) if len(outputs) > 1 else [*loss.values()]
            return _name_of_loss(own, outputs, output)
    return None


def _input_shape(layers: list[SavedLayer], built_for: Any) -> tuple[int | None, int]:
    """The steps and the features. A flat or image input takes those of its first Reshape."""
    first = layers[0].config
    shape = list(first.get("batch_shape") or first.get("batch_input_shape") or built_for or [])[1:]
    working = next(layer for layer in layers if not is_inert(layer))
    if not shape:
        shape = [None, len(next(layer for layer in layers if layer.weights).weights[0])]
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
