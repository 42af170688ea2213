"""Which rows of a text table are data, and which are titles, the header, units or a footer."""

import re
from collections.abc import Container, Iterable
from pathlib import Path

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.names import Role, role_of
from hybrid_verifier.formats.data.numerals import MISSING, NUMBER

TextRow = tuple[int, list[str]]
"""A line number and that line's cells."""

TRUTHS = {"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"}
_MOMENT = re.compile(r"\d+[-/:]\d\d?[-/:]\d")
_SUMMARY = re.compile(r"((grand_)?totals?|sum|mean|average):?")


def split_header(rows: list[TextRow], path: Path) -> tuple[list[str], list[str], list[TextRow]]:
    """The header, the row of units and the rows of data. Titles are in none of them."""
    widest = max((filled_length(cells) for _, cells in rows), default=0)
    top = (
        next(k for k, (_, cells) in enumerate(rows) if filled_length(cells) == widest)
        if rows
        else 0
    )
    # Lines such as `Rate,100` above a wider header are titles too.
    if top < len(rows) - 1 and all(is_heading(cells[:1]) for _, cells in rows[:top]):
        rows = rows[top:] if is_heading(rows[top][1]) else rows
    start = next((k for k, (_, cells) in enumerate(rows) if _is_data(cells, not k)), None)
    if start is None:
        return _of_words(rows, path)
    body = rows[start:]
    width = max(filled_length(cells) for _, cells in body)
    wide = [k for k in range(start) if filled_length(rows[k][1]) >= width]
    if not wide:
        is_header = len(body) > 1 and _counts_columns(body, path)
        return (body[0][1], [], body[1:]) if is_header else ([], [], body)

    def names(k: int) -> int:
        return len({column_name(cell) for cell in rows[k][1] if cell[:1] not in "(["} - {""})

    # Titles name few columns, and a row of units no more than the header above it.
    above = max(reversed(wide), key=names)
    numeric = [k for k, cell in enumerate(body[0][1]) if NUMBER.fullmatch(cell)]
    between = rows[above + 1 : start]
    # A row with a time, or with nothing where the numbers belong, is no row of units.
    gaps = [
        row
        for row in between
        if any(map(_MOMENT.match, row[1])) or not any(any(row[1][k : k + 1]) for k in numeric)
    ]
    units = next((row[1] for row in between if row not in gaps), [])
    return rows[above][1], units, gaps + body


def _of_words(rows: list[TextRow], path: Path) -> tuple[list[str], list[str], list[TextRow]]:
    """A table without a number can still hold labels."""
    roles = (Role.LABEL, Role.MAYBE_LABEL, Role.MAYBE_CLASS)
    for k, (_, cells) in enumerate(rows[:-1]):
        if any(role_of(cell) == Role.LABEL or (not k and role_of(cell) in roles) for cell in cells):
            return cells, [], rows[k + 1 :]
    if len(rows) > 1 and all(filled_length(cells) == 1 for _, cells in rows):
        return [], [], rows
    raise InputError(f"{path} holds no rows of numbers: put one row of numbers on each line.")


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower().strip("-# "))


def filled_length(cells: list[str]) -> int:
    """The length without the empty cells at the end."""
    return next((len(cells) - k for k, cell in enumerate(reversed(cells)) if cell), 0)


def is_comment(cells: list[str], among_names: bool) -> bool:
    """`among_names` says that no row starts with a number, so that `#1` is a name."""
    if among_names and cells[1:] and re.fullmatch(r"#\d+[A-Za-z]?", cells[0]):
        return False
    return cells[0].startswith(("#", "```")) and not MISSING.fullmatch(cells[0])


def is_footer(cells: list[str], first_row: list[str], keep: Container[str]) -> bool:
    """A total, or a lone sentence below a table of several columns."""
    word = next(filter(None, cells))
    is_sentence = filled_length(cells) == 1 < filled_length(first_row) and re.search(
        r"[^\W\d]{2}:? \S", word
    )
    is_total = _SUMMARY.fullmatch(column_name(word)) and word.lower() not in keep
    return bool(is_total or (is_sentence and not re.search(r"[^\W\d] ", first_row[0])))


def is_heading(cells: Iterable[str]) -> bool:
    return not any(NUMBER.fullmatch(c) or MISSING.fullmatch(c) for c in cells)


def _is_data(cells: list[str], is_first: bool) -> bool:
    """A header may have a column named `true`."""
    truths = [cell in TRUTHS for cell in cells if cell]
    return not is_heading(cells) or (all if is_first else any)(truths)


def _counts_columns(body: list[TextRow], path: Path) -> bool:
    """Whether the first row is the header 0, 1, 2 … that pandas writes, or `id,1,2,3`."""
    line, cells = body[0]
    names = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(names) > 2 and names == [str(k + 1) for k in range(len(names))]:
        words = [cell.lower() for cell in cells[: filled_length(cells)] if cell not in names]
        return bool({"", "id", "name", "label", "class", "target", "y"} & {*words})
    if names != [str(k) for k in range(len(names))] or len(names) < 1 + bool(cells[0]):
        return False
    # An index column has no name, and a column that was added later has a word.
    if len(names) < filled_length(cells) or (
        len(names) > 2 and not all(map(str.isdecimal, body[1][1][: len(names)]))
    ):
        return True
    raise InputError(
        f"Line {line} of {path} may be a header or data: delete it if it is a header, or else "
        "write its first value as 0.0."
    )
