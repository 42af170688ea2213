"""A list of instances in a CSV file. A row that cannot be used becomes an `error` row."""

import json
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.tables import read_records
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.asking.keywords import Ends, Keywords, Pair, RowKeywords, flags_of
from hybrid_verifier.runs.asking.numbers import number, pair, truth, whole
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.job import Job, OnDemand, Refused
from hybrid_verifier.runs.result import Result, failed

REQUIRED = ("id", "model", "inputs", "index", "norm", "eps")
_OPTIONAL = RowKeywords.__optional_keys__
_KNOWN = {*REQUIRED, *_OPTIONAL, "expected", "basis", "note"}
_PARSERS: dict[Any, Callable[[str, str], Any]] = {
    int: whole,
    float: number,
    bool: truth,
    Pair: pair,
    Ends: pair,
}
_MISSPELT = 0.8
_DECISIVE = {"label", "target", "clip", "threshold"}
"""A column such as `true_label` or `clip_min` is most likely meant to be read."""
_FILES_KEPT = 128


class Listing:
    """`defaults` stand in for empty cells of the optional columns."""

    def __init__(self, path: Path, options: Options, defaults: Mapping[str, Any]) -> None:
        self._path, self._options, self._defaults = path, options, dict(defaults)
        self._read = lru_cache(maxsize=_FILES_KEPT)(_outcome)
        if not (records := _records(path, defaults)):
            raise InputError(f"{path} lists no instances: add a row under its header.")
        _refuse_repeated_ids(records, path)
        unknown = [column for column in records[0][1] if column not in _KNOWN]
        self.notes = [f"The column {c!r} means nothing here, and is ignored." for c in unknown]
        for column in unknown:
            _refuse_near_miss(column, _OPTIONAL - records[0][1].keys(), path)
        self._rows = [json.dumps(record) for record in records]  # a fifth of a dictionary's size

    @property
    def jobs(self) -> Sequence[Job]:
        return OnDemand(len(self._rows), self._job)

    def _job(self, position: int) -> Job:
        line, cells = json.loads(self._rows[position])
        filled = {column: text for column, text in cells.items() if text}
        try:
            instance = self._instance(filled)
            _ = instance.blank  # checks the region, and unrolls the model
        except Exception as error:
            if isinstance(error, InputError):
                error = InputError(f"Line {line}: {error}")
            blank = Result(id=_id(line, cells), model=cells["model"], inputs=cells["inputs"])
            return Refused(failed(blank, error), self._options)
        return instance

    def _instance(self, cells: dict[str, str]) -> Instance:
        if "synonyms" in cells or self._defaults.get("synonyms"):
            cells = {"norm": "inf", "eps": "0"} | cells
        if empty := [column for column in REQUIRED if column not in cells]:
            raise InputError(f"The {empty[0]} is empty: fill it in.")
        own = {column: self._value(column, cells[column]) for column in _OPTIONAL & cells.keys()}
        index = whole(cells["index"], "index")
        given = self._defaults | own | {"index": index, "norm": cells["norm"]}
        if "label" in own:
            given["labels"] = None
        model, x = self._file(cells["model"]), self._file(cells["inputs"])
        subject = Subject.of(model, x, "verdicts", self._once, **given)
        instance = subject.instance(index, number(cells["eps"], "radius"), self._options)
        named: dict[str, Any] = {name: cells[name] for name in ("id", "model", "inputs")}
        origin = {**instance.provenance, "list": str(self._path)}
        return replace(instance, provenance=origin, **named)

    def _value(self, column: str, text: str) -> Any:
        flag = flags_of(RowKeywords).get(column)
        if flag and flag.kind in _PARSERS:
            return _PARSERS[flag.kind](text, column.replace("_", " "))
        return self._file(text) if flag and flag.is_path(text) else text

    def _file(self, text: str) -> Path:
        return self._path.parent / text.replace("\\", "/")

    def _once(self, reader: Callable[..., Any], *args: Any, **named: Any) -> Any:
        if isinstance(outcome := self._read(reader, *args, **named), InputError):
            raise outcome.with_traceback(None)
        return outcome


def _records(path: Path, defaults: Mapping[str, Any]) -> list[tuple[int, dict[str, str]]]:
    """A list of word swaps needs no norm and no radius."""
    try:
        return read_records(path, REQUIRED)
    except InputError:
        with suppress(InputError):
            records = read_records(path, REQUIRED[:4])
            if records and (defaults.get("synonyms") or "synonyms" in records[0][1]):
                return records
        raise


def _id(line: int, cells: Mapping[str, str]) -> str:
    return cells["id"] or f"line {line}"


def _refuse_near_miss(column: str, unused: Set[str], path: Path) -> None:
    meant = get_close_matches(column, unused, 1, _MISSPELT)
    meant += [word for word in column.split("_") if word in _DECISIVE & unused]
    if meant and column not in Keywords.__optional_keys__:
        raise InputError(
            f"The column {column!r} of {path} looks like {meant[0]!r}, which would change the "
            "question: spell it so, or give it another name."
        )


def _refuse_repeated_ids(records: Sequence[tuple[int, dict[str, str]]], path: Path) -> None:
    lines: dict[str, int] = {}
    for line, cells in records:
        name = _id(line, cells)
        if lines.setdefault(name, line) != line:
            raise InputError(
                f"Lines {lines[name]} and {line} of {path} both have the id {name!r}: "
                "give each row its own."
            )


def _outcome(reader: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """What `reader` returns or refuses, so that a bad file too is read only once."""
    try:
        return reader(*args, **named)
    except InputError as error:
        return error
