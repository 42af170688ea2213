"""Solver processes that outlive a task, and are killed when one overruns or is interrupted."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from hybrid_encodings.task import Backend, Result, Status, Task

_GRACE_SECONDS = 0.2
"""How long past its own time limit a solver may take to answer, before it is killed."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_DEAD = Result(Status.MEMORY, detail="its process ended, most likely for want of memory")


class _Worker:
    def __init__(self) -> None:
        path = os.pathsep.join(filter(None, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hybrid_encodings.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": path},
            # Ctrl-C goes to the parent alone, which then kills its workers.
            start_new_session=True,
        )
        self.loading: dict[Backend, Future[Result]] = {}
        self._turn = threading.Lock()

    def ask(self, request: Task | Backend) -> Future[Result]:
        """A thread does the exchange, because a write to a full pipe has no time limit."""
        reply: Future[Result] = Future()
        threading.Thread(target=self._exchange, args=(request, reply), daemon=True).start()
        return reply

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with self._turn:
            for pipe in filter(None, (self.process.stdin, self.process.stdout)):
                with suppress(OSError):
                    pipe.close()

    def _exchange(self, request: Task | Backend, reply: Future[Result]) -> None:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests
        assert replies
        with self._turn:
            try:
                pickle.dump(request, requests)
                requests.flush()
                reply.set_result(pickle.load(replies))
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                self.process.kill()
                self.process.wait()
                reply.set_result(_DEAD)


class Pool:
    """Starts a process for each caller that finds none idle. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    @property
    def process_ids(self) -> list[int]:
        with self._lock:
            return [worker.process.pid for worker in self._all]

    def run(self, task: Task) -> Result:
        """Returns by the task's deadline, plus a fraction of a second."""
        worker = self._take()
        try:
            result = _run(worker, task)
        except BaseException as error:
            self._discard(worker)
            if isinstance(error, TimeoutError):
                return Result(Status.TIMEOUT)
            raise
        if result.status == Status.MEMORY:
            self._discard(worker)
        else:
            with self._lock:
                self._idle.append(worker)
        return result

    def stop(self) -> None:
        """Kills every process. Tasks that were running prove nothing; later ones start afresh."""
        with self._lock:
            workers = list(self._all)
        for worker in workers:
            self._discard(worker)

    def _take(self) -> _Worker:
        while True:
            with self._lock:
                if not self._idle:
                    self._all.add(worker := _Worker())
                    return worker
                worker = self._idle.pop()
            if worker.process.poll() is None:
                return worker
            self._discard(worker)

    def _discard(self, worker: _Worker) -> None:
        worker.kill()
        with self._lock:
            self._all.discard(worker)

    def _disown(self) -> None:
        """A forked child must neither use its parent's workers nor hold their pipes open."""
        with open(os.devnull, "r+b") as nowhere:  # noqa: PTH123
            for worker in self._all:
                for pipe in (worker.process.stdin, worker.process.stdout):
                    if pipe and not pipe.closed:
                        os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)
        self._lock, self._idle, self._all = threading.Lock(), [], set()


def _run(worker: _Worker, task: Task) -> Result:
    if task.backend not in worker.loading:
        worker.loading[task.backend] = worker.ask(task.backend)
    try:
        loaded = worker.loading[task.backend].result(min(task.remaining, threading.TIMEOUT_MAX))
    except TimeoutError:
        # It lives on: otherwise a run of short deadlines would never see a solver start.
        return Result(Status.TIMEOUT)
    if loaded.detail:
        return loaded
    return worker.ask(task).result(min(task.remaining + _GRACE_SECONDS, threading.TIMEOUT_MAX))
