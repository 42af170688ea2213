"""Calls on a user's module that leave it as it was."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn

from hybrid_verifier.formats.graph.module.internals import tensors_in, tree_map_only

_OF_TORCH = {*vars(nn.Module()), "_flat_weights"}


def keeper(module: nn.Module, call: Callable[[], Any], start: Any) -> tuple[nn.Module, str] | None:
    """The attribute that `forward` accepts a state in, and leaves the next one in."""
    before = tensors_in(start)
    for part in module.modules():
        for key, value in [*vars(part).items(), *part.named_buffers(recurse=False)]:
            if key in _OF_TORCH or not (value is None or tensors_in(value)):
                continue
            with suppress(Exception), torch.no_grad(), borrowed(module):
                setattr(part, key, tree_map_only(torch.Tensor, torch.clone, start))
                call()
                pairs = zip(before, tensors_in(getattr(part, key)), strict=True)
                if all(old.shape == new.shape and not old.equal(new) for old, new in pairs):
                    return part, key
    return None


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """In eval mode and at least float32. Whatever `forward` does to it is undone afterwards."""
    attributes = [(part, dict(vars(part)), part.training) for part in module.modules()]
    numbers = [(tensor, tensor.data) for tensor in (*module.parameters(), *module.buffers())]
    try:
        for part, own, _ in attributes:
            vars(part).update({key: _own_copy(value) for key, value in own.items()})
        for tensor, data in numbers:
            half = data.dtype in (torch.float16, torch.bfloat16)
            tensor.data = data.float() if half else data.clone()
        module.eval()
        yield
    finally:
        for tensor, data in numbers:
            tensor.data = data
        for part, own, training in attributes:
            vars(part).clear()
            vars(part).update(own)
            part.training = training


def _own_copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, dict | list | set) else value
