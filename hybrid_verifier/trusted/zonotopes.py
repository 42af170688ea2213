"""Zonotopes whose generators come in boxes and balls, and the ellipsoids that hold them.

Arrays are float64 and may have leading batch axes. Every allowance for rounding errs upwards.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Array, indices_for, like, namespace
from hybrid_verifier.trusted.rounding import UNIT

FLOOR = 2.0**-200
"""More than one operation can lose by underflow. Overflow gives NaN or infinity, so no bound."""
_HUGE = 2.0**800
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
            part = xp.sqrt(xp.einsum("...k,...k->...", each, each) + FLOOR**2)
        else:
            part = abs(part) if dual == BOX else xp.amax(abs(each), -1)
        total = total + xp.einsum("...k->...", part)
    return total * (1 + precision(start)) + FLOOR


@dataclass(frozen=True, eq=False)
class Zonotope:
    """Row i is `center[i] + generators[i] · symbols`, give or take `slack[i]`.

    Batch axes of length 1 stand for any length. The centre may have those of a grid before them.
    """

    center: Array
    generators: Array
    blocks: Blocks
    slack: Array

    @cached_property
    def radius(self) -> Array:
        """Without the slack."""
        return support(self.generators, self.blocks)

    @cached_property
    def size(self) -> Array:
        """About the most that a row's absolute value can be."""
        farthest = abs(self.center)
        if grid := tuple(range(farthest.ndim - self.slack.ndim)):
            farthest = namespace(farthest).amax(farthest, grid)
        return farthest + self.radius + self.slack

    def generators_of(self, some: Blocks) -> Array:
        return self.generators[..., indices_for(columns_of(some, self.blocks), self.generators)]

    def widened(self, slack: Array) -> "Zonotope":
        wider = Zonotope(self.center, self.generators, self.blocks, self.slack + slack)
        vars(wider).update(radius=self.radius, size=self.size + slack)
        return wider


class RowsOf(NamedTuple):
    """Some rows of a zonotope."""

    of: Zonotope
    rows: slice = slice(None)


class Summand(NamedTuple):
    """Adds `weight` times `source` to some rows. A weight with one axis is a diagonal.

    It may be off by one rounding. `sizes` are its absolute values.
    """

    rows: slice
    weight: Array
    sizes: Array
    source: RowsOf


def lengths(rows: Array) -> Array:
    """At least the Euclidean norm of each row."""
    return support(rows, (NoiseBlock(0, rows.shape[-1], BALL),))


def union(zonotopes: Iterable[Zonotope]) -> Blocks:
    return tuple(sorted({block for zonotope in zonotopes for block in zonotope.blocks}))


def columns_of(some: Blocks, blocks: Blocks) -> Any:
    """Where the columns of `some` lie among those of `blocks`: a slice if they are in one run."""
    first = blocks.index(some[0]) if some else 0
    if blocks[first : first + len(some)] == some:
        return slice(start := _width(blocks[:first]), start + _width(some))
    widths, wanted = [block.width for block in blocks], set(some)
    return np.flatnonzero(np.repeat([block in wanted for block in blocks], widths))


def stacked(parts: Sequence[RowsOf]) -> Zonotope:
    """The parts, one below another, over the same symbols."""
    blocks, stop = union(part.of for part in parts), 0
    centers, generators, slacks = [], [], []
    for zonotope, read in parts:
        own = zonotope.generators[..., read, :]
        rows = slice(stop, stop := stop + own.shape[-2])
        generators.append(((rows, columns_of(zonotope.blocks, blocks)), own))
        centers.append(((rows,), zonotope.center[..., read]))
        slacks.append(((rows,), zonotope.slack[..., read]))
    return Zonotope(
        _placed(centers, stop, add=False),
        _placed(generators, stop, _width(blocks), add=False),
        blocks,
        _placed(slacks, stop, add=False),
    )


def boxed(part: RowsOf, serial: int) -> Zonotope:
    """With a new block of symbols in place of the slack."""
    whole, rows = part
    slack, own = whole.slack[..., rows], whole.generators[..., rows, :]
    (count, columns), every = own.shape[-2:], slice(None)
    box = slack[..., None] * like(np.eye(count), slack)
    parts = [((every, slice(columns)), own), ((every, slice(columns, None)), box)]
    generators = _placed(parts, count, columns + count, add=False) if columns else box
    blocks = (*whole.blocks, NoiseBlock(serial, count, BOX))
    wider = Zonotope(whole.center[..., rows], generators, blocks, 0 * slack)
    vars(wider).update(size=whole.size[..., rows])
    return wider


def affine(start: Zonotope, terms: Sequence[Summand]) -> tuple[Zonotope, Array]:
    """`start` plus the terms, and the total size of all the products in those."""
    blocks, everywhere = union([start, *(term.source.of for term in terms)]), (slice(None),)
    generators = [((slice(None), columns_of(start.blocks, blocks)), start.generators)]
    centers, slacks = [(everywhere, start.center)], [(everywhere, start.slack)]
    masses, summands, width = [(everywhere, 0 * start.slack)], 1, start.slack.shape[-1]
    for rows, weight, sizes, (source, read) in terms:
        if source.blocks:
            own = source.generators[..., read, :]
            product = weight[:, None] * own if weight.ndim == 1 else weight @ own
            generators.append(((rows, columns_of(source.blocks, blocks)), product))
        centers.append(((rows,), _times(weight, source.center[..., read])))
        slacks.append(((rows,), _times(sizes, source.slack[..., read])))
        masses.append(((rows,), _times(sizes, source.size[..., read])))
        summands += 1 if weight.ndim == 1 else weight.shape[1]
    mass = _placed(masses, width)
    rounding = (start.size + mass) * ((summands + 8) * UNIT) + FLOOR
    total = _placed(generators[bool(blocks and not start.blocks) :], width, _width(blocks))
    return Zonotope(_placed(centers, width), total, blocks, _placed(slacks, width) + rounding), mass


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
    xp, rows = namespace(gram), indices_for(np.arange(gram.shape[-1]), gram)
    added = len(rows) * (error + precision(len(rows))) * (size + FLOOR) ** 2
    gram[..., rows, rows] += added
    if xp is not np:
        factor, failed = xp.linalg.cholesky_ex(gram)
        return xp.where(failed[..., None, None] != 0, np.nan, factor)
    if (lost := ~(added.sum(-1) < _HUGE)).any():  # so that one overflow does not end a whole batch
        gram[lost] = np.eye(len(rows))
    factor = np.linalg.cholesky(gram)
    factor[lost] = np.nan
    return factor


def merged(whole: Zonotope, old: Blocks, weights: Array, serial: int) -> Zonotope:
    """With fewer generators: one new ball takes the place of the `old` blocks and the slack."""
    xp, count = namespace(weights), whole.center.shape[-1]
    kept = tuple(sorted({*whole.blocks} - {*old}))
    outer = enclosing(whole.generators_of(old), old, weights)
    gram, rows = outer @ outer.mT, indices_for(np.arange(count), outer)
    # By Cauchy–Schwarz, this holds the sum of the ellipsoid and the slack's box, for any `share`.
    share = xp.sqrt(gram[..., rows, rows].sum(-1) + FLOOR**2)[..., None]
    total = share + whole.slack.sum(-1)[..., None]
    gram = gram * (total / share)[..., None]
    gram[..., rows, rows] += total * whole.slack
    ball = root(gram, xp.sqrt(gram[..., rows, rows] + FLOOR**2), precision(outer.shape[-1] + count))
    if kept:
        ball = xp.concatenate([whole.generators_of(kept), ball], -1)
    return Zonotope(whole.center, ball, (*kept, NoiseBlock(serial, count, BALL)), 0 * whole.slack)


def _width(blocks: Blocks) -> int:
    return sum(block.width for block in blocks)


def _times(weight: Array, vector: Array) -> Array:
    if weight.ndim == 1:
        return weight * vector
    return (vector.reshape(-1, weight.shape[1]) @ weight.T).reshape(*vector.shape[:-1], -1)


def _placed(parts: Sequence[tuple[tuple[Any, ...], Array]], *shape: int, add: bool = True) -> Array:
    """A `[..., *shape]` array of zeros, with each part added or put at its index."""
    first, *rest = arrays = [array for _, array in parts]
    if all(array.shape[-len(shape) :] == shape for array in arrays):
        return sum(rest, first)
    batch = max(array.shape[: -len(shape)] for array in arrays)
    total = namespace(first).zeros((*batch, *shape), dtype=first.dtype, device=first.device)
    for (*rows, last), array in parts:
        index = ..., *rows, indices_for(last, total)
        total[index] = total[index] + array if add else array
    return total
