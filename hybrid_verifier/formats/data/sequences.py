"""A table as sequences: a row is either one step or one whole sequence."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise, permutations, product

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.columns import Columns
from hybrid_verifier.formats.data.names import DataOptions, Role, chosen, is_none, plain
from hybrid_verifier.formats.data.shapes import refuse_stray_column
from hybrid_verifier.formats.data.stored import Stored
from hybrid_verifier.formats.tables import Table
from hybrid_verifier.network.network import Network

Groups = dict[tuple[str, ...], list[int]]
"""The rows of each sequence, by its id."""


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
    sure = [k for k in columns.having(Role.LABEL) if k in free and asks]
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
        keys = keys if options.group_by is not None else _keys(columns, unread)
        groups = _groups(columns, keys)
        if not is_none(options.group_by):
            _check_order(columns, groups, [k for k in columns.having(Role.TIME) if k not in keys])
        stored = _stacked(columns, read, groups, keys)
    else:
        groups = {(str(row),): [row] for row in range(len(table.rows))}
        if is_none(options.group_by) or (keys and len(_groups(columns, keys)) < len(groups)):
            raise _features_unclear(columns, read, network)
        stored = _row_by_row(columns, read, unread, keys, network, options.columns is not None)

    def is_steady(k: int) -> bool:
        cells = columns.labels([k])[:, 0].astype(str)
        return all(len(set(cells[rows])) == 1 for rows in groups.values())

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
        f"The model reads {network.features} features a step, and {columns.source} has "
        f"{len(read)} columns for them ({columns.shown(read) or 'none'}{beside}): name the "
        "features with --columns, and any labels with --label-column. If each row is a whole "
        "sequence, number the columns by step (x0, x1, …)."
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


def _keys(columns: Columns, unread: list[int]) -> list[int]:
    """The column that tells sequences apart, where the table leaves no doubt of it."""
    table, times = columns.table, columns.having(Role.TIME)
    has_clock = bool(times) and _is_in_order(columns, [list(range(len(table.rows)))], times)
    suspects = []
    for k in unread:
        counts = Counter(cells := table.cells(k))
        in_blocks = len(list(groupby(cells))) == len(counts)
        if columns.roles[k] == Role.ID and 1 < len(counts) < len(cells):
            suspects.append((k, in_blocks))
        elif columns.roles[k] == Role.OTHER and not has_clock and "" not in counts:
            repeats = len(counts) > 1 and min(counts.values()) > 1
            if repeats and (k in columns.text or (in_blocks and columns.is_whole(k))):
                suspects.append((k, False))
    match suspects:
        case []:
            return []
        case [(k, in_blocks)] if columns.roles[k] == Role.ID and plain(columns.names[k]):
            is_named = re.fullmatch("((seq|sequence|series|sample)_?)?id", plain(columns.names[k]))
            if (times and not has_clock) or (in_blocks and is_named and not times):
                return [k]
    raise InputError(
        f"The values of {columns.shown([k for k, _ in suspects])} repeat in {columns.source}, so "
        "it may hold several sequences: give --group-by for the column that tells them apart, or "
        "--group-by none."
    )


def _is_in_order(columns: Columns, sequences: list[list[int]], times: list[int]) -> bool:
    """Whether a time column, or a date with a time of day, rises within every sequence."""
    pairs = [pair for rows in sequences for pair in pairwise(rows)]
    ways = [columns.time_keys(k) for k in times[:4]]
    if not all(ways):
        moments = list(zip(*map(columns.table.cells, times), strict=True))
        return all(len({moments[row] for row in rows}) == len(rows) for rows in sequences)
    return any(
        all([key[a] for key in keys] < [key[b] for key in keys] for a, b in pairs)
        for order in permutations(ways, min(2, len(ways)))
        for keys in product(*order)
    )


def _check_order(columns: Columns, groups: Groups, times: list[int]) -> None:
    if times and not _is_in_order(columns, list(groups.values()), times):
        raise InputError(
            f"{columns.shown(times)} repeats or goes back within a sequence of {columns.source}: "
            "give --group-by for the column that tells the sequences apart, or sort the rows by "
            "time. --group-by none takes all rows as one sequence, as they stand."
        )


def _stacked(columns: Columns, read: list[int], groups: Groups, keys: list[int]) -> Stored:
    numbers = columns.table.numbers(read)
    lengths = np.array([len(rows) for rows in groups.values()])
    shape = (len(groups), int(lengths.max()), len(read))
    limits.UNPACKED_BYTES.check(8 * shape[0] * shape[1] * shape[2], str(columns.source))
    x = np.full(shape, np.nan)
    for padded, rows in zip(x, groups.values(), strict=True):
        padded[: len(rows)] = numbers[rows]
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
    """Each row is a sequence. Named columns are taken for steps only if something shows it."""
    table, features = columns.table, network.features
    names = [columns.names[k] for k in read]
    x = table.numbers(read)
    has_time = any(columns.roles[k] == Role.TIME for k in unread)
    fits = network.steps == len(read) // features
    if len(read) == features:
        x, stems = x[:, None], names
    elif not table.header:
        stems = []
        if has_time and not (fits or is_chosen or keys):
            raise _features_unclear(columns, read, network)
    else:
        order, stems = _by_step(names, features)
        is_numbered = order and (stems or not re.match(r"(?i)sensor|ch(an|_?\d)", names[0]))
        if not (
            keys or (is_chosen and (fits or order)) or (is_numbered and (fits or not has_time))
        ):
            raise _features_unclear(columns, read, network)
        x = x[:, order or slice(None)]
        x = x.reshape(len(x), -1, features) if stems or keys or is_chosen else x
    k = keys[0] if len(keys) == 1 else columns.id_column(read)
    ids = () if k is None or columns.is_row_number(k) else tuple(table.cells(k))
    if len(set(ids)) < len(ids) and len(read) > features and not (fits or is_chosen):
        raise _features_unclear(columns, read, network)
    return Stored(x, names=_names(stems), ids=ids)


def _by_step(names: list[str], features: int) -> tuple[list[int], list[str]]:
    """The columns in the order of frames, and the features' names, if the names number the steps.

    `a0,a1,b0,b1` and `a0,b0,a1,b1` both do. `x0,x1,x2,x3` gives the order, and no names.
    """
    parts = [re.split("([0-9]{1,9})", name) for name in names]
    if any(len(part) < 3 for part in parts):
        return [], []
    readings = []
    for at in (1, -2) if any(len(part) > 3 for part in parts) else (1,):
        cells = [(int(p[at]), "".join(p[:at] + p[at + 1 :]).strip(" _-.")) for p in parts]
        steps, stems = (list(dict.fromkeys(values)) for values in zip(*cells, strict=True))
        is_grid = len(set(cells)) == len(cells) == len(steps) * features
        if is_grid and len(stems) == features and _is_monotone(steps):
            place = {cell: k for k, cell in enumerate(cells)}
            is_marked = bool(re.search(r"(?i)(\b|_|^)(t|step|time|lag)[-_ ]?$", parts[0][at - 1]))
            readings.append((is_marked, [place[cell] for cell in product(steps, stems)], stems))
    if len(readings) > 1:
        readings = [reading for reading in readings if reading[0]]
        if len(readings) != 1:
            return [], []
    if readings:
        _, order, stems = readings[0]
        stems = [re.sub(r"(?i)^(t|step)[-_ ]+|[-_ ]+(t|step|lag)$", "", stem) for stem in stems]
        return order, stems if features > 1 else []
    is_flat = len({tuple(part[::2]) for part in parts}) == 1
    numbers = [[int(number) for number in part[1::2]] for part in parts]
    return list(range(len(names))) if is_flat and numbers == sorted(numbers) else [], []


def _is_monotone(steps: list[int]) -> bool:
    return steps in (sorted(steps), sorted(steps, reverse=True))


def _names(names: list[str]) -> tuple[str, ...]:
    return () if not all(names) or all(map(str.isdecimal, names)) else tuple(names)
