"""Zonotopes over blocks of symbols, and the ellipsoids that hold them.

Each input gives every block of symbols one value, which all zonotopes share.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.limits import FORWARD_MATRIX
from hybrid_verifier.proof.checker.midrad import TINY, UNIT, MidRad, at_least, lengths

_LEAST_WEIGHT = 2.0**-200


class Symbols(NamedTuple):
    """A block of `width` symbols in the unit ball of `norm`. Newer ones have larger numbers."""

    number: int
    width: int
    norm: str


SymbolBlocks = tuple[Symbols, ...]
"""From oldest to newest, as a matrix's columns are."""


class AffineForms(NamedTuple):
    """A zonotope. Row i is `generators[i] · symbols` plus a number that `center[i]` holds."""

    center: MidRad
    generators: Floats
    blocks: SymbolBlocks

    @classmethod
    def holding(cls, center: MidRad, generators: MidRad, blocks: SymbolBlocks) -> "AffineForms":
        return cls(center + around_zero(support(generators.rad, blocks)), generators.mid, blocks)

    def rows(self, rows: slice) -> "AffineForms":
        return AffineForms(self.center[rows], self.generators[rows].copy(), self.blocks)

    def range(self) -> MidRad:
        return self.center + around_zero(support(self.generators, self.blocks))


def around_zero(radius: Floats) -> MidRad:
    return MidRad(np.zeros(radius.shape), radius)


def room_for(rows: int, columns: int) -> tuple[int, int]:
    FORWARD_MATRIX.check(rows * columns, "The certificate")
    return rows, columns


def spans(blocks: SymbolBlocks) -> Iterable[tuple[slice, str]]:
    """The columns and the norm of each block. Neighbouring boxes count as one."""
    start = stop = 0
    for block, following in zip(blocks, (*blocks[1:], None), strict=False):
        stop += block.width
        if not (following and block.norm == following.norm == "inf"):
            yield slice(start, stop), block.norm
            start = stop


def support(generators: Floats, blocks: SymbolBlocks) -> Floats:
    """At least the most of each row times the symbols: the sum of its blocks' dual norms."""
    total = np.zeros(len(generators))
    for columns, norm in spans(blocks):
        part = generators[:, columns]
        total += lengths(part) if norm == "2" else (np.max if norm == "1" else np.sum)(abs(part), 1)
    return at_least(total, 2 * generators.shape[1])


def union(parts: Iterable[AffineForms]) -> SymbolBlocks:
    return tuple(sorted({block for part in parts for block in part.blocks}))


def marks(some: Iterable[Symbols], blocks: SymbolBlocks) -> Flags:
    """Which columns of `blocks` belong to `some`."""
    wanted = set(some)
    return np.array([block in wanted for block in blocks], bool).repeat([b.width for b in blocks])


def widened(part: AffineForms, blocks: SymbolBlocks) -> Floats:
    """Its generators over more blocks."""
    if part.blocks == blocks:
        return part.generators
    generators = np.zeros(room_for(len(part.generators), sum(block.width for block in blocks)))
    generators[:, marks(part.blocks, blocks)] = part.generators
    return generators


def stacked(parts: Sequence[AffineForms]) -> AffineForms:
    blocks = union(parts)
    room_for(sum(len(part.generators) for part in parts), sum(block.width for block in blocks))
    center = MidRad(*map(np.concatenate, zip(*((c.mid, c.rad) for c, _, _ in parts), strict=True)))
    return AffineForms(center, np.concatenate([widened(part, blocks) for part in parts]), blocks)


def stretched(generators: Floats, blocks: SymbolBlocks, weights: Floats) -> MidRad:
    """A matrix M such that `generators · symbols` is `M·u` for some u of the Euclidean unit ball.

    `Σ weight · symbol²` is at most `total`, so `u = symbol · √(weight / total)` will do.
    """
    weights = abs(weights) + _LEAST_WEIGHT
    most = [weights[c].sum() if norm == "inf" else weights[c].max() for c, norm in spans(blocks)]
    total = at_least(sum(most), 2 * len(weights))
    return MidRad(generators) * (MidRad(weights).inverse() * total).root()


def sum_of_ellipsoids(first: MidRad, second: MidRad, share: float) -> MidRad:
    """An ellipsoid is given by `M·Mᵀ`. This one holds the sum of two, for any `share`."""
    return first * (MidRad(abs(share)) + 1) + second * (MidRad(abs(share)).inverse() + 1)


def with_box(gram: MidRad, radii: Floats) -> MidRad:
    """An ellipsoid that holds the sum of one and a box. By Cauchy–Schwarz, any `share` will do."""
    share = MidRad(np.sqrt(abs(gram.mid.trace())) + _LEAST_WEIGHT)
    total = share + at_least(radii.sum(), len(radii))
    return gram * (total * share.inverse()) + (total * radii).moved(np.diag)


def factor(gram: MidRad) -> Floats:
    """Generators L of a ball that holds the ellipsoid, since `L·Lᵀ − gram` is semidefinite.

    That is shown by diagonal dominance, once rows and columns are multiplied by positive `scales`.
    """
    lower, scales = _proposed_factor(gram)
    residual = MidRad(lower).gram() - gram
    others = residual.size
    np.fill_diagonal(others, 0)
    spare = residual.moved(np.diagonal) * scales - MidRad(others) @ scales
    if not ((spare.lower >= 0) & (scales > 0)).all():
        raise OverflowError
    return lower


def _proposed_factor(gram: MidRad) -> tuple[Floats, Floats]:
    sizes = np.sqrt(abs(gram.mid.diagonal()) + gram.rad.diagonal())
    doubt = gram.rad + 4 * (len(sizes) + 4) * UNIT * np.outer(sizes, sizes) + 64 * TINY
    scales = 1 / np.sqrt(doubt.diagonal())
    try:
        return np.linalg.cholesky(gram.mid + np.diag(2 * (doubt @ scales) / scales)), scales
    except np.linalg.LinAlgError:
        return np.zeros_like(doubt), scales
