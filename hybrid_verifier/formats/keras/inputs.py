"""Which of a Keras model's inputs is the sequence, and which are states or are held still."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hybrid_verifier import limits
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.layout import Shape
from hybrid_verifier.formats.keras.basic import nothing
from hybrid_verifier.formats.keras.kinds import REALS, known
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.formats.keras.wiring import RECURRENT, REMASK, KerasNode, Ref, found_in


@dataclass(frozen=True, eq=False)
class KerasInputs:
    """The `sequence` is a node, with the `shape` of one input. `statics` are by their nodes too.

    A static input of any length has 0 for its first size.
    """

    sequence: int
    shape: Shape
    steps: int | None
    features: int
    embedding: SavedLayer | None
    statics: dict[int, tuple[str, tuple[int, ...]]]


def from_tokens(node: KerasNode) -> KerasNode:
    """Makes an input of the layer that turns a text into tokens, and leaves any other."""
    config = node.layer.config
    if node.layer.kind != "TextVectorization" or config["output_mode"] != "int" or config["ragged"]:
        return node
    settings = {"batch_shape": [None, config["output_sequence_length"]], "dtype": "int64"}
    return KerasNode(replace(node.layer, kind="InputLayer", config=settings, weights=()))


def with_states(nodes: dict[int, KerasNode]) -> dict[int, KerasNode]:
    """Without the inputs that are a layer's whole initial state, and that nothing else reads."""
    uses = Counter(ref.node for node in nodes.values() for ref in node.reads)
    kept = dict(nodes)
    for number, node in nodes.items():
        if node.layer.kind in RECURRENT:
            given = [*node.args[1:2], node.keywords.get("initial_state")]
            parts = [ref.node for ref in found_in(given, Ref)]
            if parts and all(uses[k] == 1 and nodes[k].layer.kind == "InputLayer" for k in parts):
                keywords = {k: v for k, v in node.keywords.items() if k != "initial_state"}
                kept[number] = replace(
                    node, args=node.args[:1], keywords=keywords, takes_state=True
                )
                for part in parts:
                    del kept[part]
    return kept


def inputs_of(nodes: dict[int, KerasNode]) -> KerasInputs:
    """The sequence is the first input with two axes or with tokens, or else the first of all."""
    layers = {k: node.layer for k, node in nodes.items() if node.layer.kind == "InputLayer"}
    readers = {k: list(_readers(nodes, k)) for k in layers}
    tables = {k: next((r for r in readers[k] if r.kind == "Embedding"), None) for k in layers}
    shapes = {k: _shape(layers[k], nodes, bool(tables[k])) for k in layers}
    first = max(layers, key=lambda k: len(shapes[k]) > 1 or (bool(tables[k]) and shapes[k] != (1,)))
    layer, shape, embedding = layers[first], shapes[first], tables[first]
    if embedding:
        frames: Shape = (*shape[:1], int(embedding.config["output_dim"]))
        frames = frames if set(shape[1:]) <= {1} else ()
    elif layer.dtype not in REALS:
        raise layer.refusal(f"takes {shown(layer.dtype)} values", "give it a floating-point type")
    else:
        frames = _frames(shape, readers[first])
    match frames:
        case (int() | None as steps, int(features)) if min(features, steps or 1) > 0 != steps:
            limits.STEPS.check(steps or 0, "The model")
            limits.UNITS.check(features, "The model")
        case _:
            problem = f"takes inputs of shape {shown(str(list(shape)))}"
            raise layer.refusal(problem, "give the model an Input of shape (steps, features)")
    statics = {k: (layers[k].name, _fixed(layers[k], shapes[k])) for k in layers if k != first}
    return KerasInputs(first, shape, steps, features, embedding, statics)


def _readers(nodes: dict[int, KerasNode], start: int) -> Iterator[SavedLayer]:
    """The layers that read an input, or what only passes it on."""
    same = {start}
    for number, node in nodes.items():
        if any(ref.node in same for ref in node.reads):
            passes = node.layer.kind in ("Identity", "Masking", REMASK, "ops.Cast", "tf.cast")
            if passes or known(node.layer).read is nothing:
                same.add(number)
            else:
                yield node.layer


def _shape(layer: SavedLayer, nodes: dict[int, KerasNode], tokens: bool) -> Shape:
    """A Sequential may record none. Its first weights then show the features."""
    if shape := layer.config.get("batch_shape") or layer.config.get("batch_input_shape"):
        return tuple(shape[1:]) or (1,)
    weights = next(node.layer.weights for node in nodes.values() if node.layer.weights)[0][1]
    return (None,) if tokens else (None, weights.shape[-2 if weights.ndim > 1 else 0])


def _frames(shape: Shape, readers: list[SavedLayer]) -> Shape:
    """The steps are the first axis. A flat or image input takes those of its first Reshape."""
    if not all(isinstance(size, int) for size in shape[1:]):
        return ()
    features = math.prod(size or 0 for size in shape[1:8])
    if len(shape) != 2 and shape[0] and readers and readers[0].kind == "Reshape":
        size, (steps, *rest) = shape[0] * features, readers[0].config["target_shape"]
        steps = size // math.prod(map(int, rest[:8])) if steps == -1 else int(steps)
        if rest and steps > 0 and not size % steps:
            return steps, size // steps
    return (1, shape[0]) if len(shape) == 1 else (shape[0], features)


def _fixed(layer: SavedLayer, shape: Shape) -> tuple[int, ...]:
    fixed = shape[1:] if shape[0] is None else shape
    sizes = tuple(size for size in fixed[:8] if isinstance(size, int) and size > 0)
    if sizes != fixed:
        problem = "is a further input, which is held still, and has frames of no fixed size"
        raise layer.refusal(problem, "give that Input a size on each axis after the first")
    limits.UNITS.check(math.prod(sizes), "The model")
    return (0, *sizes) if shape[0] is None else sizes
