"""Zonotopes whose generators come in boxes and balls, and the ellipsoids that hold them.

Arrays are float64 and may have leading batch axes. Every allowance for rounding errs upwards.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, namespace
from hybrid_verifier.trusted.rounding import UNIT

FLOOR = 2.0**-200
"""More than one operation can lose by underflow. Overflow gives NaN or infinity, so no bound."""
BOX, BALL = 1.0, 2.0
"""The dual norms of a block of generators."""


class NoiseBlock(NamedTuple):
    """`width` noise symbols, which lie in the unit ball of the norm whose dual is `dual`."""

    serial: int
    width: int
    dual: float


Blocks = tuple[NoiseBlock, ...]
"""In the order of their serial numbers, which is the order of a matrix's columns."""


def precision(columns: int) -> float:
    """Far more than the relative error of a few sums over so many columns, one after another."""
    return 256 * UNIT * (columns + 256)


def support(generators: Array, blocks: Blocks) -> Array:
    """At least the most of each row of `[..., rows, columns]` times the noise symbols."""
    xp, total, start = namespace(generators), generators[..., :0].sum(-1), 0
    for (width, dual), run in groupby(blocks, lambda block: block[1:]):
        count = len(list(run))
        part, start = generators[..., start : start + count * width], start + count * width
        each = part.reshape(*part.shape[:-1], count, width)
        if dual == BALL:
            part = xp.sqrt(xp.einsum("...k,...k->...", each, each))
        else:
            part = abs(part) if dual == BOX else xp.amax(abs(each), -1)
        total = total + xp.einsum("...k->...", part)
    return total * (1 + precision(start)) + FLOOR


@dataclass(frozen=True, eq=False)
class Zonotope:
    """Row i is `center[i] + generators[i] · symbols`, give or take `slack[i]`."""

    center: Array
    generators: Array
    blocks: Blocks
    slack: Array

    @cached_property
    def radius(self) -> Array:
        """Without the slack."""
        return support(self.generators, self.blocks)


class RowsOf(NamedTuple):
    """Some rows of a zonotope."""

    of: Zonotope
    rows: slice = slice(None)


def lengths(rows: Array) -> Array:
    """At least the Euclidean norm of each row."""
    return support(rows, (NoiseBlock(0, rows.shape[-1], BALL),))


def union(zonotopes: Iterable[Zonotope]) -> Blocks:
    return tuple(sorted({block for zonotope in zonotopes for block in zonotope.blocks}))


def columns_of(some: Blocks, blocks: Blocks) -> Any:
    """Where the columns of `some` lie among those of `blocks`: a slice if they are in one run."""
    widths, wanted = [block.width for block in blocks], set(some)
    found = np.flatnonzero(np.repeat([block in wanted for block in blocks], widths))
    unbroken = len(found) and found[-1] - found[0] == len(found) - 1
    return slice(found[0], found[-1] + 1) if unbroken else found


def stacked(parts: Sequence[RowsOf]) -> Zonotope:
    """The parts, one below another, over the same symbols."""
    xp, blocks = namespace(parts[0].of.center), union(part.of for part in parts)
    center = xp.concatenate([part.of.center[..., part.rows] for part in parts], -1)
    slack = xp.concatenate([part.of.slack[..., part.rows] for part in parts], -1)
    generators, start = _zeros(center, blocks), 0
    for zonotope, rows in parts:
        own = zonotope.generators[..., rows, :]
        stop = start + own.shape[-2]
        generators[..., start:stop, columns_of(zonotope.blocks, blocks)] = own
        start = stop
    return Zonotope(center, generators, blocks, slack)


def affine(terms: Sequence[tuple[slice, Array, RowsOf]], biases: Array) -> Zonotope:
    """The sum of `[count, ..., width]` biases, and of weights times sources, added to some rows.

    A weight with one axis is a diagonal. It may be off by one rounding.
    """
    blocks = union(source.of for _, _, source in terms)
    center, mass = biases.sum(0), abs(biases).sum(0)
    generators, slack, summands = _zeros(center, blocks), 0 * center, len(biases)
    for rows, weight, (source, read) in terms:
        own, columns = source.generators[..., read, :], columns_of(source.blocks, blocks)
        middle, size = source.center[..., read], abs(weight)
        extent = abs(middle) + source.radius[..., read]
        if weight.ndim == 1:
            generators[..., rows, columns] += weight[:, None] * own
        else:
            generators[..., rows, columns] += weight @ own
        center[..., rows] += _times(weight, middle)
        mass[..., rows] += _times(size, extent)
        slack[..., rows] += _times(size, source.slack[..., read])
        summands += 1 if weight.ndim == 1 else weight.shape[1]
    rounding = (mass + slack) * (summands + 8) * UNIT + FLOOR
    return Zonotope(center, generators, blocks, slack + rounding)


def enclosing(generators: Array, blocks: Blocks, weights: Array) -> Array:
    """A matrix that takes the unit ball to a set that holds all that `generators` reach.

    For any positive `weights`, the sum of `weight · symbol²` is at most `total`.
    """
    xp = namespace(weights)
    weights = abs(weights) + FLOOR
    squares = tuple(block._replace(dual=BOX if block.dual == BOX else np.inf) for block in blocks)
    total = support(weights[..., None, :], squares)
    return generators * xp.sqrt(total / weights)[..., None, :]


def root(gram: Array, size: Array, error: float) -> Array:
    """Generators of a ball that holds the ellipsoid of a positive semidefinite matrix.

    `gram[i, j]` is within `error · size[i] · size[j]` of that matrix, and at most 100 times that
    product. Only its lower triangle is read. What is added to the diagonal dominates those errors
    and the backward error of a Cholesky factorisation. If that breaks down, NumPy raises.
    """
    xp, rows = namespace(gram), np.arange(gram.shape[-1])
    gram[..., rows, rows] += len(rows) * (error + precision(len(rows))) * (size + FLOOR) ** 2
    return np.linalg.cholesky(gram) if xp is np else xp.linalg.cholesky_ex(gram).L


def merged(whole: Zonotope, old: Blocks, weights: Array, serial: int) -> Zonotope:
    """With fewer generators: one new ball takes the place of the `old` blocks and the slack."""
    xp, count = namespace(weights), whole.center.shape[-1]
    kept = tuple(sorted({*whole.blocks} - {*old}))
    outer = enclosing(whole.generators[..., columns_of(old, whole.blocks)], old, weights)
    gram, rows = outer @ outer.mT, np.arange(count)
    # The slack's box lies in a ball √count times as wide, which gets a tiny weight of its own.
    gram *= 1 + 2.0**-24
    gram[..., rows, rows] += (1 + 2.0**24) * count * whole.slack**2
    ball = root(gram, xp.sqrt(gram[..., rows, rows]), precision(outer.shape[-1]))
    generators = xp.concatenate([whole.generators[..., columns_of(kept, whole.blocks)], ball], -1)
    return Zonotope(
        whole.center, generators, (*kept, NoiseBlock(serial, count, BALL)), 0 * whole.slack
    )


def _times(weight: Array, vector: Array) -> Array:
    return weight * vector if weight.ndim == 1 else vector @ weight.T


def _zeros(center: Array, blocks: Blocks) -> Array:
    shape = (*center.shape, sum(block.width for block in blocks))
    return namespace(center).zeros(shape, dtype=center.dtype, device=center.device)
