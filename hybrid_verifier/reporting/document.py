"""A report as Python gives it, and its files."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import count
from hybrid_verifier.reporting.drawings import ImageShape
from hybrid_verifier.reporting.exports import write_counterexamples, write_summary
from hybrid_verifier.reporting.folder import Folder, folder_of
from hybrid_verifier.reporting.page import render
from hybrid_verifier.runs.asking.keywords import File
from hybrid_verifier.runs.storing.derived import PAGE
from hybrid_verifier.runs.storing.files import replacing, writing_to


class Report(str):
    """The page's HTML, which a notebook shows in a frame. `path` is where it was last saved."""

    path: Path | None = None

    def save(self, path: File) -> Path:
        with writing_to(path := Path(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(self.encode(errors="backslashreplace"))
        self.path = path
        return path

    def __repr__(self) -> str:
        return f"<Report: {f'saved as {self.path}' if self.path else 'not saved'}>"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 48rem; border: 0"'
        return f'<iframe {frame} title="Verification report" srcdoc="{escape(self)}"></iframe>'


def report(
    results: Any, out: File | None = None, *, image_shape: Sequence[int] | None = None
) -> Report:
    """The page for what `verify`, `radius` or `bounds` returned, or for a folder of results.

    `out` is an `.html` file for the page, or a folder for it, the table and the counterexamples.
    By default a folder of results gets those itself, and for other results nothing is saved.
    """
    if image_shape is not None and len(image_shape) not in (2, 3):
        raise InputError(f"No image is {image_shape}: give (H, W), (H, W, C) or (C, H, W).")
    shape = ImageShape.of(*[*image_shape, 1][:3]) if image_shape else None
    folder = folder_of(results)
    page, place = Report(render(folder, shape)), folder.path if out is None else Path(out)
    if place and out and place.suffix.lower() in (".html", ".htm"):
        page.save(place)
    elif place:
        write_all(page, folder, place)
    return page


def write_all(page: Report, folder: Folder, out: Path) -> dict[Path, str]:
    """Each file that is written, and what it holds."""
    written = {page.save(out / PAGE): "open it in a browser"}
    if not folder.of_bounds:
        written[write_summary(folder, out)] = count(len(folder.rows), "row")
        for path, (held, _, *features) in write_counterexamples(folder, out).items():
            each = f"{count(features[0], 'feature')} a frame" if features else "tokens"
            written[path] = f"{count(held, 'counterexample')} of {each}"
    return written
