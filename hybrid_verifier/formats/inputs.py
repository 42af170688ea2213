"""Inputs, labels and per-feature scales, from files or from arrays."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import TEXT_SUFFIXES, Arrays, read_arrays
from hybrid_verifier.formats.files import Location, existing_file, listed
from hybrid_verifier.formats.shapes import as_sequences
from hybrid_verifier.formats.tables import read_table
from hybrid_verifier.network.network import Network

_LABEL_NAMES = ("y", "label", "labels", "class", "target")
_LABEL_COLUMNS = ("label", "labels", "class")
_ROW_NAMES = ("", "unnamed:_0", "id", "index")
_TIME_NAMES = ("step", "time", "timestamp", "date")
_SCALE_NAMES = ("scale", "scales", "factor")
_LARGEST_WHOLE = 2**31


@dataclass(frozen=True)
class DataOptions:
    """What the user says of the columns: names, or positions from 0. `columns` may be `a,b,c`."""

    columns: str | Sequence[str | int] | None = None
    label_column: str | int | None = None
    group_by: str | int | None = None


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` is `[samples, steps, features]` as stored, and may be mapped from the file.

    `targets` is `[samples, ...]`: the user's labels as stored, which may be classes, rows of 0 and
    1, or a regressor's values. `outputs` is `[samples, ...]` too: what the user's framework gave.
    """

    values: NDArray[Any]
    lengths: Integers | None = None
    feature_names: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    targets: NDArray[Any] | None = None
    targets_source: str = ""
    outputs: Floats | None = None
    notes: tuple[str, ...] = ()

    @property
    def labels(self) -> Integers | None:
        return self.classes()

    def classes(self, count: int | None = None) -> Integers | None:
        """`targets` as `[samples]` classes below `count`, from whole numbers or one-hot rows."""
        if self.targets is None:
            return None
        return _labels(self.targets, len(self), Path(self.targets_source))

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


def read_inputs(
    source: Any, network: Network, options: DataOptions | None = None, labels: Any = None
) -> Inputs:
    """`source` and `labels` are files or arrays."""
    is_file = isinstance(source, str | Path)
    inputs = _file_inputs(source, network) if is_file else as_inputs(source, network)
    if isinstance(labels, str | Path):
        targets = read_labels(labels, len(inputs))
        return replace(inputs, targets=targets, targets_source=str(labels))
    if labels is not None:
        return replace(inputs, targets=np.asarray(labels), targets_source="the labels given")
    return inputs


def scale_for(inputs: Inputs, source: Any) -> Floats:
    """`[features]` factors on the radius, from a file or an array."""
    if isinstance(source, str | Path):
        return read_scale(source, inputs.values.shape[2])
    return np.asarray(source, np.float64)


def outputs_for(inputs: Inputs, source: Any) -> Floats:
    """`[samples, outputs]`: the framework's own outputs, from a file or an array."""
    if isinstance(source, str | Path):
        source = _read_vector(existing_file(source), ("outputs",))
    return np.asarray(source, np.float64).reshape(len(inputs), -1)


def _file_inputs(path: Location, network: Network) -> Inputs:
    path = existing_file(path)
    arrays, notes = _text_inputs(path, network) if _is_text(path) else (read_arrays(path), ())
    by_name = {name.lower(): array for name, array in arrays.items()}
    x = _choose(arrays, ("x",), path)
    lengths = by_name.get("lengths")
    values, how = as_sequences(_numeric(x, str(path)), network, has_lengths=lengths is not None)
    inputs = Inputs(values, outputs=by_name.get("outputs"), notes=notes + how)
    if lengths is not None:
        inputs = replace(inputs, lengths=_lengths(lengths, values.shape, path))
    y = next((by_name[name] for name in _LABEL_NAMES if name in by_name), x)
    if y is x:
        return inputs
    if y.dtype.kind == "f" and not _is_whole(y):
        return replace(inputs, notes=(*inputs.notes, "y holds no classes, so it is not used."))
    return replace(inputs, targets=_labels(y, len(values), path), targets_source=str(path))


def as_inputs(x: Any, network: Network) -> Inputs:
    """Inputs from an array, a tensor or nested lists."""
    if hasattr(x, "detach"):
        x = x.detach().cpu()
        x = x.float() if x.is_floating_point() and x.element_size() < 4 else x
    try:
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError):
        raise InputError("The input is no regular array: give sequences of one length.") from None
    values, notes = as_sequences(_numeric(array, "The input"), network, has_lengths=False)
    return Inputs(values, notes=notes)


def read_labels(path: Location, count: int) -> Integers:
    """`[count]` classes, from numbers or one-hot rows."""
    path = existing_file(path)
    labels = _read_vector(path, _LABEL_NAMES)
    # pandas writes 0 above an unnamed column.
    if _is_text(path) and labels.shape == (count + 1, 1) and labels[0, 0] == 0:
        raise InputError(
            f"{path} has {count + 1} rows for {count} inputs: if the first is a header, delete it "
            "or write `label` there."
        )
    return _labels(labels, count, path)


def read_scale(path: Location, features: int) -> Floats:
    """`[features]` factors on the radius."""
    path = existing_file(path)
    scale = _numeric(_read_vector(path, _SCALE_NAMES), str(path))
    if scale.size != features or max(scale.shape, default=1) != features:
        raise InputError(
            f"{path} has shape {list(scale.shape)}: give {features} factors, one for each feature."
        )
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise InputError(f"{path} holds a negative or missing factor: give numbers from 0 up.")
    return np.array(scale, np.float64).reshape(features)


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES


def _text_inputs(path: Path, network: Network) -> tuple[Arrays, tuple[str, ...]]:
    table = read_table(path)
    labels = table.named(_LABEL_COLUMNS)
    skipped = sorted({*table.named(_ROW_NAMES), *table.worded()} - {*labels})
    if table.width - len(labels + skipped) != network.features:
        skipped = sorted({*skipped, *table.named(_TIME_NAMES)})
    read = [k for k in range(table.width) if k not in labels + skipped]
    arrays = {"x": table.numbers(read)}
    if labels:
        y = table.numbers(labels[:1])
        # One sequence repeats its label on every row.
        single = arrays["x"].shape[1] == network.features and (y == y[0]).all()
        arrays["y"] = y[:1] if single and network.steps != 1 else y
    names = table.header or [""] * table.width
    lists = {"read as features, in this order": read if table.header else [], "not read": skipped}
    return arrays, table.notes + tuple(
        f"Columns {how}: {listed(names[k] or f'column {k + 1}' for k in columns)}."
        for how, columns in lists.items()
        if columns
    )


def _read_vector(path: Path, names: Collection[str]) -> NDArray[Any]:
    if not _is_text(path):
        return _choose(read_arrays(path), names, path)
    table = read_table(path)
    others = sorted({*range(table.width)} - {*table.named(_ROW_NAMES), *table.worded()})
    return table.numbers(table.named(names)[:1] or others)


def _choose(arrays: Arrays, names: Collection[str], path: Path) -> NDArray[Any]:
    """The array that has one of the `names`, or the only one."""
    matches = [array for name, array in arrays.items() if name.lower() in names or len(arrays) == 1]
    if len(matches) != 1:
        held = f"the arrays {listed(arrays)}" if arrays else "no array"
        raise InputError(f"{path} holds {held}: save one alone, or name it {next(iter(names))}.")
    return matches[0]


def _numeric(array: NDArray[Any], source: str) -> NDArray[Any]:
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise InputError(f"{source} holds {array.dtype.name} values: give an array of numbers.")
    if not array.size:
        raise InputError(f"{source} holds an empty array: give at least one row of numbers.")
    return array


def _is_whole(array: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64)
        return bool(((values == np.rint(values)) & (np.abs(values) < _LARGEST_WHOLE)).all())


def _labels(array: NDArray[Any], count: int, path: Path) -> Integers:
    array = _numeric(array, str(path))
    is_one_hot = array.ndim == 2 and len(array) == count and array.shape[1] > 1
    if is_one_hot and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.size != count or max(array.shape, default=1) != count:
        raise InputError(
            f"The labels in {path} have shape {list(array.shape)}: give one for each of the "
            f"{count} inputs."
        )
    if not _is_whole(array) or (array < 0).any():
        raise InputError(f"{path} holds a label that is no class: give whole numbers from 0 up.")
    return np.array(array, np.int64).reshape(count)


def _lengths(array: NDArray[Any], shape: tuple[int, ...], path: Path) -> Integers:
    count, steps, _ = shape
    array = _numeric(array, str(path))
    if array.size != count or not _is_whole(array) or not 1 <= array.min() <= array.max() <= steps:
        raise InputError(
            f"The lengths in {path} do not fit: give {count} whole numbers from 1 to {steps}."
        )
    return np.array(array, np.int64).reshape(count)
