"""A kernel that is loaded from the cache works as it did when it was compiled."""

import importlib
import subprocess
import sys

KERNELS = """
import numba
import numpy as np

from hybrid_verifier.kernel.compiling import entry

@numba.njit(_nrt=True)
def allocating(n):
    return len(np.empty(n))

@entry
def inner(n):
    return 2 * n

@entry
def outer(n):
    return inner(n) + allocating(n)
"""


def test_a_kernel_may_call_a_cached_one_and_allocate(tmp_path, monkeypatch):
    (tmp_path / "cached_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    kernels = importlib.import_module("cached_kernels")
    assert kernels.inner(3) == 6
    importlib.reload(kernels)
    assert kernels.outer(3) == 9
    assert kernels.inner.stats.cache_hits
    code = "from cached_kernels import outer; print(outer(4), len(outer.stats.cache_hits))"
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert out.split() == ["12", "1"]
