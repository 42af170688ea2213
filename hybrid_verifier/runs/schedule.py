"""The order of work: old results, then triage of every job, then the hard jobs on all the cores."""

import time
from array import array
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import replace

from threadpoolctl import threadpool_limits

from hybrid_verifier.runs.job import Attempt, Job, Outcome, perform, perform_all, prepare
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.store import Store
from hybrid_verifier.runs.watcher import Phase, Watcher
from hybrid_verifier.runs.workers import Workers
from hybrid_verifier.search.answer import Reason, Verdict

_START_UP = 1.0
"""About the seconds that a worker takes to start."""
_TINY = 16
"""So few hard jobs may well be done before a worker would be ready."""
_BATCH_SECONDS = 0.2
_LARGEST_BATCH = 256
_TRIES = 3
_LEAST_TIMEOUT = 1e-3


def work(
    jobs: Sequence[Job],
    watcher: Watcher,
    *,
    cores: int = 1,
    store: Store | None = None,
    cluster: str | None = None,
    start_pool: Callable[[int], Executor] = Workers,
) -> None:
    """Gives `watcher` one result for each job, after saving it.

    The pool is started only when it pays. It raises `BrokenExecutor` from a task whose worker died.
    """
    waiting: Sequence[int] = range(len(jobs))
    if store:
        watcher.begin(Phase.RESUME, len(jobs))
        waiting = store.resume(jobs, watcher.reuse)
        watcher.set_aside(store.set_aside)
    if not waiting:
        return
    watcher.begin(Phase.PREPARE, 0)
    prepare(jobs[waiting[0]].options)
    schedule = _Schedule(jobs, watcher, cores, store, start_pool)
    try:
        with threadpool_limits(1):
            schedule.triage(waiting)
            schedule.search()
    finally:
        if schedule.pool:
            schedule.pool.shutdown(cancel_futures=True)


class _Schedule:
    """Holds two numbers for each job. The jobs themselves are made again when they are needed."""

    def __init__(
        self,
        jobs: Sequence[Job],
        watcher: Watcher,
        cores: int,
        store: Store | None,
        start_pool: Callable[[int], Executor],
    ) -> None:
        self.jobs, self.watcher, self.cores, self.store = jobs, watcher, cores, store
        self.start_pool = start_pool
        self.pool: Executor | None = None
        self.spent = array("d", bytes(8 * len(jobs)))
        self.hard = array("q")

    def triage(self, waiting: Sequence[int]) -> None:
        self.watcher.begin(Phase.TRIAGE, len(waiting))
        busy = 0.0
        for done, position in enumerate(waiting):
            if self.cores > 1 and busy > _BATCH_SECONDS and done > self.cores:
                pace = busy / done
                if pace * (len(waiting) - done) > 4 * _START_UP:
                    size = min(_LARGEST_BATCH, 1 + int(_BATCH_SECONDS / pace))
                    self._share(waiting[done:], size, self._triage_attempt)
                    return
            outcome = perform(self._triage_attempt(position, 1))
            busy += outcome[1]
            self._settle(position, outcome)

    def search(self) -> None:
        hard = array("q", sorted(self.hard))
        self.watcher.begin(Phase.SEARCH, len(hard))
        if self.cores == 1 or len(hard) == 1:
            for position in hard:
                self._settle(position, perform(self._search_attempt(position, self.cores)))
        else:
            done = 0 if self.pool or len(hard) > _TINY else self._try_here(hard)
            self._share(hard[done:], 1, self._search_attempt)

    def _try_here(self, hard: Sequence[int]) -> int:
        """Works without workers for as long as they would take to start. Counts the jobs done.

        The job that this cuts short starts again with all its time.
        """
        until = time.monotonic() + _START_UP
        for done, position in enumerate(hard):
            attempt = self._search_attempt(position, self.cores)
            assert attempt.options
            left = max(_LEAST_TIMEOUT, until - time.monotonic())
            cut = left < attempt.options.timeout and position != hard[-1]
            if cut:
                attempt = replace(attempt, options=replace(attempt.options, timeout=left))
            result, seconds = perform(attempt)
            if cut and result and result.reason == Reason.TIMEOUT:
                return done
            self._settle(position, (result, seconds))
        return len(hard)

    def _share(
        self, positions: Sequence[int], size: int, attempt: Callable[[int, int], Attempt]
    ) -> None:
        """Runs batches of `size` on the pool. The last few divide the free cores between them."""
        batches = (positions[start : start + size] for start in range(0, len(positions), size))
        left = -(-len(positions) // size)
        again: deque[Sequence[int]] = deque()
        losses: Counter[int] = Counter()
        running: dict[Future[list[Outcome]], tuple[Sequence[int], int]] = {}
        while left or again or running:
            free = self.cores - sum(threads for _, threads in running.values())
            if free and (left or again):
                self.pool = self.pool or self.start_pool(self.cores)
                threads = max(1, free // (left + len(again)))
                left -= not again
                batch = again.popleft() if again else next(batches)
                attempts = [attempt(position, threads) for position in batch]
                running[self.pool.submit(perform_all, attempts)] = batch, threads
                continue
            # Windows hears Ctrl-C only between waits.
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                batch, _ = running.pop(future)
                try:
                    outcomes = future.result()
                except BrokenExecutor as death:
                    losses.update(batch)
                    again.extend([position] for position in batch if losses[position] < _TRIES)
                    if losses[batch[0]] == _TRIES:
                        self._settle(batch[0], (_given_up(self.jobs[batch[0]], death), 0.0))
                    continue
                for position, outcome in zip(batch, outcomes, strict=True):
                    self._settle(position, outcome)

    def _triage_attempt(self, position: int, threads: int) -> Attempt:
        return Attempt(self.jobs[position])

    def _search_attempt(self, position: int, threads: int) -> Attempt:
        job = self.jobs[position]
        timeout = max(_LEAST_TIMEOUT, job.options.timeout - self.spent[position])
        return Attempt(job, replace(job.options, timeout=timeout, threads=threads))

    def _settle(self, position: int, outcome: Outcome) -> None:
        result, seconds = outcome
        self.spent[position] += seconds
        if result is None:
            self.hard.append(position)
            self.watcher.defer()
            return
        result = replace(result, seconds=round(self.spent[position], 6))
        self.watcher.finish(position, self.store.add(result) if self.store else result)


def _given_up(job: Job, death: BrokenExecutor) -> Result:
    reason = (
        f"Its worker died {_TRIES} times ({death}), perhaps for want of memory: try fewer jobs."
    )
    return replace(job.blank, verdict=Verdict.ERROR, reason=reason)
