"""Finds a model's weights in whatever was saved: a state dict, a checkpoint or a whole module."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import exact_weights, listed, parsing
from hybrid_verifier.formats.pytorch.pickles import Call, entries
from hybrid_verifier.formats.pytorch.tensors import (
    is_tensor,
    read_safetensors,
    read_torch_file,
    widened,
)

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_WEIGHT_KEY = re.compile(r"(^|\.)weight(_[ih]h(_l\d+)?)?$")
_TRAINING_ONLY = re.compile(r"(^|\.)(num_batches_tracked|n_averaged)$")
_LOSS = re.compile(r"(^|\.)(criterion|loss|loss_fn|loss_func|loss_function)\.")


@dataclass(frozen=True)
class Module:
    """What a pickle records of a module: its class, its plain settings and its members' names."""

    kind: str
    settings: dict[str, str | float]
    members: tuple[str, ...]

    @property
    def torch_class(self) -> str | None:
        """Its name in `torch.nn`, unless the class is the user's own."""
        return self.kind.rpartition(".")[2] if self.kind.startswith("torch.nn.") else None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Float64 weights by dotted name. `ordered` says whether they come in the model's order."""

    weights: dict[str, Floats]
    ordered: bool
    metadata: dict[str, str] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def safetensors_checkpoint(path: Path) -> Checkpoint:
    with parsing(path, "a safetensors file"):
        tensors, metadata = read_safetensors(path)
        weights, notes = _weights(tensors, [])
    return Checkpoint(weights, ordered=False, metadata=metadata, notes=notes)


def torch_checkpoint(path: Path) -> Checkpoint:
    with parsing(path, "a PyTorch file"):
        file = read_torch_file(path)
        search = _Search()
        if not search.visit(file.content, ()):
            raise InputError(f"{path} holds no model's weights: save the model's state_dict().")
        found = search.models
        # A lone model's keys need not say where in the checkpoint it was.
        outside = next(iter(found)) if len(found) == 1 else ()

        def name(keys: tuple[str, ...]) -> str:
            return ".".join(keys[len(outside) :])

        arrays = {
            where: {name(keys): file.array(tensor) for keys, tensor in tensors.items()}
            for where, tensors in found.items()
        }
        _refuse_copies(arrays)
        merged = {key: array for model in arrays.values() for key, array in model.items()}
        weights, notes = _weights(merged, search.unused)
        modules = {
            _unwrapped(f"{name(keys)}.")[:-1]: module
            for keys, module in search.modules.items()
            if keys[: len(outside)] == outside
        }
    return Checkpoint(weights, ordered=True, modules=modules, notes=notes)


class _Search:
    """Walks a checkpoint. Each thing found is filed under the keys that lead to it."""

    def __init__(self) -> None:
        self.models: dict[tuple[str, ...], dict[tuple[str, ...], Call]] = {}
        self.modules: dict[tuple[str, ...], Module] = {}
        self.unused: list[str] = []
        self._seen: set[int] = set()
        self._count = 0

    def visit(self, value: Any, keys: tuple[str, ...]) -> bool:
        """Whether `value` holds weights."""
        inside = dict(_numbered(value)) if isinstance(value, list) else entries(value)
        if id(value) in self._seen or not (inside or _is_module(value)):
            return False
        self._seen.add(id(value))
        self._enter(keys, len(inside))
        if _is_module(value):
            tensors = dict(self._module(value, keys))
        elif any(is_tensor(item) and _WEIGHT_KEY.search(key) for key, item in inside.items()):
            tensors = {(*keys, key): item for key, item in inside.items() if is_tensor(item)}
            self.unused += [key for key, item in inside.items() if not is_tensor(item)]
        else:
            empty = [key for key, item in inside.items() if not self.visit(item, (*keys, key))]
            if len(empty) < len(inside):
                self.unused += empty
            return len(empty) < len(inside)
        if tensors:
            self.models[keys] = tensors
        return bool(tensors)

    def _module(self, call: Call, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Call]]:
        state = call.state
        members = {k: v for k, v in entries(state["_modules"]).items() if _is_module(v)}
        own = entries(state.get("_parameters")) | entries(state.get("_buffers"))
        self._enter(keys, len(state) + len(own) + len(entries(state["_modules"])))
        if entries(state.get("_forward_hooks")) or entries(state.get("_forward_pre_hooks")):
            raise UnsupportedModelError(
                f"The module {listed([call.name])} has hooks, which may change what it computes: "
                "remove them before saving."
            )
        plain = {k: v for k, v in state.items() if isinstance(v, str | int | float)}
        settings = {k: v if isinstance(v, str) else float(v) for k, v in plain.items()}
        self.modules[keys] = Module(call.name, settings, tuple(members))
        self.unused += [key for key, item in state.items() if is_tensor(item) and key not in own]
        yield from (((*keys, key), item) for key, item in own.items() if is_tensor(item))
        for key, member in members.items():
            yield from self._module(member, (*keys, key))

    def _enter(self, keys: tuple[str, ...], size: int) -> None:
        self._count += size
        limits.NESTING.check(len(keys), "The checkpoint")
        limits.ENTRIES.check(self._count, "The checkpoint")


def _numbered(values: list[Any]) -> Iterator[tuple[str, Any]]:
    """The entries that could hold weights, which a history of losses does not."""
    return ((str(k), v) for k, v in enumerate(values) if isinstance(v, dict | Call))


def _is_module(value: Any) -> bool:
    return isinstance(value, Call) and isinstance(value.state, dict) and "_modules" in value.state


def _refuse_copies(models: dict[tuple[str, ...], dict[str, NDArray[Any]]]) -> None:
    """Two state dicts with the same layers are rival versions, such as a model and its average."""
    seen: dict[object, str] = {}
    for keys, arrays in models.items():
        where = ".".join(keys)
        layout = tuple(
            (_unwrapped(name.removeprefix(where)), array.shape)
            for name, array in arrays.items()
            if not _TRAINING_ONLY.search(name)
        )
        if seen.setdefault(layout, where) != where:
            raise InputError(
                f"The checkpoint holds the same layers under {listed([seen[layout], where])}: "
                "save the one to verify alone."
            )


def _unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _weights(
    tensors: dict[str, NDArray[Any]], unused: list[str]
) -> tuple[dict[str, Floats], tuple[str, ...]]:
    """The tensors that take part in inference, and a note that names the rest."""
    limits.WEIGHTS.check(sum(tensor.size for tensor in tensors.values()), "The model")
    unused = unused + [name for name in tensors if _LOSS.search(name)]
    kept = [name for name in tensors if not (_LOSS.search(name) or _TRAINING_ONLY.search(name))]
    weights = {_unwrapped(name): exact_weights(name, widened(tensors[name])) for name in kept}
    if len(weights) < len(kept):
        raise InputError("The file holds a layer both with and without a prefix: save one model.")
    return weights, (f"Stored beside the model and not used: {listed(unused)}.",) * bool(unused)
