"""Runs ascents on threads or a GPU, and hands what they propose to the trusted check."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hybrid_verifier.arrays import Array, Floats, namespace
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.forward import ForwardTask

T = TypeVar("T")
U = TypeVar("U")

Passes = Callable[[slice, Any], object]
"""Runs forward passes on some of a list of sets, on a torch device or, for None, on the CPU."""

PIECE = 40_000_000
"""Multiplications by a tile between two looks at the clock: a few hundredths of a second."""

_SMALLEST_PIECE = 300_000
"""Less work than this is not worth handing to another thread."""

_LONGEST_ASCENT = 1_000_000_000
"""On a very large model, an ascent takes fewer steps rather than overrun its deadline."""

_FEWEST_PASSES = 4
"""A GPU launches a batch of forward passes in the time that a core takes for about so many."""


class RowBounds(NamedTuple):
    """By row: the proved bound where it beats the row's `known`, else −∞; then as in `Proposal`.

    Where a job's α is on a device, `alpha`, `beta` and `gain` stay there, and `split` comes
    back in their place: the column of each row's greatest gain, that gain, and its operand's ends.
    """

    proved: Floats
    estimate: Floats
    alpha: Array
    beta: Array
    gain: Array
    points: Floats
    split: Floats = np.zeros((0, 4))


class Backend(Protocol):
    """A torch device at work. It is false once it has been retired."""

    @property
    def device(self) -> Any: ...

    def bound(self, job: BoundJob, effort: Effort, deadline: Deadline) -> list[RowBounds]: ...

    def forward(
        self, like: Question, plan: Sequence[ForwardTask], count: int, work: Passes, limit: Deadline
    ) -> None: ...

    def retire(self, error: Exception) -> None: ...


@dataclass(frozen=True)
class Engine:
    """The work goes to `accelerator` while there is one, and else to the compiled CPU kernels."""

    deadline: Deadline = NEVER
    threads: int = 1
    accelerator: Backend | None = None

    @property
    def device(self) -> Any:
        return self.accelerator.device if self.accelerator else None

    def run(self, job: BoundJob, effort: Effort) -> RowBounds:
        """The job's step is committed once all its pieces have been checked."""
        parts = self._checked(job, _affordable(job, effort))
        job.step.commit()
        return _joined(parts)

    def forward(
        self, like: Question, plan: Sequence[ForwardTask], count: int, work: Passes
    ) -> None:
        """Has `work` cover `count` sets, on the program of `like`. It may be given one twice."""
        if self.accelerator and plan and count >= _FEWEST_PASSES:
            self.accelerator.forward(like, plan, count, work, self.deadline)
        else:
            work(slice(None), None)

    def spread(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """`work` on each item, by this thread and others, which stop before an error is raised."""
        if (helpers := min(self.threads, len(items)) - 1) <= 0:
            return [work(item) for item in items]
        turns, found = iter(range(len(items))), {}

        @np.errstate(all="ignore")  # each thread has its own setting
        def drain() -> None:
            try:
                for k in turns:
                    found[k] = work(items[k])
            finally:
                list(turns)  # after an error, no other item is begun

        futures = [_thread_pool(self.threads - 1).submit(drain) for _ in range(helpers)]
        try:
            drain()
        finally:
            wait(futures := [future for future in futures if not future.cancel()])
        for future in futures:
            future.result()
        return [found[k] for k in range(len(items))]

    def _checked(self, job: BoundJob, effort: Effort) -> list[RowBounds]:
        if self.accelerator:
            return self.accelerator.bound(job, effort, self.deadline)
        return self.spread(lambda piece: self._on_cpu(piece, effort), [*self._pieces(job, effort)])

    def _pieces(self, job: BoundJob, effort: Effort) -> Iterator[BoundJob]:
        """Whole tiles, so that the result does not depend on the number of threads."""
        tile, tiles = (2 * effort.steps + 4) * job.sweep_products, job.rows.tiles
        count = -(-tiles * tile // PIECE)
        if self.threads > 1:
            count = min(-(-count // self.threads) * self.threads, tiles * tile // _SMALLEST_PIECE)
        count = min(max(count, 1), tiles)
        for k in range(count):
            first, stop = tiles * k // count, tiles * (k + 1) // count
            yield job if count == 1 else job.part(first, stop)

    def _on_cpu(self, job: BoundJob, effort: Effort) -> RowBounds:
        self.deadline.check()
        proposal = ascend(job, effort)
        self.deadline.check()
        proved = job.prove(proposal.lines, proposal.limits, proposal.estimate > job.rows.known)
        proved[~(proved > job.rows.known)] = -np.inf
        return RowBounds(proved, proposal.estimate, *proposal[3:])


def _affordable(job: BoundJob, effort: Effort) -> Effort:
    most = max(1, _LONGEST_ASCENT // (2 * job.sweep_products))
    return effort if effort.steps <= most else effort._replace(steps=most)


def _joined(outcomes: list[RowBounds]) -> RowBounds:
    if len(outcomes) == 1:
        return outcomes[0]
    return RowBounds(
        *(namespace(each[0]).concatenate(each) for each in zip(*outcomes, strict=True))
    )


@cache
def _thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ascent")
