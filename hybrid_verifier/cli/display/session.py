"""Runs the jobs of `verify` or `run`, printing results as they come and a summary at the end."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from hybrid_verifier.cli.display import verdicts
from hybrid_verifier.cli.display.progress import Progress
from hybrid_verifier.cli.display.terminal import console, plain, show_notes, show_table
from hybrid_verifier.cli.flags import RunFlags
from hybrid_verifier.cli.status import Status
from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import count
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.batches import worst
from hybrid_verifier.runs.job import Job
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.storing.derived import PAGE
from hybrid_verifier.runs.storing.store import CERTIFICATES, EARLIER, RESULTS
from hybrid_verifier.search.answer import Verdict

_PAGE = 200
"""The rows of one table. A longer run that is saved prints only counts."""
_CHANGES_SHOWN = 5
_MESSAGES_SHOWN = 20
_RADII_SHOWN = 20


def run_jobs(
    jobs: Sequence[Job], running: RunFlags, *, from_list: bool, told: Sequence[str] = ()
) -> Status:
    """`told` are the notes that have been shown already."""
    session = _Session(len(jobs), running.out, running.as_json, from_list, told)
    try:
        with session:
            running.work(jobs, session)
    except KeyboardInterrupt:
        session.conclude()
        raise
    if not from_list and session.counts[Verdict.ERROR] == len(jobs) and not session.fault:
        raise InputError(session.errors[0].reason)
    session.conclude()
    return Status.FAULT if session.fault else verdicts.STATUSES[worst(session.counts)]


def _about(note: str, models: set[str | None]) -> str:
    return f"{next(iter(models)) if len(models) == 1 else count(len(models), 'model')}: {note}"


class _Session(Progress):
    """Keeps a page of results and a few of each kind, however long the run."""

    def __init__(
        self, total: int, folder: Path | None, as_json: bool, by_id: bool, told: Sequence[str]
    ) -> None:
        super().__init__(as_json)
        self.total, self.folder, self.by_id, self.told = total, folder, by_id, told
        self.screen = console(stderr=as_json)
        self.had_report = folder is not None and (folder / PAGE).is_file()
        self.claims: Counter[str] = Counter()
        self.unknowns = wording.Unknowns()
        self.page: dict[int, Result] = {}
        self.changes: dict[int, Result] = {}
        self.errors: list[Result] = []
        self.notes: dict[str, set[str | None]] = defaultdict(set)
        self.by_radius: dict[float, Counter[Verdict]] = defaultdict(Counter)
        self.fault: str | None = None
        self.moved = self.certificates = 0

    def finish(self, position: int, result: Result) -> None:
        super().finish(position, result)
        self._remember(position, result)
        if not self.as_json and (self.total <= _PAGE or not self.folder):
            self.page[position] = result
            if len(self.page) == _PAGE < self.total:
                with self.aside():
                    self._show_page()

    def set_aside(self, count: int) -> None:
        self.moved = count

    def conclude(self) -> None:
        if self.by_id:
            show_notes(self.screen, (_about(*entry) for entry in self.notes.items()))
        elif not self.as_json:
            show_notes(self.screen, (note for note in self.notes if note not in self.told))
        if not self.as_json:
            self._show_page()
            for _, result in sorted(self.changes.items()):
                verdicts.show_change(self.screen, result, self.folder, by_id=self.by_id)
            several = 1 < len(self.by_radius) <= min(_RADII_SHOWN, self.total // 4)
            if several:
                show_table(self.screen, verdicts.radius_table(self.by_radius))
        if self.errors:
            console(stderr=True).print()
        verdicts.show_errors(self.errors, by_id=self.by_id)
        if more := self.counts[Verdict.ERROR] - len(self.errors):
            console(stderr=True).print(f"… and {count(more, 'more error')}.")
        if not self.as_json:
            self.screen.print()
            # `verify` has said its one claim beforehand.
            for claim, times in self.claims.most_common(_MESSAGES_SHOWN) if self.by_id else ():
                self.screen.print(plain(claim + f" ({times:,})" * (len(self.claims) > 1)))
            self.screen.print(self.summary(unfinished=self.total - self.counts.total()))
        for line in self._advice():
            self.screen.print(plain(line, "dim"))

    def _remember(self, position: int, result: Result) -> None:
        self.unknowns.add(result)
        if claim := wording.statement(result):
            self.claims[claim] += 1
        self.certificates += result.certificate is not None
        if result.change:
            self.changes[position] = result
            if len(self.changes) > _CHANGES_SHOWN:
                del self.changes[max(self.changes)]
        first_fault = result.fault and not self.fault
        if result.verdict == Verdict.ERROR and (len(self.errors) < _MESSAGES_SHOWN or first_fault):
            self.errors.append(result)
            self.fault = self.fault or result.fault
        for note in result.notes:
            if note in self.notes or len(self.notes) < _MESSAGES_SHOWN:
                self.notes[note].add(result.model)
        if result.eps is not None and len(self.by_radius) <= _RADII_SHOWN:
            self.by_radius[result.eps][result.verdict] += 1

    def _show_page(self) -> None:
        if results := [result for _, result in sorted(self.page.items())]:
            show_table(self.screen, verdicts.results_table(results, by_id=self.by_id))
        self.page.clear()

    def _advice(self) -> Iterator[str]:
        if not self.as_json:
            yield from self.unknowns.advice()
        if self.folder is None:
            if found := self.counts[Verdict.FALSIFIED]:
                them = "the counterexample" if found == 1 else f"the {found:,} counterexamples"
                yield f"Add --out DIR to save {them}."
            return
        if not self.as_json:
            yield f"Results are in {self.folder / RESULTS}."
            if self.certificates:
                yield f"Certificates for `check DIR` are in {self.folder / CERTIFICATES}."
        if self.had_report and not (self.folder / PAGE).is_file():
            yield "The folder's report was of other results, and is removed: run `report` again."
        if self.moved:
            yield (
                f"{count(self.moved, 'earlier result')} did not answer this run's questions, "
                f"and moved to {self.folder / EARLIER}."
            )
        if self.counts.total() < self.total:
            yield "Run the same command again to go on."
