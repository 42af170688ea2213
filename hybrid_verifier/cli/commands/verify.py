"""`verify`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Mode

OutputRange = Annotated[
    tuple[float, float] | None,
    flags.option(
        flags.QUESTION, "For regression: every output must stay between these.", metavar="LO HI"
    ),
]
Vnnlib = Annotated[
    Path | None,
    flags.option(flags.QUESTION, "Take the whole question from a VNN-LIB file.", metavar="SPEC"),
]
ResultFile = Annotated[
    Path | None,
    flags.option(flags.MACHINE, "With --vnnlib, write VNN-COMP's result file.", metavar="FILE"),
]


def verify(
    model: flags.ModelFile,
    inputs: Annotated[Path | None, typer.Argument(metavar="INPUTS", help=flags.INPUTS_HELP)] = None,
    *,
    eps: flags.Radii = [],  # noqa: B006
    norm: flags.NormName = "inf",
    index: flags.Index = None,
    question: flags.QuestionFlags,
    min_margin: flags.MinMargin = 0.0,
    output_range: OutputRange = None,
    vnnlib: Vnnlib = None,
    reading: flags.ModelFlags,
    mode: flags.ModeName = Mode.COMPLETE,
    search: flags.SearchFlags,
    running: flags.RunFlags,
    result_file: ResultFile = None,
) -> int:
    """Give a verdict for each input: verified, falsified or unknown.

    Exits 0 if all are verified, 3 if any is falsified, and else 4.
    """
    options = search.options(mode)
    claim = {"index": index, "min_margin": min_margin, "output_range": output_range}
    if vnnlib:
        from hybrid_verifier.cli.commands.specification import verify_specification

        asked = {"eps": eps or None, "norm": None if norm == "inf" else norm} | vars(question)
        _refuse_beside_vnnlib(inputs, asked | claim | {"min_margin": min_margin or None})
        return verify_specification(model, vnnlib, reading, options, running, result_file)
    inputs = _require_question(inputs, eps, result_file)
    if output_range and question.labels:
        raise InputError("An output range has no classes: leave out --labels.")
    radii = flags.radii(eps)
    from hybrid_verifier.cli.display.session import run_jobs
    from hybrid_verifier.cli.display.verdicts import show_subject

    subject = question.subject(model, inputs, reading, norm=norm, **claim)
    instances = subject.instances(radii, options)
    if not running.as_json:
        show_subject(console(), subject)
    return run_jobs(instances, running, from_list=False)


def _refuse_beside_vnnlib(inputs: Path | None, asked: dict[str, object]) -> None:
    given = [f"--{name.replace('_', '-')}" for name, value in asked.items() if value is not None]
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
