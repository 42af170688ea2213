"""How functions are compiled, and cached on disk. Only this file uses numba's private names."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import parse_assembly, parse_bitcode
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code allocates nothing, so it needs no reference counts. No fast-math: NaN stays NaN.
_SETTINGS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_jit: Any = numba.njit


def _source_stamp() -> str:
    """A hash of every module that holds compiled code, or constants that are compiled in."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.glob("*/*.py")):
        text = path.read_bytes()
        in_folder = path.parent.name in ("kernel", "trusted", "bounding")
        if in_folder or path.name == "activations.py" or b"kernel.compiling" in text:
            digest.update(text)
    return digest.hexdigest()


_STAMP = _source_stamp()


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL."""
    kernel = _jit(function, cache=True, nogil=True, **_SETTINGS)
    # Numba notices a change to the kernel's own file only. Stale helpers could be unsound ones.
    kernel._cache._cache_file._source_stamp = _STAMP
    kernel._cache.load_overload = partial(_load, kernel._cache)
    return cast(Function, kernel)


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Only the machine code, or None if there is none yet.

    Numba would also import all that it can compile, scipy included, compile its allocator, and
    parse the kernel's bitcode, which serves only to compile another kernel that calls this one.
    """
    codegen, saved = context.codegen(), None
    with cache._guard_against_spurious_io_errors():
        saved = cache._cache_file.load(cache._index_key(signature, codegen))
    if saved is None:
        return None
    (name, kind, (code, bitcode)), descriptor, *rest = saved
    if b"NRT_" in code:
        rtsys.initialize(context)
    codegen._engine._defined_symbols.add(descriptor.llvm_cpython_wrapper_name)
    library = name, kind, (code, parse_assembly("").as_bitcode())
    loaded = cache._impl.rebuild(context, (library, descriptor, *rest))
    loaded.library._get_module_for_linking = partial(parse_bitcode, bitcode)
    return loaded


def routine(function: Function) -> Function:
    """A loop that only compiled code calls."""
    return cast(Function, _jit(function, no_cpython_wrapper=True, **_SETTINGS))


def formula(function: Function) -> Function:
    """A few operations, always inlined into the compiled code that calls them."""
    compiled = _jit(function, no_cpython_wrapper=True, forceinline=True, **_SETTINGS)
    return cast(Function, compiled)


def source_of(compiled: object) -> Any:
    """The Python function behind a compiled one, or None for anything else."""
    return getattr(compiled, "py_func", None)


def slicing(function: Function) -> Function:
    """A formula that returns part of an array, which numba allows only of code pasted in early."""
    return cast(Function, _jit(function, inline="always"))
