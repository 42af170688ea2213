"""A table, column by column, whether it came from text, from Parquet or from a DataFrame."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.numerals import (
    MISSING,
    NUMBER,
    QUANTITY,
    decimal_mark,
    parse_number,
)
from hybrid_verifier.formats.files import parsing

TEXT = np.dtypes.StringDType()

_CELLS_SEEN = 100
_UNIT = re.compile(r"(.*\S)\s*[(\[]([^\d()\[\]][^()\[\]]*|1/\w+)[)\]]")


@dataclass(frozen=True, eq=False)
class Table:
    """Each of `columns` holds `TEXT` or numbers. `header` and `units` are empty if there are none.

    `lines` has each row's line in its file.
    """

    path: Path | str
    header: list[str]
    columns: Sequence[NDArray[Any]]
    lines: Integers
    units: Sequence[str] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: Any, name: str) -> "Table":
        """A pandas DataFrame. An index other than 0, 1, 2 … becomes the last columns."""
        index = frame.index
        is_plain = index.name is None and np.array_equal(index, np.arange(len(index)))
        levels = [index.get_level_values(k) for k in range(0 if is_plain else index.nlevels)]
        header = [*map(str, frame.columns), *(str(level.name or "index") for level in levels)]
        series = [*(column for _, column in frame.items()), *(v.to_series() for v in levels)]
        return cls(name, header, [*map(_column, series)], np.arange(len(frame)) + 1)

    @classmethod
    def of_parquet(cls, path: Path) -> "Table":
        import pandas as pd
        from pyarrow.parquet import read_metadata

        with parsing(path, "a Parquet table with at least one row"):
            about = read_metadata(path)
            stored = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
            cells = about.num_rows * about.num_columns
            limits.UNPACKED_BYTES.check(max(stored, 8 * cells), str(path))
            if not cells:
                raise ValueError
            return cls.of(pd.read_parquet(path), str(path))

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return self.header or [""] * self.width

    def head(self, rows: int) -> "Table":
        return replace(self, columns=[c[:rows] for c in self.columns], lines=self.lines[:rows])

    def text(self, column: int) -> NDArray[Any]:
        values = self.columns[column]
        text = values.astype(TEXT, copy=False)
        return np.where(np.isnan(values), "", text) if values.dtype.kind == "f" else text

    def cells(self, column: int) -> list[str]:
        return list(self.text(column).tolist())

    def is_empty(self, column: int) -> bool:
        values = self.columns[column]
        return bool((values == "").all() if values.dtype == TEXT else np.isnan(values).all())

    def is_text(self, column: int) -> bool:
        """Whether a column holds words or dates. One of `5%` or `n/a` holds faulty numbers."""
        if (values := self.columns[column]).dtype != TEXT:
            return False
        rows = np.flatnonzero(values != "")
        seen = values[rows[:: len(rows) // _CELLS_SEEN + 1]].tolist()
        cells = [cell for cell in seen if not MISSING.fullmatch(cell)]
        words = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        units = [found["unit"] for cell in words if (found := QUANTITY.fullmatch(cell))]
        # Measurements vary and share a unit, as `2nd gate` and `3rd floor` do not.
        spoilt = len(units) if len(set(units)) <= 2 and len(set(words)) > 1 else 0
        return 2 * (len(words) - spoilt) > len(cells)

    def numbers(self, columns: Sequence[int]) -> Floats:
        """`[rows, columns]`, with NaN for an empty cell."""
        numbers = np.empty((len(self), len(columns)))
        odd = [place for place, k in enumerate(columns) if not self._cast(k, numbers[:, place])]
        texts = [self.columns[k] for k in columns if odd and self.columns[k].dtype == TEXT]
        decimal = decimal_mark(self._some_text(columns))
        if decimal is None:
            decimal = decimal_mark(cell for text in texts for cell in text.tolist())
        if decimal is None:
            self._refuse_points_beside_commas(columns)
        for place, k in enumerate(columns):
            # Beside decimal commas, 1.250 is no fraction.
            again = place in odd or (decimal == "," and self.columns[k].dtype == TEXT)
            if again and not (decimal == "," and self._cast(k, numbers[:, place], ",")):
                numbers[:, place] = [
                    parse_number(cell or "nan", f"Line {line} of {self.path}", decimal)
                    for line, cell in zip(self.lines, self.cells(k), strict=True)
                ]
        return numbers

    def _some_text(self, columns: Iterable[int]) -> Iterator[str]:
        for values in (self.columns[k] for k in columns):
            if values.dtype == TEXT:
                yield from values[:: len(values) // _CELLS_SEEN + 1].tolist()

    def _refuse_points_beside_commas(self, columns: Sequence[int]) -> None:
        """These columns show no decimal mark, so 1.250 may be a whole number."""
        dotted = next((cell for cell in self._some_text(columns) if "." in cell), None)
        others = self._some_text(range(self.width) if dotted else ())
        if decimal_mark(cell for cell in others if "," in cell and NUMBER.fullmatch(cell)) == ",":
            raise InputError(
                f"{self.path} holds {dotted!r} beside decimal commas, so its point may mark "
                "thousands: write the numbers in one way, without grouped digits."
            )

    def _cast(self, column: int, out: Floats, mark: str = ".") -> bool:
        """Fills `out`, if the column holds only plain numbers with this decimal mark."""
        if (values := self.columns[column]).dtype == TEXT:
            if any((np.strings.find(values, odd) >= 0).any() for odd in {*"_.,"} - {mark}):
                return False
            values = values if mark == "." else np.strings.replace(values, mark, ".")
            values = np.where(values == "", "nan", values)
        with suppress(ValueError), np.errstate(all="ignore"):
            out[:] = values.astype(np.float64)
            return True
        return False


def with_units(names: Sequence[str], units: Sequence[str]) -> tuple[list[str], list[str]]:
    """Names such as `speed (m/s)` apart from their units, unless only those tell them apart."""
    parts = [found.groups() if (found := _UNIT.fullmatch(name)) else (name, "") for name in names]
    bare = [name for name, _ in parts]
    own = [
        given or unit for given, (_, unit) in zip(units or [""] * len(parts), parts, strict=True)
    ]
    return (bare, own) if len(set(bare)) == len(set(names)) else (list(names), list(units))


def _column(series: Any) -> NDArray[Any]:
    series = series.infer_objects()
    if series.dtype.kind not in "biuf":
        return np.array(series.astype(str).mask(series.isna(), "").to_numpy(object), TEXT)
    if series.dtype.kind == "f" or series.hasnans:
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    return np.asarray(series.to_numpy(np.uint64 if series.dtype.kind == "u" else np.int64))
