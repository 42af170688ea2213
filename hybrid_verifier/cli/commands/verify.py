"""`verify`."""

from pathlib import Path
from typing import Annotated, Any

from hybrid_verifier.cli import flags
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import (
    MACHINE,
    QUESTION,
    ModelKeywords,
    QuestionKeywords,
    SearchKeywords,
    among,
)


def verify(
    model: flags.ModelFile,
    inputs: flags.OptionalInputs = None,
    *,
    eps: flags.EpsOption = [],  # noqa: B006
    question: QuestionKeywords,
    vnnlib: Annotated[
        Path | None, flags.option(QUESTION, "A VNN-LIB file: the whole question.", metavar="SPEC")
    ] = None,
    search: SearchKeywords,
    running: flags.RunFlags,
    result_file: Annotated[
        Path | None, flags.option(MACHINE, "With --vnnlib, VNN-COMP's result file.", metavar="FILE")
    ] = None,
) -> int:
    """Give a verdict for each input: verified, falsified or unknown.

    Exits 0 if all are verified, 3 if any is falsified, and else 4.
    """
    options = Options.of(**search)
    if vnnlib:
        from hybrid_verifier.cli.commands.specification import verify_specification

        reading = among(ModelKeywords, question)
        _refuse_beside_vnnlib(inputs, {"eps": eps} | question, {*reading, "arithmetic"})
        return verify_specification(
            model, vnnlib, reading, options, running, result_file, question.get("arithmetic")
        )
    if inputs is None:
        raise InputError("Missing argument INPUTS: give a file of inputs, or --vnnlib SPEC.")
    if inputs.name.lower().endswith((".vnnlib", ".vnnlib.gz")):
        raise InputError(f"{inputs} is a property and not inputs: write --vnnlib before it.")
    radii = flags.radii(eps, question)
    if result_file:
        raise InputError("--result-file answers a VNN-LIB property: use --out DIR for inputs.")
    from hybrid_verifier.cli.display.session import run_jobs

    subject = flags.subject(model, inputs, question, quiet=running.as_json)
    return run_jobs(subject.instances(radii, options), running, from_list=False, told=subject.notes)


def _refuse_beside_vnnlib(inputs: Path | None, asked: dict[str, Any], allowed: set[str]) -> None:
    defaults = {"eps": [], "norm": "inf", "min_margin": 0, "task": "values", "fault": "noise"}
    names = (name for name in asked if asked[name] != defaults.get(name) and name not in allowed)
    given = [f"--{name.replace('_', '-')}" for name in names]
    if given := [str(inputs)] * bool(inputs) + given:
        raise InputError(f"A VNN-LIB file holds the whole question: leave out {', '.join(given)}.")
