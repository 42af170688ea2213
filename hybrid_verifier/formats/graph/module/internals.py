"""Every private name of torch that tracing needs."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes longer than any trace."""
        return False


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def named_arguments(operation: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument by name, defaults included."""
    defaults = {argument.name: argument.default_value for argument in operation._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def eagerly() -> AbstractContextManager[Any]:
    """Setting the stance imports the compiler. If nothing has yet, nothing is compiled."""
    compiled = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if compiled else nullcontext()
