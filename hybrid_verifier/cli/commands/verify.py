"""`verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Mode, Options
from hybrid_verifier.runs.asking.keywords import (
    MACHINE,
    QUESTION,
    ModelKeywords,
    QuestionKeywords,
    SearchKeywords,
    among,
)

Vnnlib = Annotated[
    Path | None,
    flags.option(QUESTION, "Take the whole question from a VNN-LIB file.", metavar="SPEC"),
]
ResultFile = Annotated[
    Path | None,
    flags.option(MACHINE, "With --vnnlib, write VNN-COMP's result file.", metavar="FILE"),
]


def verify(
    model: flags.ModelFile,
    inputs: Annotated[Path | None, typer.Argument(metavar="INPUTS", help=flags.INPUTS_HELP)] = None,
    *,
    eps: flags.Eps = [],  # noqa: B006
    question: QuestionKeywords,
    vnnlib: Vnnlib = None,
    mode: flags.ModeOption = Mode.COMPLETE,
    search: SearchKeywords,
    running: flags.RunFlags,
    result_file: ResultFile = None,
) -> int:
    """Give a verdict for each input: verified, falsified or unknown.

    Exits 0 if all are verified, 3 if any is falsified, and else 4.
    """
    options = Options.of(mode=mode, **search)
    if vnnlib:
        from hybrid_verifier.cli.commands.specification import verify_specification

        reading = among(ModelKeywords, question)
        _refuse_beside_vnnlib(inputs, {"eps": eps} | question, set(reading))
        return verify_specification(model, vnnlib, reading, options, running, result_file)
    inputs = _require_question(inputs, eps, result_file)
    if "output_range" in question and "labels" in question:
        raise InputError("An output range has no classes: leave out --labels.")
    radii = flags.radii(eps)
    from hybrid_verifier.cli.display.session import run_jobs
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.runs.asking.subject import Subject

    subject = Subject.of(model, inputs, **question)
    instances = subject.instances(radii, options)
    if not running.as_json:
        show_subject(console(), subject)
    return run_jobs(instances, running, from_list=False)


def _refuse_beside_vnnlib(inputs: Path | None, asked: dict[str, Any], allowed: set[str]) -> None:
    defaults = {"eps": [], "norm": "inf", "min_margin": 0, "task": "values"}
    names = (name for name in asked if asked[name] != defaults.get(name) and name not in allowed)
    given = [f"--{name.replace('_', '-')}" for name in names]
    if given := [str(inputs)] * bool(inputs) + given:
        raise InputError(f"A VNN-LIB file holds the whole question: leave out {', '.join(given)}.")


def _require_question(inputs: Path | None, eps: list[str], result_file: Path | None) -> Path:
    if inputs is None:
        raise InputError("Missing argument INPUTS: give a file of inputs, or --vnnlib SPEC.")
    if inputs.suffix.lower() == ".vnnlib":
        raise InputError(f"{inputs} is a property and not inputs: write --vnnlib before it.")
    if not eps:
        raise InputError("Missing option --eps: give a radius, such as --eps 0.02.")
    if result_file:
        raise InputError("--result-file answers a VNN-LIB property: use --out DIR for inputs.")
    return inputs
