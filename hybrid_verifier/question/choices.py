"""The input sets with a finite choice: which frames move, or which words are swapped."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.region import Norm, Region


def _largest(scores: Floats, most: int) -> Flags:
    """Flags the `most` largest of `[..., rows]` scores."""
    return np.argsort(np.argsort(-scores, kind="stable")) < most


def _moving(region: Region, rows: list[int]) -> Region:
    return replace(region, scale=region.scale * np.isin(range(len(region.scale)), rows)[:, None])


@dataclass(frozen=True, eq=False)
class FewFrames(InputSet):
    """The points of `region` at which at most `most` frames differ from the centre."""

    region: Region
    most: int

    def __post_init__(self) -> None:
        vars(self).update(center=self.region.center, eps=self.region.eps)

    @property
    def hull(self) -> Region:
        return self.region

    @property
    def budget(self) -> int:
        return self.most

    @property
    def size(self) -> float:
        return self.region.size

    @property
    def farthest(self) -> Floats:
        return self.region.farthest

    def case(self, chosen: Mapping[int, int], undecided: Collection[int]) -> Region:
        return _moving(self.region, [*chosen, *undecided])

    def at(self, eps: float) -> "FewFrames":
        return replace(self, region=self.region.at(eps))

    def distances(self, x: Floats) -> Floats:
        return self.region.distances(x)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        scores = rng.random((count, self.counted)) * self.region.scale.any(axis=1)
        moving = _largest(scores, self.most)[..., None]
        return np.where(moving, self.region.sample(rng, count), self.center)

    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        x = self.region.project(x, np.float64)
        moving = _largest(self.distances(x), self.most)[:, None]
        return self.region.project(np.where(moving, x, self.center), dtype)

    def contains(self, x: Floats) -> bool:
        return (x != self.center).any(axis=1).sum() <= self.most and self.region.contains(x)


@dataclass(frozen=True, eq=False)
class Swaps(InputSet):
    """Row t is zero, or has a single 1 in a place that `allowed[t]` flags: that synonym is used.

    At most `eps` rows are not zero.
    """

    allowed: Flags
    eps: float

    def __post_init__(self) -> None:
        vars(self).update(center=np.zeros(self.allowed.shape))

    @cached_property
    def hull(self) -> Region:
        """Each row is a simplex: the L1 ball's part with no negative entry."""
        ones, alone = self.allowed * float(self.budget > 0), self.allowed.shape[1] == 1
        return Region(self.center, Norm.INF if alone else Norm.L1, 1.0, ones, self.center, ones)

    @property
    def budget(self) -> int:
        return int(min(self.eps, self.allowed.any(axis=1).sum()))

    @property
    def discrete(self) -> bool:
        return True

    @property
    def size(self) -> float:
        return float(self.counted)

    @property
    def farthest(self) -> Floats:
        return self._chosen(self.allowed * 1.0, self.counted)

    def case(self, chosen: Mapping[int, int], undecided: Collection[int]) -> Region:
        center = self.center.copy()
        center[list(chosen), list(chosen.values())] = 1
        return _moving(replace(self.hull, center=center), list(undecided))

    def at(self, eps: float) -> "Swaps":
        return replace(self, eps=eps)

    def distances(self, x: Floats) -> Floats:
        swapped = (x != 0).any(axis=-1)
        return swapped * swapped.sum(axis=-1, keepdims=True).astype(float)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        return self._chosen(rng.random((count, *self.allowed.shape)) * self.allowed, self.budget)

    def project(self, x: Floats, dtype: type[np.floating]) -> Floats:
        """Each row goes to the nearest corner of its simplex."""
        shares = np.clip(x, 0, 1) * self.allowed
        gains = shares - (1 - shares.sum(axis=1, keepdims=True))
        return self._chosen(gains * self.allowed, self.budget).astype(dtype)

    def contains(self, x: Floats) -> bool:
        ones = (x == 1) & self.allowed
        single = (ones | (x == 0)).all() and ones.sum(axis=1).max() <= 1
        return bool(single and ones.sum() <= self.budget)

    def _chosen(self, scores: Floats, most: int) -> Floats:
        """Each row's best synonym, in the `most` rows where its score is highest and positive."""
        best = scores.max(axis=-1)
        rows = _largest(best, most) & (best > 0)
        return np.eye(scores.shape[-1])[scores.argmax(axis=-1)] * rows[..., None]
