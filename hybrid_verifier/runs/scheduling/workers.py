"""Worker processes on this machine, one for each core."""

import itertools
import pickle
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from hybrid_verifier.processes import Worker, WorkerDied
from hybrid_verifier.runs.scheduling.cores import ONE_THREAD, VISIBLE_GPUS


class Workers:
    """Each starts with its first task, and they take the `gpus` in turn.

    A task whose process dies raises `WorkerDied`, and the other tasks go on.
    """

    def __init__(self, cores: int, gpus: Sequence[str] = ()) -> None:
        self.cores = self.largest_share = cores
        turns = itertools.cycle([{VISIBLE_GPUS: gpu} for gpu in gpus] or [{}])
        self._settings = [ONE_THREAD | next(turns) for _ in range(cores)]
        self._workers: dict[int, Worker] = {}
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for core in reversed(range(cores)):
            self._idle.put(core)
        self._threads = ThreadPoolExecutor(cores)
        self._starting, self._stopped = threading.Lock(), False

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        return self._threads.submit(self._call, packed(function, *args))

    def shutdown(self) -> None:
        """Ends the processes at once, busy or not."""
        with self._starting:
            self._stopped = True
            for worker in self._workers.values():
                worker.kill()
        self._threads.shutdown(cancel_futures=True)

    def _call(self, task: bytes) -> Any:
        core = self._idle.get()
        try:
            with self._starting:
                if self._stopped:
                    raise WorkerDied("stopped")
                if core not in self._workers or not self._workers[core].is_alive:
                    self._workers[core] = Worker(self._settings[core])
            return self._workers[core].call(run_packed, task)
        finally:
            self._idle.put(core)


def packed(function: Callable[..., Any], *args: Any) -> bytes:
    """Pickled by the caller's thread, because a live module is traced as it is pickled."""
    return pickle.dumps(partial(function, *args), pickle.HIGHEST_PROTOCOL)


def run_packed(task: bytes) -> Any:
    return pickle.loads(task)()
