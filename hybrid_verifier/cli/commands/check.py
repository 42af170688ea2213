"""`check`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, plain
from hybrid_verifier.cli.status import Status
from hybrid_verifier.errors import InputError
from hybrid_verifier.runs.asking.keywords import ModelKeywords


def check(
    certificate: Annotated[
        Path, typer.Argument(metavar="CERTIFICATE", help="A .hvc file that --certify wrote.")
    ],
    model: flags.ModelFile,
    *,
    reading: ModelKeywords,
) -> None:
    """Prove a certificate's claim again, with none of the search's code."""
    if certificate.is_dir():
        raise InputError(f"{certificate} is a folder: name one .hvc file in DIR/certificates.")
    if model.suffix.lower() == ".hvc":
        raise InputError(f"{model} is a certificate: give one certificate, and then its model.")
    from hybrid_verifier.proof import checking

    checked = checking.check(certificate, model, **reading)
    screen = console()
    screen.print(plain(checked.lines[0], "bold" if checked.accepted else "bold red"))
    for line in checked.lines[1:]:
        screen.print(plain(line))
    if not checked.accepted:
        raise typer.Exit(Status.REJECTED)
