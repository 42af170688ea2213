"""Numbers for each feature: scales, means and ranges, matched to the inputs' features by name."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.matching import is_numbering
from hybrid_verifier.formats.data.names import Role, find, is_remark, plain
from hybrid_verifier.formats.data.numerals import parse_number
from hybrid_verifier.formats.data.opening import as_array, opened
from hybrid_verifier.formats.data.stored import names_in, numeric, only
from hybrid_verifier.formats.data.table import Table, with_units
from hybrid_verifier.formats.files import listed

Pair = tuple[Floats, Floats]

_SCALES = "scale|scales|factors?"
_STANDARD = {"mean": "means?|mu|cent(er|re)", "scale": "scales?|stds?|sd|st(d_?)?dev|sigma"}
_RANGE = {"low": "low(er)?|lo|min(imum)?", "high": "high|hi|upper|max(imum)?"}


class Headings(NamedTuple):
    """The inputs' features: how many, and their names and units or else none.

    With `in_doubt`, nobody has said that the model takes them in this order.
    """

    features: int
    names: Sequence[str]
    units: Sequence[str]
    in_doubt: bool = False


def scale_in(given: Any, headings: Headings) -> Floats:
    """Factors one a row, or one a column below the features' names, or as a mapping."""
    (held, source), features = opened(given, "The scale", headings.names), headings.features
    own: Sequence[str]
    if isinstance(given, Mapping):
        scale, own = as_array(list(given.values()), source), [*map(str, given)]
    elif not isinstance(held, Table):
        scale, own = only(held, _SCALES, source), names_in(held)
    else:
        scale, own = _factors(Columns(held), features)
    scale = numeric(scale, source)
    if max(scale.shape, default=1) == scale.size == len(own):
        scale = scale.ravel()[_by_name(own, held, headings, source)]
    if scale.size != features or max(scale.shape, default=1) != features:
        raise InputError(
            f"{source} has shape {list(scale.shape)}: give {features} factors, one for each "
            "feature, and name their column `scale`."
        )
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise InputError(f"{source} holds a negative or missing factor: give numbers from 0 up.")
    return np.array(scale, np.float64).reshape(features)


def standardisation_in(given: Any, headings: Headings) -> Pair:
    """The means and the scales. `given` may also be scikit-learn's `StandardScaler`."""
    if hasattr(given, "with_mean"):
        means, scales = given.mean_ if given.with_mean else 0, given.scale_ if given.with_std else 1
        given = {"mean": means, "scale": scales, "names": getattr(given, "feature_names_in_", [])}
    mean, scale, source = _pair(given, "The standardisation", _STANDARD, headings)
    for k in np.flatnonzero(~(np.isfinite(mean) & np.isfinite(scale) & (scale > 0)))[:1]:
        raise InputError(
            f"{source} gives {_called(k, headings)} the mean {mean[k]:g} and the scale "
            f"{scale[k]:g}: give finite numbers, and a scale above 0 (1 for a constant feature)."
        )
    return mean, scale


def ranges_in(given: Any, headings: Headings) -> tuple[Any, Any]:
    """The low and the high end: each one number, or `[features]`. An empty cell is no limit."""
    if isinstance(given, tuple | list) and len(given) == 2:
        given = [_end(end) if isinstance(end, str) else end for end in given]
        if all(np.isscalar(end) or getattr(end, "shape", None) == () for end in given):
            return given[0], given[1]
        if headings.features == 2 and all(isinstance(end, tuple) for end in given):
            raise InputError(
                f"The clip {given} may be two ranges, or the low and the high ends: give "
                "{'low': [...], 'high': [...]}."
            )
    low, high, source = _pair(given, "The clip", _RANGE, headings)
    if isinstance(given, str | os.PathLike):
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    for k in np.flatnonzero(~(low <= high))[:1]:
        raise InputError(
            f"{source} gives {_called(k, headings)} the range from {low[k]:g} to {high[k]:g}: "
            "give its low end, then its high."
        )
    return low, high


def _end(text: str) -> float | list[float]:
    numbers = [parse_number(entry, "The clip") for entry in text.split(",")]
    return numbers if numbers[1:] else numbers[0]


def _pair(
    given: Any, what: str, parts: Mapping[str, str], headings: Headings
) -> tuple[Floats, Floats, str]:
    """Two `[features]` vectors, whose names match the patterns of `parts`, and their source."""
    if isinstance(given, tuple | list | np.ndarray) and np.iterable(given) and len(given) == 2:
        given = dict(zip(parts, given, strict=True))
    if isinstance(given, Mapping) and any(hasattr(part, "iloc") for part in given.values()):
        given = _side_by_side(given, what)
    (held, source), features = opened(given, what, [*headings.names, "mean"]), headings.features
    own: Sequence[str] = ()
    if isinstance(held, Table):
        vectors, own = _two_of_table(Columns(held), parts)
    elif found := _places(list(held), parts):
        vectors, own = [[*held.values()][k] for k in found], names_in(held)
    elif isinstance(given, Mapping) and {array.shape for array in held.values()} == {(2,)}:
        vectors, own = list(np.transpose([*held.values()])), list(held)
    else:
        vectors = []
    if not vectors:
        raise InputError(f"{source} has no {' and '.join(parts)}: give feature,{','.join(parts)}.")
    matched = []
    for part, vector in zip(parts, vectors, strict=True):
        values = numeric(vector, source).astype(np.float64).ravel()
        if is_named := len(own) == len(values):
            values = values[_by_name(own, held, headings, source)]
        if len(values) not in ((features,) if is_named else (1,) if own else (1, features)):
            raise InputError(
                f"{source} has {len(values)} numbers for the {part}: give {features}, one for each "
                "feature."
            )
        matched.append(np.resize(values, features))
    return matched[0], matched[1], source


def _side_by_side(parts: Mapping[str, Any], what: str) -> Any:
    """As a DataFrame, so that Series such as `frame.mean()` keep their features' names."""
    import pandas as pd

    try:
        return pd.DataFrame(parts)
    except ValueError:
        raise InputError(f"{what} has parts that do not match: give each feature once.") from None


def _places(words: Sequence[str], parts: Mapping[str, str]) -> list[int]:
    """Where each part stands, or nothing unless each does just once."""
    found = [
        [k for k, word in enumerate(words) if re.fullmatch(pattern, plain(word))]
        for pattern in parts.values()
    ]
    return [places[0] for places in found] if {*map(len, found)} == {1} else []


def _two_of_table(columns: Columns, parts: Mapping[str, str]) -> tuple[list[Floats], list[str]]:
    """From two columns, or from two rows as pandas's `describe` gives them."""
    table = columns.table
    if read := _places(table.header, parts):
        keys = _keys(columns)
        return list(table.numbers(read).T), table.cells(keys[0]) if keys else []
    for k in columns.text:
        if rows := _places(table.cells(k), parts):
            read = [j for j in range(table.width) if j not in columns.text]
            return list(table.numbers(read)[rows]), [table.header[j] for j in read if table.header]
    return [], []


def _keys(columns: Columns) -> list[int]:
    """The columns that may name the features, the likeliest first."""
    header = map(plain, columns.table.header)
    keys = [k for k, name in enumerate(header) if name in ("feature", "name", "column", "")]
    keys = [k for k in keys if not columns.is_row_number(k) or not columns.text] or [
        k for k in columns.text if not is_remark(name := columns.names[k]) and plain(name) != "unit"
    ]
    columns.refuse_empty(keys)
    return sorted(keys, key=lambda k: k not in columns.text)


def _factors(columns: Columns, features: int) -> tuple[Floats, list[str]]:
    """A table's factors, and the names of their features if it has them."""
    table, keys = columns.table, _keys(columns)
    read = [k for k in range(table.width) if k not in keys + columns.text and not table.is_empty(k)]
    if len(table) == 1 and len(read) > 1 and len(read) >= features:
        read = [k for k in range(table.width) if k not in keys + columns.text]
        return table.numbers(read), [table.header[k] for k in read if table.header]
    named = [k for k, name in enumerate(table.header) if re.fullmatch(_SCALES, plain(name))]
    read = named[:1] or [k for k in read if columns.roles[k] != Role.ID]
    return table.numbers(read), table.cells(keys[0]) if keys else []


def _by_name(own: Sequence[str], held: Any, headings: Headings, source: str) -> list[int]:
    """For each feature, its place among `own`, which may also be the features' positions."""
    if is_numbering(own):
        return sorted(range(len(own)), key=lambda k: int(own[k]))
    names, (own, units) = headings.names, with_units(own, _units(held, len(own)))
    places = [find(name, own) for name in names]
    if unclear := [name for name, found in zip(names, places, strict=True) if len(found) != 1]:
        raise InputError(
            f"{source} names {listed(own)}: give one entry for each of the inputs' features, "
            f"{listed(unclear)} too."
        )
    for name, unit, (k,) in zip(names, headings.units, places, strict=False) if units else ():
        if unit and units[k] and _spelling(unit) != _spelling(units[k]):
            raise InputError(
                f"{source} has {name} in {units[k]}, and the inputs have it in {unit}: convert "
                "its numbers if need be, and write the inputs' unit."
            )
    order = [found[0] for found in places]
    if headings.in_doubt and order != sorted(order):
        raise InputError(
            f"{source} lists {listed([own[k] for k in sorted(order)])}, and the inputs have "
            f"{listed(names)}: give the model's order with --columns, or put both in that order."
        )
    return order or list(range(len(own)))


def _units(held: Any, rows: int) -> list[str]:
    """Of a table with a row for each feature."""
    header = held.header if isinstance(held, Table) and len(held) == rows else []
    found = [held.cells(k) for k, name in enumerate(header) if plain(name) in ("unit", "units")]
    return [cell.strip("()[]-") for cell in found[0]] if found else []


def _spelling(unit: str) -> str:
    """`m/s²` is `m/s^2`, and `°C` is `deg C`."""
    return re.sub(r"[\s^*()\[\]°]|deg(rees?)?", "", unicodedata.normalize("NFKC", unit).casefold())


def _called(feature: int, headings: Headings) -> str:
    return headings.names[feature] if headings.names else f"feature {feature}"
