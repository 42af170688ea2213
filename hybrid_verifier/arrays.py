"""Names for the array types in signatures. Docstrings give the shapes."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Array = Any
"""A NumPy array or a torch tensor, for formulas that run on both."""


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def like(numbers: Floats, other: Array) -> Array:
    """The numbers on the device of `other`."""
    return numbers if namespace(other) is np else other.new_tensor(numbers)
