"""Which of a table's columns are features, labels, ids and times. Doubt ends in a question."""

import operator
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.names import Role, plain, role_of
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.tables import Table

_DATE = re.compile(r"\d+[-/.:]\d+([-/.:]\d|$)")
_WHOLE = re.compile(r"-?[0-9]+([.,]0*)?")


class Columns:
    """A table, with the role that each column's name and values agree on."""

    def __init__(self, table: Table) -> None:
        self.table, self.source, self.names = table, table.path, table.names
        self.text = [k for k in range(table.width) if table.is_text(k)]

    @cached_property
    def roles(self) -> list[Role]:
        return [self._role(k) for k in range(self.table.width)]

    def having(self, *roles: Role) -> list[int]:
        return [k for k, role in enumerate(self.roles) if role in roles]

    def shown(self, columns: Sequence[int]) -> str:
        return listed(self.names[k] or f"column {k}" for k in columns)

    def is_whole(self, column: int) -> bool:
        return all(map(_WHOLE.fullmatch, self.table.cells(column)))

    def may_be_classes(self, column: int) -> bool:
        """Whether a column holds whole numbers from -1, 0 or 1 up that do not just count rows."""
        if not self.is_whole(column):
            return False
        values = self.table.numbers([column])[:, 0]
        return bool(abs(values.min()) <= 1 and np.ptp(values) and (np.diff(values) != 1).any())

    def labels(self, columns: Sequence[int]) -> NDArray[Any]:
        if len(columns) == 1 and columns[0] in self.text:
            return np.array([cell[:80] for cell in self.table.cells(columns[0])])[:, None]
        return self.table.numbers(columns)

    def id_column(self, among: Sequence[int], or_any: bool = False) -> int | None:
        """The column that names the rows: by choice one called id, without repeats.

        With `or_any`, any column of distinct whole numbers will do as a last resort.
        """
        ranked = []
        for k in among:
            cells, name, role = self.table.cells(k), plain(self.names[k]), self.roles[k]
            repeats = len(set(cells)) < len(cells)
            may_name = role == Role.ID or k in self.text or (or_any and self.is_whole(k))
            is_remark = role == Role.LABEL or re.match("remark|note|comment", name)
            if may_name and not is_remark and all(cells) and (name == "id" or not repeats):
                ranked.append((repeats, self.is_row_number(k), role != Role.ID, name != "id", k))
        return min(ranked)[-1] if ranked else None

    def is_row_number(self, column: int) -> bool:
        """Whether this is the index 0, 1, 2 … that pandas adds."""
        is_unnamed = re.fullmatch(r"|unnamed_\d+|index", plain(self.names[column]))
        numbers = [str(k) for k in range(len(self.table.rows))]
        return bool(is_unnamed) and self.table.cells(column) == numbers

    def is_in_order(self, sequences: list[list[int]], times: list[int], ties: bool = False) -> bool:
        """Whether a time column, or a date with a time of day, rises within each list of rows."""
        precedes = operator.le if ties else operator.lt
        pairs = [pair for rows in sequences for pair in pairwise(rows)]
        ways = [self._time_keys(k) for k in times[:4]]
        if not all(ways):
            moments = list(zip(*map(self.table.cells, times), strict=True))
            return ties or all(
                len({moments[row] for row in rows}) == len(rows) for rows in sequences
            )
        return any(
            all(precedes([key[a] for key in keys], [key[b] for key in keys]) for a, b in pairs)
            for order in permutations(ways, min(2, len(ways)))
            for keys in product(*order)
        )

    def _time_keys(self, column: int) -> list[list[Any]]:
        """Each way to order a column's cells, day first or month first. `3 May` has none."""
        cells = self.table.cells(column)
        if column not in self.text:
            try:
                return [self.table.numbers([column])[:, 0].tolist()]
            except InputError:
                pass
        if any(re.search(r"[^\W\dTZ]", cell) or not cell for cell in cells):
            return []
        parts = (re.findall(r"(?<=:)\d+\.\d+|\d+", cell) for cell in cells)
        keys = [[float(part) for part in cell] for cell in parts]
        if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", cells[0]):
            day_first = [key[2::-1] + key[3:] for key in keys]
            return [day_first, [key[2:3] + key[:2] + key[3:] for key in keys], keys]
        return [keys]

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

    def _role(self, k: int) -> Role:
        name, is_text = plain(self.names[k]), k in self.text
        role = role_of(self.names[k]) if self.table.header else Role.OTHER
        if name == "y":
            # Beside x or z it is a coordinate.
            return Role.OTHER if {"x", "z"} & {*map(plain, self.names)} else Role.LABEL
        if role == Role.MAYBE_ID or (role == Role.ID and not name and k > 0):
            return Role.ID if is_text or self.is_whole(k) else Role.OTHER
        if role == Role.MAYBE_CLASS:
            is_class = is_text or all(map(_WHOLE.fullmatch, filter(None, self.table.cells(k))))
            return Role.MAYBE_LABEL if is_class else Role.OTHER
        if role != Role.ID and is_text and _DATE.match(self.table.rows[0][1][k]):
            return Role.TIME
        if role == Role.MAYBE_TIME:
            is_time = not re.search(r"\d", name) and (is_text or self.rises(k))
            return Role.TIME if is_time else Role.OTHER
        return role
