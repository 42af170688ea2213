"""`run`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, show_notes
from hybrid_verifier.options import Mode, Options
from hybrid_verifier.runs.asking.keywords import RowKeywords, SearchKeywords


def run(
    listing: Annotated[
        Path,
        typer.Argument(
            metavar="LIST", help="A CSV file with the columns id,model,inputs,index,norm,eps."
        ),
    ],
    *,
    question: RowKeywords,
    mode: flags.ModeOption = Mode.COMPLETE,
    search: SearchKeywords,
    running: flags.RunFlags,
) -> int:
    """Verify a list of instances, going on from where the last run stopped.

    Options of the question and the model apply to the rows that do not give their own.
    """
    options = Options.of(mode=mode, **search)
    from hybrid_verifier.cli.display.session import run_jobs
    from hybrid_verifier.runs.asking.listing import Listing

    rows = Listing(listing, options, question)
    notes = (
        f"The column {name!r} means nothing here, and is ignored." for name in rows.ignored_columns
    )
    show_notes(console(stderr=True), notes)
    return run_jobs(rows.jobs, running, from_list=True)
