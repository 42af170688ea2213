"""A Keras model as one list of calls, with its nested models and `TimeDistributed` written out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.keras.saved import MODELS, SavedLayer

RECURRENT = ("SimpleRNN", "LSTM", "GRU", "RNN", "CuDNNLSTM", "CuDNNGRU", "Bidirectional")
FOLD, UNFOLD = "TimeDistributed", "end of TimeDistributed"
"""The kinds of the calls that merge the steps into the batch, and that part them again."""
REMASK = "nested model"
"""The kind of the call that hands a nested model's input its mask."""
UNMASKED = "ops.Unmasked"
"""`any(x != value)`, as Keras 3 records the mask of a `Masking` layer."""

_OUTPUTS = "output_layers"
_FIRST_ARGUMENTS = ("inputs", "sequences", "query", "x", "x1")


@dataclass(frozen=True)
class Ref:
    """What a node returns at a position. After the first come a recurrent layer's final states."""

    node: int
    position: int = 0


@dataclass(frozen=True)
class _Link:
    """The same in the file: by a layer's name, and the number of its call."""

    layer: str
    call: int
    position: int


@dataclass(frozen=True, eq=False)
class KerasNode:
    """One call of a layer. `takes_state` says that the model's inputs are its initial state."""

    layer: SavedLayer
    args: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    takes_state: bool = False

    @property
    def reads(self) -> list[Ref]:
        return list(found_in([self.args, list(self.keywords.values())], Ref))


def found_in(nested: Any, kind: type[Any]) -> Iterator[Any]:
    """In Keras's order, which sorts a dictionary by its keys."""
    if isinstance(nested, kind):
        yield nested
    elif isinstance(nested, dict | list):
        for part in map(nested.get, sorted(nested)) if isinstance(nested, dict) else nested:
            yield from found_in(part, kind)


def mapped(nested: Any, kind: type[Any], function: Callable[[Any], Any]) -> Any:
    if isinstance(nested, dict):
        return {key: mapped(part, kind, function) for key, part in nested.items()}
    if isinstance(nested, list):
        return [mapped(part, kind, function) for part in nested]
    return function(nested) if isinstance(nested, kind) else nested


def wired(model: SavedLayer) -> tuple[list[KerasNode], dict[str, Ref]]:
    """The nodes, the inputs first, and the outputs: by their keys, or by their layers' names."""
    if _OUTPUTS not in model.config:
        first = model.layers[0]
        shape = first.config.get("batch_input_shape") or model.config.get("build_input_shape")
        start = SavedLayer("InputLayer", "input", {"batch_shape": shape}, model.version)
        nodes = [KerasNode(first if first.kind == "InputLayer" else start)]
        return nodes, {model.layers[-1].name: _model(nodes, model, Ref(0), "")[0]}
    layers = {layer.name: layer for layer in model.layers}
    nodes = [KerasNode(layers[link.layer]) for link in _links(model.config["input_layers"])]
    ends, saved = _model(nodes, model, [*map(Ref, range(len(nodes)))], ""), model.config
    names = [f"{k.layer}[{k.position}]" if k.position else k.layer for k in _links(saved[_OUTPUTS])]
    if isinstance(saved[_OUTPUTS], dict):
        names = [key for key in sorted(saved[_OUTPUTS]) for _ in _links(saved[_OUTPUTS][key])]
    elif len(set(names)) < len(names):  # as where one layer gives an output at each of its calls
        names = [f"{name}#{k}" for k, name in enumerate(names)]
    return nodes, dict(zip(names, ends, strict=True))


def behind(nodes: dict[int, KerasNode], end: int) -> dict[int, KerasNode]:
    """That node and those that it depends on, by their numbers and in order."""
    needed = {end}
    for number in reversed(nodes):
        if number in needed:
            needed.update(ref.node for ref in nodes[number].reads)
    return {number: nodes[number] for number in sorted(needed)}


def _model(nodes: list[KerasNode], model: SavedLayer, given: Any, scope: str) -> list[Ref]:
    """Appends the model's nodes, and gives its outputs."""
    layers = {k.name: replace(k, name=scope + k.name) for k in model.layers}
    if _OUTPUTS not in model.config:
        for layer in (replace(k, name=scope + k.name) for k in model.layers):
            if layer.kind != "InputLayer":
                given = _call(nodes, layer, [given], {})(0)
        return [given]
    starts = _links(model.config["input_layers"])
    if isinstance(given, dict) and not isinstance(model.config["input_layers"], dict):
        given = [given[start.layer] for start in starts]
    done: dict[tuple[str, int], Callable[[int], Ref]] = {
        (start.layer, 0): [ref].__getitem__
        for start, ref in zip(starts, found_in(given, Ref), strict=True)
    }
    calls, ends = _renumbered(model)
    needs = {key: [(k.layer, k.call) for k in found_in(call, _Link)] for key, call in calls.items()}

    def ref(link: _Link) -> Ref:
        return done[link.layer, link.call](link.position)

    for key in TopologicalSorter(needs).static_order():
        if key not in done:
            done[key] = _call(nodes, layers[key[0]], *mapped(calls[key], _Link, ref))
    return [ref(end) for end in ends]


def _call(
    nodes: list[KerasNode], layer: SavedLayer, args: list[Any], keywords: dict[str, Any]
) -> Callable[[int], Ref]:
    """Appends the nodes of one call, and gives what it returns at each position."""
    limits.ENTRIES.check(len(nodes), "The model")
    keywords = {
        key: given
        for key, given in keywords.items()
        if given is not None and (given is not False or key != "training")
    }
    args = args or [keywords.pop(next(key for key in _FIRST_ARGUMENTS if key in keywords))]
    if layer.kind in MODELS:
        if keywords.keys() - {"mask"}:
            raise layer.refusal(f"is called with {listed(keywords)}", "call it without that")
        if len(args) > 1:
            raise layer.refusal("is called with further arguments", "give them by their names")
        given = _remasked(nodes, layer, args[0], keywords.get("mask"))
        return _model(nodes, layer, given, f"{layer.name}/").__getitem__
    if layer.kind == FOLD:
        nodes.append(KerasNode(replace(layer, weights=()), args, keywords))
        inner = _call(nodes, layer.inner("layer"), [Ref(len(nodes) - 1)], {})(0)
        layer, args = SavedLayer(UNFOLD, layer.name, {}, layer.version), [inner, args[0]]
        keywords = {}
    elif layer.kind in RECURRENT and isinstance(args[0], list):  # Keras 2's initial state
        args, keywords = args[0][:1], keywords | {"initial_state": args[0][1:]}
    elif layer.kind == "ops.Any" and (test := nodes[args[0].node]).layer.kind == "ops.NotEqual":
        layer, args = replace(layer, kind=UNMASKED), test.args
    nodes.append(KerasNode(layer, args, keywords))
    number = len(nodes) - 1
    return lambda position: Ref(number, position)


def _remasked(nodes: list[KerasNode], model: SavedLayer, given: Any, masks: Any) -> Any:
    """The model's inputs, each with the mask that stands in the same place."""
    if masks is None:
        return given
    if isinstance(given, dict):
        return {key: _remasked(nodes, model, given[key], masks[key]) for key in given}
    if isinstance(given, list):
        return [_remasked(nodes, model, *pair) for pair in zip(given, masks, strict=True)]
    nodes.append(KerasNode(SavedLayer(REMASK, model.name, {}, ()), [given], {"mask": masks}))
    return Ref(len(nodes) - 1)


def _renumbered(model: SavedLayer) -> tuple[dict[tuple[str, int], list[Any]], list[_Link]]:
    """Each call's arguments and keywords, and the outputs, with every layer's calls from 0 on.

    A nested model's start at 1 in Keras 2, and in Keras 3 among the outputs.
    """
    calls = {
        (layer.name, number): _arguments(call)
        for layer in model.layers
        for number, call in enumerate(layer.calls or [])
    }
    ends, links = _links(model.config[_OUTPUTS]), list(found_in([*calls.values()], _Link))
    for layer in (layer for layer in model.layers if layer.kind in MODELS):
        inner, outer = ({k.call for k in part if k.layer == layer.name} for part in (links, ends))
        late = int(layer.kind == "Functional" and model.version[0] > 2)
        shifts = 0, late
        if inner | {call - late for call in outer} != set(range(len(layer.calls or []))):
            shifts = (min(inner | outer, default=0),) * 2
        calls, ends = (
            mapped(part, _Link, _shifter(layer.name, shift))
            for part, shift in zip((calls, ends), shifts, strict=True)
        )
    return calls, ends


def _shifter(layer: str, shift: int) -> Callable[[_Link], _Link]:
    return lambda link: replace(link, call=link.call - shift * (link.layer == layer))


def _arguments(call: Any) -> list[Any]:
    """Keras 2 saves the first argument, with the keywords beside each of its tensors."""
    if isinstance(call, dict) and "args" in call:
        return [[_value(arg) for arg in call["args"]], _value(call["kwargs"])]
    first = _value(call)
    while isinstance(call, dict) or not isinstance(call[0], str):
        call = next(iter(call.values())) if isinstance(call, dict) else call[0]
    alone = isinstance(first, list) and len(first) == 1
    return [first if alone else [first], _value(dict(*call[3:]))]


def _links(saved: Any) -> list[_Link]:
    return list(found_in(_value(saved), _Link))


def _value(saved: Any) -> Any:
    match saved:
        case ["_CONSTANT_VALUE", -1, constant, *_]:
            return _value(constant)
        case [str(layer), int(call), int(position), *_]:
            return _Link(layer, call, position)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": link}}:
            return _value(link)
        case {"class_name": "__tensor__" | "__numpy__", "config": {"value": entries}}:
            return np.array(entries)
        case {"class_name": "__slice__", "config": ends} | ({"start": _, "stop": _} as ends):
            return slice(ends["start"], ends["stop"], ends["step"])
        case {"class_name": "__ellipsis__"}:
            return ...
        case dict():
            return {key: _value(part) for key, part in saved.items()}
        case list():
            return [_value(part) for part in saved]
    return saved
