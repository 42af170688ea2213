"""A list of instances in a CSV file. A row that cannot be used becomes an `error` row."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats import models
from hybrid_verifier.formats.inputs import read_inputs, read_labels, read_scale
from hybrid_verifier.formats.tables import read_records
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.asking.numbers import number, numbers, selection, whole
from hybrid_verifier.runs.job import Job, OnDemand, Refused
from hybrid_verifier.runs.result import Result, failed

T = TypeVar("T")
Record = tuple[int, dict[str, str]]
"""A line's number, and its cells by column."""

REQUIRED = ("id", "model", "inputs", "index", "norm", "eps")
_OF_THE_MODEL = ("activation", "head_activation", "readout")
_OF_THE_QUESTION = (
    "label",
    "labels",
    "target",
    "clip",
    "frames",
    "scale",
    "min_margin",
    "output_range",
)
_REMARKS = ("expected", "basis", "note")
_KNOWN = {*REQUIRED, *_OF_THE_MODEL, *_OF_THE_QUESTION, *_REMARKS}
_FILES_KEPT = 128
_PAGE = 256


class Listing:
    """`defaults` stand in for empty cells of the optional columns, and are written like cells."""

    def __init__(self, path: Path, options: Options, defaults: Mapping[str, str]) -> None:
        self._path, self._options, self._defaults = path, options, dict(defaults)
        self._read = lru_cache(maxsize=_FILES_KEPT)(_outcome)
        if not (records := read_records(path, REQUIRED)):
            raise InputError(f"{path} lists no instances: add a row under its header.")
        _refuse_repeated_ids(records, path)
        self.ignored_columns = [column for column in records[0][1] if column not in _KNOWN]
        self._rows = _packed(records)

    @property
    def jobs(self) -> Sequence[Job]:
        return OnDemand(len(self._rows), self._job)

    def _job(self, position: int) -> Job:
        line, cells = self._rows[position]
        filled = {column: text for column, text in cells.items() if text}
        try:
            instance = self._instance(self._defaults | filled)
            _ = instance.blank  # checks the region, and unrolls the model
        except Exception as error:
            if isinstance(error, InputError):
                error = InputError(f"Line {line}: {error}")
            blank = Result(id=_id(line, cells), model=cells["model"], inputs=cells["inputs"])
            return Refused(failed(blank, error), self._options)
        return instance

    def _instance(self, cells: dict[str, str]) -> Instance:
        if empty := [column for column in REQUIRED if column not in cells]:
            raise InputError(f"The {empty[0]} is empty: fill it in.")

        def cell(column: str, parse: Callable[[str, str], T]) -> T | None:
            return parse(cells[column], column.replace("_", " ")) if column in cells else None

        def file(column: str, reader: Callable[..., T], *args: Any, **named: Any) -> T:
            path = self._path.parent / cells[column].replace("\\", "/")
            if isinstance(outcome := self._read(reader, path, *args, **named), InputError):
                raise outcome.with_traceback(None)
            read: T = outcome
            return read

        reading = {name: cells[name] for name in _OF_THE_MODEL if name in cells}
        network = file("model", models.load, **reading)
        inputs = file("inputs", read_inputs, network)
        (index,) = selection(whole(cells["index"], "index"), len(inputs), "input")
        carried = None if "output_range" in cells else inputs.labels
        labels = file("labels", read_labels, len(inputs)) if "labels" in cells else carried
        x, label = inputs[index], cell("label", whole)
        clip: Any = cell("clip", numbers)
        output_range: Any = cell("output_range", numbers)
        claim = Claim(
            eps=number(cells["eps"], "radius"),
            norm=cells["norm"],
            label=int(labels[index]) if label is None and labels is not None else label,
            target=cell("target", whole),
            clip=clip,
            frames=selection(cells["frames"], len(x), "frame") if "frames" in cells else None,
            scale=file("scale", read_scale, network.features) if "scale" in cells else None,
            min_margin=cell("min_margin", number) or 0.0,
            output_range=output_range,
        )
        return Instance(
            id=cells["id"],
            index=index,
            network=network,
            x=x,
            claim=claim,
            options=self._options,
            model=cells["model"],
            inputs=cells["inputs"],
            notes=tuple(inputs.notes),
            reading=reading,
        )


def _id(line: int, cells: Mapping[str, str]) -> str:
    return cells["id"] or f"line {line}"


def _refuse_repeated_ids(records: Sequence[Record], path: Path) -> None:
    lines: dict[str, int] = {}
    for line, cells in records:
        name = _id(line, cells)
        if lines.setdefault(name, line) != line:
            raise InputError(
                f"Lines {lines[name]} and {line} of {path} both have the id {name!r}: "
                "give each row its own."
            )


def _packed(records: Sequence[Record]) -> Sequence[Record]:
    """The same records in a few bytes each, where a dictionary takes about a thousand."""
    count = len(records)
    pages = [
        zlib.compress(json.dumps(records[k : k + _PAGE]).encode()) for k in range(0, count, _PAGE)
    ]
    page = lru_cache(maxsize=1)(lambda number: json.loads(zlib.decompress(pages[number])))
    return OnDemand(count, lambda position: page(position // _PAGE)[position % _PAGE])


def _outcome(reader: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """What `reader` returns or refuses, so that a bad file too is read only once."""
    try:
        return reader(*args, **named)
    except InputError as error:
        return error
