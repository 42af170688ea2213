"""`sweep`."""

from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.text import Text

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, figure, plain, profile, show_table, table
from hybrid_verifier.notation import count, duration
from hybrid_verifier.options import Mode, Options, choose
from hybrid_verifier.runs.asking.keywords import QUESTION, SEARCH, QuestionKeywords, TuningKeywords

if TYPE_CHECKING:
    from hybrid_verifier.runs.result import Result
    from hybrid_verifier.runs.sweep.recovery import Recovery, Sweep

_GATES_SHOWN = 8


def sweep(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    first: Annotated[
        float, flags.option(QUESTION, "The first radius.", "--from", metavar="A")
    ] = 0.005,
    last: Annotated[float, flags.option(QUESTION, "The last radius.", "--to", metavar="B")] = 0.1,
    step: Annotated[float, flags.option(QUESTION, "The gap between radii.", metavar="S")] = 0.001,
    question: QuestionKeywords,
    mode: Annotated[
        str, flags.option(SEARCH, "The modes to try where bounds fail.", metavar="LIST")
    ] = "refine,complete",
    search: TuningKeywords,
    running: flags.RunFlags,
) -> int:
    """Find the radius at which plain bounds first fail, and what each mode recovers there."""
    modes = [choose(Mode, name, "mode") for name in mode.split(",")]
    contenders = {str(name): Options.of(mode=name, **search) for name in modes}
    running.check(contenders[modes[0]])
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.cli.display.verdicts import show_errors
    from hybrid_verifier.runs.sweep import protocol

    radii, baseline = protocol.grid(first, last, step), protocol.plain_bounds(contenders[modes[0]])
    subject = flags.subject(model, inputs, question, quiet=running.as_json)
    screen, out = console(stderr=running.as_json), running.out
    with Progress() as progress:
        found = protocol.sweep(
            subject, radii, baseline, contenders, running.cores, running.cluster, out, progress
        )
    if running.as_json:
        print("\n".join(result.to_json() for result in found.results))
    else:
        _show(screen, found)
    if out is None:
        screen.print("Add --out DIR to save the figures and any counterexamples.", style="dim")
    else:
        screen.print(plain(f"The figures are in {out / 'sweep.json'} and sweep.csv.", "dim"))
    return show_errors(found.results)


def _cell(result: "Result") -> Text:
    from hybrid_verifier.cli.display.verdicts import COLOURS

    verdict = f"{result.verdict:10}", COLOURS[result.verdict]
    return Text.assemble(verdict, (f"{duration(result.seconds):>6}", "dim"))


def _show(screen: Console, found: "Sweep") -> None:
    made = table("input", "label", "bounds fail at", *found.contenders, words=[*found.contenders])
    tried = iter(zip(*found.contenders.values(), strict=True))
    for climb in found.baseline:
        row = [str(climb.index), figure(climb.label)]
        if ending := {"verified": "never", "error": "error"}.get(climb.verdict):
            made.add_row(*row, ending)
        else:
            made.add_row(*row, figure(climb.eps), *map(_cell, next(tried)))
    show_table(screen, made)
    failed = f"{len(found.failures):,} of {count(len(found.baseline), 'input')}"
    screen.print(
        f"\nPlain bounds fail on {failed} by radius {figure(found.radii[-1])}.", style="bold"
    )
    screen.print(f"Climbing the radii took {duration(found.baseline_seconds)} an input.")
    if found.failures:
        _show_recoveries(screen, found.recoveries)
    screen.print()


def _show_recoveries(screen: Console, recoveries: dict[str, "Recovery"]) -> None:
    columns = ("mode", "recovered", "rate", "falsified", "unknown", "mean time", "splits")
    made = table(*columns, words=["mode"])
    for name, of in recoveries.items():
        rate, counts = f"{of.recovery_rate:.0%}", (str(of.falsified), str(of.unknown))
        made.add_row(
            name, str(of.recovered), rate, *counts, duration(of.mean_seconds), f"{of.splits:,}"
        )
    show_table(screen, made)
    for name, of in recoveries.items():
        if of.splits_by_gate:
            steps = {int(step): n for step, n in of.splits_by_step.items() if step != "head"}
            by_step = [steps.get(step, 0) for step in range(max(steps, default=-1) + 1)]
            gates = list(of.splits_by_gate.items())[:_GATES_SHOWN]
            screen.print(f"\nWhere {name} split", style="bold")
            screen.print(f"  by step, from 0  {profile(by_step, max(by_step, default=0), most=14)}")
            screen.print(plain("  by gate          " + ", ".join(f"{g}: {n:,}" for g, n in gates)))
