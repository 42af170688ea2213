"""`verify --vnnlib`."""

from pathlib import Path
from typing import Any

from rich.text import Text

from hybrid_verifier.cli.display.progress import Progress
from hybrid_verifier.cli.display.terminal import (
    complain,
    console,
    show_details,
    show_facts,
    show_notes,
    show_trace,
)
from hybrid_verifier.cli.display.verdicts import STATUSES, UNCONFIRMED, verdict_cells
from hybrid_verifier.cli.flags import RunFlags
from hybrid_verifier.cli.status import Status
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.states import recorded
from hybrid_verifier.formats.vnnlib.loading import load_with_property
from hybrid_verifier.formats.vnnlib.result_file import report
from hybrid_verifier.notation import count
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.specification import SpecificationJob
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.storing.files import writing_to
from hybrid_verifier.runs.watcher import Collector
from hybrid_verifier.search.answer import Reason, Trust, Verdict

_MEANING = {
    Verdict.VERIFIED: "no input meets the file's assertions (unsat)",
    Verdict.FALSIFIED: "an input meets the file's assertions (sat)",
}


def verify_specification(
    model: Path,
    vnnlib: Path,
    reading: dict[str, Any],
    options: Options,
    running: RunFlags,
    result_file: Path | None,
    arithmetic: str | None,
) -> Status:
    if result_file and result_file.resolve() in (model.resolve(), vnnlib.resolve()):
        raise InputError(f"The result would overwrite {result_file}: name another --result-file.")
    # However this run ends, an earlier run's answer must not stand for it.
    _write(result_file, "error\n")
    try:
        specification, networks, reading = load_with_property(
            model, vnnlib, reading, options.timeout
        )
    except OutOfTimeError:
        _write(result_file, "timeout\n")
        late = Result(
            id=vnnlib.name,
            reason=Reason.TIMEOUT,
            seconds=options.timeout,
            notes=("Time ran out while the property was being read, so no result is saved.",),
            model=str(model),
            inputs=str(vnnlib),
        )
        return _told(late, running.as_json, 0, None, result_file)
    network = networks[specification.part]
    if "initial_state" in reading:
        reading["initial_state"] = recorded(reading["initial_state"], 0)
    job = SpecificationJob(
        network=network,
        specification=specification,
        options=options,
        arithmetic=arithmetic,
        model=str(model),
        reading={name: str(value) for name, value in reading.items() if name != "expect"},
    )
    if not running.as_json:
        _show_question(job)
    with Progress() as progress:
        running.work([job], collector := Collector(progress))
    (result,) = collector.results
    if result.fault:
        show_trace(result.fault)
    if result.verdict == Verdict.ERROR:
        complain(result.reason or "")
        return Status.FAULT if result.fault else Status.BAD_INPUT
    x = result.counterexample
    _write(result_file, report(result.verdict, result.reason, specification, networks, x))
    return _told(result, running.as_json, len(network.notes), running.out, result_file)


def _told(
    result: Result, as_json: bool, told: int, folder: Path | None, result_file: Path | None
) -> Status:
    if as_json:
        print(result.to_json())
    else:
        _show_result(result, told, folder, result_file)
    return STATUSES[result.verdict]


def _write(path: Path | None, text: str) -> None:
    if path:
        with writing_to(path):
            path.write_text(text, encoding="utf-8")


def _show_question(job: SpecificationJob) -> None:
    specification, screen = job.specification, console()
    steps, features = specification.entries.shape
    ways = sum(len(case.unsafe) for case in specification.cases)
    boxes = count(len(specification.cases), "box", "boxes")
    lines = {
        "Model": f"{job.model} ({'; '.join(job.network.describe())})",
        "Property": f"{specification.path} ({boxes} of {count(steps, 'frame')} × "
        f"{count(features, 'feature')}, {count(ways, 'unsafe case')})",
    }
    if names := [name for name, _ in job.network.outputs]:
        lines["Outputs"] = listed(names)
    lines["Claim"] = _MEANING[Verdict.VERIFIED]
    show_facts(screen, lines)
    show_notes(screen, job.network.notes)


def _show_result(result: Result, told: int, folder: Path | None, result_file: Path | None) -> None:
    """The first `told` notes have been shown already."""
    screen, (verdict, how, margin, took) = console(), verdict_cells(result)
    meaning = _MEANING.get(result.verdict)
    screen.print()
    screen.print(Text.assemble(verdict, f": {meaning or result.reason}", style="bold"))
    lines = {"by": how if meaning else "", "margin": margin, "time": took}
    if result.trust == Trust.SOLVER_TOLERANCE:
        lines["by"] = f"{result.stage}, within a solver's tolerances"
    if result.change:
        lines["where"] = result.change.rival
        if not result.float32_confirms:
            lines["float32"] = UNCONFIRMED
        saved = [folder / result.files["counterexample"]] if folder else []
        places = " and ".join(str(place) for place in [*saved, result_file] if place)
        lines["saved in"] = places or "nothing: add --out DIR or --result-file FILE"
    show_details(screen, lines, width=10)
    show_notes(screen, result.notes[told:])
