"""`--initial-state`: the state that a model takes as an input, or keeps between calls."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.files import existing_file, listed
from hybrid_verifier.network.held import StateSpec, by_part
from hybrid_verifier.network.network import Network

InitialState = dict[str, Floats]
"""`[layers, units]` for each spec, by its name. An empty state is zero."""
BESIDE_INPUTS = "state."
"""Starts the names of a state's arrays in a file that holds inputs too."""


def require_state(given: Any, cause: str) -> None:
    if given is None:
        raise ChoiceError(
            f"{cause}, and its file does not say what that state is: add --initial-state zero, "
            "or --initial-state FILE with an .npz of h, and c for an LSTM.",
            "initial_state",
            ("zero",),
        )


def is_zero(given: Any) -> bool:
    return isinstance(given, str) and given.lower() in ("zero", "zeros")


def starting(given: Any, network: Network) -> Network:
    """The network from the given initial state, which may differ from input to input."""
    if given is None or is_zero(given):
        return network
    states = _by_spec(_arrays(given), network.states)
    counts = {len(array) for array in states.values()} - {1}
    if len(counts) > 1:
        raise InputError("The initial state's arrays differ in length: give one entry an input.")
    if counts:
        return replace(network, starts=states, samples=counts.pop())
    return network.holding(state=_of_sample(states, 0))


def recorded(given: Any, index: int) -> str:
    """One input's state as text, which `starting` reads back exactly."""
    if is_zero(given):
        return "zero"
    return json.dumps({name: a.tolist() for name, a in _of_sample(_arrays(given), index).items()})


def _of_sample(arrays: Mapping[str, Floats], index: int) -> InitialState:
    return {name: array[index if len(array) > 1 else 0] for name, array in arrays.items()}


def _arrays(given: Any) -> dict[str, Floats]:
    """Each as `[samples, layers, units]`, from a file, a mapping or the text of one."""
    try:
        if isinstance(given, str) and given.startswith("{"):
            given = json.loads(given)
        elif isinstance(given, str | os.PathLike):
            given = read_arrays(existing_file(given))
            own = [name for name in given if name.startswith(BESIDE_INPUTS)]
            given = {name.removeprefix(BESIDE_INPUTS): given[name] for name in own} or given
        arrays = {name: np.array(np.asarray(a), np.float64, ndmin=3) for name, a in given.items()}
        if all(a.ndim == 3 and a.size and np.isfinite(a).all() for a in arrays.values()):
            return {str(name): array for name, array in arrays.items()}
    except InputError:
        raise
    except (AttributeError, RuntimeError, TypeError, ValueError):
        pass
    raise InputError(
        "The initial state is not named arrays of finite numbers: give h, and c for an LSTM, each "
        "[layers, units] or [samples, layers, units]."
    )


def _by_spec(arrays: dict[str, Floats], specs: Sequence[StateSpec]) -> dict[str, Floats]:
    """The arrays are named `h` and `c`, and list the specs in order, or else as the specs are."""
    if not specs:
        raise InputError("The model takes no state: leave out --initial-state.")
    groups = {spec.name: [spec] for spec in specs}
    parts = by_part(specs)
    if parts and (arrays.keys() == parts.keys() or arrays.keys() != groups.keys()):
        groups = parts
    shapes = {
        name: [sum(s.layers for s in group), group[0].units] for name, group in groups.items()
    }
    if shapes != {name: list(array.shape[1:]) for name, array in arrays.items()}:
        found = listed(f"{name} {list(a.shape[len(a) == 1 :])}" for name, a in arrays.items())
        raise InputError(
            f"The initial state holds {found or 'nothing'}: give "
            f"{listed(f'{name} {shape}' for name, shape in shapes.items())}, as [layers, units], "
            "with a first axis of samples if each input has its own."
        )
    return {
        spec.name: arrays[name][:, stop - spec.layers : stop]
        for name, group in groups.items()
        for spec, stop in zip(group, np.cumsum([spec.layers for spec in group]), strict=True)
    }
