"""Follows a cover: parts of the inputs that leave none out, in each of which every rival loses.

A *part* is the claim's inputs in a `[2, rows, width]` box whose `moved` rows are not at the centre.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.limits import OPEN_INTERVALS
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.forward import Pass
from hybrid_verifier.proof.checker.grids import PassOnGrid
from hybrid_verifier.proof.checker.midrad import MidRad
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.plans import CoverRecord
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.region import CheckedRegion
from hybrid_verifier.proof.checker.zonotopes import room_for

_MOST_POINTS, _BATCH_POINTS, _BATCH_PARTS, _BATCH_ENTRIES = 4096, 1024, 64, 2**22


class _Part(NamedTuple):
    box: Floats
    moved: frozenset[int]


def follow_cover(
    given: Certificate,
    cover: CoverRecord,
    model: CheckedProgram,
    inputs: CheckedRegion,
    rivals: list[list[int]],
) -> None:
    """Returns only if no input of the claim's set violates it."""
    budget = math.inf if given.budget is None else given.budget
    _require(cover.root.shape[1:] == given.center.shape, "is of other inputs")

    def close(margins: Floats) -> None:
        won = np.isfinite(margins) & (margins > 0)
        _require(all(won[:, rival].any(1).all() for rival in rivals), "leaves a part open")

    low, high = inputs.ends.reshape(cover.root.shape)
    root = np.array([np.minimum(low, cover.root[0]), np.maximum(high, cover.root[1])])
    on_grids = defaultdict(list)
    for part, leaf in _leaves(given, cover, root, budget):
        if len(part.moved) > budget:
            continue
        if leaf is None:
            _require(_is_outside(given, part, budget), "skips a part that meets the region")
        elif isinstance(leaf, int):
            grid = _texts(given, part, budget) if given.discrete else _grid(part.box, leaf)
            # Those that first move at the same row share the work before it.
            first = int(np.argmax((grid != given.center.ravel()).any(tuple(range(grid.ndim - 1)))))
            shape = (len(grid).bit_length(),) if given.discrete else grid.shape
            on_grids[shape].append((first // given.center.shape[1], grid))
            if grid.size * len(on_grids[shape]) > _BATCH_ENTRIES:
                close(_on_grids(model, cover, on_grids.pop(shape), not given.discrete))
        else:
            box = Pass(model, MidRad.between(*part.box.reshape(2, -1)), "inf", leaf).box(cover.plan)
            close(box[None, model.program.outputs, 0])
    for grids in on_grids.values():
        close(_on_grids(model, cover, grids, not given.discrete))


def _leaves(
    given: Certificate, cover: CoverRecord, root: Floats, budget: float
) -> Iterator[tuple[_Part, int | Floats | None]]:
    """`read_certificate` has seen that the tree ends with the last part."""
    waiting, (rows, width) = [_Part(root, frozenset())], given.center.shape
    for entry in cover.tree:
        box, moved = waiting.pop()
        if len(moved) >= budget:
            still = [row for row in range(given.counted) if row not in moved]
            box[:, still] = given.center[still]
        if not isinstance(entry, tuple):
            yield _Part(box, moved), entry
            continue
        OPEN_INTERVALS.check(len(waiting) * box.size, "The certificate")
        (index, point), first, more = entry, box.copy(), moved
        row, column = (index, 0) if point is None else divmod(index, width)
        _require(row < (given.counted if point is None else rows), "splits what does not exist")
        if point is None:
            first[:, row], more = given.center[row], moved | {row}
        elif given.discrete and row < given.counted:
            first[:, row, column], box[:, row], more = 0, np.arange(width) == column, moved | {row}
        else:
            first[1, row, column] = box[0, row, column] = np.clip(point, *box[:, row, column])
        waiting += [_Part(box, more), _Part(first, moved)]


def _is_outside(given: Certificate, part: _Part, budget: float) -> bool:
    """A set that holds a point holds all that are nearer its centre in every entry."""
    nearest = np.clip(given.center, *part.box)
    differs = nearest != given.center
    limited = (nearest < given.floor) | (nearest > given.ceiling) | differs & (given.scale == 0)
    if limited.any() or differs[: given.counted].any(1).sum() > budget:
        return True
    for row in np.flatnonzero(differs.any(1)) if given.eps is not None else ():
        entries = (array[row, differs[row]] for array in (nearest, given.center, given.scale))
        moves = [
            abs(Fraction(x) - Fraction(c)) / Fraction(s) for x, c, s in zip(*entries, strict=True)
        ]
        power = 2 if given.norm == "2" else 1
        most = Fraction(given.eps or 0) ** power
        if (max if given.norm == "inf" else sum)(move**power for move in moves) > most:
            return True
    return False


def _grid(box: Floats, points: int) -> Floats:
    """`[*grid, inputs]`, with so many `points` along each input that moves."""
    low, high = box.reshape(2, -1)
    moving = np.flatnonzero(low != high)
    fits = len(moving) < 13 and 1 < points <= _MOST_POINTS and points ** len(moving) <= _MOST_POINTS
    _require(fits, "has a grid that is too large, or too small")
    room_for(points ** len(moving), len(low))
    grid = np.tile(low, (*([points] * len(moving) or [1]), 1))
    for axis, value in enumerate(moving[::-1]):
        grid[..., value] = np.linspace(low[value], high[value], points).reshape(-1, *[1] * axis)
    return grid


def _texts(given: Certificate, part: _Part, budget: float) -> Floats:
    """`[texts, inputs]`: every input of a part of a discrete set, or the centre if it has none."""
    (low, high), counted, width = part.box, given.counted, part.box.shape[-1]
    _require((low == high)[counted:].all(), "lists the texts of a part whose state moves")
    ones = [(np.flatnonzero(row >= 1) + k * width).tolist() for k, row in enumerate(high[:counted])]
    free = [row for row in range(counted) if ones[row] and row not in part.moved]
    if not all(ones[row] for row in part.moved):
        free = []
    texts = (
        text
        for more in range(int(min(len(free), budget - len(part.moved))) + 1)
        for rows in combinations(free, more)
        for text in product(*(ones[row] for row in (*part.moved, *rows)))
    )
    listed = list(islice(texts, _MOST_POINTS + 1)) or [()]
    _require(len(listed) <= _MOST_POINTS, "has too many texts in a part")
    grid = np.zeros(room_for(len(listed), low.size))
    grid[:, counted * width :] = low[counted:].ravel()
    grid[
        [k for k, text in enumerate(listed) for _ in text], [v for text in listed for v in text]
    ] = 1
    return grid


def _on_grids(
    model: CheckedProgram, cover: CoverRecord, grids: list[tuple[int, Floats]], between: bool
) -> Floats:
    """The margins' lower ends. A shorter list of texts repeats itself."""
    shape, found = max(grid.shape for _, grid in grids), []
    batch = max(1, min(_BATCH_PARTS, _BATCH_POINTS // math.prod(shape[:-1])))
    grids.sort(key=lambda pair: pair[0])
    for start in range(0, len(grids), batch):
        some = np.stack([np.resize(grid, shape) for _, grid in grids[start : start + batch]], -2)
        found.append(PassOnGrid(model, some, between).margins(cover.plan))
    return np.concatenate(found)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise Rejected(f"its cover {fault}")
