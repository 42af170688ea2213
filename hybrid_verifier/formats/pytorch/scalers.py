"""A mean and a scale that are stored with the weights, or beside them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.formats.pytorch.pickles import PickledCall
from hybrid_verifier.formats.pytorch.tensors import TorchFile, is_tensor, widened

_MEAN = re.compile(r"(?<![a-z])(mean|mu|avg|center|centre)s?(?![a-z])", re.IGNORECASE)
_SCALE = re.compile(r"(?<![a-z])(std|stdev|stddev|sigma|scale)s?(?![a-z])", re.IGNORECASE)


def is_scaling(name: str) -> bool:
    return bool(_MEAN.search(name) or _SCALE.search(name))


def pairs(arrays: Mapping[str, NDArray[Any]]) -> Iterator[tuple[str, str]]:
    """The names of a mean and of a scale that differ only in that word."""
    scales = {_SCALE.sub("\0", name): name for name in arrays if _SCALE.search(name)}
    for name, mean in arrays.items():
        scale = scales.get(_MEAN.sub("\0", name))
        if scale and arrays[scale].size == mean.size == max(mean.shape, default=1):
            yield name, scale


def numbers_of(value: Any, file: TorchFile) -> NDArray[Any] | None:
    """A pickle's tensor, NumPy array, list or number, if it holds reals."""
    with suppress(LookupError, TypeError, ValueError):
        match value:
            case PickledCall() if is_tensor(value):
                return widened(file.array(value)).astype(np.float64)
            case PickledCall(state=[_, shape, PickledCall() as dtype, False, data]):
                return _stored(dtype, data).reshape(shape)
            case PickledCall(arguments=[PickledCall(name="numpy.dtype") as dtype, data]):
                return _stored(dtype, data)
            case int() | float() | [int() | float(), *_]:
                return np.array(value, np.float64)
    return None


def _stored(dtype: PickledCall, data: Any) -> NDArray[Any]:
    """Torch's pickle protocol writes bytes as a call that encodes text."""
    if dtype.arguments[0] not in ("f4", "f8") or dtype.state[1] != "<":
        raise ValueError("not plain reals")
    data = str(data.arguments[0]).encode("latin-1") if isinstance(data, PickledCall) else data
    return np.frombuffer(data, f"<{dtype.arguments[0]}").astype(np.float64)
