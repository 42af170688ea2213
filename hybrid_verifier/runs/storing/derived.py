"""The files that are made from a folder's results, and that mislead once those change."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

PAGE, SUMMARY, CHECKED = "report.html", "summary.csv", "checked.json"
_ARRAYS = re.compile(r"counterexamples(\.[0-9]+)?\.npz")
_MARKS = {
    PAGE: b"Written by hybrid-verifier",
    SUMMARY: b"id,model,inputs,index,label,",
    "checked.json": b'"uncertified"',
    "curve.csv": b"radius,certified,unrefuted",
    CHECKED: b'"uncertified"',
    "sweep.csv": b"mode,index,label,eps,verdict,",
    "sweep.json": b'"baseline_mean_seconds"',
}
"""Text by which each is told from a user's own file of that name."""


def discard_derived(folder: Path, keep: Collection[Path] = ()) -> None:
    """`keep` holds resolved paths."""
    for name, mark in _MARKS.items():
        if (path := folder / name).is_file() and mark in path.read_bytes():
            if name == "curve.csv":
                path.with_suffix(".png").unlink(missing_ok=True)
            path.unlink()
    discard_counterexamples(folder, keep)


def discard_counterexamples(folder: Path, keep: Collection[Path]) -> None:
    for path in folder.glob("counterexamples*.npz"):
        if _ARRAYS.fullmatch(path.name) and path.resolve() not in keep and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                ours = {"ids.npy", "models.npy"} <= set(archive.namelist())
            if ours:
                path.unlink()
