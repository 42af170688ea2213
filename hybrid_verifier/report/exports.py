"""Results to take away: a table for a spreadsheet, and the counterexamples as inputs."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.report.folder import Folder
from hybrid_verifier.report.rows import Row
from hybrid_verifier.runs.storing.files import replacing, writing_to

COLUMNS = (
    *("id", "model", "inputs", "index", "label", "norm", "eps", "mode"),
    *("verdict", "reason", "stage", "trust", "margin_lower", "margin_upper"),
    *("radius_lower", "radius_upper", "seconds", "splits"),
    *("float32_confirms", "counterexample", "certificate"),
)
# A spreadsheet that splits at semicolons or tabs starts a cell after each of those too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "\t\r\n]{0,255}[-=+@＝＋－＠])""")
_ARRAY_FILE = re.compile(r"counterexamples(\.[0-9]+)?\.npz")


def write_summary(folder: Folder) -> Path:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(getattr(row, name)) for name in COLUMNS] for row in folder.rows)
    path = folder.path / "summary.csv"
    with replacing(path) as file:
        file.write(table.getvalue().encode(errors="backslashreplace"))
    return path


def _cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe. Numbers stay."""
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def write_counterexamples(folder: Folder) -> dict[Path, tuple[int, ...]]:
    """The files, and the shape of `x` in each. What cannot share an array gets another file."""
    kinds: dict[tuple[int, bool], list[Row]] = defaultdict(list)
    for row, pair in folder.pairs.items():
        kinds[pair.changed.shape[1], row.label is None].append(row)
    written = {}
    for number, rows in enumerate(sorted(kinds.values(), key=len, reverse=True), start=1):
        path = folder.path / f"counterexamples{f'.{number}' if number > 1 else ''}.npz"
        arrays = _arrays(folder, rows)
        with replacing(path) as file:
            np.savez(file, **arrays)
        written[path] = arrays["x"].shape
    # An earlier report's file would pass for this run's counterexamples.
    with writing_to(folder.path):
        for path in folder.path.glob("counterexamples*.npz"):
            if path not in written and _ARRAY_FILE.fullmatch(path.name):
                path.unlink()
    return written


def _arrays(folder: Folder, rows: list[Row]) -> dict[str, Any]:
    """`x` is `[rows, steps, features]`, padded with zeros, in a type that rounds nothing."""
    sequences = [folder.pairs[row].changed for row in rows]
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    dtype = np.result_type(*{sequence.dtype for sequence in sequences})
    steps, features = int(lengths.max()), sequences[0].shape[1]
    size = len(rows) * steps * features * dtype.itemsize
    limits.UNPACKED_BYTES.check(size, "The array of all counterexamples")
    x = np.zeros((len(rows), steps, features), dtype)
    for padded, sequence in zip(x, sequences, strict=True):
        padded[: len(sequence)] = sequence
    arrays = {
        "x": x,
        "lengths": lengths,
        "ids": np.array([row.id for row in rows]),
        "models": np.array([row.model or "" for row in rows]),
    }
    if rows[0].label is not None:
        arrays["y"] = np.array([row.label for row in rows], np.int64)
    return arrays
