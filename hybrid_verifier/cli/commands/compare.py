"""`compare`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import complain, console, filled_table, plain, show_table
from hybrid_verifier.cli.status import Status
from hybrid_verifier.notation import count

_ROWS_SHOWN = 200
_COLOURS = {"broken": "red", "not answered": "magenta", "gained a proof": "green", "grew": "green"}


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A folder written with --out.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same questions, answered anew.")],
    as_json: flags.Json = False,
) -> int:
    """Show which inputs lost or gained a proof, and how the radii moved.

    Exits 3 if something that was verified is now falsified.
    """
    from hybrid_verifier.reporting import comparison

    found, screen = comparison.compare(old, new), console(stderr=as_json)
    if as_json:
        for change in found.changes:
            print(change.to_json())
    elif found.changes:
        rows = [
            {heading: plain(text) for heading, text in change.cells().items()}
            | {"outcome": plain(change.outcome, _COLOURS.get(change.outcome, "yellow"))}
            for change in found.changes[:_ROWS_SHOWN]
        ]
        show_table(screen, filled_table(rows, list(rows[0])))
        if more := len(found.changes) - len(rows):
            screen.print(f"… and {more:,} more, which --json lists.")
        screen.print()
    for sentence in found.sentences:
        screen.print(plain(sentence))
    if found.missing:
        complain(f"{new} does not answer {count(len(found.missing), 'row')} of {old}: finish it.")
    return Status.FALSIFIED if found.broken else Status.BAD_INPUT if found.missing else Status.DONE
