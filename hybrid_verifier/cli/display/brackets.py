"""Runs the jobs of `radius`, and prints their brackets and their certified accuracy."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hybrid_verifier.cli.display.progress import Progress
from hybrid_verifier.cli.display.terminal import (
    console,
    filled_table,
    plain,
    show_notes,
    show_table,
    table,
)
from hybrid_verifier.cli.display.verdicts import COLOURS, doubt, show_errors, with_footnote
from hybrid_verifier.cli.flags import RunFlags
from hybrid_verifier.cli.status import Status
from hybrid_verifier.notation import count, duration, label_name, round_steps
from hybrid_verifier.radii import curve
from hybrid_verifier.radii.job import RadiusJob
from hybrid_verifier.radii.results import Radii, Radius, measure
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.storing.store import RESULTS
from hybrid_verifier.runs.watcher import Collector
from hybrid_verifier.search.answer import Reason, Verdict

_ROWS_SHOWN = 200
"""A longer run that is saved prints only its curve."""
_CURVE_FROM = 5
_STATES = {
    Verdict.VERIFIED: "closed",
    Verdict.UNKNOWN: "open",
    Verdict.FALSIFIED: "misclassified",
    Verdict.ERROR: "error",
}
_FAILING = "broken at 0"


def run_radii(jobs: Sequence[RadiusJob], running: RunFlags, told: Sequence[str]) -> Status:
    """`told` are the notes that have been shown already."""
    screen, out = console(stderr=running.as_json), running.out
    collector = Collector(progress := Progress(running.as_json))
    try:
        with progress:
            radii = measure(
                jobs, cores=running.cores, cluster=running.cluster, folder=out, watcher=collector
            )
    except KeyboardInterrupt:
        if collector.results and not running.as_json:
            _show(screen, Radii(Radius(**vars(result)) for result in collector.results), out)
        if out:
            screen.print("Run the same command again to go on.", style="dim")
        raise
    if not running.as_json:
        show_notes(screen, dict.fromkeys(n for each in radii for n in each.notes if n not in told))
        _show(screen, radii, out)
        screen.print()
        screen.print(_summary(radii, progress))
        for line in _advice(radii, out):
            screen.print(plain(line, "dim"))
    return show_errors(radii)


def _show(screen: Console, radii: Radii, folder: Path | None) -> None:
    if len(radii) <= _ROWS_SHOWN or not folder:
        show_table(screen, _brackets(radii))
    if len(radii) >= _CURVE_FROM:
        made = table("radius", "proved safe", "no counterexample")
        for radius, *shares in zip(
            *radii.curve(round_steps(curve.extent(radii.lower, radii.upper))), strict=True
        ):
            made.add_row(f"{radius:g}", *(f"{share:.1%}" for share in shares))
        show_table(screen, made)


def _brackets(radii: Radii) -> Table:
    differ, by = wording.claims_differ(radii), "by" if radii[0].label is None else "by class"
    rows: list[dict[str, Text | str]] = [
        {
            "input": str(found.index),
            "name": plain(found.name or ""),
            "label": plain(label_name(found.question, found.label)),
            "safe up to": f"{found.lower:.10g}{doubt(found)}" if found.lower else "",
            "broken at": "" if found.radius_upper is None else f"{found.upper:.10g}",
            by: plain(label_name(found.question, found.change and found.change.rival)),
            "with": plain((found.change and found.change.what) or ""),
            "bracket": Text(_state(found), COLOURS[found.verdict]),
            "time": duration(found.seconds),
            "claim": plain((differ and wording.claim_of(found)) or ""),
        }
        for found in radii
    ]
    return with_footnote(filled_table(rows, ("name", "by", "with", "bracket", "claim")), radii)


def _state(found: Radius) -> str:
    if found.verdict == Verdict.UNKNOWN:
        return f"open: {found.reason}"
    if found.verdict == Verdict.VERIFIED and found.radius_upper is None:
        return "no counterexample"
    if found.verdict == Verdict.FALSIFIED and found.change and found.change.what:
        return "broken by the state"
    if found.verdict == Verdict.FALSIFIED and found.change and found.change.margin > 0:
        return "below the minimum margin"
    if found.verdict == Verdict.FALSIFIED and found.label is None:
        return _FAILING
    return _STATES[found.verdict]


def _summary(radii: Radii, progress: Progress) -> Text:
    wrong = radii[0].label is not None and not radii[0].question.get("state_eps")
    failing = {} if wrong else {Verdict.FALSIFIED: _FAILING}
    summary = progress.summary(_STATES | failing).append(".")
    if len(radii) > 1:
        summary.append(f" The median proved radius is {statistics.median_low(radii.lower):.10g}.")
    return summary


def _advice(radii: Radii, folder: Path | None) -> Iterator[str]:
    if cut := sum(found.reason == Reason.TIMEOUT for found in radii):
        yield f"A longer --timeout may narrow {count(cut, 'open bracket')}."
    if folder is None:
        yield f"Add --out DIR to save the counterexamples{' and the curve' * (len(radii) > 1)}."
    else:
        yield f"Results are in {folder / RESULTS}."
        if len(radii) > 1:
            yield f"The curve is in {folder / curve.DATA} and {curve.PLOT}."
