"""Reads a folder of results, which may be half-written, damaged or someone else's."""

import json
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.files import listed, parsing
from hybrid_verifier.reporting.rows import ReportRow, row_of
from hybrid_verifier.runs.result import FORMAT, from_line
from hybrid_verifier.runs.storing.store import PLAN, RESULTS

_BASELINE = "baseline/"
_FIRST_RUN = "`verify`, `run`, `radius` or `sweep` with --out"


@dataclass(frozen=True, eq=False)
class Pair:
    """A row's counterexample and, if it can be read, its clean input: `[steps, features]`."""

    changed: Floats
    clean: Floats | None


@dataclass(frozen=True, eq=False)
class Folder:
    """`baseline` holds those of the `rows` in which a sweep climbed the radii with plain bounds.

    It is `whole` unless results are still to come or damaged. `warnings` say what is lacking.
    """

    path: Path
    rows: list[ReportRow]
    baseline: list[ReportRow]
    pairs: dict[ReportRow, Pair]
    whole: bool
    warnings: list[str]


def read_folder(path: Path) -> Folder:
    with parsing(path, "a folder of results"):
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}: name the folder written by {_FIRST_RUN}.")
        rows, gaps = _read_store(path)
        baseline: list[ReportRow] = []
        # Another command may have used the folder since a sweep did.
        if all(row.id.endswith(f":{row.mode}") for row in rows):
            baseline, more = _read_store(path, _BASELINE)
            gaps += more
    rows = sorted(baseline + rows, key=_place)
    if not rows:
        raise InputError(f"{path} holds no result that can be read yet: first run {_FIRST_RUN}.")
    pairs, unread = _read_pairs(path, rows)
    return Folder(path, rows, baseline, pairs, not gaps, gaps + unread)


def _place(row: ReportRow) -> tuple[str, str, int, float, str]:
    """Lines are in the order in which they ended, which differs from run to run."""
    return row.model or "", row.inputs or "", row.index or 0, row.eps or 0.0, row.id


def _read_store(path: Path, within: str = "") -> tuple[list[ReportRow], list[str]]:
    """The rows of one file of results, and a sentence for each way in which it is incomplete."""
    file = path / within / RESULTS
    if not file.exists():
        return [], []
    rows, damaged, gaps = [], [], []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                rows.append(_row(line, file, within))
            except InputError:
                raise
            except Exception:  # damage fails in too many ways to list
                damaged.append(str(number))
    if (planned := _planned(file.with_name(PLAN))) > len(rows):
        gaps.append(
            f"The run has not finished: {within}{RESULTS} holds {len(rows):,} of its {planned:,} "
            "results, and the hard instances end last. The same command goes on where it stopped."
        )
    if damaged:
        which = f"Line {damaged[0]} is" if len(damaged) == 1 else f"Lines {listed(damaged)} are"
        gaps.append(f"{which} cut short or damaged in {within}{RESULTS}, and left out.")
    return rows, gaps


def _planned(file: Path) -> int:
    if not file.exists():
        return 0
    with parsing(file, "the plan of a run"):
        return int(json.loads(file.read_bytes())["instances"])


def _row(line: bytes, file: Path, within: str) -> ReportRow:
    parsed = json.loads(line)
    if parsed["format"] > FORMAT:
        raise InputError(f"{file} was written by a later hybrid-verifier: upgrade this one.")
    if parsed["verdict"] is None:
        raise ValueError("A result has a verdict.")
    return row_of(from_line(parsed), within)


def _read_pairs(path: Path, rows: list[ReportRow]) -> tuple[dict[ReportRow, Pair], list[str]]:
    """The counterexamples, and a warning if some cannot be read."""
    read, pairs, unread = cache(partial(_sequence, path.resolve())), {}, []
    for row in rows:
        if "counterexample" not in row.files:
            continue
        changed, clean = read(row.files["counterexample"]), read(row.files.get("clean"))
        if changed is None or clean is None or clean.shape != changed.shape:
            unread.append(row.id)
            clean = None
        if changed is not None:
            pairs[row] = Pair(changed, clean)
    warning = (
        f"The arrays of {listed(unread)} are missing, damaged or outside the folder: run the "
        "verification again to restore them."
    )
    return pairs, [warning] if unread else []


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
