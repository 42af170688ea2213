"""Reads an array's axes as samples, steps and features, and finds its padding."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.names import IMAGE_SIDE
from hybrid_verifier.formats.data.stored import is_whole
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.network.network import Network

_ROWS_SEEN = 1000
_FEW_COLUMNS = 12


def as_sequences(
    array: NDArray[Any], network: Network, has_lengths: bool, count: int | None
) -> tuple[NDArray[Any], tuple[str, ...]]:
    """`[samples, steps, features]`, and a note on how the array was read if it was not that.

    `count` is the number of samples, where labels or the like show it.
    """
    features = network.features
    if network.embedding and (array.ndim < 3 or array.shape[2:] == (1,) != (features,)):
        return _as_tokens(array, network, has_lengths)
    wanted = f"give [samples, {network.steps or 'steps'}, {features}]"
    found = f"The inputs have shape {list(array.shape)}"
    shape = array.shape
    is_nested = len(shape) > 3 and network.steps in (None, shape[1])
    if is_nested and math.prod(shape[2:]) == features:  # each frame an image, or a subsequence
        shape = (*shape[:2], features)
    elif len(shape) == 4 and 1 in (shape[1], shape[3]):
        shape = (shape[0], *(shape[2:] if shape[1] == 1 else shape[1:3]))
    if len(shape) == 3 and shape[2] != features and shape[1] == features > 1:
        raise InputError(f"{found}, with the features before the steps: {wanted}.")
    is_transposed = len(shape) == 2 and shape[1] != features == shape[0] > 1 and count != features
    if is_transposed and (network.steps or 0) * features != shape[1]:
        raise InputError(f"{found}, which may be one sequence with its features first: {wanted}.")
    is_tall = len(shape) == 2 and features < shape[1] <= min(_FEW_COLUMNS, shape[0] // 10)
    if is_tall and shape[1] < 8 * features and not network.steps and count != shape[0]:
        raise InputError(
            f"{found}, like one sequence of {shape[1]} features, and the model reads {features}: "
            f"choose them with --columns, or {wanted}."
        )
    reading = _reading(shape, network, has_lengths)
    if reading is None:
        raise InputError(f"{found}, and the model reads {features} features a step: {wanted}.")
    samples, how = reading
    values = array.reshape(samples, -1, features)
    if network.steps not in (None, values.shape[1]) and not has_lengths:
        raise InputError(f"{found}, and the model takes exactly {network.steps} steps: {wanted}.")
    _refuse_unclear_order(array.shape, network.steps or values.shape[1], network)
    if values.shape == array.shape:
        if count != samples and _may_be_time_major(values, network, count):
            raise InputError(
                f"{found}, and seem to have the steps first: {wanted}. If they are so already, "
                "save them with their labels or lengths."
            )
        return values, ()
    return values, (f"Read the {list(array.shape)} array as {how}: {list(values.shape)}.",)


def _as_tokens(
    array: NDArray[Any], network: Network, has_lengths: bool
) -> tuple[NDArray[Any], tuple[str, ...]]:
    """`[samples, steps]`."""
    tokens = np.atleast_2d(array[..., 0] if array.ndim == 3 else array)
    if network.steps not in (None, tokens.shape[1]) and not has_lengths:
        raise InputError(
            f"The inputs have shape {list(array.shape)}, and the model takes exactly "
            f"{network.steps} tokens: give [samples, {network.steps}]."
        )
    return tokens, ()


def _refuse_unclear_order(shape: tuple[int, ...], steps: int, network: Network) -> None:
    """A model that takes its features first may have been given its own input, or the transpose."""
    features = network.features
    is_clear = shape[-2:] == (steps, features) and steps != features
    if is_clear or (np.diff(network.input_order(steps)) == 1).all():
        return
    fix = "make the model take" if steps == features else "give"
    raise InputError(
        f"The model takes its features before its steps, and inputs of shape {list(shape)} could "
        f"be in either order: {fix} [samples, steps, features]."
    )


def _may_be_time_major(values: NDArray[Any], network: Network, count: int | None) -> bool:
    """Whether `[steps, samples, features]` was given to a model that fits any length."""
    if network.steps or len(values) == 1:
        return False
    if count is not None:
        return count == values.shape[1]
    if not (isinstance(network, GraphNetwork) and network.layout.is_time_major):
        return False
    if values.shape[1] == 1:
        return True
    # A signal changes less from step to step than from sample to sample.
    corner = np.nan_to_num(values[:100, :100, :100].astype(np.float64))
    first, second = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    return bool(len(values) > 4 and first < second / 2)


def _reading(shape: tuple[int, ...], network: Network, has_lengths: bool) -> tuple[int, str] | None:
    """The number of samples and the words for that reading, if the shape has one."""
    features = network.features
    match shape:
        case (size,) if size % features == 0:
            return 1, "one flattened sequence"
        case (_, width) if width == features and network.steps != 1:
            return 1, "one sequence"
        case (rows, width) if width % features == 0:
            return rows, "one flattened sequence a row"
        case (samples, _, width) if width == features:
            return samples, "one sequence a sample"
        case (samples, rows, width) if rows * width % features == 0 and not has_lengths:
            # Only images are cut into frames. Other widths are likelier another model's inputs.
            is_image = rows == width >= IMAGE_SIDE or network.steps == rows * width // features
            if (is_image and 0 in (features % width, width % features)) or rows == features == 1:
                return samples, "frames filled row by row"
    return None


def refuse_stray_column(x: NDArray[Any], network: Network, source: str, no_labels: bool) -> None:
    """Refuses `[rows, columns]` that start with a count, or start or end with a class."""
    x, features = x[:_ROWS_SEEN].astype(np.float64), network.features
    width = x.shape[1]
    if width < 2 or width == (network.steps or 0) * features or not np.isfinite(x[:, 0]).all():
        return
    with np.errstate(all="ignore"):
        steps = np.diff(x[:, :2], axis=0)
        rises = (steps > 0).all(axis=0)
        is_even = rises & np.isclose(steps, steps[:1], rtol=1e-3).all(axis=0)
    # Where every column is needed to make up a frame, only an even count is suspect.
    is_clock = (is_even if width == features or len(x) < 12 else rises).tolist() == [True, False]
    if is_clock and len(x) >= (8 if width == features else 5):
        raise InputError(
            f"The first column of numbers in {source} rises like a time or an id: "
            "name the features with --columns."
        )
    if no_labels or width <= features:
        return
    # Each end is compared with the same feature at the next step.
    for k, near in ((0, features), (width - 1, width - 1 - features)):
        edge, inner = x[:, k], np.nan_to_num(x[:, near])
        if is_whole(edge) and (
            not is_whole(inner)
            or 3 * np.ptp(edge) < np.ptp(inner)
            or np.ptp(inner) == 0 < np.ptp(edge)
        ):
            raise InputError(
                f"The {'last' if k else 'first'} column of numbers in {source} may be the class, "
                "as in a UCR file: give its position with --label-column (0 is the first, -1 the "
                "last), or --label-column none if it is a value like the others."
            )
