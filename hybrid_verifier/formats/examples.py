"""What the inputs show of a module's arguments. Only their names and shapes count."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.data.opening import TABLE_SUFFIXES
from hybrid_verifier.formats.files import existing_file
from hybrid_verifier.network.held import Held


class Shaped(NamedTuple):
    """An array's shape for one sequence, if it is known."""

    shape: tuple[int, ...] | None = None


class Example(NamedTuple):
    """`shape` is the sequence's, unless the inputs, such as a table, show none.

    `beside` has a `Shaped`, or a plain value, for other arguments by name or by position.
    """

    shape: tuple[int, ...] | None = None
    steps: int | None = None
    beside: tuple[tuple[str | int, Any], ...] = ()


def example_of(given: Any) -> Example:
    """From an array, from all of `forward`'s arguments as a tuple, or from arrays by name."""
    if isinstance(given, Example):
        return given
    if given is None:
        raise InputError("A live module needs an input to be traced with: add example=x.")
    if isinstance(given, Mapping):
        beside = tuple((str(key), _beside(value)) for key, value in given.items() if key != "x")
        return Example(_shape(given["x"]) if "x" in given else None, None, beside)
    if isinstance(given, tuple) and given and hasattr(given[0], "shape"):
        return Example(_shape(given[0]), None, tuple(enumerate(map(_beside, given[1:]), 1)))
    return Example(_shape(given))


def of_inputs(x: Any, window: int | None, options: tuple[str, ...]) -> Example:
    """From inputs to verify: a file, a table, or anything that `example_of` takes.

    `options` names what is given apart from them: `static`, `lengths` or both.
    """
    is_path = isinstance(x, str | os.PathLike)
    if window or (Path(x).suffix.lower() in TABLE_SUFFIXES if is_path else hasattr(x, "iloc")):
        found = Example(steps=window)
    else:
        found = _stored(Path(x)) if is_path else example_of(x)
    return found._replace(beside=(*((name, Shaped()) for name in options), *found.beside))


def of_record(shape: tuple[int, ...], held: Held, lengths: bool) -> Example:
    """From a certificate's `[steps, features]`, and what its input held."""
    beside = tuple((name, Shaped(values.shape)) for name, values in held.static.items())
    return Example(shape, shape[0], (*beside, *[("lengths", Shaped())] * lengths))


def _stored(path: Path) -> Example:
    arrays = read_arrays(existing_file(path))
    named = [array for key, array in arrays.items() if key.lower() == "x"] or arrays.values()
    beside = tuple((key, Shaped(array.shape[1:])) for key, array in arrays.items())
    shapes = {array.shape[1:] for array in named if array.ndim > 2}
    if len(shapes) == 1:
        shape = shapes.pop()
        return Example(shape if len(shape) == 2 else (1, *shape), None, beside)
    rows = [array.shape[-1] for array in named if array.ndim == 2 and array.dtype.kind in "iu"]
    return Example(None, max(rows, default=None), beside)


def _beside(value: Any) -> Any:
    if hasattr(value, "shape"):
        return Shaped(tuple(value.shape)[1:])
    return value if value is None or isinstance(value, int | float | str) else Shaped()


def _shape(example: Any) -> tuple[int, ...]:
    try:
        shape = tuple(example.shape if hasattr(example, "shape") else np.shape(example))
    except (RuntimeError, TypeError, ValueError):
        shape = ()
    if not shape or not all(shape):
        raise InputError("The example is not one array of numbers: give an input of the module.")
    return shape
