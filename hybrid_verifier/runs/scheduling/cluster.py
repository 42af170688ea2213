"""The workers of a Dask cluster, behind the same interface as those of this machine.

A task carries its model and inputs, so no disk is shared. Each thread of a Dask worker only waits
for a process of its own. So threads do not share a lock, a crash is pinned on the one instance
that caused it, and work that nobody waits for any more can be stopped.
"""

import itertools
import logging
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from hybrid_verifier.errors import InputError, VerifierError
from hybrid_verifier.processes import WorkerDied
from hybrid_verifier.runs.scheduling.cores import gpus
from hybrid_verifier.runs.scheduling.workers import Workers, packed, run_packed
from hybrid_verifier.runs.storing.files import safe_name

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
_COUNT_EVERY = 1.0
_INSTALL = "install this version of hybrid-verifier and Dask on its scheduler and every worker"
_own = threading.local()


class Cluster:
    """Connects at once, and waits until the cluster has a worker. It opens no port."""

    largest_share = 1
    """The most cores that one task can use: the free ones may be on different machines."""

    def __init__(self, address: str) -> None:
        self._address = address.strip()
        self._client = _connect(self._address)
        self._tasks = self._client.get_executor(pure=False)
        self._cores, self._counted = 1, -_COUNT_EVERY
        try:
            while not self._count():
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self._client.close()
            raise

    @property
    def cores(self) -> int:
        """As workers come and go. It stays above 0, so that a task waits for the next to come."""
        if time.monotonic() - self._counted > _COUNT_EVERY:
            self._cores, self._counted = max(1, self._count()), time.monotonic()
        return self._cores

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        # As bytes, a task and its result cost the scheduler and the Dask worker no imports.
        task = packed(function, *args)
        try:
            remote = self._tasks.submit(_relay, _version(), task)
        except Exception as error:
            raise self._explained(error) from None
        local: Future[Any] = Future()
        remote.add_done_callback(partial(self._pass_on, local))
        return local

    def shutdown(self) -> None:
        """Leaves the cluster running. Its workers drop this run's tasks."""
        self._tasks.shutdown(wait=False)
        self._client.close()

    def _count(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise self._explained(error) from None

    def _pass_on(self, local: Future[Any], remote: Future[bytes]) -> None:
        try:
            local.set_result(pickle.loads(remote.result()))
        except Exception as error:
            local.set_exception(self._explained(error))

    def _explained(self, error: Exception) -> Exception:
        from distributed import KilledWorker

        if isinstance(error, KilledWorker):
            return WorkerDied("its Dask worker was lost", times=error.allowed_failures + 1)
        if isinstance(error, VerifierError):
            return error
        if self._client.status != "running" or isinstance(error, OSError):
            return InputError(
                f"The cluster at {self._address} was lost: start it, and run the command again."
            )
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return InputError(f"The cluster could not run the work ({cause}): {_INSTALL}.")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: run pip install distributed.") from None
    example = "give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786"
    # Given no address, Dask would start a cluster here, and listen.
    if not address:
        raise InputError(f"The cluster's address is empty: {example}.")
    # Whatever goes wrong is told in one sentence, where Dask would log its traceback.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}): {example}, and for tls:// set "
            "Dask's certificates."
        ) from None


@cache
def _version() -> str:
    from importlib import metadata

    return metadata.version("hybrid-verifier")


def _relay(version: str, task: bytes) -> bytes | None:
    """Runs on a Dask worker. The thread's process stays, with its kernels loaded."""
    from distributed import get_worker

    worker = get_worker()
    if version != _version():
        raise InputError(
            f"The worker at {worker.address} has version {_version()}, not {version}: {_INSTALL}."
        )
    if not hasattr(_own, "process"):
        _own.process = Workers(1, _claim_gpu(Path(worker.local_directory).parent))
    state = worker.state.tasks[worker.get_current_task()]
    future: Future[bytes] = _own.process.submit(_run, task)
    while not wait([future], _POLL_SECONDS).done:
        if state.state == "cancelled":
            _own.process.shutdown()
            vars(_own).clear()
            return None
    return future.result()


def _run(task: bytes) -> bytes:
    return pickle.dumps(run_packed(task), pickle.HIGHEST_PROTOCOL)


def _claim_gpu(scratch: Path) -> list[str]:
    """The GPU that the fewest threads of this machine's Dask workers have, if there is any.

    A claim is a lock in the workers' common `scratch` folder, so it ends when its worker is lost.
    """
    from filelock import FileLock, Timeout

    if len(seen := gpus()) < 2:
        return seen
    for turn in itertools.count():
        gpu = seen[turn % len(seen)]
        _own.claim = FileLock(scratch / f"gpu-{safe_name(gpu)}-{turn // len(seen)}.lock")
        with suppress(Timeout):
            _own.claim.acquire(blocking=False)
            break
    return [gpu]
