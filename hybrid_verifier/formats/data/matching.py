"""Labels, outputs and scales from another file, lined up with the inputs by id or by name."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import TEXT_SUFFIXES, Arrays, read_arrays
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import Picked, Role, chosen, find, is_none, items, plain
from hybrid_verifier.formats.data.stored import LABELS, ids_in, names_in, numeric, only
from hybrid_verifier.formats.files import existing_file, listed, shown
from hybrid_verifier.formats.tables import Table, read_table

_SCALES = "scale|scales|factors?"


def opened(source: Any, name: str, keep: Sequence[str] = ()) -> tuple[Table | Arrays, str]:
    """What a file or a Python object holds, and what to call it: its path, or else `name`."""
    if isinstance(source, str | os.PathLike):
        path = existing_file(Path(source))
        if path.suffix.lower() in TEXT_SUFFIXES:
            return read_table(path, [*map(str.lower, keep)]), str(path)
        return read_arrays(path), str(path)
    if hasattr(source, "iloc") and len(source):
        return Table.of(source.to_frame() if source.ndim == 1 else source, name), name
    held = source if isinstance(source, Mapping) else {"x": source}
    return {str(key): _array(value, name) for key, value in held.items()}, name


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
    labels = columns.labels(read)
    is_rows = len(held.rows) == 1 or (not named and np.isin(labels, (0, 1)).all())
    if not read or (column is None and len(read) > 1 and not is_rows):
        raise InputError(
            f"{source} has the columns {columns.shown(range(held.width))}: name the labels with "
            "--label-column."
        )
    return _rows_by_id(labels, columns, read, ids, count)


def outputs_in(held: Table | Arrays, source: str, ids: Sequence[str], count: int) -> NDArray[Any]:
    if not isinstance(held, Table):
        return _by_id(only(held, "outputs", source), ids_in(held), ids, source)
    columns = Columns(held)
    read = _numbers(columns) or columns.having(Role.LABEL)
    return _rows_by_id(held.numbers(read), columns, read, ids, count)


def scale_in(given: Any, names: Sequence[str], features: int) -> Floats:
    """Factors one a row, or one a column below the features' names, or as a mapping."""
    held, source = opened(given, "The scale", names)
    own: Sequence[str]
    if isinstance(given, Mapping):
        scale, own = _array(list(given.values()), source), [*map(str, given)]
    elif not isinstance(held, Table):
        scale, own = only(held, _SCALES, source), names_in(held)
    else:
        scale, own = _factors(Columns(held), features)
    scale = numeric(scale, source)
    if max(scale.shape, default=1) == scale.size == len(own):
        scale = scale.ravel()[_by_name(own, names, source)]
    if scale.size != features or max(scale.shape, default=1) != features:
        raise InputError(
            f"{source} has shape {list(scale.shape)}: give {features} factors, one for each "
            "feature, and name their column `scale`."
        )
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise InputError(f"{source} holds a negative or missing factor: give numbers from 0 up.")
    return np.array(scale, np.float64).reshape(features)


def _factors(columns: Columns, features: int) -> tuple[Floats, list[str]]:
    """A table's factors, and the names of their features if it has them."""
    table, header = columns.table, [*map(plain, columns.table.header)]
    keys = [k for k, name in enumerate(header) if name in ("feature", "name", "")]
    keys = [k for k in keys if not columns.is_row_number(k) or not columns.text] or columns.text
    read = [k for k in range(table.width) if k not in keys + columns.text]
    if len(table.rows) == 1 and len(read) > 1 and len(read) >= features:
        return table.numbers(read), [table.header[k] for k in read if header]
    keys = [k for k in keys if k in columns.text] or keys
    named = [k for k, name in enumerate(header) if re.fullmatch(_SCALES, name)]
    read = named[:1] or [k for k in read if columns.roles[k] != Role.ID]
    return table.numbers(read), table.cells(keys[0]) if keys else []


def _array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{name} is no regular array: give rows of one length.") from None


def _numbers(columns: Columns) -> list[int]:
    return [k for k in columns.having(Role.OTHER, Role.MAYBE_LABEL) if k not in columns.text]


def _by_name(own: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """For each feature, its place among `own`, which may also be the features' positions."""
    if _is_numbering(own):
        return sorted(range(len(own)), key=lambda k: int(own[k]))
    places = [find(name, own) for name in names]
    if unclear := [name for name, found in zip(names, places, strict=True) if len(found) != 1]:
        raise InputError(
            f"{source} names {listed(own)}: give one factor for each of the inputs' features, "
            f"{listed(unclear)} too."
        )
    return [found[0] for found in places] or list(range(len(own)))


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
        if _is_numbering(own) and list(own) != sorted(own, key=int):
            raise InputError(
                f"The ids in {source} are out of order, and the inputs have none to match them "
                "with: put the rows in the inputs' order, and leave out the ids."
            )
        return values
    # Spreadsheets turn 007 into 7, and pandas 7 into 7.0.
    key = str if set(ids) <= set(own) else lambda name: re.sub(r"^0+(?=\d)|\.0+$", "", name.lower())
    rows: dict[str, int] = {}
    for row, name in enumerate(own):
        first = rows.setdefault(key(name), row)
        if first != row and not np.array_equal(values[first], values[row]):
            raise InputError(f"{source} has rows for {shown(name)!r} that differ: keep one.")
    if missing := [name for name in ids if key(name) not in rows]:
        raise InputError(f"{source} has no row for the ids {listed(missing)}: give one for each.")
    return values[[rows[key(name)] for name in ids]]


def _is_numbering(names: Sequence[str]) -> bool:
    """Whether these are the numbers from 0, or from 1, in any order."""
    return any(set(names) == {str(k + first) for k in range(len(names))} for first in (0, 1))
