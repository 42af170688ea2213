"""What the scheduler needs of a piece of work, and the one place where such work is run."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from hybrid_verifier.bounding.devices import with_fallback
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.instance import Begun, Instance
from hybrid_verifier.runs.result import Result, failed
from hybrid_verifier.runs.together import triage_together
from hybrid_verifier.search import decide

T = TypeVar("T")


class Job(Protocol):
    """Holds all that it needs and can be pickled, so that it runs in any process on any machine."""

    @property
    def options(self) -> Options: ...

    @property
    def blank(self) -> Result:
        """The fields of the result that are known beforehand, `id` and `fingerprint` among them."""

    def triage(self) -> Result | None:
        """The result, if it takes only milliseconds."""

    def decide(self, options: Options) -> Result:
        """The result, within the time and the threads that `options` leave."""


@dataclass(frozen=True)
class Refused:
    """A row that could not be made into a job. Its result is known at once."""

    blank: Result
    options: Options

    def triage(self) -> Result:
        return self.blank

    def decide(self, options: Options) -> Result:
        return self.blank


@dataclass(frozen=True)
class OnDemand(Sequence[T]):
    """A sequence whose entries are made when they are asked for, so that none takes up memory."""

    length: int
    make: Callable[[int], T]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: Any) -> Any:
        return self.make(range(self.length)[position])

    def __iter__(self) -> Iterator[T]:
        return map(self.make, range(self.length))


@dataclass(frozen=True)
class Attempt:
    """One go at a job: a search with `options`, or triage where they are None."""

    job: Job
    options: Options | None = None
    begun: Begun | None = None


Attempted = tuple[Result | Begun | None, float]
"""An attempt's result or what it has begun, if either, and the seconds that it took."""


@cache
def prepare(options: Options) -> None:
    """Does the imports and compilation that no instance's clock should count."""
    decide.prepare(options)


def perform(attempt: Attempt) -> Attempted:
    job = attempt.job
    prepare(job.options)
    started = time.monotonic()
    try:
        result = with_fallback(partial(_tried, attempt))
    except Exception as error:
        result = failed(job.blank, error)
    return result, time.monotonic() - started


def _tried(attempt: Attempt, lost: float) -> Result | Begun | None:
    job, options = attempt.job, attempt.options
    if options is None:
        return job.begin() if type(job) is Instance else job.triage()
    if attempt.begun and not lost:
        return attempt.begun.finish(options)
    return job.decide(replace(options, timeout=max(0.0, options.timeout - lost)))


def perform_all(attempts: list[Attempt]) -> list[Attempted]:
    prepare(attempts[0].job.options)
    found = dict(triage_together([None if each.options else each.job for each in attempts]))
    return [found.get(k) or perform(attempt) for k, attempt in enumerate(attempts)]
