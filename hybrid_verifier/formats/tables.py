"""The one place that reads CSV text, as people and spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.headers import (
    TRUTHS,
    TextRow,
    column_name,
    filled_length,
    is_comment,
    is_footer,
    is_heading,
    split_header,
)
from hybrid_verifier.formats.data.numerals import NUMBER
from hybrid_verifier.formats.data.table import TEXT, Table
from hybrid_verifier.formats.files import Location, existing_file, listed, shown

_SEPARATORS = "\t;|,"
_TOP_ROWS = 1000
"""The rows in which the header is looked for."""
_CELLS_AT_ONCE = 2**12


def read_records(path: Location, required: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """The rows below the header that has the `required` columns, each with its line number.

    Column names are in lower case, with `_` for spaces and hyphens. Cells are stripped. A row of
    units, a total and a footer are left out: none of them names a file, as a record does.
    """
    text = text_of(path)
    missing = list(required)
    for separator in reversed(_SEPARATORS):
        rows = _rows(text, separator, path)
        for _, cells in islice(rows, _TOP_ROWS):
            header = [column_name(re.sub(r"\s*[(\[].*[)\]]$", "", cell)) for cell in cells]
            absent = [name for name in required if name not in header]
            if not absent:
                body = [row for row in rows if row[1] != cells and row[1] != ["```"]]
                return _records(header, _without_trimmings(body), path)
            missing = min(missing, absent, key=len)
    raise InputError(
        f"{path} has no column {listed(missing)}: give it a header with {', '.join(required)}."
    )


def read_table(path: Path, keep: Container[str] = ()) -> Table:
    """The rows below any title and header. A row named in `keep` is never a total."""
    # pandas writes "" for a missing value in a table of one column.
    text = re.sub('(?m)^""$', "nan", unicodedata.normalize("NFC", text_of(path)))
    text = text.replace("\n# ", "\n#").removeprefix("# ")
    separator = _separator(text)
    rows = _rows(text, separator, path)
    top = list(islice(rows, _TOP_ROWS))
    named = not any(NUMBER.fullmatch(cells[0]) for _, cells in top)
    header, units, body = split_header([r for r in top if not is_comment(r[1], named)], path)
    rest = (row for row in rows if not is_comment(row[1], named))
    grid, lines, fields = _grid(chain(body, rest), len(body[0][1]), path)
    stop = len(grid)
    while stop > 1 and is_footer(grid[stop - 1].tolist(), body[0][1], keep):
        stop -= 1
    notes = [f"Line {line} of {path} is a summary, and is not read." for line in lines[stop:]]
    grid, lines, fields = grid[:stop], lines[:stop], fields[:stop]
    used = grid != ""
    filled = grid.shape[1] - used[:, ::-1].argmax(axis=1)
    for row in np.flatnonzero((fields != fields[0]) & (filled != filled[0]))[:1]:
        raise InputError(
            f"Line {lines[row]} of {path} has {filled[row]} values and line {lines[0]} has "
            f"{filled[0]}: give every row the same number."
        )
    width = int(filled.max())
    header = header if filled_length(header) >= width else []
    width = max(width, filled_length(header)) if len(header) == fields[0] else width
    if separator == "," and not header and width == 2 and _may_be_decimal_commas(grid[:_TOP_ROWS]):
        raise InputError(
            f"{path} may hold two columns, or one with decimal commas: add a header, or write "
            "decimal points."
        )
    kept = [k for k in range(width) if used[:, k].any() or any(header[k : k + 1])]
    # Without a header, an empty column between two others may be a missing value.
    kept = kept if header else list(range(kept[0], width))
    return Table(
        path,
        [" ".join(header[k].lstrip("# ").split()) for k in kept if header],
        [_with_truths(grid[:, k]) for k in kept],
        lines,
        ["".join(units[k : k + 1]).strip("()[]-") for k in kept if header and units],
        tuple(notes),
    )


def _separator(text: str) -> str:
    """Titles, remarks and footers may hold any punctuation, so most of the last rows must agree."""
    lines = [line for line in text.rsplit("\n", 20)[-20:] if not line.lstrip().startswith("#")]
    lines = [line for line in lines if re.search(r"(?i)\d|true|false", line)] or [
        *filter(None, lines)
    ]
    unquoted = [re.sub(r'"[^"]*"', "", line).strip(" ") for line in lines]
    held = {s: sum(s in line for line in unquoted) for s in _SEPARATORS + " "}
    common = [s for s in held if 2 * held[s] > len(unquoted)]
    last = [s for s in _SEPARATORS if s in "".join(unquoted[-1:])]
    has_numbers = any(map(NUMBER.fullmatch, "".join(unquoted[-1:]).split()))
    are_words = not has_numbers or re.match(r"(?i)(labels?|class|target|y)\n", text)
    ranked = [s for s in common if s != " "] + last + [s for s in common if not are_words]
    return next(iter(ranked), ",")


def text_of(path: Location) -> str:
    try:
        return existing_file(path, limits.TABLE_BYTES).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from None


def _rows(text: str, separator: str, path: Location) -> Iterator[TextRow]:
    """The rows that hold something."""
    lines = chain((line[0] for line in re.finditer(".+\n?|\n", text)), "\n\n")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start, cells = 1, list[str]()
    try:
        for following in reader:
            if any(cells):
                yield start, cells
            cells = [*map(str.strip, following)]
            start = reader.line_num - "".join(following).count("\n")
    except csv.Error as error:
        raise InputError(
            f"Line {reader.line_num} of {path} is not CSV ({error}): fix it."
        ) from None
    # An open quote swallows the rest of the file, and so the empty line that was added.
    if cells:
        line = start + text.endswith("\n")
        raise InputError(f"Line {line} of {path} is not CSV (a quote is never closed): fix it.")


def _grid(
    rows: Iterator[TextRow], width: int, path: Path
) -> tuple[NDArray[Any], Integers, Integers]:
    """The cells, filled up to one width, and each row's line and own number of cells."""
    blocks, lines, fields = [], [], list[int]()
    while block := list(islice(rows, _CELLS_AT_ONCE // width + 1)):
        lines += [line for line, _ in block]
        fields += [len(cells) for _, cells in block]
        width = max(width, *fields[-len(block) :])
        limits.UNPACKED_BYTES.check(TEXT.itemsize * width * len(lines), str(path))
        blocks.append(np.array([cells + [""] * (width - len(cells)) for _, cells in block], TEXT))
    grid, stop = np.zeros((len(lines), width), TEXT), len(lines)
    while blocks:
        cells = blocks.pop()
        grid[stop - len(cells) : stop, : cells.shape[1]] = cells
        stop -= len(cells)
    return grid, np.array(lines), np.array(fields)


def _with_truths(column: NDArray[Any]) -> NDArray[Any]:
    if any(cell in TRUTHS for cell in column[:: len(column) // _TOP_ROWS + 1].tolist()):
        return np.array([TRUTHS.get(cell, cell) for cell in column.tolist()], TEXT)
    return column


def _without_trimmings(rows: list[TextRow]) -> list[TextRow]:
    def names_no_file(cells: list[str]) -> bool:
        return not any(re.search(r"\w\.[A-Za-z]\w+$", cell) for cell in cells)

    if rows[1:] and names_no_file(first := rows[0][1]) and is_heading(first) and any(first[1:]):
        rows = rows[1:]
    while rows[1:] and names_no_file(last := rows[-1][1]) and is_footer(last, rows[0][1], ()):
        rows = rows[:-1]
    return rows


def _records(
    header: list[str], rows: list[TextRow], path: Location
) -> list[tuple[int, dict[str, str]]]:
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        twice = next(name for k, name in enumerate(names) if name in names[:k])
        raise InputError(f"{path} has two columns named {shown(twice)}: keep one.")
    for line, cells in rows:
        if filled_length(cells) > filled_length(header):
            raise InputError(
                f"Line {line} of {path} has more cells than the header: put quotes around a value "
                "that holds the separator."
            )
    padding = [""] * len(header)
    return [
        (line, {name: cell for name, cell in zip(header, cells + padding, strict=False) if name})
        for line, cells in rows
    ]


def _may_be_decimal_commas(rows: NDArray[Any]) -> bool:
    pairs = (",".join(cells) for cells in rows[:, :2].tolist())
    return all(re.fullmatch(r"-?\d+(\s\d{3})*,\d+([eE][-+]?\d+)?", pair) for pair in pairs)
