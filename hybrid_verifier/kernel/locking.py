"""A spin lock for compiled code, to be held for microseconds. It is an array of one int64."""

import os
from typing import Any

from numba import types

from hybrid_verifier.arrays import Integers
from hybrid_verifier.kernel.compiling import formula
from hybrid_verifier.kernel.lanes import intrinsic

_yield: Any = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)


@formula
def give_way() -> None:
    """For each turn of a wait. Where cores are few, the awaited thread may need this one."""
    _yield()


@formula
def acquire(lock: Integers) -> None:
    while _exchange(lock, 1):
        give_way()


@formula
def release(lock: Integers) -> None:
    _exchange(lock, 0)


@intrinsic
def _exchange(typing: Any, lock: Any, value: Any) -> Any:
    """Stores `value` and returns what was there. No access to memory moves across it."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        cell = context.make_array(lock)(context, builder, operands[0]).data
        return builder.atomic_rmw("xchg", cell, operands[1], "seq_cst")

    return types.int64(lock, types.int64), emit
