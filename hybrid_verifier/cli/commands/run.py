"""`run`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, show_notes
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import RowKeywords, SearchKeywords


def run(
    listing: Annotated[
        Path, typer.Argument(metavar="LIST", help="A CSV file: id,model,inputs,index,norm,eps.")
    ],
    *,
    question: RowKeywords,
    search: SearchKeywords,
    running: flags.RunFlags,
) -> int:
    """Verify a list of instances, going on from where the last run stopped.

    Options of the question and the model apply to the rows that do not give their own.
    """
    options = Options.of(**search)
    from hybrid_verifier.cli.display.session import run_jobs
    from hybrid_verifier.runs.asking.listing import Listing

    rows = Listing(listing, options, question)
    show_notes(console(stderr=True), rows.notes)
    return run_jobs(rows.jobs, running, from_list=True)
