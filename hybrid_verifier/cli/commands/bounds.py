"""`bounds`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.text import Text

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import (
    console,
    lower_figure,
    plain,
    profile,
    show_notes,
    show_table,
    table,
    upper_figure,
)
from hybrid_verifier.notation import duration
from hybrid_verifier.options import Device, Method, Mode, Options

if TYPE_CHECKING:
    from hybrid_verifier.runs.intervals import Bounds


def bounds(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    eps: flags.Radii,
    norm: flags.NormName = "inf",
    index: flags.Index = None,
    question: flags.QuestionFlags,
    reading: flags.ModelFlags,
    method: Annotated[
        Method, flags.option(flags.SEARCH, "interval, linear or optimised.", metavar="NAME")
    ] = Method.OPTIMISED,
    timeout: flags.Timeout = Options.timeout,
    device: flags.DeviceName = Device.AUTO,
    jobs: Annotated[int | None, flags.option(flags.MACHINE, "", hidden=True)] = None,
    as_json: flags.Json = False,
    out: Annotated[
        Path | None, flags.option(flags.MACHINE, "Save every unit's interval here.", metavar="DIR")
    ] = None,
) -> None:
    """Print sound intervals for the logits and margins, and the unstable units of each step."""
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.runs.intervals import bound_each
    from hybrid_verifier.runs.job import prepare
    from hybrid_verifier.runs.scheduling.cores import cores_for
    from hybrid_verifier.runs.storing.files import sole_use_of
    from hybrid_verifier.runs.watcher import Phase

    cores_for(jobs)
    options = Options.of(mode=Mode.BOUNDS, attack=False, timeout=timeout, device=device)
    subject = question.subject(model, inputs, reading, norm=norm, index=index)
    instances = subject.instances(flags.radii(eps), options)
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
                    _show(screen, found, subject.notes)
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
        np.savez_compressed(folder / name, **found.units())
        with (folder / "bounds.jsonl").open("w" if first else "a") as lines:
            print(line, file=lines)
    return line


def _show(screen: Console, found: "Bounds", notes_shown: Iterable[str]) -> None:
    holds = found.margin_lower > 0
    heading = Text.assemble(
        (f"\nInput {found.index} at radius {found.eps:.10g}", "bold"),
        f": label {found.label}, ",
        (f"margin ≥ {lower_figure(found.margin_lower)}", "green" if holds else "yellow"),
        (f" ({found.method} bounds, {duration(found.seconds)})", "dim"),
    )
    screen.print(heading)
    show_notes(screen, (note for note in found.notes if note not in notes_shown))
    steps = profile(found.unstable, max(found.unstable), most=16)
    elsewhere = f", and {found.unstable_elsewhere} in the head" if found.unstable_elsewhere else ""
    screen.print(f"Unstable units: {sum(found.unstable):,} (by step: {steps}){elsewhere}")
    made = table("class", "logit from", "to", "margin at least")
    single = len(found.logits_lower) == 1
    for rival, (low, high) in enumerate(zip(found.logits_lower, found.logits_upper, strict=True)):
        margin = found.margin_lower if single else found.rival_margins_lower.get(str(rival))
        cell = Text(lower_figure(margin), "green" if margin and margin > 0 else "yellow")
        style = "bold" if rival == found.label else None
        made.add_row(str(rival + single), lower_figure(low), upper_figure(high), cell, style=style)
    show_table(screen, made)
