"""What the rest of the verifier may ask of a set of inputs, whatever its kind."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats


class InputSet(ABC):
    """A closed set of `[steps, features]` inputs that holds its `center`.

    Linear functions of the input are `[count, steps · features]` rows.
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

    @abstractmethod
    def support(self, rows: Floats, first: int = 0) -> Floats:
        """The support function about the centre: at least the most of `row · (x − center)`.

        The rows may cover only some whole frames, from frame `first` on. Rounding is allowed for,
        and NaN or infinity proves nothing. The least of `row · (x − center)` is `−support(−row)`.
        """

    @abstractmethod
    def minimiser(self, rows: Floats) -> Floats:
        """`[count, steps, features]` points at which the rows are least. Rounded."""

    @abstractmethod
    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        """A point of `dtype` near `x` that should lie inside. Only `contains` says that it does."""

    @abstractmethod
    def contains(self, x: Floats) -> bool:
        """Whether `x` lies in the set, decided without rounding."""

    @abstractmethod
    def encode(self) -> dict[str, Any]:
        """The numbers that define the set exactly, by name, for certificates and solvers."""
