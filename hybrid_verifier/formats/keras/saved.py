"""The layers of a `.h5` or `.keras` file, in order, each with its settings and its weights."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

MODELS = ("Sequential", "Functional", "Model")
EXPORT = "export the model to ONNX"
_KERAS_MODULES = ("keras", "tf_keras", "tensorflow")
_MARKS = {"Attention": "use_scale", "MultiHeadAttention": "key_dim", "LayerNormalization": "axis"}
"""Users give these names to their own classes too. Keras's always have this setting."""
_NO_OPERATIONS = ("InputLayer", "SpatialDropout", "Discretization", "custom ")
"""Any other layer of Keras 3 records whether it is trainable, and no operation does."""


@dataclass(frozen=True, eq=False)
class SavedLayer:
    """A layer, a model with its `layers`, or an operation, whose kind is like `ops.Add`.

    `version` is Keras's, as in (2, 15). Where TensorFlow's Keras and the separate one had the same
    numbers, TensorFlow's ends in a 1. `calls` are the layer's uses in a functional model.
    `weights` are in Keras's order, each with its path in the file.
    """

    kind: str
    name: str
    config: dict[str, Any]
    version: tuple[int, ...]
    calls: Any = None
    layers: tuple["SavedLayer", ...] = ()
    weights: tuple[tuple[str, NDArray[Any]], ...] = ()

    @classmethod
    def of(cls, entry: dict[str, Any], version: tuple[int, ...], depth: int = 0) -> "SavedLayer":
        limits.NESTING.check(depth, "The model")
        kind, config = kind_of(entry), entry["config"]
        # Before Keras 2.2.3, a Sequential's configuration was the list of its layers.
        config = {"layers": config} if isinstance(config, list) else config
        layers: tuple[SavedLayer, ...] = ()
        if kind in MODELS:
            limits.LAYERS.check(len(config["layers"]), "The model")
            layers = tuple(cls.of(part, version, depth + 1) for part in config["layers"])
        elif kind == "TimeDistributed":
            layers = cls.of(config["layer"], version, depth + 1).layers
        elif kind in ("TFOpLambda", "SlicingOpLambda"):
            kind = f"tf.{config['function']}"
        elif kind in _MARKS and _MARKS[kind] not in config:
            kind = f"custom {kind}"
        elif version[0] > 2 and "trainable" not in config and not kind.startswith(_NO_OPERATIONS):
            kind = f"ops.{kind}"
        name = entry.get("name") or config.get("name", "")
        return cls(kind, name, config, version, entry.get("inbound_nodes"), layers)

    def inner(self, key: str) -> "SavedLayer":
        """The layer that this one wraps, under this one's name and with its weights."""
        wrapped = SavedLayer.of(self.config[key], self.version)
        return replace(wrapped, name=self.name, layers=self.layers, weights=self.weights)

    def leaves(self) -> Iterator["SavedLayer"]:
        """The layers within that hold no model, or else this one."""
        for layer in self.layers:
            yield from layer.leaves()
        if not self.layers:
            yield self

    @property
    def dtype(self) -> str:
        """What the layer computes in."""
        policy = self.config.get("dtype") or "float32"
        name = policy["config"].get("name") if isinstance(policy, dict) else policy
        return str(name).removeprefix("mixed_")

    def refusal(self, problem: str, fix: str) -> InputError:
        layer = f"The layer {shown(self.name)} ({shown(self.kind)})"
        return UnsupportedModelError(f"{layer} {problem}: {fix}.")

    def take(self, *shapes: tuple[int, ...]) -> list[Floats]:
        """All the weights, which must have these shapes."""
        if (found := tuple(weight.shape for _, weight in self.weights)) != shapes:
            problem = f"stores weights of shapes {shown(str(found))}, not {shown(str(shapes))}"
            raise self.refusal(problem, "save the model again")
        return [exact_weights(*weight) for weight in self.weights]

    def with_bias(self, *shapes: tuple[int, ...], bias: tuple[int, ...]) -> list[Floats]:
        """`take`, and then the bias, which is zero where the layer has none."""
        if self.config["use_bias"]:
            return self.take(*shapes, bias)
        return [*self.take(*shapes), np.zeros(bias)]


@dataclass(frozen=True, eq=False)
class SavedFile:
    """The `model`'s layers do not have their weights yet. Those are in `contents`."""

    model: SavedLayer
    contents: Contents
    zipped: bool
    loss: Any


def kind_of(entry: dict[str, Any]) -> str:
    """The name of a saved class or function. A user's may share its name with one of Keras's."""
    name = entry["config" if entry["class_name"] == "function" else "class_name"]
    own = str(entry.get("module", "keras")).partition(".")[0] in _KERAS_MODULES
    return str(name) if own else f"custom {name}"


def read_saved(path: Path) -> SavedFile:
    zipped = first_bytes(path, 2) == b"PK"
    description, release, contents = _unzip(path) if zipped else _unpack_legacy(path)
    version = (*map(int, re.findall(r"\d+", release)[:2]), *[1] * release.endswith("-tf"))
    model = _parsed(description)
    if version[0] not in (2, 3):
        raise UnsupportedModelError(
            f"{path} is from Keras {version[0]}: save it with Keras 2 or 3."
        )
    if kind_of(model) not in MODELS:
        raise UnsupportedModelError(
            f"{path} holds the subclassed model {shown(model['class_name'])}, whose call is not in "
            "the file: build it as a Sequential or Functional model, or export it to ONNX."
        )
    (training,) = contents.texts.get("training_config", ["{}"])
    loss = (model.get("compile_config") or _parsed(training) or {}).get("loss")
    return SavedFile(SavedLayer.of(model, version), contents, zipped, loss)


def _parsed(text: str) -> Any:
    """Tuples become lists."""

    def plain(entry: dict[str, Any]) -> Any:
        is_tuple = entry.get("class_name") == "__tuple__"
        return entry.get("items", entry.get("config")) if is_tuple else entry

    limits.DESCRIPTION_BYTES.check(len(text), "The model")
    return json.loads(text, object_hook=plain)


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
