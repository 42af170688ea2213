"""The input set in which the initial state moves too."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.region import Norm, Region

_AMPLE = 1.001
"""A ball this much larger than a box's corner is far holds the box, whatever is rounded."""


@dataclass(frozen=True, eq=False)
class WithState(InputSet):
    """The rows of `first`, and then those of `state`, an L∞ ball whose radius stays as it is."""

    first: InputSet
    state: Region

    def __post_init__(self) -> None:
        center = np.concatenate([self.first.center, self.state.center])
        vars(self).update(center=center, eps=self.first.eps)

    @classmethod
    def around(cls, first: InputSet, state: Floats, eps: float) -> "WithState":
        """The `[entries]` state fills rows as wide as `first`'s, and then zeros that stay still."""
        width = first.center.shape[1]
        center, scale = (
            np.pad(entries, (0, -len(state) % width)).reshape(-1, width)
            for entries in (state, np.ones(len(state)))
        )
        return cls(first, Region(center, Norm.INF, eps, scale, center - np.inf, center + np.inf))

    @cached_property
    def hull(self) -> Region:
        """A region has one norm and one radius, so the state's box is cut from larger balls."""
        first, (lower, upper) = self.first.hull, self.state.outer_box
        if first.is_box:
            ends = map(np.concatenate, zip(first.outer_box, (lower, upper), strict=True))
            moving = np.concatenate([first.scale, self.state.scale]) > 0
            return Region(self.center, Norm.INF, np.inf, moving * 1.0, *ends)
        reach = np.maximum(upper - self.state.center, self.state.center - lower)
        scale = reach * first.norm.of(self.state.scale)[:, None] * _AMPLE / first.eps
        parts = (first.scale, scale), (first.floor, lower), (first.ceiling, upper)
        return Region(self.center, first.norm, first.eps, *map(np.concatenate, parts))

    @property
    def budget(self) -> int | None:
        return self.first.budget

    @property
    def counted(self) -> int:
        return len(self.first.center)

    @property
    def discrete(self) -> bool:
        return self.first.discrete

    @property
    def size(self) -> float:
        return self.first.size

    @property
    def farthest(self) -> Floats:
        return np.concatenate([self.first.farthest, self.state.center])

    def case(self, chosen: Mapping[int, int], undecided: Collection[int]) -> "WithState":
        return replace(self, first=self.first.case(chosen, undecided))

    def at(self, eps: float) -> "WithState":
        return replace(self, first=self.first.at(eps))

    def distances(self, x: Floats) -> Floats:
        return self.first.distances(x[..., : self.counted, :])

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        return np.concatenate([part.sample(rng, count) for part in (self.first, self.state)], 1)

    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        first, state = np.split(x, [self.counted])
        return np.concatenate([self.first.project(first, dtype), self.state.project(state, dtype)])

    def contains(self, x: Floats) -> bool:
        first, state = np.split(x, [self.counted])
        return self.first.contains(first) and self.state.contains(state)
