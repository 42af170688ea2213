"""`bounds`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.text import Text

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import (
    console,
    filled_table,
    lower_figure,
    plain,
    profile,
    show_notes,
    show_table,
    table,
    upper_figure,
)
from hybrid_verifier.notation import duration, label_name
from hybrid_verifier.options import Method, Mode, Options
from hybrid_verifier.runs.asking.keywords import MACHINE, SEARCH, LimitKeywords, QuestionKeywords

if TYPE_CHECKING:
    from hybrid_verifier.runs.intervals import Bounds

_MARGINS_SHOWN = 20


def bounds(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    eps: flags.EpsOption = [],  # noqa: B006
    question: QuestionKeywords,
    method: Annotated[
        Method, flags.option(SEARCH, "interval, forward, linear or optimised.", metavar="NAME")
    ] = Method.OPTIMISED,
    limits: LimitKeywords,
    jobs: Annotated[int | None, flags.option(MACHINE, "", hidden=True)] = None,
    as_json: flags.Json = False,
    out: Annotated[
        Path | None, flags.option(MACHINE, "Save every unit's interval here.", metavar="DIR")
    ] = None,
) -> None:
    """Print sound intervals for the logits or a forecast, the margins, and the unstable units."""
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.intervals import bound_each
    from hybrid_verifier.runs.job import prepare
    from hybrid_verifier.runs.scheduling.cores import cores_for
    from hybrid_verifier.runs.storing.files import sole_use_of
    from hybrid_verifier.runs.watcher import Phase

    cores_for(jobs)
    options = Options.of(mode=Mode.BOUNDS, attack=False, **limits)
    radii = flags.radii(eps, question)
    subject = Subject.of(model, inputs, "bounds", **question)
    instances = subject.instances(radii, options)
    screen = console(stderr=as_json)
    if not as_json:
        show_subject(screen, subject)
    with sole_use_of(out), Progress() as progress:
        prepare(options)
        progress.begin(Phase.BOUND, len(instances))
        for position, found in enumerate(bound_each(instances, method)):
            line = _save(found, out, first=position == 0) if out else found.to_json(units=None)
            progress.defer()
            with progress.aside():
                if as_json:
                    print(line, flush=True)
                else:
                    _show(screen, found, subject.notes, subject.claim.min_margin)
    if out and not as_json:
        screen.print("\n", plain(f"Every unit's interval is in {out / 'units'}.", "dim"), sep="")


def _save(found: "Bounds", folder: Path, *, first: bool) -> str:
    """Saves the units' intervals, and then the line that names their file, which it returns."""
    import numpy as np

    from hybrid_verifier.runs.storing.files import writing_to

    name = f"units/{found.id}.npz"
    line = found.to_json(units=name)
    with writing_to(folder):
        (folder / "units").mkdir(exist_ok=True)
        for earlier in folder.glob("units/*@*.npz") if first else ():
            earlier.unlink()
        np.savez_compressed(folder / name, **found.units())
        with (folder / "bounds.jsonl").open("w" if first else "a") as lines:
            print(line, file=lines)
    return line


def _show(screen: Console, found: "Bounds", notes_shown: Iterable[str], demand: float) -> None:
    def margin_of(lower: float | None, prefix: str = "") -> Text:
        holds = lower is not None and lower > demand
        return Text(prefix + lower_figure(lower), "green" if holds else "yellow")

    heading = Text.assemble((f"\nInput {found.index} at radius {found.eps:.10g}", "bold"))
    if found.claim:
        label = label_name(found.question, found.label)
        heading.append(plain(f": label {label}, " if label else ": "))
        heading.append(margin_of(found.margin_lower, "margin ≥ "))
    screen.print(heading.append(f" ({found.method} bounds, {duration(found.seconds)})", "dim"))
    show_notes(screen, (note for note in found.notes if note not in notes_shown))
    steps = profile(found.unstable, max(found.unstable), most=16)
    elsewhere = f", and {found.unstable_elsewhere} in the head" if found.unstable_elsewhere else ""
    screen.print(f"Unstable units: {sum(found.unstable):,} (by step: {steps}){elsewhere}")
    if found.label is None:
        show_table(screen, filled_table(found.band(), ()))
    else:
        made = table("class", "logit from", "to", "margin at least")
        single = len(found.logits_lower) == 1
        for k, (low, high) in enumerate(zip(found.logits_lower, found.logits_upper, strict=True)):
            margin = found.margin_lower if single else found.rival_margins_lower.get(str(k))
            cells = Text(lower_figure(low)), Text(upper_figure(high)), margin_of(margin)
            made.add_row(
                plain(label_name(found.question, k + single)),
                *cells,
                style="bold" if k == found.label else None,
            )
        show_table(screen, made)
    if found.claim and found.label is None:
        made = table("violated by", "margin at least", words=["violated by"])
        margins = list(found.rival_margins_lower.items())
        if len(margins) > _MARGINS_SHOWN:
            made.caption = f"the least {_MARGINS_SHOWN} of {len(margins):,}"
            margins = sorted(margins, key=lambda entry: entry[1])[:_MARGINS_SHOWN]
        for name, lower in margins:
            made.add_row(plain(name), margin_of(lower))
        show_table(screen, made)
