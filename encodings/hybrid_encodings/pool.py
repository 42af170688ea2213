"""Solver processes that outlive a task, and are killed when one overruns or is interrupted."""

import os
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib import import_module

from hybrid_encodings.milp import OutOfRangeError
from hybrid_encodings.task import SolverResult, SolverStatus, SolverTask
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.options import Solver
from hybrid_verifier.processes import Worker, WorkerDied

_GRACE_SECONDS = 0.2
"""How long past its own time limit a solver may take to answer, before it is killed."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class SolverPool:
    """Starts a process for each caller that finds none idle. Safe to share between threads."""

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._loads: dict[Worker, dict[Solver, Future[None]]] = {}

    @property
    def process_ids(self) -> list[int]:
        return [worker.process.pid for worker in list(self._loads) if worker.is_alive]

    def run(self, task: SolverTask) -> SolverResult:
        """Returns by the task's deadline, plus a fraction of a second."""
        worker = self._take()
        loads = self._loads.setdefault(worker, {})
        try:
            if task.backend not in loads:
                loads[task.backend] = worker.submit(_load, task.backend)
            # One that is still loading lives on, or short deadlines would never see a solver start.
            patience = min(task.deadline.remaining, threading.TIMEOUT_MAX)
            if not wait([loads[task.backend]], patience).done:
                return SolverResult(SolverStatus.TIMEOUT)
            result = worker.call(answer, task, seconds=task.deadline.remaining + _GRACE_SECONDS)
            if result.status == SolverStatus.MEMORY:
                worker.kill()
            return result
        except TimeoutError:
            return SolverResult(SolverStatus.TIMEOUT)
        except WorkerDied:
            return SolverResult(
                SolverStatus.MEMORY, detail="its process ended, most likely for want of memory"
            )
        finally:
            self._idle.append(worker)

    def stop(self) -> None:
        """Kills every process. Tasks that were running prove nothing; later ones start afresh."""
        for worker in list(self._loads):
            worker.kill()

    def _take(self) -> Worker:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_alive:
                del self._loads[worker]
            return worker
        return Worker(_ONE_THREAD)


def answer(task: SolverTask) -> SolverResult:
    """Solves a task in this process."""
    try:
        return import_module(f"hybrid_encodings.backends.{task.backend}").solve(task)
    except ImportError as error:
        return SolverResult(SolverStatus.UNAVAILABLE, detail=str(error))
    except MemoryError:
        return SolverResult(SolverStatus.MEMORY)
    except OutOfTimeError:
        return SolverResult(SolverStatus.TIMEOUT)
    except OutOfRangeError:
        return SolverResult(SolverStatus.UNDECIDED)
    except Exception as error:
        return SolverResult(SolverStatus.UNDECIDED, detail=f"{type(error).__name__}: {error}")


def _load(backend: Solver) -> None:
    # Solvers write to the terminal whatever they are told.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.set_int_max_str_digits(0)
    import_module(f"hybrid_encodings.backends.{backend}")
