"""Worker processes on this machine, behind the standard `Executor` interface.

The standard process pool will not do: one death fails all its tasks, it cannot stop a running
task, its workers outlive a killed parent, and it runs the user's script again in each of them.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

from hybrid_verifier.runs.cores import ONE_THREAD

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Workers(ThreadPoolExecutor):
    """Each thread only waits for a process of its own, which it starts with its first task.

    A task whose process dies raises `BrokenExecutor`, and the other tasks go on.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._stopped = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Future[Any]:
        task = pickle.dumps((function, args, named), pickle.HIGHEST_PROTOCOL)
        return super().submit(self._call, task)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the processes at once, busy or not."""
        with self._starting:
            self._stopped = True
            for process in self._processes:
                _kill(process.pid)
        super().shutdown(cancel_futures=True)
        for process in self._processes:
            _bury(process)
        self._processes.clear()

    def _call(self, task: bytes) -> Any:
        process = self._own.process = getattr(self._own, "process", None) or self._start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._own.process = None
            with self._starting:
                self._processes.remove(process)
                _kill(process.pid)
            raise BrokenExecutor(f"exit status {_bury(process)}") from None

    def _start(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._stopped:
                raise BrokenExecutor("stopped")
            # In a session of its own, a worker hears no Ctrl-C, and ends along with its solvers.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | ONE_THREAD,
                start_new_session=True,
            )
            self._processes.append(process)
            return process


def serve() -> None:
    """A worker's life: run each task that arrives, and end when the parent's pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The pipes move aside, where no library prints to them and no child process inherits them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:
            _kill(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        while True:
            function, args, named = pickle.loads(tasks.get())
            pickle.dump(function(*args, **named), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    _kill(os.getpid())


def _kill(worker: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def _bury(process: subprocess.Popen[bytes]) -> int:
    """Closes a dead process's pipes, and returns its exit status."""
    with contextlib.suppress(OSError), process:
        pass
    return process.wait()
