"""Counts what torch would ask of a GPU: launches, bytes, and reads that make the host wait."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS = {"_local_scalar_dense", "nonzero", "equal", "is_nonzero", "masked_select"}
_FREE = {"empty", "empty_like", "new_empty", "scalar_tensor", "_unsafe_view", "lift_fresh"}
_SPARSE = {"index", "index_select", "gather", "index_put_", "index_copy_", "index_add_", "scatter_"}


class Traffic(TorchDispatchMode):
    """`moved` adds up every operation's operands and results. On `meta`, a read answers true."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.launches = self.moved = self.reads = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        self.reads += name in _READS
        if name in _READS and args[0].is_meta:
            return True
        result = func(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor)]
        if not (func.is_view or name in _FREE) and any(t.numel() for t in tensors):
            sizes = [min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors]
            if name in _SPARSE or name == "scatter_add_":  # they touch only what is indexed
                sizes = [2 * sizes[-2 if name.endswith("_") else -1]]
            self.launches, self.moved = self.launches + 1, self.moved + sum(sizes)
        return result
