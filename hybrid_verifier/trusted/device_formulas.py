"""Runs the CPU kernels' elementwise formulas on tensors, so that each is written once.

They use only arithmetic and the few primitives below, which torch supplies in place of the lanes'.
Its float64 `exp` and `tanh` are good to two units in the last place, where the lanes' claim eight.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch

from hybrid_verifier.kernel.compiling import source_of

_PRIMITIVES: dict[str, Callable[..., torch.Tensor]] = {
    "where": torch.where,
    "lesser": lambda a, b: torch.where(b < a, b, a),
    "greater": lambda a, b: torch.where(b > a, b, a),
    "sqrt": torch.sqrt,
    "exp": lambda x, _: torch.exp(x),
    "tanh": lambda z, _: torch.tanh(z),
}


@cache
def on_tensors(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The formula, and those that it calls, for tensors and a list as `shape`."""
    source = source_of(formula)
    assert source
    names = dict(source.__globals__)
    for name in set(source.__code__.co_names) & set(names):
        if name in _PRIMITIVES:
            names[name] = _PRIMITIVES[name]
        elif source_of(names[name]):
            names[name] = on_tensors(names[name])
    return FunctionType(source.__code__, names)
