"""Stands in for wide frames during an ascent, which then never visits an input. Untrusted.

A frame adds `−ε‖Wᵀc‖` to a bound, where `c` are the coefficients of the values that read it. For an
L2 ball that is `−√(cᵀGc)` with one small Gram matrix G, whose product with `c` gives the minimiser
too. A box of many entries has nearly the same image as an ellipsoid. The multipliers that are best
for that are nearly the best for the box, on which they are then checked.
"""

from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.kernel.compiling import routine
from hybrid_verifier.kernel.lanes import Lanes, View, full, where
from hybrid_verifier.trusted.input_sets import TINY
from hybrid_verifier.trusted.matrices import Subset, at, push_forward, within
from hybrid_verifier.trusted.packing import L1, L2, TERM, PackedProgram, PackedRegion

_WIDE = 0.6
"""A frame is worth a sketch from so many entries for each value that reads it."""
_MANY = 24
"""A box in which fewer entries move is too far from round."""
_MOST_WEIGHTS = 1 << 24
_RANGE = 1e18
"""G holds squares. If its largest is beyond this either way, float32 has no room for `cᵀGc`."""


class Sketch(NamedTuple):
    """Frame t's G is the blocks `terms[firsts[t] : firsts[t + 1]]`, whose entries are `weights`.

    `center`, `[size]`, is what the frames' centres add to each value. Balls are sketched `exactly`.
    Of a box's frames that move at all, each has at least so many `entries` that do.
    """

    terms: NDArray[Any]
    weights: Floats
    firsts: Integers
    center: Floats
    exactly: bool
    entries: int


_NOTHING = np.zeros(0, np.float32)
NO_SKETCH = Sketch(np.zeros(0, TERM), _NOTHING, np.zeros(1, np.int64), _NOTHING, True, 1)


@np.errstate(all="ignore")
def sketch_of(program: PackedProgram, region: PackedRegion) -> Sketch:
    """`NO_SKETCH` unless the frames are wide, and each value reads one of them or none."""
    is_ball = region.norm == L2
    if region.norm == L1 or (is_ball and region.clipped):
        return NO_SKETCH
    if not (readers := _readers(program, region)):
        return NO_SKETCH
    lower, upper = (end.reshape(region.steps, -1) for end in (region.lower, region.upper))
    radii = (
        (upper - lower) / 2 if region.clipped else region.scale.reshape(lower.shape) * region.eps
    )
    moving = np.count_nonzero(radii, axis=1)
    entries = int(moving[moving > 0].min(initial=region.width))
    if not is_ball and entries < _MANY:
        return NO_SKETCH
    center, middles = np.zeros(len(program.bias), np.float32), lower / 2 + upper / 2
    terms, firsts, weights, filled, known = [], [0], [], 0, {}
    for frame, middle, radius in zip(readers, middles, radii[:, : region.width], strict=True):
        blocks = [program.weights[o : o + n * d].reshape(n, d) for _, n, _, d, o, _ in frame]
        for (row, rows, *_), block in zip(frame, blocks, strict=True):
            center[row : row + rows] = block @ middle[: region.width]
        if (key := (*(term[4] for term in frame), radius.tobytes())) not in known:
            known[key], filled = filled, filled + sum(map(len, blocks)) ** 2
            if filled > _MOST_WEIGHTS:
                return NO_SKETCH
            factors = _factors([block * radius for block in blocks], is_ball)
            weights += [(a @ b.T).ravel() for a in factors for b in factors]
        offset = known[key]
        for row, rows, *_ in frame:
            for source, sources, *_ in frame:
                terms.append((row, rows, source, sources, offset, False))
                offset += rows * sources
        firsts.append(len(terms))
    if not 1 / _RANGE < (grams := np.concatenate(weights)).max() < _RANGE:
        return NO_SKETCH
    return Sketch(np.array(terms, TERM), grams, np.array(firsts), center, is_ball, entries)


def _readers(program: PackedProgram, region: PackedRegion) -> list[list[tuple[int, ...]]]:
    """For each frame the terms that read it, in their order. Empty where a sketch would not do."""
    inputs = region.steps * region.features
    frames: list[list[tuple[int, ...]]] = [[] for _ in range(region.steps)]
    free_from = 0
    for term in program.terms[program.terms["source"] < inputs].tolist():
        row, rows, source, sources, _, diagonal = term
        if diagonal or source % region.features or sources != region.width or row < free_from:
            return []
        frames[source // region.features].append(term)
        free_from = row + rows
    wide = all(0 < _WIDE * sum(term[1] for term in frame) <= region.width for frame in frames)
    return frames if wide and not program.is_operand[:inputs].any() else []


def _factors(blocks: list[Floats], is_ball: bool) -> list[Floats]:
    """Blocks of F, with G = FFᵀ.

    For normal entries vᵢ of sizes σᵢ, `‖v‖₁²` is about `2/π · Σσᵢ · Σvᵢ²/σᵢ`.
    """
    if is_ball:
        return blocks
    sizes = np.sqrt(sum(np.einsum("ij,ij->j", block, block) for block in blocks))
    return [block * np.sqrt(2 / pi * sizes.sum() / (sizes + TINY)) for block in blocks]


@routine
def least_on_frames(sketch: Sketch, live: Subset, stop: int, c: View, drive: View) -> Lanes:
    """The frames' part of the bound, for the values before `stop`.

    Writes to `drive` what the minimiser adds to each value that reads a frame.
    """
    total = full(c, 0)
    for frame in range(len(sketch.firsts) - 1):
        terms = sketch.terms[sketch.firsts[frame] : sketch.firsts[frame + 1]]
        if terms[0].row >= stop:
            continue
        for term in terms:
            for v in within(live, term.row, term.row + term.rows * (term.row == term.source)):
                drive[v] = 0
        push_forward(terms, sketch.weights, live, live, c, drive)
        square = full(c, 0)
        for term in terms:
            for v in within(live, term.row, term.row + term.rows * (term.row == term.source)):
                square += c[v] * drive[v]
        stride = where(square > TINY, 1 / sqrt(square), 0)  # rounding can make a square negative
        for term in terms:
            for v in within(live, term.row, term.row + term.rows * (term.row == term.source)):
                drive[v] = at(sketch.center, v) - drive[v] * stride
                total += c[v] * drive[v]
    return total
