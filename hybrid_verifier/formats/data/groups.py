"""Which rows of a table belong to one sequence, and whether they are in order."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import Role, is_remark, plain, spaced

_MANY = 8
"""So many rows that follow a pattern are no accident."""


class Groups(NamedTuple):
    """Each row's sequence, and the sequences' ids. They are in the order of their first rows."""

    owners: Integers
    ids: tuple[str, ...] = ()

    @property
    def firsts(self) -> Integers:
        return np.unique(self.owners, return_index=True)[1]

    def is_steady(self, values: NDArray[Any]) -> bool:
        return np.array_equal(values, values[self.firsts][self.owners], values.dtype.kind == "f")

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        order = np.argsort(self.owners, kind="stable")
        return np.split(values[order], np.bincount(self.owners).cumsum()[:-1])


def grouped(columns: Columns, keys: list[int]) -> Groups:
    if not keys:
        return Groups(np.zeros(len(columns.table), np.int64))
    import pandas as pd

    cells = [columns.table.text(k) for k in keys]
    for row in np.flatnonzero(np.any([column == "" for column in cells], axis=0))[:1]:
        raise InputError(
            f"Line {columns.table.lines[row]} of {columns.source} has no {columns.shown(keys)}: "
            "fill it in."
        )
    owners, ids = pd.MultiIndex.from_arrays([column.astype(object) for column in cells]).factorize()
    same, names = pd.MultiIndex.from_tuples([tuple(map(spaced, own)) for own in ids]).factorize()
    return Groups(same[owners], tuple(map(",".join, names)))


def key_columns(columns: Columns, unread: list[int], first: list[int]) -> list[int]:
    """The column that tells sequences apart, where the table leaves no doubt of it.

    `first` has the first feature, unless the user chose it: that may be an id under another name.
    """
    rows, times = np.zeros(len(columns.table), np.int64), columns.having(Role.TIME)
    has_clock = bool(times) and columns.is_in_order(rows, times)
    suspects = [k for k in unread if _repeats_like_an_id(columns, k, has_clock)]
    if len(rows) >= _MANY and not has_clock and not suspects:
        suspects = [k for k in first if _is_regular(columns.table.cells(k))]
    if any(columns.roles[k] == Role.ID for k in suspects):
        suspects = [k for k in suspects if k not in columns.text or _may_be_a_key(columns, k)]
    match suspects:
        case []:
            return []
        case [k] if columns.roles[k] == Role.ID and (name := plain(columns.names[k])):
            is_named = re.fullmatch("((seq|sequence|series|sample)_?)?id", name)
            if not has_clock and (times or (is_named and _is_in_blocks(columns.table.cells(k)))):
                return [k]
    raise InputError(
        f"The values of {columns.shown(suspects)} repeat in {columns.source}, so it may hold "
        "several sequences: give --group-by for the column that tells them apart, or --group-by "
        "none. Name the features with --columns."
    )


def _repeats_like_an_id(columns: Columns, k: int, has_clock: bool) -> bool:
    """Or like a count of steps that restarts."""
    if columns.roles[k] not in (Role.ID, Role.OTHER) or is_remark(columns.names[k]):
        return False
    counts = Counter(cells := columns.table.cells(k))
    if columns.roles[k] == Role.ID:
        return 1 < len(counts) < len(cells)
    if "" in counts or not 1 < min(counts.values()) < len(cells):
        return False
    if has_clock:
        return _is_in_blocks(cells) and _is_regular(cells)
    restarts = len(counts) > 2 and columns.rises(k)
    return k in columns.text or restarts or _is_in_blocks(cells) or _is_regular(cells)


def _may_be_a_key(columns: Columns, k: int) -> bool:
    cells = columns.table.cells(k)
    return columns.roles[k] == Role.ID or _is_in_blocks(cells) or _is_regular(cells)


def _is_in_blocks(cells: list[str]) -> bool:
    return sum(a != b for a, b in pairwise(cells)) < len(set(cells))


def _is_regular(cells: list[str]) -> bool:
    """Whether values come equally often, in blocks (7, 7, 3, 3) or by turns (0, 1, 2, 0, 1, 2)."""
    values, times = zip(*Counter(cells).items(), strict=True)
    by_turns = len(values) > 2 and cells == [*values] * times[0]
    return 1 < min(times) == max(times) < len(cells) and (by_turns or _is_in_blocks(cells))


def check_order(
    columns: Columns, groups: Groups, read: list[int], keys: list[int], is_told: bool
) -> None:
    """A time may stand still if the user named the groups, or if a date is all that is left."""
    times = [k for k in columns.having(Role.TIME) if k not in keys + read * is_told]
    others = set(range(columns.table.width)) - {*read, *times, *columns.having(Role.LABEL)}
    ties = is_told or (not others and set(times) <= set(columns.text))
    if times and not columns.is_in_order(groups.owners, times, ties):
        raise InputError(
            f"{columns.shown(times)} repeats or goes back within a sequence of {columns.source}: "
            "give --group-by for the column that tells the sequences apart, or sort the rows by "
            "time. --group-by none takes all rows as one sequence, as they stand."
        )
