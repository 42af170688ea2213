"""The one way to run code in another process: for jobs, solvers and the HDF5 library.

loky starts the process, without running the user's script again. Its executor is not used, since
that outlives a killed parent, restarts a worker that grows, and leaks semaphores when killed.
"""

import multiprocessing
import os
import pickle
import queue
import signal
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from hybrid_verifier.errors import VerifierError

T = TypeVar("T")

_SAFE_PATH = "PYTHONSAFEPATH"
_STARTING = threading.Lock()
_PIPES: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown() -> None:
    """A forked copy of this process must not keep its workers alive, or write to them."""
    for pipe in _PIPES:
        pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


class WorkerDied(VerifierError):
    """A task's process ended under it, so many `times`."""

    def __init__(self, how: str, times: int = 1) -> None:
        super().__init__(how)
        self.times = times


class Worker:
    """A process that runs one call at a time, ignores Ctrl-C, and ends when its parent does.

    It starts at once, with `env` added to its environment. It may start workers of its own.
    """

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        from loky.backend.process import LokyProcess

        self._pipe, far_end = multiprocessing.Pipe()
        _PIPES.add(self._pipe)
        self._turn = threading.Lock()
        self.process = LokyProcess(target=_serve, args=(far_end,), daemon=True, env=env)
        # Daemons, such as Dask's workers, may have no children for fear of orphans. These are none.
        multiprocessing.current_process().daemon = False
        # Without a safe path, a file in the current folder could stand in for a standard module.
        with far_end, _STARTING:
            before = os.environ.get(_SAFE_PATH, "")
            os.environ[_SAFE_PATH] = "1"
            try:
                self.process.start()
            finally:
                os.environ[_SAFE_PATH] = before

    @property
    def is_alive(self) -> bool:
        return not self._pipe.closed and self.process.is_alive()

    def submit(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        """What the call returns or raises, or `WorkerDied`."""
        reply: Future[T] = Future()
        request = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        # A thread does the exchange, because a write to a full pipe has no time limit.
        threading.Thread(target=self._exchange, args=(request, reply), daemon=True).start()
        return reply

    def call(self, function: Callable[..., T], /, *args: Any, seconds: float = float("inf")) -> T:
        """Waits for the call. An interrupt, or `TimeoutError` after `seconds`, kills the worker."""
        reply = self.submit(function, *args)
        try:
            reply.exception(min(seconds, threading.TIMEOUT_MAX))
        except BaseException:
            self.kill()
            raise
        return reply.result()

    def kill(self) -> None:
        """Ends the process and its own workers now. Any thread may call this, at any time."""
        from loky.backend.utils import kill_process_tree

        if self.is_alive:
            kill_process_tree(self.process)
        with self._turn:
            self._pipe.close()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _exchange(self, request: bytes, reply: Future[Any]) -> None:
        try:
            with self._turn:
                self._pipe.send_bytes(request)
                answer = self._pipe.recv_bytes()
        except (OSError, EOFError):
            self.process.join()
            reply.set_exception(WorkerDied(f"exit status {self.process.exitcode}"))
            return
        try:
            returned, raised = pickle.loads(answer)
        except Exception as error:
            returned, raised = None, error
        reply.set_exception(raised) if raised else reply.set_result(returned)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _PIPES.add(pipe)
    # What a library prints must not mix with results on the standard output.
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent ends, and this process then ends, even mid-call."""
        try:
            while True:
                requests.put(pipe.recv_bytes())
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        answer = _answer(requests.get())
        try:
            pipe.send_bytes(answer)
        except OSError:
            os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((function(*args), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps((None, error))
