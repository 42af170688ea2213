"""How results look in a terminal."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hybrid_verifier.cli.display.terminal import (
    complain,
    figure,
    filled_table,
    lower_figure,
    plain,
    profile,
    show_details,
    show_facts,
    show_notes,
    show_trace,
    table,
    upper_figure,
)
from hybrid_verifier.cli.status import Status
from hybrid_verifier.notation import count, duration, label_name
from hybrid_verifier.question.robustness import parse_norm
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.result import Result
from hybrid_verifier.search.answer import Trust, Verdict

COLOURS = {
    Verdict.VERIFIED: "green",
    Verdict.FALSIFIED: "red",
    Verdict.UNKNOWN: "yellow",
    Verdict.ERROR: "magenta",
}
STATUSES = {
    Verdict.ERROR: Status.BAD_INPUT,
    Verdict.FALSIFIED: Status.FALSIFIED,
    Verdict.UNKNOWN: Status.UNKNOWN,
    Verdict.VERIFIED: Status.DONE,
}
UNCONFIRMED = "a float32 run does not confirm it: it holds in exact arithmetic"


def show_subject(screen: Console, subject: Subject) -> None:
    """What was read, so that a wrong reading shows before any verdict does."""
    first = subject.inputs[subject.indices[0]]
    claim, features = subject.claim, subject.network.features
    lengths = {len(subject.inputs[index]) for index in subject.indices}
    steps = f"{min(lengths)} to " * (len(lengths) > 1) + count(
        max(lengths), "frame" if first.ndim > 1 else "token"
    )
    steps += f" × {count(features, 'feature')}" * (first.ndim > 1)
    lines = {
        "Model": f"{subject.model_name} ({'; '.join(subject.network.describe())})",
        "Inputs": f"{count(len(subject.indices), 'sequence')} of {steps}, "
        + wording.changes(claim.described(), parse_norm(claim.norm)),
        "Claim": subject.words,
    }
    show_facts(screen, lines)
    show_notes(screen, subject.notes)


def tally(counts: Counter[Verdict], names: Mapping[Verdict, str] | None = None) -> Text:
    names = names or {verdict: verdict for verdict in Verdict}
    return Text(", ").join(
        Text(f"{counts[v]:,} {names[v]}", COLOURS[v]) for v in names if counts[v]
    )


def verdict_cells(result: Result) -> list[Text | str]:
    """Under the headings verdict, how, margin and time."""
    how = result.stage or (result.reason if result.verdict == Verdict.UNKNOWN else "")
    verdict = Text(result.verdict, COLOURS[result.verdict])
    return [verdict, f"{how}{doubt(result)}", _margin(result), duration(result.seconds)]


def doubt(result: Result) -> str:
    """The mark that `with_footnote` explains."""
    return "*" * (result.trust == Trust.SOLVER_TOLERANCE)


def results_table(results: Sequence[Result], *, by_id: bool) -> Table:
    """A row has its own claim only where one sentence and the labels do not say them all."""
    rows, differ = [], wording.claims_differ(results)
    several_sources = len({wording.label_source(result) for result in results} - {None}) > 1
    for result in results:
        cells = {
            "id" if by_id else "input": plain(result.id if by_id else result.index),
            "name": plain(result.name or ""),
            "label": plain(label_name(result.question, result.label)),
            "labels": plain((several_sources and wording.label_source(result)) or ""),
            "radius": "" if _has_no_radius(result) else f"{result.eps:.10g}",
            **dict(zip(("verdict", "how", "margin", "time"), verdict_cells(result), strict=True)),
            "proved to": lower_figure(result.proved_eps),
            "claim": plain((differ and wording.claim_of(result)) or ""),
        }
        rows.append(cells)
    return with_footnote(
        filled_table(rows, ("id", "name", "labels", "verdict", "how", "claim")), results
    )


def with_footnote(made: Table, results: Iterable[Result]) -> Table:
    if any(map(doubt, results)):
        made.caption, made.caption_justify = "* rests on a solver's tolerances", "left"
    return made


def radius_table(counts: Mapping[float, Counter[Verdict]]) -> Table:
    shown = [v for v in Verdict if v != Verdict.ERROR or any(c[v] for c in counts.values())]
    made = table("radius", *shown)
    for eps in sorted(counts):
        made.add_row(f"{eps:.10g}", *(Text(f"{counts[eps][v]:,}", COLOURS[v]) for v in shown))
    return made


def _has_no_radius(result: Result) -> bool:
    return result.eps is None or bool(result.question.get("synonyms"))


def name_of(result: Result, *, by_id: bool) -> str:
    radius = "" if _has_no_radius(result) else f" at radius {result.eps:.10g}"
    return result.id if by_id else f"Input {result.index}{radius}"


def show_change(screen: Console, result: Result, folder: Path | None, *, by_id: bool) -> None:
    """What a counterexample does to the input and to the answer."""
    change = result.change
    assert change
    farthest = max(change.distances)
    moved = bool(farthest or change.what)
    lines = {"margin": upper_figure(change.margin)}
    if moved:
        moves = profile([float(f"{move:.3g}") for move in change.distances], farthest)
        noisy = bool(farthest) and not (change.fault or change.swaps)
        as_bars = " " not in moves and len(change.distances) > 1
        lines = {
            "margin": f"{figure(change.clean_margin)} clean, {upper_figure(change.margin)} changed",
            "caused by": change.what or "",
            "frames moved": (moves + f"  (up to {farthest:.3g})" * as_bars) * noisy,
        }
    what = wording.effect(result) + " with no change at all" * (not moved)
    if not result.float32_confirms:
        lines["float32"] = UNCONFIRMED
    if folder:
        lines["saved as"] = str(folder / result.files["counterexample"])
    screen.print()
    screen.print(
        Text.assemble(plain(name_of(result, by_id=by_id), "bold"), ": ", plain(what, "red"))
    )
    show_details(screen, lines, width=14)


def show_errors(results: Iterable[Result], *, by_id: bool = False) -> Status:
    """Returns the exit status of a command whose status does not depend on the verdicts."""
    errors = [result for result in results if result.verdict == Verdict.ERROR]
    for result in errors:
        complain(f"{plain(name_of(result, by_id=by_id))}: {result.reason}")
    if trace := next((result.fault for result in errors if result.fault), None):
        show_trace(trace)
        return Status.FAULT
    return Status.BAD_INPUT if errors else Status.DONE


def _margin(result: Result) -> str:
    """The proved bound, the one that was reached, or both while the answer lies between them."""
    lower, upper = lower_figure(result.margin_lower), upper_figure(result.margin_upper)
    if result.verdict == Verdict.UNKNOWN and lower and upper:
        return f"{lower} to {upper}"
    if result.verdict == Verdict.FALSIFIED or not lower:
        return upper and f"≤ {upper}"
    # A proof by splits or by a solver shows only that the margin is above what was demanded.
    bare = result.margin_lower == result.question.get("min_margin", 0)
    return f"{'>' if bare and result.verdict == Verdict.VERIFIED else '≥'} {lower}"
