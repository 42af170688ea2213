"""Follows a Keras model back from one of its outputs, to the chain of layers that computes it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.graph.outputs import ALL, Choice, named, undecided
from hybrid_verifier.formats.keras.saved import SavedLayer, SavedModel

_FIX = "verify a model that is one chain of layers, or export it to ONNX"


class LayerOutput(NamedTuple):
    """What a layer returns at a position. After the first come a recurrent layer's final states."""

    layer: str
    position: int = 0


def outputs_of(model: SavedModel) -> dict[str, LayerOutput]:
    """By their keys, if the model returns a dictionary, and else by their layers' names."""
    ends = model.config.get("output_layers") or [model.layers[-1].name, 0, 0]
    if isinstance(ends, dict):  # which Keras orders by its keys
        return {key: tensor for key in sorted(ends) for tensor in _tensors(ends[key])}
    return {f"{t.layer}[{t.position}]" if t.position else t.layer: t for t in _tensors(ends)}


def chosen(outputs: dict[str, LayerOutput], choice: Choice) -> str:
    """Without a choice, the one output that is not a layer's final state."""
    names = named(list(outputs), choice)
    if choice != ALL:
        names = [name for name in names if not outputs[name].position] or names
    if len(names) > 1:
        raise undecided(outputs)
    return names[0]


def chain(model: SavedModel, end: LayerOutput) -> list[SavedLayer]:
    """From the input on. Whatever else a layer reads must be an input that no other reads."""
    if "output_layers" not in model.config:
        return model.layers
    unread, found = {layer.name: layer for layer in model.layers}, []
    while (layer := unread.pop(end.layer)).kind != "InputLayer":
        if len(layer.calls) != 1:
            raise layer.refusal("is called more than once", _FIX)
        if given := _keywords(*layer.calls):
            raise layer.refusal(f"is called with {listed(given)}", "call it with its input alone")
        if end.position > (layer.kind != "Bidirectional"):
            raise layer.refusal("is read at its memory, or at one direction", "export it to ONNX")
        if end.position:  # which is the last of the hidden states
            layer = replace(layer, config=layer.config | {"return_sequences": False})
        end, *states = _tensors(layer.calls)
        kinds = {unread.pop(state.layer, layer).kind for state in states}
        if kinds - {"InputLayer"} or end.layer not in unread:
            raise layer.refusal("does not read just the layer before it", _FIX)
        found.append(replace(layer, state_inputs=len(states)))
    return [layer, *reversed(found)]


def _tensors(saved: Any) -> Iterator[LayerOutput]:
    """In order, however Keras 2 or 3 nests them."""
    match saved:
        case [str(layer), int(), int(position), *keywords]:
            yield LayerOutput(layer, position)
            yield from _tensors(keywords)
        case dict() | list():
            for part in saved.values() if isinstance(saved, dict) else saved:
                yield from _tensors(part)


def _keywords(call: Any) -> list[str]:
    """Those that change what a layer computes. Keras 2 saves them with each of its inputs."""
    if isinstance(call, dict):
        given = {f"argument {k}": arg for k, arg in enumerate(call["args"], 1)} | call["kwargs"]
    else:
        given = dict(*call[0][3:])
    fixed = {
        key: value for key, value in given.items() if key == "mask" or not any(_tensors(value))
    }
    return [key for key, value in fixed.items() if value not in (None, False)]
