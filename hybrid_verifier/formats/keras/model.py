"""Makes a network of one output of a Keras model."""

import re
from pathlib import Path
from typing import Any, Literal

from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, parsing, shown
from hybrid_verifier.formats.graph.outputs import ALL, OutputChoice, named, undecided
from hybrid_verifier.formats.keras.basic import nothing
from hybrid_verifier.formats.keras.cells import is_stateful, specs_of
from hybrid_verifier.formats.keras.inputs import from_tokens, inputs_of, with_states
from hybrid_verifier.formats.keras.kinds import HALVES, known
from hybrid_verifier.formats.keras.network import KerasGraph, KerasNetwork
from hybrid_verifier.formats.keras.saved import read_saved
from hybrid_verifier.formats.keras.stack import stacked
from hybrid_verifier.formats.keras.weights import with_weights
from hybrid_verifier.formats.keras.wiring import RECURRENT, KerasNode, Ref, behind, wired
from hybrid_verifier.formats.states import require_state, starting
from hybrid_verifier.network.held import StateSpec
from hybrid_verifier.network.network import Network, precision_of

_LOSSES: dict[Literal["classes", "labels", "values"], str] = {
    "classes": "(sparse)?categorical(focal)?(crossentropy|hinge)|kld|kldivergence",
    "labels": "binary(focal)?crossentropy|bce|(squared)?hinge",
    "values": ".*(mean(squared?|absolute)|mse|mae|mape|msle|huber|logcosh|quantile|pinball).*"
    "|poisson|cosine.*",
}
"""Keras's names for its losses, and users' for theirs, in lower case and without underscores."""


def read_keras(path: Path, output: OutputChoice = None, initial_state: Any = None) -> Network:
    with parsing(path, "a Keras model"):
        file = read_saved(path)
        model, unused = with_weights(file)
        every, outputs = wired(model)
        name = _chosen(every, outputs, output)
        nodes = behind(dict(enumerate(map(from_tokens, every))), outputs[name].node)
        for node in nodes.values():
            known(node.layer)
        if not file.contents.arrays and any("units" in n.layer.config for n in nodes.values()):
            raise InputError(f"{path} holds no weights: build and train the model, then save it.")
        if unused:
            raise UnsupportedModelError(
                f"The weights {listed(unused)} belong to no layer: save the model again, as a "
                ".keras file."
            )
        nodes = with_states(nodes)
        dtypes = _dtypes(nodes)
        graph = KerasGraph(nodes, inputs_of(nodes), name, outputs[name], precision_of(*dtypes))
        loss = _name_of_loss(file.loss, list(outputs), name)
        plain = re.sub("[^a-z]", "", (loss or "").lower())
        notes = [
            f"The inputs are the tokens that the layer {shown(node.layer.name)} makes of a text."
            for number, node in nodes.items()
            if node.layer is not every[number].layer
        ]
        if halves := listed(sorted(dtypes.intersection(HALVES))):
            notes += [f"The model computes in {halves}. Proofs cover its weights run in float32."]
        fields: dict[str, Any] = {
            "loss": loss,
            "trained_for": next((t for t in _LOSSES if re.fullmatch(_LOSSES[t], plain)), None),
            "states": _states(list(nodes.values()), initial_state),
            "notes": tuple(notes),
        }
        network = stacked(graph, len(outputs) > 1, **fields) or KerasNetwork.of(graph, **fields)
        return starting(initial_state, network)


def _dtypes(nodes: dict[int, KerasNode]) -> set[str]:
    """Of the inputs, which are rounded to theirs, and of the layers that compute."""
    layers = (node.layer for node in nodes.values() if node.layer.config.get("dtype"))
    return {k.dtype for k in layers if k.kind == "InputLayer" or known(k).read is not nothing}


def _chosen(nodes: list[KerasNode], outputs: dict[str, Ref], choice: OutputChoice) -> str:
    """Without a choice, the one output that is not a layer's final state or attention scores."""
    names = named(list(outputs), choice)
    if choice != ALL:
        extra = {
            name
            for name, ref in outputs.items()
            if ref.position
            and (layer := nodes[ref.node].layer).config.get("merge_mode", True)
            and not layer.kind.startswith(("ops.", "tf."))
        }
        names = [name for name in names if name not in extra] or names
    if len(names) > 1:
        raise undecided(outputs)
    return names[0]


def _states(nodes: list[KerasNode], given: Any) -> tuple[StateSpec, ...]:
    """Of the layers that take or keep a state."""
    layers = [
        node.layer
        for node in nodes
        if node.takes_state or (node.layer.kind in RECURRENT and is_stateful(node.layer))
    ]
    specs = tuple(spec for layer in layers for way in specs_of(layer) for spec in way)
    if len(set(specs)) < len(specs):
        raise UnsupportedModelError(
            "A layer that takes or keeps a state is called more than once: give each call a "
            "layer of its own."
        )
    if specs:
        takes = any(node.takes_state for node in nodes)
        how = "takes its state as an input" if takes else "keeps its state between calls"
        require_state(given, f"The model {how} ({listed(spec.name for spec in specs)})")
    return specs


def _name_of_loss(loss: Any, outputs: list[str], output: str) -> str | None:
    """It is saved as a name, an object or a function, for all the outputs or for each."""
    match loss:
        case [*each] if len(each) == len(outputs):
            return _name_of_loss(each[outputs.index(output)], outputs, output)
        case (
            {"class_name": "function", "config": str(name)} | {"class_name": str(name)} | str(name)
        ):
            return shown(name)
        case dict():
            own = loss.get(output) if len(outputs) > 1 else [*loss.values()]
            return _name_of_loss(own, outputs, output)
    return None
