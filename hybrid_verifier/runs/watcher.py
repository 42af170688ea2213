"""How a run tells its caller what is happening."""

from enum import Enum, auto

from hybrid_verifier.runs.result import Result


class Phase(Enum):
    RESUME = auto()
    PREPARE = auto()
    CONNECT = auto()
    TRIAGE = auto()
    SEARCH = auto()
    BOUND = auto()
    CHECK = auto()


class Watcher:
    """Hears everything and does nothing. A position counts the run's jobs from 0."""

    def begin(self, phase: Phase, count: int) -> None:
        """A phase of `count` jobs starts."""

    def defer(self) -> None:
        """Triage has left a job for the search."""

    def finish(self, position: int, result: Result) -> None:
        """A job has its result."""

    def reuse(self, position: int, result: Result) -> None:
        """A job had its result in the folder already."""
        self.finish(position, result)

    def set_aside(self, count: int) -> None:
        """So many of the folder's results answer none of the jobs, and were moved out."""


class Collector(Watcher):
    """Keeps the results, and passes everything on."""

    def __init__(self, onward: Watcher | None = None) -> None:
        self._onward = onward or Watcher()
        self._results: dict[int, Result] = {}

    @property
    def results(self) -> list[Result]:
        """In the order of the jobs."""
        return [self._results[position] for position in sorted(self._results)]

    def begin(self, phase: Phase, count: int) -> None:
        self._onward.begin(phase, count)

    def defer(self) -> None:
        self._onward.defer()

    def set_aside(self, count: int) -> None:
        self._onward.set_aside(count)

    def finish(self, position: int, result: Result) -> None:
        self._results[position] = result
        self._onward.finish(position, result)

    def reuse(self, position: int, result: Result) -> None:
        self._results[position] = result
        self._onward.reuse(position, result)
