"""`check`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, plain
from hybrid_verifier.cli.status import Status
from hybrid_verifier.errors import InputError
from hybrid_verifier.runs.asking.keywords import MACHINE, ModelKeywords

_CERTIFICATE = "A .hvc file that --certify wrote, or a folder of results."
_MODEL = "The model's file. A folder's results name their own, if those can be found."


def check(
    certificate: Annotated[Path, typer.Argument(metavar="CERTIFICATE|DIR", help=_CERTIFICATE)],
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help=_MODEL)] = None,
    *,
    reading: ModelKeywords,
    jobs: Annotated[
        int | None, flags.option(MACHINE, "Cores to keep busy. Default: all.", metavar="N")
    ] = None,
) -> None:
    """Prove certificates' claims again, with none of the search's code."""
    if model and model.suffix.lower() == ".hvc":
        raise InputError(
            f"{model} is a certificate: give one certificate and then its model, or a folder."
        )
    from hybrid_verifier import checks

    if certificate.is_dir():
        lines, status = _folder(certificate, model, reading, jobs)
    else:
        checked = checks.check(certificate, model, **reading)
        lines, status = checked.lines, Status.DONE if checked.accepted else Status.REJECTED
    screen = console()
    screen.print(plain(lines[0], "bold red" if status else "bold"))
    for line in lines[1:]:
        screen.print(plain(line))
    raise typer.Exit(status)


def _folder(
    folder: Path, model: Path | None, reading: ModelKeywords, jobs: int | None
) -> tuple[tuple[str, ...], Status]:
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.runs.checking.folder import check_folder
    from hybrid_verifier.runs.checking.outcomes import Outcome

    with Progress() as progress:
        checked = check_folder(folder, model, reading, jobs, progress)
    outcomes = {row.outcome for row in checked.rows}
    statuses = {
        Outcome.REJECTED: Status.REJECTED,
        Outcome.UNREAD: Status.BAD_INPUT,
        Outcome.UNCERTIFIED: Status.UNKNOWN,
    }
    return checked.lines, next((statuses[k] for k in statuses if k in outcomes), Status.DONE)
