"""Results to take away: a table for a spreadsheet, and the counterexamples as inputs."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier.formats.data.padding import padded
from hybrid_verifier.formats.states import BESIDE_INPUTS
from hybrid_verifier.reporting.folder import Folder
from hybrid_verifier.reporting.overview import grouped
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.asking.carried import KEYWORDS
from hybrid_verifier.runs.storing.derived import SUMMARY, discard_counterexamples
from hybrid_verifier.runs.storing.files import replacing, writing_to
from hybrid_verifier.runs.wording import interval

COLUMNS = (
    *("id", "model", "inputs", "index", "label", "norm", "eps", "mode"),
    *("verdict", "reason", "stage", "trust", "margin_lower", "margin_upper"),
    *("radius_lower", "radius_upper", "seconds", "splits"),
    *("float32_confirms", "counterexample", "certificate"),
    *("claim", "label_source", "proved_eps", "name", "arithmetic"),
)
# A spreadsheet that splits at semicolons or tabs starts a cell after each of those too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "\t\r\n]{0,255}[-=+@＝＋－＠])""")


def write_summary(folder: Folder, out: Path) -> Path:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(COLUMNS)
    for row in folder.rows:
        writer.writerow(_cell(row.files.get(name, getattr(row, name))) for name in COLUMNS)
    with replacing(path := out / SUMMARY) as file:
        file.write(table.getvalue().encode(errors="backslashreplace"))
    return path


def _cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe. Numbers stay."""
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def write_counterexamples(folder: Folder, out: Path) -> dict[Path, tuple[int, ...]]:
    """The files, and the shape of `x` in each. What cannot share an array gets another file.

    One whose initial state is lost is no counterexample without it, and is left out.
    """
    whole = (k for k, pair in folder.pairs.items() if pair.state or not k.question.get("state_eps"))
    kinds = grouped(whole, lambda row: _kind(folder, row))
    written = {}
    for number, rows in enumerate(sorted(kinds.values(), key=len, reverse=True), start=1):
        path = out / f"counterexamples{f'.{number}' if number > 1 else ''}.npz"
        arrays = _arrays(folder, rows)
        with replacing(path) as file:
            np.savez(file, **arrays)
        written[path] = arrays["x"].shape
    with writing_to(out):
        discard_counterexamples(out, keep={path.resolve() for path in written})
    return written


def _kind(folder: Folder, row: ReportRow) -> tuple[object, ...]:
    shapes = folder.pairs[row].changed.shape[1:], np.shape(_labels(row))
    widths = ((name, len(values)) for name, values in row.static.items())
    state = sorted((name, a.shape) for name, a in (folder.pairs[row].state or {}).items())
    return *shapes, *widths, *state, _question(row), *_of_features(row).items()


def _of_features(row: ReportRow) -> dict[str, tuple[Any, ...]]:
    """Without these, the model would be given raw units, or a scale the wrong features."""
    known = row.features
    standardise = (known.means, known.scales) if known.means else ()
    arrays = {"feature_names": known.names, "units": known.units, "standardise": standardise}
    return {name: values for name, values in arrays.items() if values}


def _labels(row: ReportRow) -> Any:
    if row.layout and (each := row.question.get("step_labels")) is not None:
        labels = np.zeros((row.layout.steps, *each.shape[1:]), int)
        labels[row.steps] = each
        return labels
    return row.question.get("labels") if row.label is None else row.label


def _question(row: ReportRow) -> str:
    """What `verify` must ask of the counterexample to see it fail: see `carried_claim`."""
    asked = {name: row.question[name] for name in KEYWORDS if row.question.get(name)}
    if row.layout and row.layout.steps > len(row.steps):
        asked["at"] = row.steps
    if asked.get("task") == "classes" and not row.layout:
        del asked["task"]  # the labels show it
    if "output_range" in asked:
        asked["output_range"] = interval(asked["output_range"])
    return json.dumps({"vnnlib": row.inputs} if row.question.get("vnnlib") else asked)


def _arrays(folder: Folder, rows: list[ReportRow]) -> dict[str, Any]:
    sequences = [folder.pairs[row].changed for row in rows]
    states = [folder.pairs[row].state or {} for row in rows]
    x, sizes = padded(sequences, 0, "The array of all counterexamples")
    arrays = {
        **{name: np.array([row.static[name] for row in rows]) for name in rows[0].static},
        **{BESIDE_INPUTS + k: np.stack([state[k] for state in states]) for k in states[0]},
        "x": x,
        "lengths": np.array([row.length or size for row, size in zip(rows, sizes, strict=True)]),
        "ids": np.array([row.id for row in rows]),
        "models": np.array([row.model or "" for row in rows]),
        "question": np.array(_question(rows[0])),
        **{name: np.array(values) for name, values in _of_features(rows[0]).items()},
    }
    if _labels(rows[0]) is not None:
        arrays["y"] = np.array([_labels(row) for row in rows], np.int64)
    return arrays
