"""The one place that reads CSV text, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import Location, existing_file, listed, shown

Row = tuple[int, list[str]]
"""A line number and that line's cells."""

_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?|[-+−]?(?i:nan|inf|infinity)")
_THOUSANDS = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""For each decimal mark, a number whose digits the other mark groups."""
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

    path: Path
    header: list[str]
    rows: list[Row]
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.rows[0][1])

    def named(self, names: Collection[str]) -> list[int]:
        return [k for k, name in enumerate(self.header) if name in names]

    def worded(self) -> list[int]:
        """The columns that hold words and not one digit, such as remarks."""
        return [
            k
            for k, cells in enumerate(zip(*(row for _, row in self.rows), strict=True))
            if any(cells) and _is_heading(cells) and not re.search(r"\d", "".join(cells))
        ]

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


def read_table(path: Path) -> Table:
    """The rows of numbers in a file, below any title and header."""
    text = _text(existing_file(path, limits.TABLE_BYTES))
    # Titles and notes may hold any punctuation, so only the last line with numbers is asked.
    lines = (line for line in reversed(text.splitlines()) if not line.lstrip().startswith("#"))
    sample = next((line for line in lines if re.search(r"\d", line)), "")
    unquoted = re.sub(r'"[^"]*"', "", sample).strip(" ")
    separator = next((s for s in _SEPARATORS + " " if s in unquoted), ",")
    rows = _rows(text.replace("\n# ", "\n#").removeprefix("# "), separator, path)
    rows = [row for row in rows if not row[1][0].startswith("#") or _is_error(row[1][0])]
    start = next((k for k, (_, cells) in enumerate(rows) if not _is_heading(cells)), None)
    if start is None:
        raise InputError(f"{path} holds no rows of numbers: put one row of numbers on each line.")
    above, body = rows[:start], rows[start:]
    header = _header(above, max(_filled(cells) for _, cells in body))
    if not header and len(body) > 1 and _counts_columns(body, path):
        header, body = body[0][1], body[1:]
    summaries = [row for row in body[1:] if _column_name(row[1][0]).rstrip(":") in _SUMMARIES]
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
    if separator == "," and not header and _may_be_decimal_commas(body, width):
        raise InputError(
            f"{path} may hold two columns, or one with decimal commas: add a header, or write "
            "decimal points."
        )
    kept = [k for k in range(width) if any(cells[k] for _, cells in body) or any(header[k : k + 1])]
    return Table(
        path,
        [_column_name(header[k]) for k in kept if header],
        [(line, [cells[k] for k in kept]) for line, cells in body],
        tuple(f"Line {line} of {path} is a summary, and is not read." for line, _ in summaries),
    )


def _header(above: list[Row], width: int) -> list[str]:
    """The last row that names the most columns: titles name few, and a row of units no more."""

    def names(cells: list[str]) -> int:
        return len({_column_name(cell) for cell in cells if not cell.startswith(("(", "["))} - {""})

    wide = [cells for _, cells in reversed(above) if _filled(cells) >= width]
    return max(wide, key=names, default=[])


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from None


def _rows(text: str, separator: str, path: Location) -> list[Row]:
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
    header: list[str], rows: list[Row], path: Location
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


def _is_error(cell: str) -> bool:
    """Whether a cell is a missing value, such as `#N/A`, and neither a comment nor a name."""
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]?|[Nn]/[Aa]", cell))


def _is_heading(cells: Iterable[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell) or _is_error(cell) for cell in cells)


def _counts_columns(body: list[Row], path: Path) -> bool:
    """Whether the first row is the header 0, 1, 2 … that pandas gives to unnamed columns."""
    line, cells = body[0]
    names = [cell for cell in cells if _NUMBER.fullmatch(cell)]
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


def _may_be_decimal_commas(body: list[Row], width: int) -> bool:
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
