"""`--module FILE.py:NAME`: the user's class with a file's weights. Only this runs their code."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import existing_file, listed, shown
from hybrid_verifier.formats.graph.module.internals import tree_leaves
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint, is_among, is_for_training

_FOR_SHOW = {"training", "inplace", "p", "dropout", "momentum"}
"""Attributes that change no output in eval mode."""


def built(location: str, checkpoint: Checkpoint, ignored: list[str]) -> nn.Module:
    file, _, name = location.rpartition(":")
    if not file.lower().endswith(".py") or not name.isidentifier():
        raise InputError(
            f"--module {shown(location)} is not FILE.py:NAME: give the file, and the class or "
            "function in it that builds the model."
        )
    checkpoint.refuse_beside(ignored)
    path = existing_file(file).resolve()
    with _users_code(path, location):
        spec = importlib.util.spec_from_file_location(f"_users_{path.stem}", path)
        assert spec
        assert spec.loader
        code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(code)
        module, twin = getattr(code, name)(), getattr(code, name)()
    if not isinstance(module, nn.Module):
        raise InputError(f"{name}() gives a {type(module).__name__}: make it return an nn.Module.")
    for each in (module, twin):
        _fill(each, {k: v for k, v in checkpoint.tensors.items() if not is_among(k, ignored)}, name)
    _require_same_attributes(module, checkpoint, name)
    _require_nothing_random(module, twin, name)
    return module


@contextmanager
def _users_code(path: Path, location: str) -> Iterator[None]:
    """It can import its neighbours, and what it prints stays out of our output."""
    sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{shown(location)} fails ({type(error).__name__}: {shown(str(error))}): name a class, "
            "or a function, that builds the model with no arguments, in a file that imports."
        ) from error
    finally:
        with suppress(ValueError):
            sys.path.remove(str(path.parent))


def _fill(module: nn.Module, tensors: dict[str, np.ndarray], name: str) -> None:
    """As `load_state_dict` does, but for a wrapper's prefix, and without rounding float64."""
    if any(tensor.dtype == np.float64 for tensor in tensors.values()):
        module.double()
    own = [key for key in module.state_dict() if not is_for_training(key)]
    ours, theirs = _by_short_key(own), _by_short_key(list(tensors))
    if ours.keys() != theirs.keys():
        missing = listed(key for key in own if key not in tensors) or "nothing"
        extra = listed(key for key in tensors if key not in own) or "nothing"
        raise InputError(
            f"The file lacks {missing} of {name}, and also holds {extra}: give the class whose "
            "weights these are."
        )
    weights = {key: torch.from_numpy(tensors[theirs[short]].copy()) for short, key in ours.items()}
    try:
        module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        cause = shown(str(error).partition("\n")[2].strip())
        raise InputError(
            f"The weights do not fit {name} ({cause}): give it their sizes."
        ) from error


def _by_short_key(keys: list[str]) -> dict[str, str]:
    """Without the leading names that all share."""
    paths = [key.split(".") for key in keys]
    columns = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, columns)))
    return {".".join(path[shared:]): key for path, key in zip(paths, keys, strict=True)}


def _require_same_attributes(module: nn.Module, checkpoint: Checkpoint, name: str) -> None:
    """A whole pickled module also records what its class was called with."""
    parts = dict(module.named_modules(remove_duplicate=False))
    for where, recorded in checkpoint.modules.items():
        part = parts.get(where)
        differences = [
            f"{where}.{key} = {value}".removeprefix(".")
            for key, value in recorded.settings.items()
            if key not in _FOR_SHOW and _differs(getattr(part, key, value), value)
        ]
        if part is not None and recorded.torch_class not in (None, type(part).__name__):
            differences = [f"{where} = {recorded.torch_class}"] if where else differences
        if differences:
            raise InputError(
                f"The file records {listed(differences)}, and {name}() does not: give a function "
                "that builds the model as it was saved."
            )


def _differs(ours: object, recorded: str | float) -> bool:
    return isinstance(ours, str | int | float) and ours != recorded


def _require_nothing_random(module: nn.Module, twin: nn.Module, name: str) -> None:
    """An array outside the state dict is only the user's if each build gives the same one."""
    pairs = zip(_arrays(module), _arrays(twin), strict=False)
    if drawn := {key for (key, ours), (_, theirs) in pairs if ours != theirs}:
        raise InputError(
            f"{name}() draws {listed(sorted(drawn))} at random, and the file does not hold that: "
            "make it a buffer, or an nn.ModuleList if it holds layers, and save the model again."
        )


def _arrays(module: nn.Module) -> Iterator[tuple[str, bytes]]:
    """Those in each attribute, at any depth of lists and dictionaries."""
    registered = set(module.modules())
    for where, part in module.named_modules():
        for key, value in [*vars(part).items(), *part.named_buffers(recurse=False)]:
            for leaf in tree_leaves(value) if key != "_buffers" else ():
                apart = isinstance(leaf, nn.Module) and leaf not in registered
                for array in leaf.parameters() if apart else [leaf]:
                    if isinstance(array, torch.Tensor) and array.is_leaf:
                        array = array.double().numpy(force=True)
                    if isinstance(array, np.ndarray):
                        yield f"{where}.{key}".removeprefix("."), array.tobytes()
