"""Names for the array types in signatures. Docstrings give the shapes."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Array = Any
"""A NumPy array or a torch tensor, for formulas that run on both."""
_ON_THE_HOST = np.ndarray, np.generic


def namespace(array: Array) -> Any:
    return np if isinstance(array, _ON_THE_HOST) else sys.modules["torch"]


def like(numbers: Floats, other: Array) -> Array:
    """The numbers on the device of `other`, and for a tensor in its type."""
    return numbers if namespace(other) is np else on_device(numbers, other.device, other.dtype)


def on_device(array: Array, device: Any, dtype: Any = None) -> Array:
    """A tensor on a torch device, if there is one. The host does not wait for the copy."""
    if device is None:
        return array
    if namespace(array) is not np:
        return array.to(device, dtype)
    torch = sys.modules["torch"]
    dtype = dtype or getattr(torch, array.dtype.name)
    staged = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    with np.errstate(over="ignore"):
        staged.numpy()[...] = array
    return staged.to(device=device, non_blocking=True)


def on_host(*arrays: Array) -> list[NDArray[Any]]:
    """NumPy arrays, for which the host waits once."""
    return sent_for(*arrays)()


def sent_for(*arrays: Array) -> Callable[[], list[NDArray[Any]]]:
    """Queues copies to the host. Calling the result waits for them, unless a later wait has."""
    if set(map(type, arrays)) == {np.ndarray}:
        return list(arrays).copy
    copies = [a if namespace(a) is np else a.to("cpu", non_blocking=True) for a in arrays]
    devices = {a.device for a in arrays if namespace(a) is not np and not a.is_cpu}

    def arrived() -> list[NDArray[Any]]:
        for device in devices:
            sys.modules["torch"].cuda.synchronize(device)
        return [copy if namespace(copy) is np else copy.numpy() for copy in copies]

    return arrived


def indices_for(indices: Integers | slice, table: Array) -> Array:
    """The indices on the device of `table`. Torch's own copy of them would wait for it."""
    if isinstance(indices, slice) or namespace(table) is np:
        return indices
    return on_device(indices, table.device)


def guarded(array: Array) -> Array:
    """What the array cannot be changed through: a read-only view, or a copy of a tensor."""
    if namespace(array) is not np:
        return array.clone()
    view = array.view()
    view.flags.writeable = False
    return view
