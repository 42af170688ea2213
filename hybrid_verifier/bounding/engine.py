"""Runs ascents on threads or a GPU, and hands what they propose to the trusted check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline

T = TypeVar("T")

Ascent = Callable[[Sequence[BoundJob], Effort], Iterator[tuple[int, BoundJob, Proposal]]]
"""Yields, in order, pieces of the jobs: the job's index, the piece, and its proposal."""

_PIECE = 40_000_000
"""Multiplications by a tile between two looks at the clock: a few hundredths of a second."""

_SMALLEST_PIECE = 300_000
"""Less work than this is not worth handing to another thread."""

_LONGEST_ASCENT = 1_000_000_000
"""On a very large model, an ascent takes fewer steps rather than overrun its deadline."""


class RowBounds(NamedTuple):
    """By row: the proved bound where it beats the row's `known`, else −∞; then as in `Proposal`."""

    proved: Floats
    estimate: Floats
    alpha: Floats
    beta: Floats
    gain: Floats
    points: Floats


Done = tuple[int, RowBounds]
"""A piece's outcome, after the index of its job."""


@dataclass(frozen=True)
class Engine:
    """Proposals come from `accelerator` if there is one, and else from the compiled CPU kernel."""

    deadline: Deadline = NEVER
    threads: int = 1
    accelerator: Ascent | None = None

    def run(self, jobs: Sequence[BoundJob], effort: Effort) -> list[RowBounds]:
        """Each job's step is committed once all the pieces have been checked."""
        if self.accelerator:
            effort = min((_affordable(job, effort) for job in jobs), default=effort)
            done = self._spread(self._checked, self.accelerator(jobs, effort))
        else:
            pieces = [
                (k, *piece) for k, job in enumerate(jobs) for piece in self._pieces(job, effort)
            ]
            done = (self._spread if len(pieces) > 1 else map)(self._on_cpu, pieces)
        parts: list[list[RowBounds]] = [[] for _ in jobs]
        for index, outcome in done:
            parts[index].append(outcome)
        for job in jobs:
            job.step.commit()
        return [_joined(outcomes) for outcomes in parts]

    def _spread(self, work: Callable[[T], Done], pieces: Iterable[T]) -> Iterator[Done]:
        return (thread_pool(self.threads).map if self.threads > 1 else map)(work, pieces)

    def _pieces(self, job: BoundJob, effort: Effort) -> Iterator[tuple[BoundJob, Effort]]:
        """Whole tiles, so that the result does not depend on the number of threads."""
        effort = _affordable(job, effort)
        tile, tiles = (2 * effort.steps + 4) * job.sweep_products, job.rows.tiles
        count = -(-tiles * tile // _PIECE)
        if self.threads > 1:
            count = min(-(-count // self.threads) * self.threads, tiles * tile // _SMALLEST_PIECE)
        count = min(max(count, 1), tiles)
        for k in range(count):
            first, stop = tiles * k // count, tiles * (k + 1) // count
            yield job if count == 1 else job.part(first, stop), effort

    def _on_cpu(self, piece: tuple[int, BoundJob, Effort]) -> Done:
        index, job, effort = piece
        self.deadline.check()
        return self._checked((index, job, ascend(job, effort)))

    def _checked(self, piece: tuple[int, BoundJob, Proposal]) -> Done:
        index, job, proposal = piece
        self.deadline.check()
        proved = job.prove(proposal.lines, proposal.limits, proposal.estimate > job.rows.known)
        proved[~(proved > job.rows.known)] = -np.inf
        return index, RowBounds(proved, proposal.estimate, *proposal[3:])


def _affordable(job: BoundJob, effort: Effort) -> Effort:
    most = max(1, _LONGEST_ASCENT // (2 * job.sweep_products))
    return effort if effort.steps <= most else effort._replace(steps=most)


def _joined(outcomes: list[RowBounds]) -> RowBounds:
    if len(outcomes) == 1:
        return outcomes[0]
    return RowBounds(*(np.concatenate(arrays) for arrays in zip(*outcomes, strict=True)))


@cache
def thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ascent")
