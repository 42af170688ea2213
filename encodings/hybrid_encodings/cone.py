"""L2 balls: the few directions of a frame that the network reads, and planes that touch a ball."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from hybrid_encodings.leaf import Floats, Indices, Leaf, Sum

_ON_THE_BALL = 1 + 2.0**-40
"""A plane cannot usefully cut off a point whose move is no longer than this."""
_DIRECTION_STEPS = 2.0**26
"""A tangent's direction is rounded to this grid, to keep rationals short. Any direction holds."""
_ROOT_BITS = 64


@dataclass(frozen=True, eq=False)
class Reduction:
    """A frame's unit ball, seen by the network as the smaller unit ball `basis @ z`.

    `basis` is `[movable, k]`. Putting it for the move changes each of the `[k]` values `readers`
    by at most its `leftover`.
    """

    basis: Floats
    readers: Indices
    leftover: Floats


def reduction(leaf: Leaf, step: int) -> Reduction | None:
    """None unless the frame's ball is uncut, and is read only by fewer sums than it has entries."""
    balls, movable = leaf.balls, leaf.balls.movable(step)
    center, reach = balls.center.flat[movable], balls.eps * balls.scale.flat[movable]
    if (leaf.lower[movable] > center - reach).any() or (leaf.upper[movable] < center + reach).any():
        return None
    read = _readers(leaf, movable)
    if read is None or not 0 < len(read[0]) < len(movable):
        return None
    readers, matrix, size = read[0], read[1] * reach, read[2] @ reach
    if not np.isfinite(size).all():
        return None
    q, _ = np.linalg.qr(matrix.T)
    # M d = M Q (Qᵀd) + (M − M Q Qᵀ) d, and ‖Qᵀd‖ is at most `stretch`.
    rounding = q.size * 2.0**-50
    stretch = 1 + np.linalg.norm(q.T @ q - np.eye(len(readers))) + rounding
    leftover = np.abs(matrix - matrix @ q @ q.T).sum(1) + rounding * size
    return Reduction(q * stretch, readers, leftover)


@np.errstate(all="ignore")
def with_tangents(leaf: Leaf, point: Floats, touching: bool = False) -> Leaf | None:
    """The leaf with a plane for each ball that `point`, `[values]`, lies outside, if any.

    With `touching`, a ball that holds the point gets the plane that is nearest to it.
    """
    if not leaf.has_cones:
        return None
    balls, tangents, shortest = leaf.balls, [], 0.0 if touching else _ON_THE_BALL
    for step in range(len(balls.center)):
        movable = balls.movable(step)
        reach = balls.eps * balls.scale.flat[movable]
        move = (point[movable] - balls.center.flat[movable]) / reach
        blur = np.linalg.norm(np.spacing(point[movable]) / reach)
        # A cut within the directions that are read removes far more than one across them.
        reduced = reduction(leaf, step)
        for direction in ([reduced.basis @ (move @ reduced.basis)] if reduced else []) + [move]:
            plane = np.round(direction / np.linalg.norm(direction) * _DIRECTION_STEPS)
            # Judged after rounding: a plane that spares the point would be added for ever.
            if shortest + blur < plane @ move / np.linalg.norm(plane) < np.inf:
                tangents.append((step, plane))
                break
    return replace(leaf, tangents=(*leaf.tangents, *tangents)) if tangents else None


@np.errstate(all="ignore")
def shortened(leaf: Leaf, point: Floats) -> Floats:
    """`point`, `[values]`, without the parts of its frames' moves that the network never reads."""
    balls, point = leaf.balls, point.copy()
    for step in range(len(balls.center)):
        if reduced := reduction(leaf, step):
            movable = balls.movable(step)
            center, scale = balls.center.flat[movable], balls.scale.flat[movable]
            move = (point[movable] - center) / scale
            point[movable] = center + scale * (reduced.basis @ (move @ reduced.basis))
    return point


def support(direction: Floats) -> Fraction:
    """At least the largest `direction · d` in the unit ball, for a direction of whole numbers."""
    square = sum(int(entry) ** 2 for entry in direction) << 2 * _ROOT_BITS
    root = math.isqrt(square)
    return Fraction(root + (root * root < square), 1 << _ROOT_BITS)


def _readers(leaf: Leaf, movable: Indices) -> tuple[Indices, Floats, Floats] | None:
    """The values that read these inputs, with their weights and those weights' summed sizes."""
    if not len(movable):
        return None

    def overlaps(source: int, width: int) -> bool:
        return bool(source <= movable[-1] and movable[0] < source + width)

    found = []
    for node in leaf.nodes:
        if not isinstance(node, Sum):
            if any(overlaps(source, node.width) for source in node.sources):
                return None
        elif any(overlaps(block.source, block.weight.shape[-1]) for block in node.blocks):
            sources, weights = node.matrix()
            select = (sources[:, None] == movable).astype(np.float64)
            sizes = np.abs(weights) @ select
            rows = np.flatnonzero(sizes.any(1))
            found.append((node.start + rows, weights[rows] @ select, sizes[rows]))
    if not found:
        return None
    readers, weights, sizes = map(np.concatenate, zip(*found, strict=True))
    return readers, weights, sizes
