"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid_verifier.cli.display.terminal import complain, console, plain
from hybrid_verifier.errors import InputError


def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder written with --out.")],
    # An option takes a fixed number of values, so a third one arrives as an argument.
    third: Annotated[str | None, typer.Argument(metavar="C", hidden=True)] = None,
    image_shape: Annotated[
        tuple[int, int] | None,
        typer.Option(
            metavar="H W [C]",
            help="Draw sequences as images. Channels may come first too: 3 32 32.",
        ),
    ] = None,
) -> None:
    """Write a page to send, a table for a spreadsheet, and the counterexamples as one file."""
    if third is not None:
        if folder.isdecimal() and not Path(folder).is_dir():
            folder, third = third, folder
        if image_shape is None or not third.isdecimal():
            raise InputError(f"{third!r} is one word too many: give DIR --image-shape H W [C].")
    from hybrid_verifier.reporting.drawings import ImageShape
    from hybrid_verifier.reporting.folder import read_folder

    shape = ImageShape.of(*image_shape, int(third or 1)) if image_shape else None
    results = read_folder(Path(folder))
    for warning in results.warnings:
        complain(warning, heading="Warning: ")
    from hybrid_verifier.reporting.document import Report, write_all
    from hybrid_verifier.reporting.page import render

    written = write_all(Report(render(results, shape)), results, Path(folder))
    for path, what in written.items():
        console().print(plain(f"Wrote {path}: {what}."))
