"""Worker processes on this machine.

The standard process pool will not do: one death fails all its tasks, it cannot stop a running
task, its workers outlive a killed parent, and it runs the user's script again in each of them.
"""

import contextlib
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from hybrid_verifier.errors import VerifierError
from hybrid_verifier.runs.scheduling.cores import ONE_THREAD, VISIBLE_GPUS

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class WorkerDied(VerifierError):
    """A task's process ended under it, so many `times`."""

    def __init__(self, how: str, times: int = 1) -> None:
        super().__init__(how)
        self.times = times


class Workers:
    """Each thread only waits for a process of its own, which it starts with its first task.

    A task whose process dies raises `WorkerDied`, and the other tasks go on. The threads take the
    `gpus` in turn.
    """

    def __init__(self, cores: int, gpus: Sequence[str] = ()) -> None:
        self.cores = self.largest_share = cores
        self._settings = itertools.cycle([{VISIBLE_GPUS: gpu} for gpu in gpus] or [{}])
        self._threads = ThreadPoolExecutor(cores, initializer=self._take_gpu)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._stopped = False

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        task = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        return self._threads.submit(self._call, task)

    def shutdown(self) -> None:
        """Ends the processes at once, busy or not."""
        with self._starting:
            self._stopped = True
            for process in self._processes:
                _kill(process.pid)
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            _bury(process)
        self._processes.clear()

    def _take_gpu(self) -> None:
        self._own.settings = ONE_THREAD | next(self._settings)

    def _call(self, task: bytes) -> Any:
        process = self._own.process = getattr(self._own, "process", None) or self._start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            returned, raised = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._own.process = None
            with self._starting:
                self._processes.remove(process)
                _kill(process.pid)
            raise WorkerDied(f"exit status {_bury(process)}") from None
        if raised:
            raise raised
        return returned

    def _start(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._stopped:
                raise WorkerDied("stopped")
            # In a session of its own, a worker hears no Ctrl-C, and ends along with its solvers.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | self._own.settings,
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
            pickle.dump(_reply(tasks.get()), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    _kill(os.getpid())


def _reply(task: bytes) -> tuple[Any, Exception | None]:
    try:
        function, args = pickle.loads(task)
        return function(*args), None
    except Exception as error:
        return None, error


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
