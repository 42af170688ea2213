"""A table as sequences: a row is either one step or one whole sequence."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.groups import Groups, check_order, grouped, key_columns
from hybrid_verifier.formats.data.names import (
    DataOptions,
    Role,
    by_step,
    chosen,
    is_none,
)
from hybrid_verifier.formats.data.padding import padded
from hybrid_verifier.formats.data.recordings import Recordings
from hybrid_verifier.formats.data.shapes import refuse_stray_column
from hybrid_verifier.formats.data.stored import Stored
from hybrid_verifier.formats.data.table import Table
from hybrid_verifier.network.network import Network
from hybrid_verifier.notation import count

_MANY = 8
"""So many steps in the chosen columns are no accident."""
_ROWS_SEEN = 1000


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
            keys = key_columns(columns, unread, read[:1] if options.columns is None else [])
        groups = grouped(columns, keys)
        if not is_none(options.group_by):
            check_order(columns, groups, read, keys, is_told=options.group_by is not None)
        stored = _stacked(columns, read, groups, keys, bool(options.window))
    else:
        groups = Groups(np.arange(len(table)))
        repeats = keys and len(grouped(columns, keys).ids) < len(table)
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
    values: NDArray[Any], groups: Groups, columns: Columns, read: list[int], per_step: bool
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


def _stacked(
    columns: Columns, read: list[int], groups: Groups, keys: list[int], is_to_be_cut: bool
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
    has_time = any(columns.roles[k] == Role.TIME and not columns.is_index(k) for k in unread)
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
