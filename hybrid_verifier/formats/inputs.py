"""Inputs with their labels, scales and expected outputs, from files or from Python objects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.matching import labels_in, opened, outputs_in, owns, scale_in
from hybrid_verifier.formats.data.names import DataOptions, chosen, is_none, items
from hybrid_verifier.formats.data.sequences import from_table
from hybrid_verifier.formats.data.shapes import as_sequences, checked_lengths, refuse_stray_column
from hybrid_verifier.formats.data.stored import Stored, from_arrays, is_whole, numeric
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.tables import Table
from hybrid_verifier.network.network import Network


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` is `[samples, steps, features]` as stored, and may be mapped from the file.

    `targets` is `[samples, ...]`: the user's labels as stored, which may be classes, rows of 0 and
    1, or a regressor's values. `outputs` is `[samples, outputs]`: what the user's framework gave.
    """

    values: NDArray[Any]
    lengths: Integers | None = None
    feature_names: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    """One for each feature, and empty where it has none, if the table gives any."""
    ids: tuple[str, ...] = ()
    targets: NDArray[Any] | None = None
    targets_source: str = ""
    outputs: NDArray[Any] | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Floats]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Floats:
        """`[steps, features]`, cut to its length, in float32 if that holds it and else float64."""
        if not 0 <= index < len(self):
            raise InputError(f"There is no input {index}: give an index from 0 to {len(self) - 1}.")
        stored = self.values[index, : None if self.lengths is None else self.lengths[index]]
        limits.STEPS.check(len(stored), f"Input {index}")
        if len(bad := np.argwhere(~np.isfinite(stored))):
            raise InputError(
                f"Input {index} holds NaN, infinity or an empty cell at step {bad[0, 0]}, feature "
                f"{bad[0, 1]}: give finite numbers."
            )
        return np.array(stored, np.float32 if np.can_cast(stored.dtype, "f4") else np.float64)

    def classes(self, count: int | None = None) -> Integers | None:
        """`targets` as `[samples]` classes below `count`, from whole numbers or one-hot rows."""
        if (y := self.targets) is None:
            return None
        found = f"The labels in {self.targets_source}"
        if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
            if count not in (None, y.shape[1]):
                raise InputError(f"{found} have {y.shape[1]} classes: give the model's {count}.")
            y = y.argmax(axis=1)
        if y.ndim > 1:
            raise InputError(f"{found} have shape {list(y.shape)}: give one class for each input.")
        if (
            y.dtype.kind in "US"
            or not is_whole(y)
            or not 0 <= y.min() <= y.max() < (count or 2**31)
        ):
            held = listed(_spelt(y)[0])
            last = f"to {count - 1}" if count else "up"
            raise InputError(
                f"{found} are {held}: give whole numbers from 0 {last}, in the order of the "
                "model's outputs, or list the labels in that order with --label-order."
            )
        return y.astype(np.int64)


def read_inputs(
    source: Any, network: Network, options: DataOptions | None = None, labels: Any = None
) -> Inputs:
    """`source` and `labels` are files, arrays, tensors, lists, DataFrames or dicts of arrays."""
    options = options or DataOptions()
    held, name = opened(source, "The input")
    column, has_labels = None, labels is not None
    if has_labels:
        given, origin = opened(labels, "The labels")
        if owns(options.label_column, given, held):
            column, options = options.label_column, replace(options, label_column=None)
    if isinstance(held, Table):
        stored = from_table(held, network, options, has_labels)
    else:
        stored = _from_arrays(held, name, network, options, has_labels)
    y, y_source = stored.y, stored.y_source
    if has_labels:
        y = labels_in(given, origin, column, stored.ids, len(stored.x))
        y_source = origin if origin != "The labels" else "the array given"
    beside = (np.squeeze(a) for a in (stored.lengths, y, stored.outputs) if a is not None)
    count = next((len(array) if array.ndim else 1 for array in beside), None)
    values, notes = as_sequences(stored.x, network, stored.lengths is not None, count)
    count = len(values)
    return Inputs(
        values,
        lengths=None if stored.lengths is None else checked_lengths(stored.lengths, values, name),
        feature_names=stored.names if len(stored.names) == network.features else (),
        ids=stored.ids if len(stored.ids) == count else (),
        targets=None if y is None else _targets(y, count, y_source, options),
        targets_source="" if y is None else y_source,
        outputs=None if stored.outputs is None else _outputs(stored.outputs, count, name),
        notes=stored.notes + notes,
    )


def scale_for(inputs: Inputs, source: Any) -> Floats:
    """`[features]` factors on the radius, matched by name where both sides have names."""
    return scale_in(source, inputs.feature_names, inputs.values.shape[2])


def outputs_for(inputs: Inputs, source: Any) -> NDArray[Any]:
    """`[samples, outputs]`: the framework's own outputs, matched by id where both have ids."""
    held, name = opened(source, "The expected output")
    return _outputs(outputs_in(held, name, inputs.ids, len(inputs)), len(inputs), name)


def _from_arrays(
    arrays: Arrays, source: str, network: Network, options: DataOptions, labelled: bool
) -> Stored:
    """The options that name no array pick among the columns of the inputs' array."""
    stored = from_arrays(arrays, source, options, labelled)
    x = stored.x
    columns = None if str(options.columns) in arrays else options.columns
    label = options.label_column if stored.y is None and not is_none(options.label_column) else None
    names = list(stored.names) if x.shape[-1:] == (len(stored.names),) else []
    is_alone = stored.y is None and stored.lengths is None and stored.outputs is None
    has_choices = any(choice is not None for choice in (columns, label, options.group_by))
    if x.ndim == 2 and is_alone and has_choices:
        rows = [(line, [*map(str, row)]) for line, row in enumerate((x * 1).tolist(), 1)]
        table = Table(source, names, rows)
        read = from_table(table, network, replace(options, columns=columns), labelled)
        return replace(read, x=read.x.astype(np.result_type(x, "f4")), ids=read.ids or stored.ids)
    if label is not None:
        raise InputError(f"{source} holds {listed(arrays)}: give one of them as --label-column.")
    if options.group_by is not None and not is_none(options.group_by):
        raise InputError(f"{source} is no table with a row for each step: leave out --group-by.")
    if columns is not None and x.ndim > 1:
        picked = chosen(columns, names or [""] * x.shape[-1], source)
        return replace(stored, x=x[..., picked], names=tuple(names[k] for k in picked if names))
    if x.ndim == 2 and x.shape[1] != network.features and not x.shape[1] % network.features:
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


def _targets(y: NDArray[Any], count: int, source: str, options: DataOptions) -> NDArray[Any]:
    y = y.astype(str) if y.dtype.kind in "US" else numeric(y, source)
    y = _each(y, count, f"The labels in {source}")
    y = y.reshape(count) if y.size == count else y
    if options.label_order is None:
        return y
    order = [item.removesuffix(".0") for item in items(options.label_order)]
    spelt, rows = _spelt(y)
    places = [[k for k, item in enumerate(order) if item == label] for label in spelt]
    if y.ndim > 1 or any(len(found) != 1 for found in places):
        raise InputError(
            f"The labels in {source} are {listed(spelt)}: give each once in --label-order, and "
            "one for each input."
        )
    return np.ravel(places)[rows]


def _spelt(y: NDArray[Any]) -> tuple[list[str], Integers]:
    """The different labels as text, and which of them each entry is."""
    labels, which = np.unique(y, return_inverse=True)
    return [str(label).removesuffix(".0") for label in labels.tolist()], which


def _outputs(outputs: NDArray[Any], count: int, source: str) -> NDArray[Any]:
    return _each(numeric(outputs, source), count, f"The outputs in {source}").reshape(count, -1)
