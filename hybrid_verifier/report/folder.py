"""Reads a folder of results, which may be half-written, damaged or someone else's."""

import json
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.files import existing_file, listed, parsing
from hybrid_verifier.report.rows import Row, row_of
from hybrid_verifier.runs.result import FORMAT, from_line

_RESULTS = "results.jsonl"
_FIRST_RUN = "`verify`, `run`, `radius` or `sweep` with --out"


@dataclass(frozen=True, eq=False)
class Pair:
    """A row's counterexample and, if it can be read, its clean input: `[steps, features]`."""

    changed: Floats
    clean: Floats | None


@dataclass(frozen=True, eq=False)
class Folder:
    """`warnings` say what could not be read. `lines_lost` counts the results among that."""

    path: Path
    rows: list[Row]
    pairs: dict[Row, Pair]
    lines_lost: int
    warnings: list[str]


def read_folder(path: Path) -> Folder:
    rows, lost = _read_rows(_results_file(path))
    warnings = []
    if lost:
        lines = f"Line {lost[0]} is" if len(lost) == 1 else f"Lines {listed(map(str, lost))} are"
        warnings.append(
            f"Some results are left out. {lines} cut short or damaged in {_RESULTS}: let the run "
            "finish, or run it again."
        )
    read, pairs, unread = cache(partial(_sequence, path.resolve())), {}, []
    for row in rows:
        if row.counterexample is None:
            continue
        changed, clean = read(row.counterexample), read(row.clean)
        if changed is None or clean is None or clean.shape != changed.shape:
            unread.append(row.id)
            clean = None
        if changed is not None:
            pairs[row] = Pair(changed, clean)
    if unread:
        warnings.append(
            f"The arrays of {listed(unread)} are missing, damaged or outside the folder: run the "
            "verification again to restore them."
        )
    return Folder(path, rows, pairs, len(lost), warnings)


def _results_file(path: Path) -> Path:
    file = path / _RESULTS
    with parsing(path, "a folder that can be read"):
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}: name the folder written by {_FIRST_RUN}.")
        if not file.exists() or not file.stat().st_size:
            raise InputError(f"{path} holds no results yet: first run {_FIRST_RUN}.")
    return existing_file(file)


def _read_rows(file: Path) -> tuple[list[Row], list[int]]:
    """The rows, and the numbers of the lines that hold none."""
    rows, lost = [], []
    with parsing(file, "a file of results"), file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                rows.append(_row(line, file))
            except InputError:
                raise
            except Exception:  # damage fails in too many ways to list
                lost.append(number)
    if not rows:
        raise InputError(f"{file} holds no result that can be read: run the verification again.")
    return rows, lost


def _row(line: bytes, file: Path) -> Row:
    parsed = json.loads(line)
    if parsed["format"] > FORMAT:
        raise InputError(f"{file} was written by a later hybrid-verifier: upgrade this one.")
    if parsed["verdict"] is None:
        raise ValueError("A result has a verdict.")
    return row_of(from_line(parsed))


def _sequence(root: Path, name: str | None) -> Floats | None:
    """The `[steps, features]` array of that name, unless it is unusable or outside `root`."""
    if name is None or Path(name).anchor:
        return None
    try:
        path = (root / name).resolve()
        if not path.is_relative_to(root) or path.suffix != ".npy" or not path.is_file():
            return None
        stored = read_arrays(path)["x"]
    except (OSError, ValueError, RuntimeError):
        return None
    if stored.ndim != 2 or not stored.size or stored.dtype not in (np.float32, np.float64):
        return None
    return np.array(stored) if np.isfinite(stored).all() else None
