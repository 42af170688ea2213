"""Which of a table's columns are features, labels, ids and times. Doubt ends in a question."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.names import Role, is_remark, plain, role_of
from hybrid_verifier.formats.data.table import Table
from hybrid_verifier.formats.files import listed

_DATE = re.compile(r"\d+[-/.:]\d+([-/.:]\d|$)|(\d\d?[- ][A-Za-z]+|[A-Za-z]+ \d\d?,)[- ]\d{2,4}\b")
_WHOLE = re.compile(r"-?[0-9]+([.,]0*)?")


class Columns:
    """A table, with the role that each column's name and values agree on."""

    def __init__(self, table: Table) -> None:
        self.table, self.source, self.names = table, table.path, table.names
        self.text = [k for k in range(table.width) if table.is_text(k)]
        self._time_keys = cache(self._read_times)
        self.empty = [k for k, name in enumerate(table.header) if name and table.is_empty(k)]

    @cached_property
    def roles(self) -> list[Role]:
        return [self._role(k) for k in range(self.table.width)]

    def having(self, *roles: Role) -> list[int]:
        return [k for k, role in enumerate(self.roles) if role in roles]

    def shown(self, columns: Sequence[int]) -> str:
        return listed(self.names[k] or f"column {k}" for k in columns)

    def is_whole(self, column: int) -> bool:
        cells = self.table.columns[column]
        return all(_WHOLE.fullmatch(str(cell)) for cell in cells)

    def may_be_classes(self, column: int) -> bool:
        """Whether a column holds whole numbers from -1, 0 or 1 up that do not just count rows."""
        if not self.is_whole(column):
            return False
        values = self.table.numbers([column])[:, 0]
        return bool(abs(values.min()) <= 1 and np.ptp(values) and (np.diff(values) != 1).any())

    def labels(self, columns: Sequence[int]) -> NDArray[Any]:
        self.refuse_empty(columns)
        if len(columns) == 1 and columns[0] in self.text:
            return np.array([cell[:80] for cell in self.table.cells(columns[0])])[:, None]
        return self.table.numbers(columns)

    def refuse_empty(self, columns: Sequence[int]) -> None:
        if empty := [k for k in columns if k in self.empty]:
            raise InputError(
                f"The column {self.shown(empty)} of {self.source} is empty: fill or delete it."
            )

    def id_column(self, among: Sequence[int], or_any: bool = False) -> int | None:
        """The column that names the rows: by choice one called id, without repeats.

        With `or_any`, any column of distinct whole numbers will do as a last resort.
        """
        ranked = []
        for k in among:
            cells, name, role = self.table.cells(k), plain(self.names[k]), self.roles[k]
            repeats = len(set(cells)) < len(cells)
            may_name = role == Role.ID or k in self.text or (or_any and self.is_whole(k))
            may_name = may_name and role != Role.LABEL and not is_remark(name)
            if may_name and all(cells) and (name == "id" or not repeats):
                ranked.append((repeats, self.is_row_number(k), role != Role.ID, name != "id", k))
        return min(ranked)[-1] if ranked else None

    def is_index(self, column: int) -> bool:
        """Whether a column is named as pandas names an index that has no name."""
        return bool(re.fullmatch(r"|unnamed_\d+|index", plain(self.names[column])))

    def is_row_number(self, column: int) -> bool:
        """Whether this is the index 0, 1, 2 … that pandas adds."""
        cells = self.table.columns[column]
        return self.is_index(column) and all(str(cell) == str(k) for k, cell in enumerate(cells))

    def agrees(self, k: int, other: "Columns", j: int) -> bool:
        """Whether column k holds the words, numbers or times that column j of `other` does."""
        return np.array_equal(self.table.text(k), other.table.text(j)) or any(
            np.array_equal(*pair) for pair in product(self._time_keys(k), other._time_keys(j))
        )

    def is_in_order(self, owners: Integers, times: list[int], ties: bool = False) -> bool:
        """Whether a time column, or a date with a time of day, rises among each owner's rows."""
        order = np.argsort(owners, kind="stable")
        within = np.diff(owners[order]) == 0
        ways = [[np.diff(key[order])[within] for key in self._time_keys(k)] for k in times[:4]]
        if not all(ways):
            moments = zip(owners.tolist(), *map(self.table.cells, times), strict=True)
            return ties or len(set(moments)) == len(owners)
        rises = np.greater_equal if ties else np.greater
        return any(
            rises(np.where(steps[0] == 0, steps[-1], steps[0]), 0).all()
            for columns in permutations(ways, min(2, len(ways)))
            for steps in product(*columns)
        )

    def _read_times(self, column: int) -> list[NDArray[Any]]:
        """A column's times as numbers, for each way to read them: day first, or month first."""
        if column not in self.text:
            values = self.table.columns[column]
            with suppress(InputError):
                return [values if values.dtype.kind == "i" else self.table.numbers([column])[:, 0]]
        import pandas as pd

        cells, ways = pd.Series(self.table.cells(column)), []
        with warnings.catch_warnings(action="ignore"):
            with suppress(ValueError, OverflowError):
                if re.match(r"\d+:\d\d:", cells[0]) and not cells[0].lower().endswith("m"):
                    return [pd.to_timedelta(cells).to_numpy().astype(np.int64)]
                return [pd.to_datetime(cells, format="ISO8601", utc=True).array.asi8]
            for dayfirst in (True, False):
                with suppress(ValueError, OverflowError):
                    ways.append(pd.to_datetime(cells, dayfirst=dayfirst, utc=True).array.asi8)
        return ways

    def rises(self, column: int) -> bool:
        """Whether a column of numbers goes up like a clock or a count, which may restart."""
        try:
            keys = self.table.numbers([column])[:, 0]
        except InputError:
            return False
        if len(keys) < 3 or not np.isfinite(keys).all() or not np.ptp(keys):
            return False
        steps = np.diff(keys)
        if len(steps) >= 8 and (steps >= 0).all():
            return True
        rising = steps[steps > 0]
        is_count = self.is_whole(column) and keys[0] == keys.min() in (0, 1) and {*rising} == {1}
        usual = np.median(rising) if rising.size else np.nan
        return bool(is_count or np.isclose(steps, usual, rtol=0.01).mean() > 0.6)

    def _is_clock(self, k: int) -> bool:
        """Whether a column holds whole dates or times of day, of which none repeats."""
        cells = self.table.cells(k)
        is_dated = re.match(r"\d{4}-\d\d-\d\d|\d+:\d\d:\d\d", cells[0])
        return bool(is_dated) and len(set(cells)) == len(cells)

    def _role(self, k: int) -> Role:
        name, is_text = plain(self.names[k]), k in self.text
        role = role_of(self.names[k]) if self.table.header else Role.OTHER
        if name == "y":
            # Beside x or z it is a coordinate.
            return Role.OTHER if {"x", "z"} & {*map(plain, self.names)} else Role.LABEL
        if role == Role.ID and is_text and self.is_index(k) and self._is_clock(k):
            return Role.TIME
        if role == Role.MAYBE_ID or (role == Role.ID and not name and k > 0):
            return Role.ID if is_text or self.is_whole(k) else Role.OTHER
        if role == Role.MAYBE_CLASS:
            is_class = is_text or all(map(_WHOLE.fullmatch, filter(None, self.table.cells(k))))
            return Role.MAYBE_LABEL if is_class else Role.OTHER
        if role != Role.ID and is_text and _DATE.match(self.table.columns[k][0]):
            return Role.TIME
        if role == Role.MAYBE_TIME:
            is_time = not re.search(r"\d", name) and (is_text or self.rises(k))
            return Role.TIME if is_time else Role.OTHER
        return role
