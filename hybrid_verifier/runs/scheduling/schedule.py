"""The order of work: old results, then triage of every job, then the hard jobs on all the cores."""

import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hybrid_verifier.runs.asking.instance import Begun
from hybrid_verifier.runs.job import Attempt, Attempted, Job, perform, perform_all, prepare
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.cluster import Cluster
from hybrid_verifier.runs.scheduling.cores import gpus, one_thread
from hybrid_verifier.runs.scheduling.sharing import Pool, Sharing
from hybrid_verifier.runs.scheduling.workers import Workers
from hybrid_verifier.runs.storing.store import Store
from hybrid_verifier.runs.together import batch_size
from hybrid_verifier.runs.watcher import Phase, Watcher
from hybrid_verifier.search.answer import Reason

_START_UP = 1.0
"""About the seconds that a worker takes to start."""
_SAMPLE_SECONDS = 0.2
"""So much triage shows how long the rest will take."""
_TINY = 16
"""So few hard jobs may well be done before a worker would be ready."""
_LEAST_TIMEOUT = 1e-3
_BEGUN_BYTES = 1 << 27
"""For the searches that triage has begun in this process. Any others start again."""


def work(
    jobs: Sequence[Job],
    watcher: Watcher,
    *,
    cores: int = 1,
    store: Store | None = None,
    cluster: str | None = None,
) -> None:
    """Gives `watcher` one result for each job, after saving it.

    Workers are started only when that pays. With a `cluster`'s address, all work is done there.
    """
    waiting: Sequence[int] = range(len(jobs))
    if store:
        watcher.begin(Phase.RESUME, len(jobs))
        waiting = store.resume(jobs, watcher.reuse)
        watcher.set_aside(store.set_aside)
    if not waiting:
        return
    schedule = _Schedule(jobs, watcher, cores, store)
    try:
        if cluster is None:
            watcher.begin(Phase.PREPARE, 0)
            prepare(jobs[waiting[0]].options)
        else:
            watcher.begin(Phase.CONNECT, 0)
            schedule.pool = Cluster(cluster)
        with one_thread():
            schedule.search(schedule.triage(waiting) if len(waiting) > 1 else waiting)
    finally:
        if schedule.pool:
            schedule.pool.shutdown()
    if store:
        store.discard_derived()  # a report of the run while it was under way


class _Schedule:
    """Holds two numbers for each job. Most jobs themselves are made again when they are needed."""

    def __init__(
        self, jobs: Sequence[Job], watcher: Watcher, cores: int, store: Store | None
    ) -> None:
        self.jobs, self.watcher, self.cores, self.store = jobs, watcher, cores, store
        self.pool: Pool | None = None
        self.spent = array("d", bytes(8 * len(jobs)))
        self.hard = array("q")
        self.begun: dict[int, Begun] = {}
        self.room = _BEGUN_BYTES

    def triage(self, waiting: Sequence[int]) -> Sequence[int]:
        """Settles the easy jobs, and returns the others."""
        self.watcher.begin(Phase.TRIAGE, len(waiting))
        size = 1 if self.pool else batch_size(self.jobs[waiting[0]], len(waiting) // self.cores)
        done = 0 if self.pool else self._triage_here(waiting, size)
        self._share(waiting[done:], lambda position, _: Attempt(self.jobs[position]), size)
        return array("q", sorted(self.hard))

    def search(self, hard: Sequence[int]) -> None:
        self.watcher.begin(Phase.SEARCH, len(hard))
        done = 0 if self.pool else self._search_here(hard)
        self._share(hard[done:], self._search_attempt)

    def _triage_here(self, waiting: Sequence[int], size: int) -> int:
        """Works without workers unless they would finish the rest sooner. Counts the jobs done."""
        busy = 0.0
        for done in range(0, len(waiting), size):
            if self.cores > 1 and busy > _SAMPLE_SECONDS:
                rest = busy / done * (len(waiting) - done)
                # Many hard jobs will need the workers anyway.
                if rest > 4 * _START_UP or len(self.hard) > _TINY:
                    return done
            attempts = [Attempt(self.jobs[position]) for position in waiting[done : done + size]]
            for k, outcome in enumerate(perform_all(attempts), done):
                busy += outcome[1]
                self._settle(waiting[k], outcome)
        return len(waiting)

    def _search_here(self, hard: Sequence[int]) -> int:
        """Works without workers for as long as they would take to start. Counts the jobs done.

        The job that this cuts short starts again with all its time.
        """
        if self.cores > 1 and len(hard) > _TINY:
            return 0
        until = time.monotonic() + _START_UP
        for done, position in enumerate(hard):
            attempt = self._search_attempt(position, self.cores)
            assert attempt.options
            left = until - time.monotonic()
            cut = self.cores > 1 and position != hard[-1] and left < attempt.options.timeout
            if cut and left < _LEAST_TIMEOUT:
                return done
            if cut:
                attempt = replace(attempt, options=replace(attempt.options, timeout=left))
            result, seconds = perform(attempt)
            if cut and isinstance(result, Result) and result.reason == Reason.TIMEOUT:
                return done
            self._settle(position, (result, seconds))
        return len(hard)

    def _share(
        self, positions: Sequence[int], attempt: Callable[[int, int], Attempt], batch: int = 0
    ) -> None:
        if not positions:
            return
        self.pool = self.pool or Workers(self.cores, gpus())
        for position, outcome in Sharing(self.pool, positions, attempt, batch).outcomes():
            self._settle(position, outcome)

    def _search_attempt(self, position: int, threads: int) -> Attempt:
        begun = self.begun.pop(position, None)
        job: Any = begun.instance if begun else self.jobs[position]
        if self.store and position in self.store.open_brackets:
            job = replace(job, earlier=self.store.open_brackets[position])
        timeout = max(_LEAST_TIMEOUT, job.options.timeout - self.spent[position])
        return Attempt(job, replace(job.options, timeout=timeout, threads=threads), begun)

    def _settle(self, position: int, outcome: Attempted) -> None:
        result, seconds = outcome
        self.spent[position] += seconds
        if not isinstance(result, Result):
            if result and result.nbytes <= self.room:
                self.begun[position], self.room = result, self.room - result.nbytes
            self.hard.append(position)
            self.watcher.defer()
            return
        result = replace(result, seconds=round(self.spent[position], 6))
        self.watcher.finish(position, self.store.add(result) if self.store else result)
