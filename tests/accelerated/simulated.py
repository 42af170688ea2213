"""A stand-in for a GPU: tensors that say they are on `meta`, and are computed on the CPU.

As CUDA does, it refuses NumPy's conversions and operands on the host, and a copy to the host holds
rubbish until the host has waited. It also refuses what would silently make the host wait, or let a
GPU add in no fixed order.
"""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

META, CPU = torch.device("meta"), torch.device("cpu")
_READS = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_linalg_check_errors"}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        made = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=META
        )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("the card is used outside its block")


class Card(TorchDispatchMode):
    """Counts `launches` by name and type, and the `waits` at which it had work to finish."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits = Counter(), 0
        self._copies, self._busy = [], False

    def synchronize(self, _):
        self.waits, self._busy = self.waits + self._busy, False
        while self._copies:
            torch.Tensor.copy_(*self._copies.pop())

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if kwargs.get("device") != META and not any(each.is_meta for each in tensors):
            return func(*args, **kwargs)
        crosses = name == "_to_copy" and kwargs.get("device") not in (None, args[0].device)
        assert name not in _READS, f"{name} waits"
        assert not crosses or kwargs.get("non_blocking"), "a blocking copy waits"
        strays = [each for each in tensors if each.ndim and not isinstance(each, OnCard)]
        assert crosses or not strays, f"{name} mixes devices"
        given, named = tree_map_only(OnCard, lambda each: each.held, (args, kwargs))
        if name in ("index", "index_put_"):
            assert all(k is None or k.dtype != torch.bool for k in given[1]), "a mask waits"
        if name in ("index_add_", "index_copy_") and given[0].dtype != torch.float64:
            assert len(given[2].unique()) == len(given[2]), f"{name} repeats an index"
        result = func(*given, **named | ({"device": CPU} if "device" in named else {}))
        self._busy |= not func.is_view
        if crosses and kwargs["device"] == CPU:
            self._copies.append((torch.full_like(result, 77), result))
            return self._copies[-1][0]
        if not func.is_view:
            self.launches[name, tree_leaves(result)[0].dtype] += 1
        result = tree_map_only(torch.Tensor, OnCard, result)
        return return_and_correct_aliasing(func, args, kwargs, result)
