"""`run`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, show_notes
from hybrid_verifier.options import Mode


def run(
    listing: Annotated[
        Path,
        typer.Argument(
            metavar="LIST", help="A CSV file with the columns id,model,inputs,index,norm,eps."
        ),
    ],
    *,
    question: flags.QuestionFlags,
    min_margin: flags.MinMargin = 0.0,
    reading: flags.ModelFlags,
    mode: flags.ModeName = Mode.COMPLETE,
    search: flags.SearchFlags,
    running: flags.RunFlags,
) -> int:
    """Verify a list of instances, going on from where the last run stopped.

    Options of the question and the model apply to the rows that do not give their own.
    """
    options = search.options(mode)
    from hybrid_verifier.cli.display.session import run_jobs
    from hybrid_verifier.runs.asking.listing import Listing

    given = vars(question) | vars(reading) | {"min_margin": min_margin}
    defaults = {
        column: str(value.absolute() if isinstance(value, Path) else value)
        for column, value in given.items()
        if value is not None
    }
    rows = Listing(listing, options, defaults)
    notes = (
        f"The column {name!r} means nothing here, and is ignored." for name in rows.ignored_columns
    )
    show_notes(console(stderr=True), notes)
    return run_jobs(rows.jobs, running, from_list=True)
