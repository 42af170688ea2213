"""The cores and GPUs at hand. `--jobs` alone says how many cores are busy: no library adds any."""

import os
import subprocess
import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from hybrid_verifier.errors import InputError

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
"""Environment variables. A library reads them when it is first imported."""
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def cores_for(jobs: int | None) -> int:
    """`jobs`, checked, or all the cores that this process may use."""
    if jobs is None and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    if jobs is None:
        return os.cpu_count() or 1
    if not (hasattr(jobs, "__index__") and jobs >= 1):
        raise InputError(f"The number of jobs is {jobs!r}: give a whole number, 1 or more.")
    return int(jobs)


def one_thread() -> AbstractContextManager[object]:
    """Holds the libraries that are already loaded to one thread."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> Any:
    """Finding them takes longer than an easy instance, so it is done only after new imports."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if (visible := os.environ.get(VISIBLE_GPUS)) is not None:
        return visible.replace(",", " ").split()
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=10).split()
    except (OSError, subprocess.SubprocessError):
        return []
