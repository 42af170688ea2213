"""What a file or a Python object holds: a table, or arrays by name."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays, read_arrays
from hybrid_verifier.formats.data.padding import padded
from hybrid_verifier.formats.data.table import Table
from hybrid_verifier.formats.data.ts_files import read_ts
from hybrid_verifier.formats.files import existing_file
from hybrid_verifier.formats.tables import read_table

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *_PARQUET_SUFFIXES, ".ts")


def opened(source: Any, name: str, keep: Sequence[str] = ()) -> tuple[Table | Arrays, str]:
    """Also what to call it: its path, or else `name`. A row named in `keep` is never a total."""
    if isinstance(source, str | os.PathLike):
        suffix = (path := existing_file(Path(source))).suffix.lower()
        if suffix in _TEXT_SUFFIXES:
            return read_table(path, [*map(str.lower, keep)]), str(path)
        if suffix in _PARQUET_SUFFIXES:
            return Table.of_parquet(path), str(path)
        return (read_ts if suffix == ".ts" else read_arrays)(path), str(path)
    if hasattr(source, "iloc") and len(source):
        return Table.of(source.to_frame() if source.ndim == 1 else source, name), name
    held = source if isinstance(source, Mapping) else {"x": source}
    return _names_of(held.get("x")) | {str(k): as_array(v, name) for k, v in held.items()}, name


def _names_of(frame: Any) -> Arrays:
    """The features' names, if this is a DataFrame that has them."""
    names = [*getattr(frame, "columns", ())]
    are_names = names and all(isinstance(name, str) for name in names)
    return {"feature_names": np.array(names)} if are_names else {}


def as_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        array = np.asarray(value)
        return np.array(array.tolist()) if array.dtype == object and array.ndim == 1 else array
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{name} is no regular array: give rows of one length.") from None


def gathered(x: Any) -> Any:
    """Inputs that come piece by piece, as arrays by name. Any others are left as they are.

    The pieces are a list's sequences of different lengths, a `Dataset`'s items or a `DataLoader`'s
    batches. Where they need padding, it is NaN.
    """
    kinds = {kind.__name__ for kind in type(x).__mro__ if kind.__module__.startswith("torch.")}
    if "DataLoader" in kinds:
        batches = [_parts(batch, x.batch_sampler is not None) for batch in _unshuffled(x)]
    elif "Dataset" in kinds:
        items = x if "IterableDataset" in kinds else (x[k] for k in range(len(x)))
        batches = [_parts(item, False) for item in items]
    elif isinstance(x, Mapping) and _is_ragged(x.get("x")):
        return gathered(x["x"]) | {name: x[name] for name in x if name != "x"}
    elif isinstance(x, list | tuple) and x and all(hasattr(part, "columns") for part in x):
        return _of_frames(x)
    elif _is_ragged(x):
        batches = [{"x": as_array(sequence, "The input")[None]} for sequence in x]
    else:
        return x
    if not batches:
        raise InputError("The inputs are empty: give at least one sequence.")
    arrays = _told_apart({name: _joined([part[name] for part in batches]) for name in batches[0]})
    sizes = [part["x"].shape[1:2] for part in batches if "x" in part for _ in part["x"]]
    return {"lengths": np.ravel(sizes)} | arrays if len(set(sizes)) > 1 else arrays


def _of_frames(frames: Sequence[Any]) -> Arrays:
    """A DataFrame for each sequence: their columns of numbers, in the order of the first's."""
    names = frames[0].select_dtypes(["number", "bool"], "timedelta").columns
    if not all(frame.columns.is_unique and names.isin(frame.columns).all() for frame in frames):
        raise InputError("The DataFrames differ in their columns: give each the same ones, once.")
    parts = [as_array(frame[names].to_numpy(object).tolist(), "The input") for frame in frames]
    arrays = gathered(parts) if _is_ragged(parts) else {"x": np.array(parts)}
    return arrays | _names_of(frames[0][names])


def _is_ragged(x: Any) -> bool:
    is_list = isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object)
    try:
        return is_list and len({len(sequence) for sequence in x}) > 1
    except TypeError:
        return False


def _unshuffled(loader: Any) -> Iterable[Any]:
    """So that every input comes once, and its index is its place in the data set, in every run."""
    from torch.utils import data

    order, drawn = loader.sampler, (data.RandomSampler, data.WeightedRandomSampler)
    if type(order) is data.SubsetRandomSampler:
        order = sorted(map(int, order.indices))
    elif type(order) not in drawn and not loader.drop_last:
        return loader
    elif type(order) in drawn or isinstance(loader.dataset, data.IterableDataset):
        order = None
    size, collate = loader.batch_size, loader.collate_fn
    return data.DataLoader(loader.dataset, size, sampler=order, collate_fn=collate)


def _parts(piece: Any, is_batch: bool) -> Arrays:
    if not isinstance(piece, Mapping):
        several = piece if isinstance(piece, list | tuple) else [piece]
        if len(several) > 3:
            raise _unclear()
        piece = dict(zip(("x", "y", "third"), several, strict=False))
    arrays = {str(name): as_array(part, "The input") for name, part in piece.items()}
    return arrays if is_batch else {name: array[None] for name, array in arrays.items()}


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate([np.atleast_1d(part) for part in parts])
    if len({(part.ndim, part.shape[2:]) for part in parts}) > 1 or not all(p.size for p in parts):
        raise InputError(
            "The sequences differ in more than length: give each as [steps, features]."
        )
    if any(part.dtype.kind not in "fiub" for part in parts):
        raise InputError("The sequences hold something other than numbers: give numbers.")
    rows = [row.astype(np.result_type(row, "f4")) for part in parts for row in part]
    return padded(rows, np.nan, "The input")[0]


def _told_apart(arrays: Arrays) -> Arrays:
    """Labels and lengths come in either order. Only the lengths reach the longest sequence's."""
    if "third" not in arrays:
        return arrays
    x, *others = arrays.values()
    fit = [a.ndim == 1 and a.dtype.kind in "iu" and (a.max(),) == x.shape[1:2] for a in others]
    if sum(fit) != 1:
        raise _unclear()
    return {"x": x, "y": others[fit.index(False)], "lengths": others[fit.index(True)]}


def _unclear() -> InputError:
    return InputError(
        "The parts of a batch are unclear: give (x, y), or a dict with x, y and lengths."
    )
