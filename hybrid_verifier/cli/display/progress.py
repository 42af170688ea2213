"""Shows on standard error how far long work has come."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.cli.display.verdicts import tally
from hybrid_verifier.notation import duration
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.watcher import Phase, Watcher
from hybrid_verifier.search.answer import Verdict

_TITLES = {
    Phase.RESUME: "Reading saved results",
    Phase.PREPARE: "Loading the kernels",
    Phase.CONNECT: "Waiting for the cluster and its first worker",
    Phase.TRIAGE: "Quick checks",
    Phase.SEARCH: "Searching",
    Phase.BOUND: "Bounding",
    Phase.CHECK: "Checking certificates",
}
_COMPILING = "Compiling the kernels. This takes up to a minute or two, on the first run only."
_SLOW = 5.0
"""A longer wait is explained. Kernels that take so long to load are being compiled."""
_LOG_EVERY = 30.0


class Progress(Watcher):
    """A live bar on a terminal, and elsewhere a line now and then. Use it in a `with`.

    With `as_json` it prints each result's line as it comes.
    """

    def __init__(self, as_json: bool = False) -> None:
        self.as_json, self._began = as_json, time.monotonic()
        self.counts: Counter[Verdict] = Counter()
        self.reused = 0
        self._screen = console(stderr=True)
        self._spinner = Spinner("dots", Text(), style="cyan")
        self._over = threading.Event()
        self.begin(Phase.PREPARE, 0)
        self._live = Live(
            console=self._screen,
            get_renderable=self._bar,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=8,
        )

    def __enter__(self) -> Self:
        if self._screen.is_interactive:
            self._live.start()
        else:
            threading.Thread(target=self._log, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._live.stop()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Takes the bar off the screen while standard output is written to the same one."""
        shared = self._live.is_started and sys.stdout.isatty()
        if shared:
            self._live.stop()
        yield
        if shared:
            self._live.start()

    def begin(self, phase: Phase, count: int) -> None:
        self._phase, self._total, self._done = phase, count, 0
        self._started = time.monotonic()

    def defer(self) -> None:
        self._done += 1

    def finish(self, position: int, result: Result) -> None:
        self.counts[result.verdict] += 1
        self.defer()
        if self.as_json:
            with self.aside():
                print(result.to_json(), flush=True)

    def reuse(self, position: int, result: Result) -> None:
        self.reused += 1
        self.finish(position, result)

    def summary(self, names: Mapping[Verdict, str] | None = None, unfinished: int = 0) -> Text:
        parts = (tally(self.counts, names), Text(f"{unfinished:,} not finished" * bool(unfinished)))
        took = f" in {duration(time.monotonic() - self._began)}"
        reused = f" ({self.reused:,} from an earlier run)" if self.reused else ""
        return Text.assemble(Text(", ").join(filter(None, parts)), took, reused, style="bold")

    def _is_slow(self) -> bool:
        return time.monotonic() - self._started > _SLOW

    def _title(self) -> str:
        compiling = self._phase == Phase.PREPARE and self._is_slow()
        return _COMPILING if compiling else _TITLES[self._phase]

    def _state(self) -> Text:
        now = time.monotonic()
        state = Text(f"{self._done:,}/{self._total:,}")
        if self._done:
            left = (now - self._started) / self._done * (self._total - self._done)
            state.append(f", {duration(max(1.0, left))} left", "dim")
        else:
            state.append(f", {now - self._started:.0f} s so far", "dim")
        return Text("  ").join([state, tally(self.counts.copy())])

    def _bar(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        cells: list[RenderableType] = [self._spinner, self._title()]
        if self._total:
            cells += [ProgressBar(self._total, self._done, width=12), self._state()]
        row.add_row(*cells)
        return row

    def _log(self) -> None:
        told, logged = None, time.monotonic()
        while not self._over.wait(1):
            if not self._total and self._is_slow() and told != self._phase:
                told = self._phase
                self._screen.print(self._title())
            if self._total and time.monotonic() - max(logged, self._started) > _LOG_EVERY:
                logged = time.monotonic()
                self._screen.print(f"{_TITLES[self._phase]}:", self._state())
