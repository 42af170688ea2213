"""The layers of a `.h5` or `.keras` file, in order, each with its settings and its weights."""

import json
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import (
    exact_weights,
    first_bytes,
    listed,
    open_archive,
    shown,
    unpack,
)
from hybrid_verifier.formats.keras.hdf5 import Contents, read_hdf5

_KERAS_MODULES = ("keras", "tf_keras", "tensorflow")
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")
_ROLES = ("kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
"""In the order in which a layer makes its weights."""


@dataclass(frozen=True, eq=False)
class SavedLayer:
    """`weights` are in Keras's order. `version` is Keras's, as in (2, 15).

    `calls` are its uses in a functional model, and `state_inputs` counts the model's inputs that
    are its initial state.
    """

    kind: str
    name: str
    config: dict[str, Any]
    version: tuple[int, ...]
    calls: Any = None
    weights: tuple[Floats, ...] = ()
    state_inputs: int = 0

    @classmethod
    def of(cls, entry: dict[str, Any], version: tuple[int, ...]) -> "SavedLayer":
        config, calls = entry["config"], entry.get("inbound_nodes")
        return cls(kind_of(entry), config.get("name", ""), config, version, calls)

    def inner(self, key: str) -> "SavedLayer":
        """The layer that this one wraps, under this one's name and with its weights."""
        wrapped = SavedLayer.of(self.config[key], self.version)
        return replace(wrapped, name=self.name, weights=self.weights)

    def refusal(self, problem: str, fix: str = "verify a model without it") -> InputError:
        layer = f"The layer {shown(self.name)} ({shown(self.kind)})"
        return UnsupportedModelError(f"{layer} {problem}: {fix}.")

    def take(self, *shapes: tuple[int, ...]) -> tuple[Floats, ...]:
        """All the weights, which must have these shapes."""
        if (found := tuple(weight.shape for weight in self.weights)) != shapes:
            problem = f"stores weights of shapes {shown(str(found))}, not {shown(str(shapes))}"
            raise self.refusal(problem, "save the model again")
        return self.weights


@dataclass(frozen=True, eq=False)
class SavedModel:
    """`config` is a Sequential's or a Functional model's. `unused` names weights of no layer."""

    config: dict[str, Any]
    layers: list[SavedLayer]
    unused: list[str]
    loss: Any


def kind_of(entry: dict[str, Any]) -> str:
    """The name of a saved class or function. A user's may share its name with one of Keras's."""
    name = entry["config" if entry["class_name"] == "function" else "class_name"]
    own = str(entry.get("module", "keras")).partition(".")[0] in _KERAS_MODULES
    return str(name) if own else f"custom {name}"


def read_saved(path: Path) -> SavedModel:
    zipped = first_bytes(path, 2) == b"PK"
    description, release, contents = _unzip(path) if zipped else _unpack_legacy(path)
    limits.DESCRIPTION_BYTES.check(len(description), "The model")
    version = tuple(map(int, re.findall(r"\d+", release)[:2]))
    model = json.loads(description)
    if version[0] not in (2, 3):
        raise UnsupportedModelError(
            f"{path} is from Keras {version[0]}: save it with Keras 2 or 3."
        )
    if kind_of(model) not in ("Sequential", "Functional", "Model"):
        raise UnsupportedModelError(
            f"{path} holds the subclassed model {shown(model['class_name'])}, whose call is not in "
            "the file: build it as a Sequential or Functional model, or export it to ONNX."
        )
    # Before Keras 2.2.3, a Sequential's configuration was the list of its layers.
    config = {"layers": model["config"]} if isinstance(model["config"], list) else model["config"]
    limits.LAYERS.check(len(config["layers"]), "The model")
    layers = [SavedLayer.of(entry, version) for entry in config["layers"]]
    paths = (_zipped_paths if zipped else _legacy_paths)(layers, contents)
    used = [name for names in paths for name in names]
    if len(set(used)) < len(used):
        raise ValueError("a weight is listed twice")
    weights = {name: exact_weights(name, contents.arrays[name]) for name in used}
    (training,) = contents.texts.get("training_config", ["{}"])
    limits.DESCRIPTION_BYTES.check(len(training), "The model")
    return SavedModel(
        config,
        [
            replace(layer, weights=tuple(weights[name] for name in names))
            for layer, names in zip(layers, paths, strict=True)
        ],
        [name for name in contents.arrays if name not in weights and not _is_seed(name)],
        (model.get("compile_config") or json.loads(training) or {}).get("loss"),
    )


def _unzip(path: Path) -> tuple[str, str, Contents]:
    with open_archive(path) as archive:
        if "model.weights.h5" not in archive.namelist():
            raise InputError(
                f"{path} holds {listed(archive.namelist())} and no model.weights.h5: save it with "
                "model.save()."
            )
        for name in ("config.json", "metadata.json"):
            limits.DESCRIPTION_BYTES.check(archive.getinfo(name).file_size, "The model")
        release = json.loads(unpack(archive, "metadata.json"))["keras_version"]
        contents = read_hdf5(unpack(archive, "model.weights.h5"))
        return unpack(archive, "config.json").decode(), release, contents


def _unpack_legacy(path: Path) -> tuple[str, str, Contents]:
    contents = read_hdf5(path.read_bytes())
    if "model_config" not in contents.texts:
        raise InputError(
            f"{path} holds no architecture: save it with model.save(), not save_weights()."
        )
    (release,) = (
        contents.texts.get("keras_version") or contents.texts["model_weights/keras_version"]
    )
    return contents.texts["model_config"][0], release, contents


def _legacy_paths(layers: list[SavedLayer], contents: Contents) -> list[list[str]]:
    """By their names, as in `bi/forward_gru/kernel:0`: the file lists frozen weights last.

    A weight whose name does not show its place is left over.
    """
    paths = []
    for layer in layers:
        group = f"model_weights/{layer.name}/"
        roles = {
            group + name: _ROLES.index(role)
            for name in contents.texts.get(f"{group}weight_names", [])
            if (role := re.sub(r".*/|(_\d+)?(:\d+)?$", "", name)) in _ROLES
        }
        names = sorted(roles, key=roles.__getitem__)
        if layer.kind == "Bidirectional" and names:
            start = f"{posixpath.commonpath(names)}/forward_"
            forward = [name for name in names if name.startswith(start)]
            names = forward and forward + [name for name in names if name not in forward]
        paths.append(names)
    return paths


def _zipped_paths(layers: list[SavedLayer], contents: Contents) -> list[list[str]]:
    """A layer's weights are filed under its class and a count, as in `layers/dense_1/vars/0`."""
    seen: Counter[str] = Counter()
    paths = []
    for layer in layers:
        stem = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer.kind).lower()
        folder = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        starts = tuple(f"{container}/{folder}/" for container in _CONTAINERS)
        names = [name for name in contents.arrays if name.startswith(starts) and not _is_seed(name)]
        paths.append(sorted(names, key=lambda name: ("/backward_layer/" in name, name)))
    return paths


def _is_seed(name: str) -> bool:
    """Dropout keeps its random state among its weights."""
    return "seed_generator" in name
