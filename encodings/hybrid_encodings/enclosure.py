"""Relaxes smooth activations and products to bands, on cells that a spurious point refines.

A band is sound for any slopes, because its edges bound `f(y) − slopes · y` over the whole cell.
"""

from dataclasses import dataclass, replace

import numpy as np

from hybrid_encodings.forms import UNDERFLOW
from hybrid_encodings.leaf import Leaf, operands
from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import RELATIVE_ERROR, Activation
from hybrid_verifier.network.program import Affine, Product, Unary

_BITS = 8
"""Slopes and edges are kept to this many bits of their own spread; edges round outwards."""
_SHARES = np.linspace(0, 1, 65)
_BENDS = np.outer([-1, 1], 2.0 ** np.arange(-3, 6, 0.125)).ravel()
"""A curve is sampled evenly over its cell, and at these points, which a wide cell would skip."""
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


def enclosure_of(leaf: Leaf, node: Unary | Product, value: int) -> Enclosure:
    read = operands(node)[value - node.start]
    cells = leaf.cells.get(value, np.array([[leaf.lower[read], leaf.upper[read]]]))
    return enclose(
        node.activation if isinstance(node, Unary) else None, cells, leaf.allowance[value]
    )


@np.errstate(all="ignore")
def enclose(f: Activation | None, cells: Floats, allowance: float = 0.0) -> Enclosure:
    """Bands around `f` or, without one, around the product of two operands."""
    slopes, low, high = _curve_bands(f, cells[..., 0]) if f else _mccormick_bands(cells)
    if allowance:
        low, high = np.nextafter(low - allowance, -np.inf), np.nextafter(high + allowance, np.inf)
    low, high = _shortened(low, high - low, np.floor), _shortened(high, high - low, np.ceil)
    known = np.isfinite(low) & np.isfinite(high) & np.isfinite(slopes).all(-1)
    slopes = np.where(known[..., None], slopes, 0)
    return Enclosure(cells, slopes, np.where(known, low, -np.inf), np.where(known, high, np.inf))


@np.errstate(all="ignore")
def refine(leaf: Leaf, point: Floats, resolution: float) -> Leaf | None:
    """The leaf with cells split where `point`, `[size]`, strays most from the true functions.

    None if no value strays by more than `resolution` of its interval, and well past rounding.
    """
    gaps, widths = np.zeros(len(point)), np.nan_to_num(leaf.upper - leaf.lower, posinf=1.0)
    noise = (resolution + 32 * RELATIVE_ERROR) * widths + 2 * leaf.allowance + UNDERFLOW
    nodes = [node for node in leaf.program.nodes if not isinstance(node, Affine)]
    for node in nodes:
        y = point[operands(node)]
        if isinstance(node, Product):
            gaps[node.values] = np.abs(point[node.values] - y.prod(-1))
            noise[node.values] += 32 * RELATIVE_ERROR * np.abs(point[node.values])
        elif not node.activation.piecewise_linear:
            gaps[node.values] = np.abs(point[node.values] - node.activation(y[:, 0]))
            noise[node.values] += 32 * node.activation.rounding_error(y[:, 0])
    gaps = np.where(gaps > noise, gaps, 0)
    chosen = (gaps > 0) & (gaps >= _WORST_SHARE * gaps.max())
    split = {
        value: cells
        for node in nodes
        for value in (node.start + np.flatnonzero(chosen[node.values])).tolist()
        if (cells := _split(leaf, node, value, point, gaps[value])) is not None
    }
    return replace(leaf, cells={**leaf.cells, **split}) if split else None


def _shortened(numbers: Floats, scale: Floats, rounding: np.ufunc) -> Floats:
    """`numbers` on a binary grid much finer than `scale`, since Z3 pays for every digit."""
    step = np.ldexp(1.0, np.frexp(scale)[1] - _BITS)
    steps = numbers / step
    exact = np.isfinite(scale) & (scale > 0) & (steps * step == numbers)
    return np.where(exact, rounding(steps) * step, numbers)


def _mccormick_bands(cells: Floats) -> tuple[Floats, Floats, Floats]:
    """A bilinear function has its extremes at the corners."""
    corners = np.stack([cells[:, [0, 0, 1, 1], 0], cells[:, [0, 1, 0, 1], 1]], axis=-1)
    slopes = _shortened(corners, np.diff(cells, axis=1), np.rint)[..., ::-1]
    heights, linear = corners.prod(-1)[:, None], slopes[:, :, None] * corners[:, None]
    gaps, size = heights - linear.sum(-1), np.abs(heights) + np.abs(linear).sum(-1)
    error = RELATIVE_ERROR * size.max(-1) + UNDERFLOW
    return slopes, gaps.min(-1) - error, gaps.max(-1) + error


def _curve_bands(f: Activation, ends: Floats) -> tuple[Floats, Floats, Floats]:
    """Bands with the slopes of the tangents at both `[cells, 2]` ends, and of the chord.

    Between two samples `f` is convex or concave. So `f(y) − slope · y` passes its values there
    only if it turns, and then by less than the flatter of its two tangents does.
    """
    slopes = np.hstack([f.derivative(ends), np.diff(f(ends)) / np.diff(ends)])
    slopes = np.where(np.isfinite(slopes), slopes, slopes[:, :1])
    slopes = _shortened(slopes, np.ptp(slopes, axis=1, keepdims=True), np.rint)[..., None]
    fixed = np.tile([0, *f.kinks, *f.convex_part, *_BENDS / f.stretch], (len(ends), 1))
    samples = np.hstack([ends, ends[:, :1] + np.diff(ends) * _SHARES, fixed])
    y = np.sort(np.clip(samples, ends[:, :1], ends[:, 1:]))[:, None]
    a, b, gaps = y[..., :-1], y[..., 1:], f(y) - slopes * y
    # The slopes are taken just inside, on the right side of any kink.
    at_a, at_b = (f.derivative(np.nextafter(p, q)) - slopes for p, q in ((a, b), (b, a)))
    dip, bump = ((b - a) * np.minimum(s * at_a, -s * at_b).clip(0) for s in (-1, 1))
    size = np.maximum(-a, b)
    error = 4 * f.rounding_error(size) + RELATIVE_ERROR * np.abs(slopes) * size
    low = np.minimum(gaps[..., :-1], gaps[..., 1:]) - dip - error
    high = np.maximum(gaps[..., :-1], gaps[..., 1:]) + bump + error
    return slopes, low.min(-1), high.max(-1)


def _split(
    leaf: Leaf, node: Unary | Product, value: int, values: Floats, gap: float
) -> Floats | None:
    """The partition, with the cell that lets the point in cut in two across its widest side.

    Solvers' points lie on the borders of cells, so nearness alone cannot say which cell that is.
    """
    bands, point = enclosure_of(leaf, node, value), values[operands(node)[value - node.start]]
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
