"""What the rest of the verifier may ask of a set of inputs, whatever its kind."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats


class InputSet(ABC):
    """A closed set of `[steps, features]` inputs that holds its `center`.

    The least of a linear function on it is compiled code: `trusted/input_sets.py`.
    """

    center: Floats

    @property
    @abstractmethod
    def outer_box(self) -> tuple[Floats, Floats]:
        """A box that holds the set."""

    @property
    @abstractmethod
    def is_box(self) -> bool:
        """Whether the set is its outer box, up to rounding."""

    @property
    @abstractmethod
    def balls(self) -> tuple[Floats, float] | None:
        """Radii and a dual norm's order, such that each frame is `center + radii · u` for some `u`
        of norm at most 1. None where the outer box is no larger."""

    @abstractmethod
    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        """A point of `dtype` near `x` that should lie inside. Only `contains` says that it does."""

    @abstractmethod
    def contains(self, x: Floats) -> bool:
        """Whether `x` lies in the set, decided without rounding."""

    @abstractmethod
    def encode(self) -> dict[str, Any]:
        """The numbers that define the set exactly, by name, for certificates and solvers."""
