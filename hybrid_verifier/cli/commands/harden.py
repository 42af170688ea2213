"""`harden`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import DATA, MACHINE, QUESTION, QuestionKeywords
from hybrid_verifier.runs.scheduling.cores import cores_for


def harden(
    model: flags.ModelFile,
    inputs: Annotated[Path, typer.Argument(metavar="TRAIN", help="Sequences, with any labels.")],
    *,
    eps: Annotated[list[str], flags.option(QUESTION, "The radius.", "--eps", metavar="E")] = [],  # noqa: B006
    question: QuestionKeywords,
    validation: Annotated[
        Path | None,
        flags.option(
            DATA, "Inputs to judge by. Default: some of TRAIN, held back.", metavar="FILE"
        ),
    ] = None,
    out: Annotated[Path, flags.option(MACHINE, "Where to save the new model.", metavar="FILE")],
    timeout: Annotated[float, flags.option(MACHINE, "Seconds in all.", metavar="S")] = 500,
    jobs: Annotated[
        int | None, flags.option(MACHINE, "Cores for the verifier. Default: all.", metavar="N")
    ] = None,
    seed: Annotated[int, flags.option(MACHINE, "For every random choice.", metavar="N")] = 0,
    as_json: flags.Json = False,
) -> int:
    """Fine-tune a model until it can be proved, and compare it with the original."""
    options, (radius, *others) = Options.of(timeout=timeout, seed=seed), flags.radii(eps, question)
    moves = radius > 0 or question.get("synonyms") or question.get("state_eps")
    if others or not moves or timeout == float("inf"):
        raise InputError("Give --eps one radius above 0, and --timeout a finite time.")
    module = str(question.get("module", "")).rpartition(":")[0]
    read = filter(os.path.exists, map(str, (model, inputs, validation, module, *question.values())))
    if out.is_dir() or (out.exists() and any(map(out.samefile, read))):
        raise InputError(f"{out} is a folder, or one of the files that are read: name a new file.")
    from hybrid_verifier.cli.display.hardening import run_hardening

    subject = flags.subject(model, inputs, question, quiet=as_json)
    return run_hardening(
        subject, radius, question, validation, out, options, cores_for(jobs), as_json
    )
