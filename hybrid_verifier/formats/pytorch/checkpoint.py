"""Finds a model's weights in whatever was saved: a state dict, a checkpoint or a whole module."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, parsing, shown
from hybrid_verifier.formats.pytorch.beside import is_statistic, suspects
from hybrid_verifier.formats.pytorch.pickles import PickledCall, entries
from hybrid_verifier.formats.pytorch.scalers import is_scaling, numbers_of, pairs
from hybrid_verifier.formats.pytorch.tensors import (
    TorchFile,
    is_tensor,
    read_safetensors,
    read_torch_file,
    widened,
)

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_WEIGHT_KEY = re.compile(r"(^|\.)weight(_[ih]h(_l\d+)?)?$")
is_for_training = re.compile(
    r"(^|\.)((num_batches_tracked|n_averaged)$|(criterion|loss(_fn|_func|_function)?)\.)"
).search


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

    @property
    def is_for_training(self) -> bool:
        return self.kind.endswith("Loss") or self.kind.startswith("torchmetrics.")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Tensors by dotted name. `ordered` says whether they come in their order of definition.

    `beside` names what else the file holds that the model may use, and `statistics` has those
    that are numbers. `stored` has the tensors as they were saved,
    which for a `file` of torch's are views of it.
    """

    tensors: dict[str, NDArray[Any]]
    ordered: bool
    metadata: dict[str, str] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    beside: tuple[str, ...] = ()
    stored: dict[str, NDArray[Any]] = field(default_factory=dict)
    file: TorchFile | None = None
    statistics: dict[str, NDArray[Any]] = field(default_factory=dict)

    def refuse_beside(self, ignored: list[str]) -> None:
        if left := [name for name in self.beside if not is_among(name, ignored)]:
            scaled = "".join(
                ", or that the inputs are scaled with --order "
                f"standardise:{shown(':'.join(pair))},…"
                for pair in list(pairs(self.statistics))[:1]
            )
            raise ChoiceError(
                f"The file holds {listed(left)} beside the weights, and does not say how they are "
                "used. Let --expect FILE show it from your model's own outputs, or say that the "
                "weights alone are the model with --ignore "
                f"{shown(','.join(dict.fromkeys(n.split('.')[0] for n in left)))}{scaled}. Any "
                "other scaling is given with --standardise FILE.",
                "ignore",
                (",".join([*ignored, *left]),),
            )


def is_among(name: str, names: list[str]) -> bool:
    """Whether it is one of them, or lies inside one."""
    return any(f"{name}.".startswith(f"{other}.") for other in names)


def safetensors_checkpoint(path: Path) -> Checkpoint:
    with parsing(path, "a safetensors file"):
        tensors, metadata = read_safetensors(path)
        metadata = {key.lower(): value for key, value in metadata.items()}
        beside = tuple(sorted(filter(is_statistic, metadata)))
        return Checkpoint(_of_inference(tensors), False, metadata, beside=beside, stored=tensors)


def torch_checkpoint(path: Path) -> Checkpoint:
    with parsing(path, "a PyTorch file"):
        file = read_torch_file(path)
        search = _Walk()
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
        modules = {
            _unwrapped(f"{name(keys)}.")[:-1]: module
            for keys, module in search.modules.items()
            if keys[: len(outside)] == outside
        }
        beside = {
            _unwrapped(name(keys) if keys[: len(outside)] == outside else ".".join(keys)): value
            for keys, value in search.beside()
        }
        numbers = (
            (key, numbers_of(value, file)) for key, value in beside.items() if is_scaling(key)
        )
        statistics = {key: array for key, array in numbers if array is not None}
        tensors = _of_inference(merged)
        return Checkpoint(tensors, True, {}, modules, (*beside,), merged, file, statistics)


class _Walk:
    """Walks a checkpoint. Each thing found is filed under the keys that lead to it."""

    def __init__(self) -> None:
        self.models: dict[tuple[str, ...], dict[tuple[str, ...], PickledCall]] = {}
        self.modules: dict[tuple[str, ...], Module] = {}
        self._rest: list[tuple[tuple[str, ...], Any, bool]] = []
        self._seen: set[int] = set()
        self._count = 0

    def visit(self, value: Any, keys: tuple[str, ...]) -> bool:
        """Whether `value` holds weights."""
        inside = dict(_numbered(value)) if isinstance(value, list) else entries(value)
        if not ((inside or _is_module(value)) and self._is_new(value, keys, len(inside))):
            return False
        named = any(is_tensor(item) and _WEIGHT_KEY.search(key) for key, item in inside.items())
        if _is_module(value):
            tensors = dict(self._module(value, keys))
        elif named or (not keys and all(map(is_tensor, inside.values()))):
            tensors = {(*keys, key): item for key, item in inside.items() if is_tensor(item)}
            self._rest += [((*keys, k), v, False) for k, v in inside.items() if not is_tensor(v)]
        else:
            empty = [key for key, item in inside.items() if not self.visit(item, (*keys, key))]
            if len(empty) < len(inside):
                self._rest += [((*keys, key), inside[key], False) for key in empty]
            return len(empty) < len(inside)
        if tensors:
            self.models[keys] = tensors
        return bool(tensors)

    def beside(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        self._seen.clear()
        for keys, value, attribute in self._rest:
            for found, item in suspects(value, keys[-1:], self._is_new, attribute):
                yield keys[:-1] + found, item

    def _module(
        self, call: PickledCall, keys: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], PickledCall]]:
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
        module = self.modules[keys] = Module(call.name, settings, tuple(members))
        if not (module.torch_class or module.is_for_training):
            for key, item in state.items():
                if function := _function(item):
                    self.modules[*keys, key] = Module(f"torch.nn.{function}", {}, ())
                elif key not in ("_modules", "_parameters", "_buffers"):
                    self._rest.append(((*keys, key), item, True))
        yield from (((*keys, key), item) for key, item in own.items() if is_tensor(item))
        for key, member in members.items():
            yield from self._module(member, (*keys, key))

    def _is_new(self, value: Any, keys: tuple[str, ...], size: int) -> bool:
        new = id(value) not in self._seen
        self._seen.add(id(value))
        self._enter(keys, size * new)
        return new

    def _enter(self, keys: tuple[str, ...], size: int) -> None:
        self._count += size
        limits.NESTING.check(len(keys), "The checkpoint")
        limits.ENTRIES.check(self._count, "The checkpoint")


def _numbered(values: list[Any]) -> Iterator[tuple[str, Any]]:
    """The entries that could hold weights, which a history of losses does not."""
    return ((str(k), v) for k, v in enumerate(values) if isinstance(v, dict | PickledCall))


def _is_module(value: Any) -> bool:
    return (
        isinstance(value, PickledCall)
        and isinstance(value.state, dict)
        and "_modules" in value.state
    )


def _function(value: Any) -> str | None:
    """The name of a function of torch that a module keeps, as in `self.act = torch.tanh`."""
    match value:
        case PickledCall(
            name="builtins.getattr" | "__builtin__.getattr", arguments=[str(of), str(name)]
        ):
            return name if of.startswith("torch.") else None
        case str() if value.startswith(("torch.nn.functional.", "torch._C._nn.")):
            return value.rpartition(".")[2]
    return None


def _refuse_copies(models: dict[tuple[str, ...], dict[str, NDArray[Any]]]) -> None:
    """Two state dicts with the same layers are rival versions, such as a model and its average."""
    seen: dict[object, str] = {}
    for keys, arrays in models.items():
        where = ".".join(keys)
        layout = tuple(
            (_unwrapped(name.removeprefix(where)), array.shape)
            for name, array in arrays.items()
            if not is_for_training(name)
        )
        if seen.setdefault(layout, where) != where:
            raise InputError(
                f"The checkpoint holds the same layers under {listed([seen[layout], where])}: "
                "save the one to verify alone."
            )


def _unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _of_inference(tensors: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    limits.WEIGHTS.check(sum(tensor.size for tensor in tensors.values()), "The model")
    kept = [name for name in tensors if not is_for_training(name)]
    unwrapped = {_unwrapped(name): widened(tensors[name]) for name in kept}
    if len(unwrapped) < len(kept):
        raise InputError("The file holds a layer both with and without a prefix: save one model.")
    return unwrapped
