"""Sequences of different lengths in one array, and what shows where each ends."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.stored import is_whole, numeric
from hybrid_verifier.network.network import Network


def padded(sequences: Sequence[Floats], filler: float, what: str) -> tuple[Floats, Integers]:
    """`[samples, steps, features]` in a type that rounds nothing, and the `[samples]` lengths."""
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    shape = len(sequences), int(lengths.max()), *sequences[0].shape[1:]
    dtype = np.result_type(*{sequence.dtype for sequence in sequences})
    limits.UNPACKED_BYTES.check(math.prod(shape) * dtype.itemsize, what)
    x = np.full(shape, filler, dtype)
    x[np.arange(shape[1]) < lengths[:, None]] = np.concatenate(sequences)
    return x, lengths


def checked_lengths(
    lengths: NDArray[Any], values: NDArray[Any], source: str, are_read: bool
) -> Integers:
    """`[samples]` lengths. Unless they `are_read` by the model, what they cut must be padding."""
    count, steps, _ = values.shape
    lengths = numeric(lengths, source)
    if (
        lengths.size != count
        or not is_whole(lengths)
        or not 1 <= lengths.min() <= lengths.max() <= steps
    ):
        raise InputError(
            f"The lengths in {source} do not fit: give {count} whole numbers from 1 to {steps}."
        )
    lengths = np.array(lengths, np.int64).reshape(count)
    if (lengths == steps).all():
        return lengths
    end, front = _padding(values, lengths), _padding(values[:, ::-1], lengths)
    if front >= max(end, 1):
        raise InputError(
            f"The sequences in {source} seem padded at the front, and `lengths` cuts the end. If "
            "the model is run on the padding, leave out `lengths`. If it skips the padding, pad "
            "the end (padding='post'), with NaN to leave no doubt."
        )
    if not end and not are_read:
        raise InputError(
            f"The lengths in {source} would cut frames that are not padding: fill the frames past "
            "each length with 0 or NaN, or leave out `lengths`."
        )
    return lengths


def refuse_padding_without_lengths(values: NDArray[Any], network: Network) -> None:
    """A model that takes lengths is given each input's full length only if none seems padded."""
    last = values[:, -1]
    if network.embedding and values.ndim == 2:
        seems_padded = last == (network.embedding.padding or 0)
    else:
        repeats = (last == values[:, -2]).all(axis=1) if values.shape[1] > 1 else False
        seems_padded = ~np.nan_to_num(last).any(axis=1) | (repeats & (last == last[:, :1]).all(1))
    if seems_padded.any():
        raise InputError(
            f"The model takes each input's length, and input {seems_padded.argmax()} seems padded: "
            "give them as the array `lengths` of an .npz, or with --lengths."
        )


def _padding(values: NDArray[Any], lengths: Integers) -> int:
    """How surely the frames past the lengths are padding: 0 is not at all, and 3 is NaN."""
    cut = values[np.arange(values.shape[1]) >= lengths[:, None]]
    if np.isnan(cut).all():
        return 3
    if not np.nan_to_num(cut).any():
        return 2
    last = np.repeat(values[np.arange(len(values)), lengths - 1], values.shape[1] - lengths, axis=0)
    is_filler = (cut == cut[0]).all() and cut.size > 1 and (len(cut) > 1 or np.ptp(cut * 1.0) == 0)
    return int(is_filler or (cut == last).all())
