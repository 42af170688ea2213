"""Gives each layer of a Keras file the arrays that are its weights."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hybrid_verifier.formats.keras.hdf5 import Contents
from hybrid_verifier.formats.keras.saved import SavedFile, SavedLayer

_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")
_ROLES = (
    *("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance", "count"),
    *("embeddings", "alpha", "scale", "concat_score_weight"),
)
"""In the order in which a layer makes its weights."""

_Paths = Iterator[tuple[SavedLayer, list[str]]]


def with_weights(file: SavedFile) -> tuple[SavedLayer, list[str]]:
    """The model, and the paths of the arrays that belong to no layer."""
    # Dropout keeps its random state among its weights.
    names = [name for name in file.contents.arrays if "seed_generator" not in name]
    paths = dict(
        _zipped(file.model, names, ("",)) if file.zipped else _legacy(file.model, file.contents)
    )
    used = Counter(name for own in paths.values() for name in own)
    if max(used.values(), default=0) > 1:
        raise ValueError("a weight is listed twice")
    # A layer that two nested models share is described in both, and stored with one.
    stored = defaultdict(list)
    for layer in filter(paths.get, paths):
        stored[layer.kind, layer.name].append(paths[layer])

    def filled(layer: SavedLayer) -> SavedLayer:
        twins = stored[layer.kind, layer.name]
        own = paths.get(layer) or (twins[0] if len(twins) == 1 else [])
        weights = tuple((name, file.contents.arrays[name]) for name in own)
        return replace(layer, layers=tuple(map(filled, layer.layers)), weights=weights)

    return filled(file.model), [name for name in names if name not in used]


def _zipped(model: SavedLayer, names: list[str], roots: tuple[str, ...]) -> _Paths:
    """A layer's weights are filed under its class and a count, as in `layers/dense_1/vars/0`."""
    seen: Counter[str] = Counter()
    for layer in model.layers:
        kind = layer.kind.removeprefix("custom ")
        stem = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
        folder = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        starts = [f"{root}{container}/{folder}/" for root in roots for container in _CONTAINERS]
        own = [name for name in names if name.startswith(tuple(starts))]
        if layer.layers:
            wrapped = "layer/" * (kind == "TimeDistributed")
            inside = (start + wrapped for start in starts if any(start in name for name in own))
            yield from _zipped(layer, own, tuple(inside))
        else:
            yield layer, sorted(own, key=lambda name: ("/backward_layer/" in name, name))


def _legacy(model: SavedLayer, contents: Contents) -> _Paths:
    """By their names, as in `bi/forward_gru/kernel:0`: the file lists frozen weights last.

    A weight whose name does not show its place is left over.
    """
    for outer in model.layers:
        group, leaves = f"model_weights/{outer.name}/", list(outer.leaves())
        owned: dict[str | None, list[str]] = {}
        for name in contents.texts.get(f"{group}weight_names", []):
            owner = _owner(name, {leaf.name for leaf in leaves}) if outer.layers else outer.name
            owned.setdefault(owner, []).append(group + name)
        for leaf in leaves:
            yield leaf, _ordered(leaf, owned.pop(leaf.name, []))


def _owner(name: str, layers: set[str]) -> str | None:
    """Of a weight in a nested model. TensorFlow adds a count to a scope that it has used before."""
    scopes = name.split("/")[:-1]
    uncounted = [re.sub(r"_\d+$", "", scope) for scope in scopes]
    return next((scope for scope in scopes + uncounted if scope in layers), None)


def _ordered(layer: SavedLayer, names: list[str]) -> list[str]:
    roles = {
        name: _ROLES.index(role)
        for name in names
        if (role := re.sub(r".*/|(_\d+)?(:\d+)?$", "", name)) in _ROLES
    }
    names = sorted(roles, key=roles.__getitem__)
    wrapped = layer.inner("layer") if layer.kind == "TimeDistributed" else layer
    if wrapped.kind == "Bidirectional" and names:
        start = f"{posixpath.commonpath(names)}/forward_"
        forward = [name for name in names if name.startswith(start)]
        return forward and forward + [name for name in names if name not in forward]
    return names
