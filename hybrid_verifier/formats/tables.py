"""The one place that reads CSV text, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import Location, existing_file, listed, shown

TextRow = tuple[int, list[str]]
"""A line number and that line's cells."""

_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?|[-+−]?(?i:nan|inf|infinity)")
_THOUSANDS = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""For each decimal mark, a number whose digits the other mark groups."""
_QUANTITY = re.compile(rf"[$€£(]?({_NUMBER.pattern})( ?[^\d:/]*| \D+|( \d{{3}})+([.,]\d+)?)")
_TRUTHS = {"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"}
_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average")


def read_records(path: Location, required: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """The rows below the header that has the `required` columns, each with its line number.

    Column names are in lower case, with `_` for spaces and hyphens. Cells are stripped.
    """
    text = _text(existing_file(path, limits.TABLE_BYTES))
    missing = list(required)
    for separator in reversed(_SEPARATORS):
        rows = _rows(text, separator, path)
        for k, (_, cells) in enumerate(rows):
            header = list(map(_column_name, cells))
            absent = [name for name in required if name not in header]
            if not absent:
                body = [row for row in rows[k + 1 :] if row[1] != cells]
                return _records(header, body, path)
            missing = min(missing, absent, key=len)
    raise InputError(
        f"{path} has no column {listed(missing)}: give it a header with {', '.join(required)}."
    )


def parse_number(text: str, where: str = "A cell", decimal: str | None = None) -> float:
    """A number with a decimal point or comma. `decimal` is the file's mark, where that is known."""
    text = text.strip()
    mark = decimal or _mark_shown_by(text)
    if mark is None and "," in text and _NUMBER.fullmatch(text):
        raise InputError(
            f"{where} holds {shown(text)!r}, whose comma may mark decimals or thousands: write it "
            "with a decimal point."
        )
    mark = mark or "."
    plain = re.sub(rf"[^{mark}\d+−-]", "", text) if _THOUSANDS[mark].fullmatch(text) else text
    try:
        if _NUMBER.fullmatch(text):
            return float(plain.replace(mark, ".").replace("−", "-"))
    except ValueError:
        pass
    raise InputError(f"{where} holds {shown(text)!r}: give a number.")


@dataclass(frozen=True)
class Table:
    """Rows of equal width. `header` is empty where the file has none."""

    path: Path | str
    header: list[str]
    rows: list[TextRow]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: Any, name: str) -> "Table":
        """A pandas DataFrame. An index other than 0, 1, 2 … becomes the last columns."""
        index = frame.index
        is_plain = index.name is None and index.tolist() == list(range(len(index)))
        levels = [index.get_level_values(k) for k in range(0 if is_plain else index.nlevels)]
        header = [*map(str, frame.columns), *(str(level.name or "index") for level in levels)]
        rows = zip(*(column.tolist() for _, column in frame.items()), *levels, strict=True)
        cells = ([_TRUTHS.get(str(cell), str(cell)) for cell in row] for row in rows)
        return cls(name, header, list(enumerate(cells, 1)))

    @property
    def width(self) -> int:
        return len(self.rows[0][1])

    @property
    def names(self) -> list[str]:
        return self.header or [""] * self.width

    def cells(self, column: int) -> list[str]:
        return [row[column] for _, row in self.rows]

    def is_text(self, column: int) -> bool:
        """Whether a column holds words or dates. One of `5%` or `n/a` holds faulty numbers."""
        filled = list(filter(None, self.cells(column)))
        cells = [cell for cell in filled[:: len(filled) // 100 + 1] if not _is_missing(cell)]
        return bool(cells) and 2 * sum(bool(_QUANTITY.fullmatch(c)) for c in cells) < len(cells)

    def numbers(self, columns: Sequence[int]) -> Floats:
        """`[rows, columns]`, with NaN for an empty cell."""
        cells = [[row[k] or "nan" for k in columns] for _, row in self.rows]
        if not any("," in cell or "_" in cell for row in cells for cell in row):
            try:
                return np.array(cells, np.float64)
            except ValueError:
                pass
        decimal = _decimal_mark(cell for row in cells for cell in row)
        return np.array(
            [
                [parse_number(cell, f"Line {line} of {self.path}", decimal) for cell in row]
                for (line, _), row in zip(self.rows, cells, strict=True)
            ]
        )


def read_table(path: Path, keep: Container[str] = ()) -> Table:
    """The rows of numbers below any title and header. A row named in `keep` is never a total."""
    # pandas writes "" for a missing value in a table of one column.
    text = re.sub('(?m)^""$', "nan", _text(existing_file(path, limits.TABLE_BYTES)))
    # Titles and notes may hold any punctuation, so only the last line with numbers is asked.
    lines = (line for line in reversed(text.splitlines()) if not line.lstrip().startswith("#"))
    sample = next((line for line in lines if re.search(r"(?i)\d|true|false", line)), "")
    unquoted = re.sub(r'"[^"]*"', "", sample).strip(" ")
    separator = next((s for s in _SEPARATORS + " " if s in unquoted), ",")
    rows = _rows(text.replace("\n# ", "\n#").removeprefix("# "), separator, path)
    rows = [row for row in rows if not row[1][0].startswith("#") or _is_missing(row[1][0])]
    rows[1:] = [(line, [_TRUTHS.get(cell, cell) for cell in cells]) for line, cells in rows[1:]]
    header, body = _split(rows, path)
    summaries = [
        (line, cells)
        for line, cells in body[1:]
        if _column_name(cells[0]).rstrip(":") in _SUMMARIES and cells[0].lower() not in keep
    ]
    if summaries != body[len(body) - len(summaries) :]:
        summaries = []
    del body[len(body) - len(summaries) :]
    for line, cells in body:
        if len(cells) != len(body[0][1]) and _filled(cells) != _filled(body[0][1]):
            raise InputError(
                f"Line {line} of {path} has {_filled(cells)} values and line {body[0][0]} has "
                f"{_filled(body[0][1])}: give every row the same number."
            )
    width = max(_filled(cells) for _, cells in body)
    header = header if _filled(header) >= width else []
    width = max(width, _filled(header)) if len(header) == len(body[0][1]) else width
    body = [(line, cells + [""] * (width - len(cells))) for line, cells in body]
    if separator == "," and not header and _may_be_decimal_commas(body, width):
        raise InputError(
            f"{path} may hold two columns, or one with decimal commas: add a header, or write "
            "decimal points."
        )
    kept = [k for k in range(width) if any(cells[k] for _, cells in body) or any(header[k : k + 1])]
    # Without a header, an empty column between two others may be a missing value.
    kept = kept if header else list(range(kept[0], width))
    return Table(
        path,
        [header[k].lstrip("# ") for k in kept if header],
        [(line, [cells[k] for k in kept]) for line, cells in body],
        tuple(f"Line {line} of {path} is a summary, and is not read." for line, _ in summaries),
    )


def _split(rows: list[TextRow], path: Path) -> tuple[list[str], list[TextRow]]:
    """The header and the rows of data. Titles and a row of units are in neither."""
    widest = max((_filled(cells) for _, cells in rows), default=0)
    top = next(k for k, (_, cells) in enumerate(rows) if _filled(cells) == widest) if rows else 0
    # Lines such as `Rate,100` above a wider header are titles too.
    if top < len(rows) - 1 and all(_is_heading(cells[:1]) for _, cells in rows[:top]):
        rows = rows[top:] if _is_heading(rows[top][1]) else rows
    start = next((k for k, (_, cells) in enumerate(rows) if not _is_heading(cells)), None)
    if start is None:
        raise InputError(f"{path} holds no rows of numbers: put one row of numbers on each line.")
    body = rows[start:]
    width = max(_filled(cells) for _, cells in body)
    wide = [k for k in range(start) if _filled(rows[k][1]) >= width]
    if not wide:
        is_header = len(body) > 1 and _counts_columns(body, path)
        return (body[0][1], body[1:]) if is_header else ([], body)

    def names(k: int) -> int:
        return len({_column_name(cell) for cell in rows[k][1] if cell[:1] not in "(["} - {""})

    # Titles name few columns, and a row of units no more than the header above it.
    above = max(reversed(wide), key=names)
    numeric = [k for k, cell in enumerate(body[0][1]) if _NUMBER.fullmatch(cell)]
    # A row with nothing where the numbers belong is no row of units: its values are missing.
    gaps = [
        row for row in rows[above + 1 : start] if not any(any(row[1][k : k + 1]) for k in numeric)
    ]
    return rows[above][1], gaps + body


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from None


def _rows(text: str, separator: str, path: Location) -> list[TextRow]:
    """The rows that hold something."""
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"Line {reader.line_num} of {path} is not CSV ({error}): fix it."
        ) from None
    # An open quote swallows the rest of the file, and so the empty line that was added.
    if rows[-1][1]:
        line = rows[-2][0] + 1 if len(rows) > 1 else 1
        raise InputError(f"Line {line} of {path} is not CSV (a quote is never closed): fix it.")
    return [(line, cells) for line, cells in rows if any(cells)]


def _records(
    header: list[str], rows: list[TextRow], path: Location
) -> list[tuple[int, dict[str, str]]]:
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        twice = next(name for k, name in enumerate(names) if name in names[:k])
        raise InputError(f"{path} has two columns named {shown(twice)}: keep one.")
    for line, cells in rows:
        if _filled(cells) > _filled(header):
            raise InputError(
                f"Line {line} of {path} has more cells than the header: put quotes around a value "
                "that holds the separator."
            )
    padding = [""] * len(header)
    return [
        (line, {name: cell for name, cell in zip(header, cells + padding, strict=False) if name})
        for line, cells in rows
    ]


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower().strip("-# "))


def _filled(cells: list[str]) -> int:
    """The length without the empty cells at the end."""
    return next((len(cells) - k for k, cell in enumerate(reversed(cells)) if cell), 0)


def _is_missing(cell: str) -> bool:
    """Whether a cell is a missing value, such as `#N/A`, and neither a comment nor a name."""
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]?|[Nn]/[Aa]|NA|NULL|null|None|\?", cell))


def _is_heading(cells: Iterable[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell) or _is_missing(cell) for cell in cells)


def _counts_columns(body: list[TextRow], path: Path) -> bool:
    """Whether the first row is the header 0, 1, 2 … that pandas writes, or `id,1,2,3`."""
    line, cells = body[0]
    names = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if len(names) > 2 and names == [str(k + 1) for k in range(len(names))]:
        words = [cell.lower() for cell in cells[: _filled(cells)] if cell not in names]
        return bool({"", "id", "name", "label", "class", "target", "y"} & {*words})
    if names != [str(k) for k in range(len(names))] or len(names) < 1 + bool(cells[0]):
        return False
    # An index column has no name, and a column that was added later has a word.
    if len(names) < _filled(cells) or (
        len(names) > 2 and not all(map(str.isdecimal, body[1][1][: len(names)]))
    ):
        return True
    raise InputError(
        f"Line {line} of {path} may be a header or data: delete it if it is a header, or else "
        "write its first value as 0.0."
    )


def _may_be_decimal_commas(body: list[TextRow], width: int) -> bool:
    pairs = (",".join(cells[:width]) for _, cells in body)
    return width == 2 and all(re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", pair) for pair in pairs)


def _mark_shown_by(text: str) -> str | None:
    """The decimal mark of a number that can be read in only one way."""
    marks = re.findall("[.,]", text)
    if len(marks) > 1:
        return marks[-1] if len(set(marks)) > 1 else {".": ",", ",": "."}[marks[0]]
    return marks[0] if marks and not any(p.fullmatch(text) for p in _THOUSANDS.values()) else None


def _decimal_mark(cells: Iterable[str]) -> str | None:
    marks = set(filter(None, map(_mark_shown_by, cells)))
    return marks.pop() if len(marks) == 1 else None
