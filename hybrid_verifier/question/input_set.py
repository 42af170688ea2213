"""What the rest of the verifier may ask of a set of inputs, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from hybrid_verifier.arrays import Floats

if TYPE_CHECKING:
    from hybrid_verifier.question.region import Region


class InputSet(ABC):
    """A closed set of a program's `[rows, width]` inputs that holds its `center`.

    The rows are the frames, or the variables that a `Front` makes them from. The set grows with
    its radius `eps`.
    """

    center: Floats
    eps: float

    @property
    @abstractmethod
    def hull(self) -> "Region":
        """A convex set that holds this one. It is all that kernels and bounds know of it."""

    @property
    def outer_box(self) -> tuple[Floats, Floats]:
        """A box that holds the set."""
        return self.hull.outer_box

    @property
    def is_box(self) -> bool:
        """Whether the hull is the outer box, up to rounding."""
        return self.hull.is_box

    @property
    def balls(self) -> tuple[Floats, float] | None:
        """Radii and a dual norm's order, such that each row is `center + radii · u` for some `u`
        of norm at most 1. None where the outer box is no larger."""
        return self.hull.balls

    @property
    def budget(self) -> int | None:
        """The most of the `counted` rows that may leave the centre at once, if that is limited."""
        return None

    @property
    def counted(self) -> int:
        """How many rows, from the first, the radius and the budget apply to."""
        return len(self.center)

    @property
    def discrete(self) -> bool:
        """Whether each counted row is zero or a unit vector. The radius is then the budget."""
        return False

    def case(self, chosen: Mapping[int, int], undecided: Collection[int]) -> "InputSet":
        """A set with no budget, in which only these of the counted rows move.

        In a discrete set a chosen row has its 1 at the given entry, and the others their hull.
        """
        raise NotImplementedError

    @property
    @abstractmethod
    def size(self) -> float:
        """About the radius that moves the input by as much as it is large."""

    @property
    @abstractmethod
    def farthest(self) -> Floats:
        """A point, perhaps infinite, from whose distance on the set grows no more."""

    @abstractmethod
    def at(self, eps: float) -> "InputSet":
        """The same set at another radius."""

    @abstractmethod
    def distances(self, x: Floats) -> Floats:
        """`[counted]`, and rounded. The largest is the least radius that holds `x`."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """`[count, rows, width]` random points of the set, up to rounding."""

    @abstractmethod
    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        """A point of `dtype` near `x` that should lie inside. Only `contains` says that it does."""

    @abstractmethod
    def contains(self, x: Floats) -> bool:
        """Whether `x` lies in the set, decided without rounding."""
