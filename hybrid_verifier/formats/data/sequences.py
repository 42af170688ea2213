"""A table as sequences: a row is either one step or one whole sequence."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import (
    DataOptions,
    Role,
    by_step,
    chosen,
    is_none,
    is_remark,
    plain,
)
from hybrid_verifier.formats.data.padding import padded
from hybrid_verifier.formats.data.recordings import Recordings
from hybrid_verifier.formats.data.shapes import refuse_stray_column
from hybrid_verifier.formats.data.stored import Stored
from hybrid_verifier.formats.data.table import Table
from hybrid_verifier.network.network import Network
from hybrid_verifier.notation import count

_MANY = 8
"""So many rows that follow a pattern, or so many steps in the chosen columns, are no accident."""
_ROWS_SEEN = 1000


class _Groups(NamedTuple):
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


def from_table(table: Table, network: Network, options: DataOptions, labelled: bool) -> Stored:
    """`labelled` says that the labels come from elsewhere."""
    columns, source = Columns(table), table.path
    if network.embedding:
        network = replace(network, features=1)
    read, labels, keys, static = (
        chosen(choice, columns.names, source)
        for choice in (
            options.columns,
            options.label_column,
            options.group_by,
            options.static_columns,
        )
    )
    if twice := [k for k in read if k in keys]:
        raise InputError(f"{columns.shown(twice)} is a feature and the group: choose it once.")
    free = [k for k in range(table.width) if k not in read + labels + keys + static]
    asks = options.label_column is None and not labelled
    sure = [k for k in columns.having(Role.LABEL) if k not in read and asks]
    unsure = [k for k in columns.having(Role.MAYBE_LABEL) if k in free and asks and not sure]
    if len(sure) > 1 or (unsure and (options.window or not read)):
        raise _labels_unclear(columns, sure or unsure)
    labels += sure
    read = _features(columns, read, free, network, options, bool(labels))
    unread = [k for k in free if k not in read + labels]

    if len(read) == network.features and (network.steps != 1 or keys or options.window):
        if options.group_by is None:
            keys = _keys(columns, unread, read[:1] if options.columns is None else [])
        groups = _groups(columns, keys)
        if not is_none(options.group_by):
            _check_order(columns, groups, read, keys, is_told=options.group_by is not None)
        stored = _stacked(columns, read, groups, keys, bool(options.window))
    else:
        groups = _Groups(np.arange(len(table)))
        repeats = keys and len(_groups(columns, keys).ids) < len(table)
        if is_none(options.group_by) or repeats:
            raise _features_unclear(columns, read, network)
        stored = _row_by_row(columns, read, unread, keys, network, options.columns is not None)

    y, beside = (
        columns.labels(labels) if labels else None,
        table.numbers(static) if static else None,
    )
    if not stored.recordings:
        if asks and not labels and groups.owners.any():
            left_out = [k for k in columns.having(Role.OTHER) if k in unread and k not in keys]
            unsure += filter(columns.may_be_classes, left_out)
        if unsure := [k for k in unsure if groups.is_steady(columns.labels([k]))]:
            raise _labels_unclear(columns, unsure)
        y = None if y is None else _of_sequences(y, groups, columns, labels, network.per_step)
        beside = None if beside is None else _of_sequences(beside, groups, columns, static, False)
    lists = {
        "read as features, in this order": read if table.header else [],
        "read as static features": static,
        "that tell the sequences apart": keys,
        "not read": [k for k in unread if k not in keys],
    }
    return replace(
        stored,
        y=y,
        y_source=f"{'the column ' * bool(table.header)}{columns.shown(labels)} of {source}",
        static=beside,
        notes=table.notes
        + tuple(f"Columns {how}: {columns.shown(ks)}." for how, ks in lists.items() if ks),
    )


def _features(
    columns: Columns,
    read: list[int],
    free: list[int],
    network: Network,
    options: DataOptions,
    has_labels: bool,
) -> list[int]:
    """The chosen columns, or else all those of plain numbers."""
    if not read:
        read = [k for k in columns.having(Role.OTHER) if k in free and k not in columns.text]
        # An empty column is a remark that nobody made, unless the model or its number misses it.
        spare = [k for k in columns.empty if not re.search(r"\d", columns.names[k])]
        read = read if len(read) == network.features else [k for k in read if k not in spare]
    if not read or len(read) % network.features:
        columns.refuse_empty(free if options.columns is None else read)
        raise _features_unclear(columns, read, network)
    columns.refuse_empty(read)
    if options.columns is None and not network.embedding:
        named = columns.table.header and not all(columns.names[k].isdecimal() for k in read)
        is_settled = bool(named) or has_labels or options.label_column is not None
        top = columns.table.head(_ROWS_SEEN).numbers(read)
        refuse_stray_column(top, network, str(columns.source), is_settled)
    return read


def _of_sequences(
    values: NDArray[Any], groups: _Groups, columns: Columns, read: list[int], per_step: bool
) -> NDArray[Any]:
    """An entry for each sequence or, for labels that change, `[samples, steps, columns]`."""
    if groups.is_steady(values):
        return values[groups.firsts]
    if not per_step:
        raise InputError(
            f"{columns.shown(read)} changes within a sequence of {columns.source}: give --group-by "
            "for the column that tells the sequences apart, --window to cut a recording, or "
            "--label-column none."
        )
    return padded(groups.split(values), values[0, 0], str(columns.source))[0]


def _labels_unclear(columns: Columns, unsure: list[int]) -> InputError:
    return InputError(
        f"In {columns.source}, {columns.shown(unsure)} may be the labels: name them with "
        "--label-column, or give --label-column none. Name the features with --columns."
    )


def _features_unclear(columns: Columns, read: list[int], network: Network) -> InputError:
    others = [k for k in range(columns.table.width) if k not in read]
    beside = f", beside {columns.shown(others)}" if others else ""
    return InputError(
        f"The model reads {count(network.features, 'feature')} a step, and {columns.source} has "
        f"{count(len(read), 'column')} of numbers ({columns.shown(read) or 'none'}{beside}): "
        "name the features with --columns, and any labels with --label-column. If each row is a "
        "whole sequence, number the columns by step (x0, x1, …)."
    )


def _groups(columns: Columns, keys: list[int]) -> _Groups:
    if not keys:
        return _Groups(np.zeros(len(columns.table), np.int64))
    import pandas as pd

    cells = [columns.table.text(k) for k in keys]
    for row in np.flatnonzero(np.any([column == "" for column in cells], axis=0))[:1]:
        raise InputError(
            f"Line {columns.table.lines[row]} of {columns.source} has no {columns.shown(keys)}: "
            "fill it in."
        )
    owners, ids = pd.MultiIndex.from_arrays([column.astype(object) for column in cells]).factorize()
    return _Groups(owners, tuple(map(",".join, ids)))


def _keys(columns: Columns, unread: list[int], first: list[int]) -> list[int]:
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


def _check_order(
    columns: Columns, groups: _Groups, read: list[int], keys: list[int], is_told: bool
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


def _stacked(
    columns: Columns, read: list[int], groups: _Groups, keys: list[int], is_to_be_cut: bool
) -> Stored:
    table, sizes = columns.table, np.bincount(groups.owners)
    rows, units = table.numbers(read), tuple(table.units[k] for k in read if table.units)
    stored = Stored(
        rows, names=_names([columns.names[k] for k in read]), units=units, ids=groups.ids
    )
    if not is_to_be_cut:
        x, lengths = padded(groups.split(rows), np.nan, str(columns.source))
        return replace(stored, x=x, lengths=lengths if keys else None)
    order = np.argsort(groups.owners, kind="stable") if (np.diff(groups.owners) < 0).any() else None
    rows = rows if order is None else rows[order]
    times = [table.columns[k].copy() for k in columns.having(Role.TIME) if k not in keys][:2]
    recordings = Recordings(rows, sizes.cumsum() - sizes, sizes, groups.ids, times, order)
    return replace(stored, x=rows, recordings=recordings)


def _row_by_row(
    columns: Columns,
    read: list[int],
    unread: list[int],
    keys: list[int],
    network: Network,
    is_chosen: bool,
) -> Stored:
    """Each row is a sequence. Columns are taken for steps only if something shows that they are."""
    table, features = columns.table, network.features
    names = [columns.names[k] for k in read]
    order, stems = by_step(names, features, is_chosen) if len(read) > features else ([], names)
    k = keys[0] if len(keys) == 1 else columns.id_column(unread, or_any=True)
    ids = () if k is None or columns.is_row_number(k) else tuple(table.cells(k))
    steps = len(read) // features
    fits = network.steps == steps
    is_plausible = fits or order or not names[0] or steps >= _MANY
    is_sure = bool(keys) or steps == 1 or (is_chosen and is_plausible)
    # A time, a repeated id or a gap among the columns is the sign of a row for each step.
    has_time = any(columns.roles[k] == Role.TIME for k in unread)
    is_odd = has_time or len(set(ids)) < len(ids) or read[-1] - read[0] >= len(read)
    # Names such as jan, feb, … show no order, so the model's length must bear them out.
    is_named = table.header and not order
    is_borne_out = fits and not is_odd and not re.search(r"\d", "".join(names))
    if not (is_sure or is_borne_out) and (is_named or (is_odd and not fits)):
        raise _features_unclear(columns, read, network)
    x = table.numbers(read)[:, order or slice(None)]
    # Left flat, the rows still face the checks on arrays that could be one sequence.
    names_steps = re.match(r"(t|(?i:time|step|lag))[-_ ]*\d", names[0])
    is_clear = keys or stems or names_steps or (is_chosen and table.header)
    return Stored(x.reshape(len(x), -1, features) if is_clear else x, names=_names(stems), ids=ids)


def _names(names: list[str]) -> tuple[str, ...]:
    return () if not all(names) or all(map(str.isdecimal, names)) else tuple(names)
