"""A table as sequences: a row is either one step or one whole sequence."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import DataOptions, Role, by_step, chosen, is_none, plain
from hybrid_verifier.formats.data.shapes import padded, refuse_stray_column
from hybrid_verifier.formats.data.stored import Stored
from hybrid_verifier.formats.tables import Table
from hybrid_verifier.network.network import Network
from hybrid_verifier.notation import count

Groups = dict[tuple[str, ...], list[int]]
"""The rows of each sequence, by its id."""

_MANY = 8
"""So many rows that follow a pattern, or so many steps in the chosen columns, are no accident."""


def from_table(table: Table, network: Network, options: DataOptions, labelled: bool) -> Stored:
    """`labelled` says that the labels come from elsewhere."""
    columns, source = Columns(table), table.path
    read, labels, keys = (
        chosen(choice, columns.names, source)
        for choice in (options.columns, options.label_column, options.group_by)
    )
    if twice := [k for k in read if k in keys]:
        raise InputError(f"{columns.shown(twice)} is a feature and the group: choose it once.")
    free = [k for k in range(table.width) if k not in read + labels + keys]
    asks = options.label_column is None and not labelled
    sure = [k for k in columns.having(Role.LABEL) if k not in read and asks]
    unsure = [k for k in columns.having(Role.MAYBE_LABEL) if k in free and asks and not sure]
    if len(sure) > 1 or (unsure and not read):
        raise _labels_unclear(columns, sure or unsure)
    labels += sure
    read = read or [k for k in columns.having(Role.OTHER) if k in free and k not in columns.text]
    unread = [k for k in free if k not in read + labels]
    if not read or len(read) % network.features:
        raise _features_unclear(columns, read, network)
    if options.columns is None:
        named = table.header and not all(columns.names[k].isdecimal() for k in read)
        is_settled = options.label_column is not None or bool(labels)
        refuse_stray_column(table.numbers(read), network, str(source), bool(named) or is_settled)

    if len(read) == network.features and (network.steps != 1 or keys):
        if options.group_by is None:
            keys = _keys(columns, unread, read[:1] if options.columns is None else [])
        groups = _groups(columns, keys)
        if not is_none(options.group_by):
            _check_order(columns, groups, read, keys, is_told=options.group_by is not None)
        stored = _stacked(columns, read, groups, keys)
    else:
        groups = {(str(row),): [row] for row in range(len(table.rows))}
        if is_none(options.group_by) or (keys and len(_groups(columns, keys)) < len(groups)):
            raise _features_unclear(columns, read, network)
        stored = _row_by_row(columns, read, unread, keys, network, options.columns is not None)

    def is_steady(k: int) -> bool:
        cells = columns.labels([k])[:, 0].astype(str)
        return all(len(set(cells[rows])) == 1 for rows in groups.values())

    if asks and not labels and len(groups) > 1:
        left_out = [k for k in columns.having(Role.OTHER) if k in unread and k not in keys]
        unsure += filter(columns.may_be_classes, left_out)
    if unsure := [k for k in unsure if is_steady(k)]:
        raise _labels_unclear(columns, unsure)
    if not all(map(is_steady, labels)):
        raise InputError(
            f"{columns.shown(labels)} changes within a sequence of {source}: give --group-by for "
            "the column that tells the sequences apart, or --label-column none."
        )
    lists = {
        "read as features, in this order": read if table.header else [],
        "that tell the sequences apart": keys,
        "not read": [k for k in unread if k not in keys],
    }
    return replace(
        stored,
        y=columns.labels(labels)[[rows[0] for rows in groups.values()]] if labels else None,
        y_source=f"{'the column ' * bool(table.header)}{columns.shown(labels)} of {source}",
        notes=table.notes
        + tuple(f"Columns {how}: {columns.shown(ks)}." for how, ks in lists.items() if ks),
    )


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


def _groups(columns: Columns, keys: list[int]) -> Groups:
    groups: Groups = {}
    for row, (line, cells) in enumerate(columns.table.rows):
        if not all(key := tuple(cells[k] for k in keys)):
            raise InputError(
                f"Line {line} of {columns.source} has no {columns.shown(keys)}: fill it in."
            )
        groups.setdefault(key, []).append(row)
    return groups


def _keys(columns: Columns, unread: list[int], first: list[int]) -> list[int]:
    """The column that tells sequences apart, where the table leaves no doubt of it.

    `first` has the first feature, unless the user chose it: that may be an id under another name.
    """
    rows, times = list(range(len(columns.table.rows))), columns.having(Role.TIME)
    has_clock = bool(times) and columns.is_in_order([rows], times)
    suspects = [k for k in unread if _repeats_like_an_id(columns, k, has_clock)]
    if len(rows) >= _MANY and not has_clock and not suspects:
        suspects = [k for k in first if _is_regular(columns.table.cells(k))]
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
    counts = Counter(cells := columns.table.cells(k))
    if columns.roles[k] == Role.ID:
        return 1 < len(counts) < len(cells)
    if columns.roles[k] != Role.OTHER or "" in counts or not 1 < min(counts.values()) < len(cells):
        return False
    if has_clock:
        return _is_in_blocks(cells) and _is_regular(cells)
    restarts = len(counts) > 2 and columns.rises(k)
    return k in columns.text or restarts or _is_in_blocks(cells) or _is_regular(cells)


def _is_in_blocks(cells: list[str]) -> bool:
    return sum(a != b for a, b in pairwise(cells)) < len(set(cells))


def _is_regular(cells: list[str]) -> bool:
    """Whether values come equally often, in blocks (7, 7, 3, 3) or by turns (0, 1, 2, 0, 1, 2)."""
    values, times = zip(*Counter(cells).items(), strict=True)
    by_turns = len(values) > 2 and cells == [*values] * times[0]
    return 1 < min(times) == max(times) < len(cells) and (by_turns or _is_in_blocks(cells))


def _check_order(
    columns: Columns, groups: Groups, read: list[int], keys: list[int], is_told: bool
) -> None:
    """A time may stand still if the user named the groups, or if a date is all that is left."""
    times = [k for k in columns.having(Role.TIME) if k not in keys + read * is_told]
    others = set(range(columns.table.width)) - {*read, *times, *columns.having(Role.LABEL)}
    ties = is_told or (not others and set(times) <= set(columns.text))
    if times and not columns.is_in_order(list(groups.values()), times, ties):
        raise InputError(
            f"{columns.shown(times)} repeats or goes back within a sequence of {columns.source}: "
            "give --group-by for the column that tells the sequences apart, or sort the rows by "
            "time. --group-by none takes all rows as one sequence, as they stand."
        )


def _stacked(columns: Columns, read: list[int], groups: Groups, keys: list[int]) -> Stored:
    numbers = columns.table.numbers(read)
    x, lengths = padded([numbers[rows] for rows in groups.values()], np.nan, str(columns.source))
    return Stored(
        x,
        lengths=lengths if len(set(lengths)) > 1 or keys else None,
        names=_names([columns.names[k] for k in read]),
        ids=tuple(",".join(key) for key in groups if key),
    )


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
