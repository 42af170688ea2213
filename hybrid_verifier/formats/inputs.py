"""Inputs with their labels, scales and expected outputs, from files or from Python objects."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.features import Headings, ranges_in, scale_in, standardisation_in
from hybrid_verifier.formats.data.matching import labels_in, numbers_in, owns, refuse_other_rows
from hybrid_verifier.formats.data.names import DataOptions as DataOptions
from hybrid_verifier.formats.data.names import chosen, find, is_none, items
from hybrid_verifier.formats.data.opening import gathered, opened
from hybrid_verifier.formats.data.padding import checked_lengths, refuse_padding_without_lengths
from hybrid_verifier.formats.data.recordings import Recordings, Windows
from hybrid_verifier.formats.data.samples import Inputs as Inputs
from hybrid_verifier.formats.data.samples import spelt
from hybrid_verifier.formats.data.sequences import from_table
from hybrid_verifier.formats.data.shapes import as_sequences, refuse_stray_column
from hybrid_verifier.formats.data.stored import LENGTHS, Stored, from_arrays, numeric
from hybrid_verifier.formats.data.table import Table, with_units
from hybrid_verifier.formats.files import listed
from hybrid_verifier.network.network import Network

_STANDARDISED = "The inputs are standardised as their file says. --standardise takes precedence."
_CUT = (
    "The model takes no lengths, so each input is cut to its own and run alone. If the model is "
    "run on the padding, leave out `lengths`."
)


def read_inputs(
    source: Any, network: Network, options: DataOptions | None = None, labels: Any = None
) -> Inputs:
    """`source` and `labels` are files, or whatever `opened` and `gathered` take."""
    options = options or DataOptions()
    held, name = opened(gathered(source), "The input")
    column, has_labels = None, labels is not None
    if has_labels:
        given, origin = opened(labels, "The labels")
        if owns(options.label_column, given, held):
            column, options = options.label_column, replace(options, label_column=None)
    if isinstance(held, Table):
        stored = from_table(held, network, options, has_labels)
    else:
        stored = _from_arrays(held, name, network, options, has_labels)
    if has_labels:
        if stored.recordings and isinstance(held, Table) and isinstance(given, Table):
            refuse_other_rows(given, held, chosen(options.group_by, held.names, name))
        matched = labels_in(given, origin, column, *_keys(stored, given, options))
        stored = replace(
            stored, y=matched, y_source=origin if origin != "The labels" else "the array given"
        )
    if options.lengths is not None:
        lengths = _beside(options.lengths, "The lengths", LENGTHS, stored, options)
        stored = replace(stored, lengths=lengths)
    if options.static is not None:
        stored = replace(stored, static=_static(options.static, network, stored, options))
    if options.standardise is None and stored.standardise is not None:
        options = replace(options, standardise=stored.standardise)
        stored = replace(stored, notes=(*stored.notes, _STANDARDISED))

    inputs = (_windows if options.window else _sequences)(stored, name, network, options)
    count, features = len(inputs), network.features
    headings = stored.names if len(stored.names) == features else ()
    names, units = with_units(headings, stored.units if len(stored.units) == len(headings) else ())
    if options.standardise is not None:
        # A scaler comes from training, so its order may well be the model's.
        theirs = Headings(features, names, units, in_doubt=options.columns is None)
        inputs = replace(inputs, standardise=standardisation_in(options.standardise, theirs))
    static = {} if stored.static is None else stored.static
    y = stored.y
    if windows := inputs.windows:
        y = (
            y
            if y is None
            else windows.spread(y, f"The labels in {stored.y_source}", network.per_step)
        )
        static = _of_windows(static, windows)
    return replace(
        inputs,
        static=network.named_statics(static, (count,)),
        embedding=network.embedding,
        feature_names=tuple(names),
        units=tuple(units) if any(units) else (),
        targets=None
        if y is None
        else _targets(y, count, stored.y_source, options, network.per_step),
        targets_source="" if y is None else stored.y_source,
        outputs=None if stored.outputs is None else _outputs(stored.outputs, count, name),
        notes=stored.notes + inputs.notes,
    )


def scale_for(inputs: Inputs, source: Any) -> Floats:
    """`[features]` factors on the radius, matched by name where both sides have names."""
    return scale_in(source, _headings(inputs))


def clip_for(inputs: Inputs, source: Any) -> tuple[Any, Any]:
    """The inputs' valid range. Each end is one number or `[features]`."""
    return ranges_in(source, _headings(inputs))


def outputs_for(inputs: Inputs, source: Any) -> NDArray[Any]:
    """`[samples, outputs]`: the framework's own outputs, matched by id where both have ids."""
    held, name = opened(source, "The expected output")
    ids = () if inputs.windows else inputs.ids
    return _outputs(numbers_in(held, "outputs", name, ids, len(inputs)), len(inputs), name)


def _headings(inputs: Inputs) -> Headings:
    features = (inputs.embedding.table if inputs.embedding else inputs.values).shape[-1]
    return Headings(int(features), inputs.feature_names, inputs.units)


def _sequences(stored: Stored, source: str, network: Network, options: DataOptions) -> Inputs:
    beside = (np.squeeze(a) for a in (stored.lengths, stored.y, stored.outputs) if a is not None)
    count = next((len(array) if array.ndim else 1 for array in beside), None)
    values, notes = as_sequences(stored.x, network, stored.lengths is not None, count)
    inputs = Inputs(values, ids=stored.ids if len(stored.ids) == len(values) else (), notes=notes)
    if stored.lengths is None:
        if network.takes_lengths:
            refuse_padding_without_lengths(values, network)
        return inputs
    lengths = checked_lengths(stored.lengths, np.atleast_3d(values), source, network.takes_lengths)
    # NaN is no padding that a model was run on: such sequences were stored without any.
    is_stored = not np.isnan(values[lengths < values.shape[1], -1]).any()
    if not network.steps and not (is_stored and network.reads_padding):
        is_cut = is_stored and lengths.min() < values.shape[1]
        return replace(inputs, lengths=lengths, notes=notes + (_CUT,) * bool(is_cut))
    filler: float | None = None
    if network.embedding:
        filler = network.embedding.padding or 0 if network.takes_lengths else None
    elif options.standardise is None or network.takes_lengths:
        filler = 0.0 if network.takes_lengths else network.mask_value
    padded_to = network.steps or values.shape[1]
    return replace(inputs, lengths=lengths, padded_to=padded_to, filler=filler)


def _windows(stored: Stored, source: str, network: Network, options: DataOptions) -> Inputs:
    assert options.window
    if network.steps not in (None, options.window):
        raise InputError(
            f"The model takes exactly {network.steps} steps: give --window {network.steps}."
        )
    recordings = stored.recordings or _recordings(stored, source, network)
    windows = Windows(recordings, options.window, options.stride or options.window)
    values = windows.view[..., 0] if network.embedding else windows.view
    return Inputs(values, windows=windows, ids=windows, notes=(windows.note,))


def _recordings(stored: Stored, source: str, network: Network) -> Recordings:
    """Of `[rows, features]` or `[recordings, rows, features]`. One feature needs no axis."""
    x, features = stored.x, 1 if network.embedding else network.features
    if features == 1 and (x.ndim == 1 or (x.ndim == 2 and x.shape[1] > len(x))):
        x = x[..., None]
    if x.ndim not in (2, 3) or x.shape[-1] != features:
        raise InputError(
            f"{source} has shape {list(x.shape)}, which --window cannot cut: give [rows, "
            f"{features}] or [recordings, rows, {features}], or choose the features with --columns."
        )
    x = x if x.ndim == 3 else x[None]
    sizes = np.full(len(x), x.shape[1])
    if stored.lengths is not None:
        sizes = checked_lengths(stored.lengths, x, source, False)
    ids = stored.ids if len(stored.ids) == len(x) else [*map(str, range(len(x)))] * (len(x) > 1)
    return Recordings(x.reshape(-1, features), np.arange(len(x)) * x.shape[1], sizes, ids)


def _of_windows(static: Any, windows: Windows) -> Any:
    if isinstance(static, Mapping):
        return {name: _of_windows(values, windows) for name, values in static.items()}
    is_shared = static.ndim < 2 and len(windows.recordings.sizes) == 1
    return static if is_shared else windows.spread(static, "The static features")


def _keys(stored: Stored, given: Table | Arrays, options: DataOptions) -> tuple[Any, int]:
    """The ids to match another file's rows with, and their number. A recording's rows have none."""
    is_by_row = options.window and isinstance(given, Table) and len(given) == len(stored.x)
    return () if is_by_row and stored.x.ndim < 3 else stored.ids, len(stored.x)


def _beside(
    given: Any, what: str, pattern: str, stored: Stored, options: DataOptions
) -> NDArray[Any]:
    held, name = opened(given, what)
    return numeric(numbers_in(held, pattern, name, *_keys(stored, held, options)), name)


def _static(given: Any, network: Network, stored: Stored, options: DataOptions) -> Any:
    """Several static inputs go by their names."""
    names = [name for name, _ in network.statics]
    if isinstance(given, Mapping | str | os.PathLike) and len(names) > 1:
        held = opened(given, "The static input")[0]
        if not isinstance(held, Table) and held.keys() >= {*names}:
            return {name: numeric(held[name], name) for name in names}
    return _beside(given, "The static input", "static", stored, options)


def _from_arrays(
    arrays: Arrays, source: str, network: Network, options: DataOptions, labelled: bool
) -> Stored:
    """The options that name no array pick among the columns of the inputs' array."""
    keys, static = list(arrays), {}
    for name, _ in network.statics if len(keys) > 1 else ():
        found = find(name, keys) or find("static", keys) * (len(network.statics) == 1)
        if found and keys[found[0]] != "x":
            static[name] = keys[found[0]]
    rest = {key: array for key, array in arrays.items() if key not in static.values()}
    stored = from_arrays(rest, source, options, labelled)
    stored = replace(stored, static={n: numeric(arrays[key], source) for n, key in static.items()})
    x = stored.x
    columns = None if str(options.columns) in arrays else options.columns
    label = options.label_column if stored.y is None and not is_none(options.label_column) else None
    names = list(stored.names) if x.shape[-1:] == (len(stored.names),) else []
    is_alone = stored.y is None and stored.lengths is None and stored.outputs is None
    has_choices = any(
        choice is not None for choice in (columns, label, options.group_by, options.static_columns)
    )
    if x.ndim == 2 and is_alone and has_choices:
        table = Table(source, names, list((x * 1).T), np.arange(len(x)) + 1)
        read = from_table(table, network, replace(options, columns=columns), labelled)
        values = read.x.astype(np.result_type(x, "f4"))
        beside = stored.static if read.static is None else read.static
        ids = read.ids or stored.ids
        return replace(read, x=values, ids=ids, static=beside, standardise=stored.standardise)
    if label is not None:
        raise InputError(f"{source} holds {listed(arrays)}: give one of them as --label-column.")
    if options.group_by is not None and not is_none(options.group_by):
        raise InputError(f"{source} is no table with a row for each step: leave out --group-by.")
    if columns is not None and x.ndim > 1:
        picked = chosen(columns, names or [""] * x.shape[-1], source)
        units = stored.units if len(stored.units) == x.shape[-1] else ()
        return replace(
            stored,
            x=x[..., picked],
            names=tuple(names[k] for k in picked if names),
            units=tuple(units[k] for k in picked if units),
        )
    is_flat = x.ndim == 2 and x.shape[1] != network.features and not x.shape[1] % network.features
    if is_flat and not network.embedding:
        has_labels = labelled or stored.y is not None or options.label_column is not None
        refuse_stray_column(x, network, source, no_labels=has_labels)
    return stored


def _each(array: NDArray[Any], count: int, what: str) -> NDArray[Any]:
    """`[samples, ...]`, from that or from one row of `count` entries or of one sample's."""
    if array.shape[:1] == (count,):
        return array
    if count == 1 and array.ndim < 2:
        return array[None]
    if array.shape == (1, count):
        return array[0]
    raise InputError(
        f"{what} have shape {list(array.shape)}: give one for each of the {count} inputs."
    )


def _targets(
    y: NDArray[Any], count: int, source: str, options: DataOptions, per_step: bool
) -> NDArray[Any]:
    y = y.astype(str) if y.dtype.kind in "US" else numeric(y, source)
    y = _each(y, count, f"The labels in {source}")
    y = y.reshape(count) if y.size == count else y[..., 0] if y.shape[2:] == (1,) else y
    if options.label_order is None:
        return y.astype(np.int64) if y.dtype == bool else y
    order = [item.removesuffix(".0") for item in items(options.label_order)]
    labels, which = spelt(y)
    places = [
        [k for k, item in enumerate(order) if item == label]
        or [k for k, item in enumerate(order) if item.casefold() == label.casefold()]
        for label in labels
    ]
    is_one_hot = y.ndim > 1 and not per_step
    if is_one_hot or any(len(found) != 1 for found in places):
        raise InputError(
            f"The labels in {source} are {listed(labels)}: give each once in --label-order, and "
            "one for each input."
        )
    return np.ravel(places)[which]


def _outputs(outputs: NDArray[Any], count: int, source: str) -> NDArray[Any]:
    return _each(numeric(outputs, source), count, f"The outputs in {source}").reshape(count, -1)
