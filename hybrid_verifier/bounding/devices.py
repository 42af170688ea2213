"""Chooses where bounds run. Torch takes seconds to import, so the CPU never waits for it."""

import ctypes
import sys
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from hybrid_verifier.bounding.costs import forward_pays, probe_seconds
from hybrid_verifier.bounding.engine import Backend
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.errors import InputError, VerifierError
from hybrid_verifier.options import Device

T = TypeVar("T")

_WORTH_A_GPU = 200_000_000
"""Multiplications by a tile in one sweep for each end of every interval. Optimising the intervals
takes some twenty such sweeps, which then keep a core busy for as long as CUDA takes to start."""
_WORTH_A_LAUNCH = 2_000_000
"""Multiplications by a tile that take a core longer than torch needs to launch one node's work."""
_MANY_PASSES, _LONG_PASSES = 64, 10.0
"""A GPU takes a list of forward passes that is so long, and would take a core so many seconds."""

_taken: ContextVar[Backend | None] = ContextVar("taken", default=None)
"""The GPU, once this thread's present piece of work has been given it."""


def may_have_gpu(device: Device) -> bool:
    return device == Device.CUDA or (device == Device.AUTO and _has_driver())


def accelerator_for(device: Device, problems: Sequence[Problem]) -> Backend | None:
    """The GPU, or None for the CPU. The GPU starts on the first call to need it."""
    if device == Device.CUDA:
        if missing := _what_is_missing():
            raise InputError(f"--device cuda cannot be used: {missing} or use --device cpu.")
    elif not may_have_gpu(device) or not _worth_a_gpu(problems) or _what_is_missing():
        return None
    from hybrid_verifier.accelerated.accelerator import on_the_gpu

    if not (accelerator := on_the_gpu()):
        return None
    _taken.set(accelerator)
    return accelerator


def with_fallback(work: Callable[[float], T]) -> T:
    """If the GPU fails during `work`, it is retired, and `work` starts again on the CPU.

    Nothing that the GPU has proved may outlast a call of `work`, which is told the seconds lost.
    """
    _taken.set(None)
    started = time.monotonic()
    try:
        found = work(0.0)
        if (accelerator := _taken.get()) is None or accelerator:  # another thread may retire it
            return found
    except (VerifierError, OutOfTimeError, MemoryError):
        raise
    except Exception as error:
        if (accelerator := _taken.get()) is None:
            raise
        accelerator.retire(error)
    return work(time.monotonic() - started)


def _worth_a_gpu(problems: Sequence[Problem]) -> bool:
    if not problems:
        return False
    first = problems[0]
    if len(problems) >= _MANY_PASSES and forward_pays(first):
        return len(problems) * probe_seconds(first) > _LONG_PASSES
    # On average a sweep covers half the nodes, and half of the nodes start one.
    launches = len(first.program.nodes) ** 2 / 4
    return first.crown_products >= max(_WORTH_A_GPU, _WORTH_A_LAUNCH * launches)


def _what_is_missing() -> str | None:
    """What keeps CUDA from working, and the fix."""
    if not _has_driver():
        return "this machine has no CUDA driver, so install one"
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA, so install a build that has"
    if not torch.cuda.is_available():
        return "torch finds no GPU that it can use, so check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return None


@cache
def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
