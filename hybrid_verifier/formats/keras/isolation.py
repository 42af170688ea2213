"""Keeps the HDF5 library, which can loop for ever on a damaged file, in a process of its own."""

import os
import pickle
import signal
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

T = TypeVar("T")


def isolated(work: Callable[[], T], seconds: float) -> T:
    """What `work` returns or raises in a forked process, which may compute for so many `seconds`.

    Windows cannot fork, and does the work here.
    """
    if not hasattr(os, "fork"):
        return work()
    source, sink = os.pipe()
    # The warning is about locks that other threads hold. The child takes only h5py's own.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os.close(source)
        _serve(work, seconds, sink)
    os.close(sink)
    with os.fdopen(source, "rb") as pipe:
        answer = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise ValueError("the HDF5 library hangs or crashes on it")
    outcome: T | Exception = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve(work: Callable[[], object], seconds: float, sink: int) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            outcome = work()
        except Exception as error:
            outcome = error
        with os.fdopen(sink, "wb") as pipe:
            pickle.dump(outcome, pipe)
        status = 0
    finally:
        os._exit(status)
