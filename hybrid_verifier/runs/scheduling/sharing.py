"""Keeps a pool's cores busy with batches of attempts, and runs again what a dead worker held."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from hybrid_verifier.processes import WorkerDied
from hybrid_verifier.runs.job import Attempt, Attempted, perform_all
from hybrid_verifier.runs.scheduling.cluster import Cluster
from hybrid_verifier.runs.scheduling.workers import Workers
from hybrid_verifier.search.answer import Verdict

_BATCH_SECONDS = 0.2
_LARGEST_BATCH = 256
_MOST_DEATHS = 3
_WAKE_SECONDS = 0.5
"""Windows hears Ctrl-C only between waits, and a cluster may have grown."""

Pool = Workers | Cluster


class Sharing:
    """`attempt` makes a position's attempt for so many threads.

    With a `batch`, attempts are quick, and at least so many go to a worker at once.
    """

    def __init__(
        self,
        pool: Pool,
        positions: Sequence[int],
        attempt: Callable[[int, int], Attempt],
        batch: int = 0,
    ) -> None:
        self._pool, self._positions, self._attempt, self._batch = pool, positions, attempt, batch
        self._sent, self._size = 0, 1
        self._again: deque[int] = deque()
        self._deaths: Counter[int] = Counter()
        self._running: dict[Future[list[Attempted]], tuple[Sequence[int], int]] = {}

    def outcomes(self) -> Iterator[tuple[int, Attempted]]:
        """One for each position, as they end."""
        while self._left or self._running:
            self._fill()
            for future in wait(self._running, _WAKE_SECONDS, FIRST_COMPLETED).done:
                yield from self._collect(future)

    @property
    def _left(self) -> int:
        return len(self._positions) - self._sent + len(self._again)

    def _fill(self) -> None:
        cores = self._pool.cores
        # A second batch a core waits in line, so that no worker idles while results are saved.
        most = 2 * cores if self._batch else cores
        free = most - sum(threads for _, threads in self._running.values())
        while self._left and free > 0:
            # The last few searches divide the free cores between them.
            share = min(max(1, free // self._left), self._pool.largest_share)
            batch, threads = self._next_batch(cores), 1 if self._batch else share
            attempts = [self._attempt(position, threads) for position in batch]
            self._running[self._pool.submit(perform_all, attempts)] = batch, threads
            free -= threads

    def _next_batch(self, cores: int) -> Sequence[int]:
        if self._again:
            return [self._again.popleft()]
        size = min(max(1, self._batch, min(self._size, self._left // cores)), self._left)
        self._sent += size
        return self._positions[self._sent - size : self._sent]

    def _collect(self, future: Future[list[Attempted]]) -> Iterator[tuple[int, Attempted]]:
        batch, _ = self._running.pop(future)
        try:
            outcomes = future.result()
        except WorkerDied as death:
            yield from self._recover(batch, death)
            return
        if self._batch:
            pace = sum(seconds for _, seconds in outcomes) / len(batch)
            fitting = _BATCH_SECONDS / max(pace, _BATCH_SECONDS / _LARGEST_BATCH)
            self._size = min(int(fitting), 4 * len(batch))
        yield from zip(batch, outcomes, strict=True)

    def _recover(self, batch: Sequence[int], death: WorkerDied) -> Iterator[tuple[int, Attempted]]:
        """Only a job that ran alone is blamed for a death."""
        if len(batch) == 1:
            self._deaths[batch[0]] += death.times
        if (deaths := self._deaths[batch[0]]) < _MOST_DEATHS:
            self._again.extend(batch)
            return
        reason = (
            f"Its worker died {deaths} times ({death}), perhaps for want of memory: "
            "try fewer jobs at once."
        )
        blank = self._attempt(batch[0], 1).job.blank
        yield batch[0], (replace(blank, verdict=Verdict.ERROR, reason=reason), 0.0)
