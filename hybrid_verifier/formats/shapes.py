"""Reads an array's axes as samples, steps and features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.network.network import Network


def as_sequences(
    array: NDArray[Any], network: Network, has_lengths: bool
) -> tuple[NDArray[Any], tuple[str, ...]]:
    """`[samples, steps, features]`, and a note on how the array was read if it was not that."""
    features = network.features
    wanted = f"give [samples, {network.steps or 'steps'}, {features}]"
    found = f"The inputs have shape {list(array.shape)}"
    shape = array.shape
    if len(shape) == 4 and 1 in (shape[1], shape[3]):
        shape = (shape[0], *(shape[2:] if shape[1] == 1 else shape[1:3]))
    if len(shape) == 3 and shape[2] != features and shape[1] == features > 1:
        raise InputError(f"{found}, with the features before the steps: {wanted}.")
    reading = _reading(shape, network, has_lengths)
    if reading is None:
        raise InputError(f"{found}, and the model reads {features} features a step: {wanted}.")
    samples, how = reading
    values = array.reshape(samples, -1, features)
    if network.steps not in (None, values.shape[1]) and not has_lengths:
        raise InputError(f"{found}, and the model takes exactly {network.steps} steps: {wanted}.")
    _refuse_unclear_order(array.shape, network.steps or values.shape[1], network)
    if values.shape == array.shape:
        return values, _samples_first(array.shape, network)
    return values, (f"Read the {list(array.shape)} array as {how}: {list(values.shape)}.",)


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


def _samples_first(shape: tuple[int, ...], network: Network) -> tuple[str, ...]:
    """A time-major model of any length would take its own input for other, shorter sequences."""
    if network.steps or not (isinstance(network, GraphNetwork) and network.layout.is_time_major):
        return ()
    if shape[0] > 1 == shape[1]:
        raise InputError(
            f"The inputs have shape {list(shape)}, with the steps first as the model takes them: "
            f"give [samples, steps, {shape[2]}]."
        )
    return (f"The model takes the steps first, but inputs do not: each has {shape[1]} steps.",)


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
            # Frames that straddle rows are likelier the sign of another model's inputs.
            if features % width == 0 or width % features == 0:
                return samples, "frames filled row by row"
    return None
