"""Labels and outputs from another file, lined up with the inputs by id."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import Picked, Role, chosen, find, is_none, items, spaced
from hybrid_verifier.formats.data.stored import LABELS, ids_in, only
from hybrid_verifier.formats.data.table import Table
from hybrid_verifier.formats.files import listed, shown


def owns(column: Picked | None, labels: Table | Arrays, inputs: Table | Arrays) -> bool:
    """Whether --label-column is about the labels' file: that has the name, or has a choice."""
    if column is None or is_none(column):
        return False
    ours, theirs = (h.names if isinstance(h, Table) else list(h) for h in (labels, inputs))
    first = "".join(items(column)[:1])
    return bool(find(first, ours)) or (len(ours) > 1 and not find(first, theirs))


def labels_in(
    held: Table | Arrays, source: str, column: Picked | None, ids: Sequence[str], count: int
) -> NDArray[Any]:
    if not isinstance(held, Table):
        keys = list(held)
        picked = [keys[k] for k in chosen(column, keys, source)]
        labels = held[picked[0]] if picked else only(held, LABELS, source)
        return _by_id(labels, ids_in(held), ids, source)
    columns = Columns(held)
    named = columns.having(Role.LABEL)
    read = chosen(column, columns.names, source) or named or _numbers(columns)
    read = read or ([0] if held.width == 1 else columns.having(Role.MAYBE_LABEL))
    labels = columns.labels(read)
    is_rows = len(held) == 1 or (not named and np.isin(labels, (0, 1)).all())
    if not read or (column is None and len(read) > 1 and not is_rows):
        raise InputError(
            f"{source} has the columns {columns.shown(range(held.width))}: name the labels with "
            "--label-column."
        )
    return _rows_by_id(labels, columns, read, ids, count)


def numbers_in(
    held: Table | Arrays, pattern: str, source: str, ids: Sequence[str], count: int
) -> NDArray[Any]:
    """A row for each input: a table's numbers, or the array whose name matches."""
    if not isinstance(held, Table):
        return _by_id(only(held, pattern, source), ids_in(held), ids, source)
    columns = Columns(held)
    read = _numbers(columns) or columns.having(Role.LABEL)
    return _rows_by_id(held.numbers(read), columns, read, ids, count)


def refuse_other_rows(labels: Table, inputs: Table, keys: list[int]) -> None:
    """Labels for each row go by position, so the times and ids that both tables have must agree."""
    if len(labels) != len(inputs):
        return
    ours, theirs = Columns(labels), Columns(inputs)
    for k in keys + theirs.having(Role.TIME, Role.ID):
        for j in find(theirs.names[k], ours.names):
            if not (theirs.is_row_number(k) or ours.is_row_number(j) or theirs.agrees(k, ours, j)):
                raise InputError(
                    f"The column {ours.shown([j])} of {labels.path} differs from that of "
                    f"{inputs.path}: put the labels' rows in the inputs' order."
                )


def _numbers(columns: Columns) -> list[int]:
    unusable = columns.text + columns.empty
    return [k for k in columns.having(Role.OTHER, Role.MAYBE_LABEL) if k not in unusable]


def _rows_by_id(
    values: NDArray[Any], columns: Columns, read: list[int], ids: Sequence[str], count: int
) -> NDArray[Any]:
    source, others = str(columns.source), [k for k in range(columns.table.width) if k not in read]
    # Whatever its name, a column that holds all the inputs' ids is the one to match by.
    keys = [k for k in others if ids and {*ids} <= {*columns.table.cells(k)}]
    keys.sort(key=lambda k: (columns.is_row_number(k), columns.roles[k] != Role.ID))
    k = keys[0] if keys and not columns.is_row_number(keys[0]) else columns.id_column(others)
    if not columns.table.header and values.shape == (count + 1, 1) and values[0, 0] == 0:
        raise InputError(
            f"{source} has {count + 1} rows for {count} inputs: if the first is the header that "
            "pandas writes, delete it or write a name there."
        )
    own = [] if k is None else columns.table.cells(k)
    if k is not None and columns.is_row_number(k) and not set(ids) <= set(own):
        own = []
    return _by_id(values, own, ids, source)


def _by_id(
    values: NDArray[Any], own: Sequence[str], ids: Sequence[str], source: str
) -> NDArray[Any]:
    """`values` in the inputs' order."""
    if values.shape[:1] != (len(own),) or list(own) == list(ids):
        return values
    if not ids:
        if is_numbering(own) and list(own) != sorted(own, key=int):
            raise InputError(
                f"The ids in {source} are out of order, and the inputs have none to match them "
                "with: put the rows in the inputs' order, and leave out the ids."
            )
        return values
    key = str if set(ids) <= set(own) else _loosely
    rows: dict[str, int] = {}
    for row, name in enumerate(own):
        first = rows.setdefault(key(name), row)
        if first != row and not np.array_equal(values[first], values[row]):
            raise InputError(f"{source} has rows for {shown(name)!r} that differ: keep one.")
    if missing := [name for name in ids if key(name) not in rows]:
        raise InputError(f"{source} has no row for the ids {listed(missing)}: give one for each.")
    return values[[rows[key(name)] for name in ids]]


def _loosely(name: str) -> str:
    """Spreadsheets turn 007 into 7, and pandas 7 into 7.0."""
    return re.sub(r"^0+(?=\d)|\.0+$", "", spaced(name).lower())


def is_numbering(names: Sequence[str]) -> bool:
    """Whether these are the numbers from 0, or from 1, in any order."""
    return any(set(names) == {str(k + first) for k in range(len(names))} for first in (0, 1))
