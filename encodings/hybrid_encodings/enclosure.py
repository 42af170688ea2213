"""Encloses tanh, sigmoid and products in bands, over cells that are split where a point is false.

A band is sound for any slopes, because its edges are the extremes of `f(y) − slopes · y` over the
cell, taken at every point where an extreme can lie.
"""

from dataclasses import dataclass, replace

import numpy as np

from hybrid_encodings.leaf import Floats, Leaf, Smooth

_LIBRARY_ERROR = 2.0**-44
"""Far above the relative error of tanh and of the arithmetic around it. It widens each band."""
_UNDERFLOW = 2.0**-1000
_BITS = 8
"""Slopes and edges are kept to this many bits of their own spread; edges round outwards."""
_WORST_SHARE = 0.25
"""Units are refined if their gap is at least this share of the largest."""
_THINNEST_CUT = 0.125
"""A split leaves at least this share of a cell on each side, so that cells do shrink."""


@dataclass(frozen=True, eq=False)
class Enclosure:
    """In some cell, the operands `y` have `low ≤ f(y) − slopes · y ≤ high` for every band.

    `cells` is `[cells, 2, operands]`, lowest corner first; `slopes` is `[cells, bands, operands]`;
    `low` and `high` are `[cells, bands]`, and infinite where nothing is known.
    """

    cells: Floats
    slopes: Floats
    low: Floats
    high: Floats


def enclosure_of(leaf: Leaf, node: Smooth, value: int) -> Enclosure:
    return enclose(node.kind, _cells(leaf, node, value))


@np.errstate(all="ignore")
def enclose(kind: str, cells: Floats) -> Enclosure:
    slopes, extremes = _product_bands(cells) if kind == "product" else _curve_bands(kind, cells)
    heights, linear = _function(kind, extremes), slopes[:, :, None] * extremes
    linear[np.broadcast_to(slopes[:, :, None] == 0, linear.shape)] = 0
    gaps = heights - linear.sum(-1)
    size = np.abs(heights) + np.abs(linear).sum(-1) + (kind == "sigmoid")
    error = _LIBRARY_ERROR * size.max(-1) + _UNDERFLOW
    low, high = gaps.min(-1) - error, gaps.max(-1) + error
    low, high = _shortened(low, high - low, np.floor), _shortened(high, high - low, np.ceil)
    known = np.isfinite(low) & np.isfinite(high) & np.isfinite(slopes).all(-1)
    slopes = np.where(known[..., None], slopes, 0)
    return Enclosure(cells, slopes, np.where(known, low, -np.inf), np.where(known, high, np.inf))


@np.errstate(all="ignore")
def refine(leaf: Leaf, point: Floats, resolution: float) -> Leaf | None:
    """The leaf with cells split where `point`, `[values]`, strays most from the true functions.

    None if no value strays by more than `resolution` of its interval.
    """
    nodes = [node for node in leaf.nodes if isinstance(node, Smooth)]
    gaps = np.zeros(len(point))
    for node in nodes:
        operands = np.stack([point[s : s + node.width] for s in node.sources], axis=-1)
        gaps[node.values] = np.abs(point[node.values] - _function(node.kind, operands))
    size = np.abs(point) + np.nan_to_num(leaf.upper - leaf.lower, posinf=1.0)
    floor = resolution * (size - np.abs(point)) + 8 * _LIBRARY_ERROR * size + _UNDERFLOW
    gaps = np.where(gaps > floor, gaps, 0)
    chosen = (gaps > 0) & (gaps >= _WORST_SHARE * gaps.max())
    split = {
        value: cells
        for node in nodes
        for value in node.values
        if chosen[value] and (cells := _split(leaf, node, value, point, gaps[value])) is not None
    }
    return replace(leaf, cells={**leaf.cells, **split}) if split else None


def _shortened(numbers: Floats, scale: Floats, rounding: np.ufunc) -> Floats:
    """`numbers` on a binary grid much finer than `scale`, since Z3 pays for every digit."""
    step = np.ldexp(1.0, np.frexp(scale)[1] - _BITS)
    steps = numbers / step
    exact = np.isfinite(scale) & (scale > 0) & (steps * step == numbers)
    return np.where(exact, rounding(steps) * step, numbers)


def _function(kind: str, operands: Floats) -> Floats:
    if kind == "product":
        return operands.prod(-1)
    y = operands[..., 0]
    return np.tanh(y) if kind == "tanh" else (1 + np.tanh(y / 2)) / 2


def _cells(leaf: Leaf, node: Smooth, value: int) -> Floats:
    operands = node.operands(value)
    return leaf.cells.get(value, np.array([[leaf.lower[operands], leaf.upper[operands]]]))


def _product_bands(cells: Floats) -> tuple[Floats, Floats]:
    """McCormick's slopes, and the corners, where a bilinear function has its extremes."""
    corners = np.stack([cells[:, [0, 0, 1, 1], 0], cells[:, [0, 1, 0, 1], 1]], axis=-1)
    slopes = _shortened(corners, np.diff(cells, axis=1), np.rint)[..., ::-1]
    return slopes, corners[:, None]


def _curve_bands(kind: str, cells: Floats) -> tuple[Floats, Floats]:
    """The slopes at both ends and of the chord; the ends, and the points with each slope."""
    stretch = 1 if kind == "tanh" else 2
    ends, steepest = cells[..., 0], stretch**-2.0
    chord = np.diff(_function(kind, cells)) / np.diff(ends)
    slopes = np.hstack([steepest / np.cosh(ends / stretch) ** 2, chord])
    slopes = _shortened(slopes, np.ptp(slopes, axis=1, keepdims=True), np.rint)
    slopes = np.clip(np.nan_to_num(slopes), 0, steepest)
    slopes[~np.isfinite(ends).all(-1)] = 0
    # The gap is flat at such a point, so the point's own rounding enters only squared.
    turn = stretch * np.arcsinh(np.sqrt(steepest - slopes) / np.sqrt(slopes))
    points = np.stack([-turn, turn, np.full_like(turn, -np.inf), np.full_like(turn, np.inf)], -1)
    return slopes[..., None], np.clip(points, ends[:, :1, None], ends[:, 1:, None])[..., None]


def _split(leaf: Leaf, node: Smooth, value: int, values: Floats, gap: float) -> Floats | None:
    """The partition, with the cell that lets the point in cut in two across its widest side.

    Solvers' points lie on the borders of cells, so nearness alone cannot say which cell that is.
    """
    bands, point = enclosure_of(leaf, node, value), values[node.operands(value)]
    cells, heights = bands.cells, values[value] - bands.slopes @ point
    whole = cells[:, 1].max(0) - cells[:, 0].min(0)
    beside = np.maximum(cells[:, 0] - point, point - cells[:, 1]) / whole
    above = np.maximum(bands.low - heights, heights - bands.high) / gap
    index = np.nan_to_num(np.hstack([beside, above])).max(-1).argmin()
    axis = np.nan_to_num((cells[index, 1] - cells[index, 0]) / whole, nan=0.5).argmax()
    low, high = cells[index, :, axis]
    edge = np.nan_to_num(_THINNEST_CUT * (high - low), posinf=0.0)
    cut = np.clip(point[axis], low + edge, high - edge)
    if not low < cut < high:
        return None
    cells = np.concatenate([cells, cells[index : index + 1]])
    cells[index, 1, axis] = cells[-1, 0, axis] = cut
    return cells
