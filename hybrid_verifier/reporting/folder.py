"""Reads a folder of results, which may be half-written, damaged or someone else's."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.files import listed, parsing
from hybrid_verifier.network.activations import SIGMOID
from hybrid_verifier.reporting.rows import ReportRow, row_of
from hybrid_verifier.runs.intervals import Bounds
from hybrid_verifier.runs.result import FORMAT, Result, from_line
from hybrid_verifier.runs.storing.store import PLAN, RESULTS

_BASELINE, _BOUNDS = "baseline/", "bounds.jsonl"
_FIRST_RUN = "`verify`, `run`, `radius` or `sweep` with --out"


@dataclass(frozen=True, eq=False)
class SequencePair:
    """A row's counterexample and, if it can be read, its clean input: frames, or tokens.

    `state` is the initial state that the counterexample needs, if that moved too.
    """

    changed: Floats
    clean: Floats | None
    state: dict[str, Floats] | None = None


@dataclass(frozen=True, eq=False)
class Folder:
    """`baseline` holds those of the `rows` in which a sweep climbed the radii with plain bounds.

    It is `whole` unless results are still to come or damaged. `warnings` say what is lacking.
    Results that are held in memory have no `path`. Rows `of_bounds` have bands, and no verdicts.
    """

    path: Path | None
    rows: list[ReportRow]
    baseline: list[ReportRow]
    pairs: dict[ReportRow, SequencePair]
    whole: bool
    warnings: list[str]
    of_bounds: bool = False


def folder_of(results: Any, *, arrays: bool = True) -> Folder:
    """From a folder's path, or from one or many of what `verify`, `radius` or `bounds` return."""
    if isinstance(results, str | os.PathLike):
        return read_folder(Path(results), arrays=arrays)
    held = list(results) if isinstance(results, Iterable) else [results]
    if held and all(isinstance(one, Bounds) for one in held):
        rows = [_of_bounds(json.loads(one.to_json())) for one in held]
        return Folder(None, sorted(rows, key=_place), [], {}, True, [], of_bounds=True)
    if not held or not all(isinstance(one, Result) for one in held):
        raise InputError("These are no results: give what verify or radius returned, or a folder.")
    rows = sorted((row_of(one, "") for one in held), key=_place)
    pairs = {
        row: SequencePair(row.counterexample, row.clean, row.state)
        for row in rows
        if row.counterexample is not None
    }
    return Folder(None, rows, [], pairs, True, [])


def read_folder(path: Path, *, arrays: bool = True) -> Folder:
    """Without `arrays`, no counterexample is read."""
    with parsing(path, "a folder of results"):
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}: name the folder written by {_FIRST_RUN}.")
        rows, gaps = _read_store(path)
        if not rows and (path / _BOUNDS).is_file():
            rows, gaps = _read_store(path, name=_BOUNDS)
            if rows:
                return Folder(path, sorted(rows, key=_place), [], {}, not gaps, gaps, True)
        baseline: list[ReportRow] = []
        # Another command may have used the folder since a sweep did.
        if all(row.id.endswith(f":{row.mode}") for row in rows):
            baseline, more = _read_store(path, _BASELINE)
            gaps += more
    rows = sorted(baseline + rows, key=_place)
    if not rows:
        raise InputError(f"{path} holds no result that can be read yet: first run {_FIRST_RUN}.")
    pairs, unread = _read_pairs(path, rows if arrays else [])
    return Folder(path, rows, baseline, pairs, not gaps, gaps + unread)


def _place(row: ReportRow) -> tuple[str, str, int, float, str]:
    """Lines are in the order in which they ended, which differs from run to run."""
    return row.model or "", row.inputs or "", row.index or 0, row.eps or 0.0, row.id


def _read_store(
    path: Path, within: str = "", name: str = RESULTS
) -> tuple[list[ReportRow], list[str]]:
    """The rows of one file of results, and a sentence for each way in which it is incomplete."""
    file = path / within / name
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
        gaps.append(f"{which} cut short or damaged in {within}{name}, and left out.")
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
    if file.name == _BOUNDS:
        return _of_bounds(parsed)
    if parsed["verdict"] is None:
        raise ValueError("A result has a verdict.")
    return row_of(from_line(parsed), within)


def _of_bounds(line: dict[str, Any]) -> ReportRow:
    """It claims nothing. A sigmoid keeps the order, so it takes an interval's ends to the ends."""
    lower, upper = line["logits_lower"], line["logits_upper"]
    band = np.array([lower, line.get("clean") or [None] * len(lower), upper], float)
    question = {"layout": [1, len(lower), False]} | line.get("question", {})
    band = SIGMOID(band) if question.get("squashing") == "sigmoid" else band
    question |= {"band": band, "summary": "each output stays in its band"}
    kept = line | dict.fromkeys(("clean", "label", "label_source"))
    return row_of(from_line(kept | {"question": question, "claim": question["summary"]}), "")


def _read_pairs(
    path: Path, rows: list[ReportRow]
) -> tuple[dict[ReportRow, SequencePair], list[str]]:
    """The counterexamples, and a warning if some cannot be read."""
    read, pairs, unread = cache(partial(_sequence, path.resolve())), {}, []
    for row in rows:
        if "counterexample" not in row.files:
            continue
        changed, clean = read(row.files["counterexample"]), read(row.files.get("clean"))
        state = _arrays(path.resolve(), row.files.get("state"), ".npz")
        if changed is None or clean is None or clean.shape != changed.shape:
            clean = None
        if clean is None or ("state" in row.files and not state):
            unread.append(row.id)
        if changed is not None:
            pairs[row] = SequencePair(changed, clean, state)
    warning = (
        f"The arrays of {listed(unread)} are missing, damaged or outside the folder: run the "
        "verification again to restore them."
    )
    return pairs, [warning] if unread else []


def inside(root: Path, name: str) -> Path | None:
    """The file of that name, unless it is none or lies outside the resolved `root`."""
    path = (root / name).resolve()
    return path if not Path(name).anchor and path.is_relative_to(root) and path.is_file() else None


def _arrays(root: Path, name: str | None, suffix: str) -> dict[str, Floats] | None:
    """Those of the file of that name, if they are all finite numbers."""
    try:
        if name is None or (path := inside(root, name)) is None or path.suffix != suffix:
            return None
        stored = {key: np.array(array) for key, array in read_arrays(path).items()}
        return stored if all(a.size and np.isfinite(a).all() for a in stored.values()) else None
    except (OSError, ValueError, RuntimeError, TypeError):
        return None


def _sequence(root: Path, name: str | None) -> Floats | None:
    """The `[steps, features]` frames or `[steps]` tokens of that name, if they are usable."""
    if not (stored := _arrays(root, name, ".npy")):
        return None
    x = stored["x"]
    return x if x.dtype in {2: (np.float32, np.float64), 1: (np.int64,)}.get(x.ndim, ()) else None
