"""Each kind of input set as MILP rows and as SMT conditions. No other encoding knows the kinds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from hybrid_encodings.budgets import budget_conditions
from hybrid_encodings.forms import LinearForm, total
from hybrid_encodings.leaf import Leaf, matrix, operands
from hybrid_encodings.milp import Milp
from hybrid_encodings.smtlib import added, between, linear, number
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.program import Affine
from hybrid_verifier.question.region import Norm

_ON_THE_BALL = 1 + 2.0**-40
"""A plane cannot usefully cut off a point whose move is no longer than this."""
_DIRECTION_STEPS = 2.0**26
"""A tangent's direction is rounded to this grid, to keep rationals short. Any direction holds."""
_ROOT_BITS = 64


class InputBox:
    """Inputs that only their own intervals confine. The other kinds cut this box down."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.region = leaf, leaf.region.hull
        self.frames = range(leaf.program.steps)

    def forms(self, milp: Milp, leftover: Floats) -> list[LinearForm]:
        """A form for each input. What these miss of a later value is added to its `leftover`."""
        ends = np.c_[self.leaf.lower, self.leaf.upper][: self.leaf.program.inputs]
        return [LinearForm(low) if low == high else milp.between(low, high) for low, high in ends]

    def conditions(self, constants: list[str]) -> Iterator[str]:
        """The linear conditions, in rationals. New unknowns are added to `constants`."""
        region = self.region
        yield from budget_conditions(self.leaf, constants)
        for value in range(self.leaf.program.inputs):
            center, scale = Fraction(region.center.item(value)), Fraction(region.scale.item(value))
            yield from between(
                constants[value], region.floor.item(value), region.ceiling.item(value)
            )
            if not scale or math.isfinite(region.eps):
                reach = scale and scale * Fraction(region.eps)
                yield from between(constants[value], center - reach, center + reach)

    def cones(self) -> list[str]:
        """The conditions that are not linear."""
        return []

    def with_tangents(self, point: Floats, touching: bool = False) -> Leaf | None:
        """The leaf with a plane for each cone that `point`, `[size]`, lies outside, if any.

        With `touching`, a cone that holds the point gets the plane that is nearest to it.
        """
        return None

    def shortened(self, point: Floats) -> list[Floats]:
        """Points that the network cannot tell from `point`, and that are likelier to be inside."""
        return []


class _Balls(InputBox):
    """A ball around each frame. A move is `(x − center) / scale`, for an entry that can move."""

    def forms(self, milp: Milp, leftover: Floats) -> list[LinearForm]:
        region, leaf = self.region, self.leaf
        forms = [LinearForm(center) for center in region.center.ravel().tolist()]
        for step in self.frames:
            if len(movable := self._movable(step)):
                moves, faithful = self._unit_ball(milp, step, leftover)
                for value, move in zip(movable, moves, strict=True):
                    forms[value] += move * (region.eps * region.scale.flat[value])
                    if faithful:
                        milp.require(forms[value], leaf.lower[value], leaf.upper[value])
        return forms

    def _unit_ball(self, milp: Milp, step: int, leftover: Floats) -> tuple[list[LinearForm], bool]:
        """The moves over `eps`, and whether they reach every point of the ball."""
        raise NotImplementedError

    def _movable(self, step: int) -> Integers:
        return step * self.leaf.program.features + np.flatnonzero(self.region.scale[step])

    def _moves(self, step: int) -> Iterator[str]:
        for value in self._movable(step):
            factor = 1 / Fraction(self.region.scale.flat[value])
            shift = -factor * Fraction(self.region.center.flat[value])
            yield linear([(factor, self.leaf.input_name(value))], shift)


class L1Balls(_Balls):
    def _unit_ball(self, milp: Milp, step: int, leftover: Floats) -> tuple[list[LinearForm], bool]:
        ups, downs = ([milp.between(0, 1) for _ in self._movable(step)] for _ in range(2))
        milp.require(total(ups + downs), high=1)
        return [up - down for up, down in zip(ups, downs, strict=True)], True

    def conditions(self, constants: list[str]) -> Iterator[str]:
        yield from super().conditions(constants)
        for step in self.frames:
            sizes = [f"size_{value}" for value in self._movable(step)]
            constants += sizes
            for size, move in zip(sizes, self._moves(step), strict=True):
                yield f"(<= (- {size}) {move} {size})"
            yield f"(<= {added(sizes)} {number(self.region.eps)})"


@dataclass(frozen=True, eq=False)
class Reduction:
    """A frame's unit ball, seen by the network as the smaller unit ball `basis @ z`.

    `basis` is `[movable, k]`. Putting it for the move changes each of the `[k]` values `readers`
    by at most its `leftover`.
    """

    basis: Floats
    readers: Integers
    leftover: Floats


class L2Balls(_Balls):
    """Second-order cones, in the few directions that the network reads; or tangent planes."""

    def _unit_ball(self, milp: Milp, step: int, leftover: Floats) -> tuple[list[LinearForm], bool]:
        if reduced := self.reduction(step):
            milp.cones.append(milp.columns(reduced.basis.shape[1]))
            leftover[reduced.readers] += reduced.leftover
            return [LinearForm(0.0, milp.cones[-1], row) for row in reduced.basis], False
        moves = [milp.between(-1, 1) for _ in self._movable(step)]
        milp.cones.append(total(moves).columns)
        return moves, True

    def conditions(self, constants: list[str]) -> Iterator[str]:
        yield from super().conditions(constants)
        for step, direction in self.leaf.tangents:
            plane = linear(zip(direction.tolist(), self._moves(step), strict=True))
            yield f"(<= {plane} {number(support(direction) * Fraction(self.region.eps))})"

    def cones(self) -> list[str]:
        sums = (added([f"(* {move} {move})" for move in self._moves(t)]) for t in self.frames)
        return [f"(<= {squares} {number(Fraction(self.region.eps) ** 2)})" for squares in sums]

    @np.errstate(all="ignore")
    def with_tangents(self, point: Floats, touching: bool = False) -> Leaf | None:
        leaf, tangents, shortest = self.leaf, [], 0.0 if touching else _ON_THE_BALL
        for step in self.frames:
            movable, center, reach = self._frame(step)
            move = (point[movable] - center) / reach
            blur = np.linalg.norm(np.spacing(point[movable]) / reach)
            # A cut within the directions that are read removes far more than one across them.
            reduced = self.reduction(step)
            for direction in ([reduced.basis @ (move @ reduced.basis)] if reduced else []) + [move]:
                plane = np.round(direction / np.linalg.norm(direction) * _DIRECTION_STEPS)
                # Judged after rounding: a plane that spares the point would be added for ever.
                if shortest + blur < plane @ move / np.linalg.norm(plane) < np.inf:
                    tangents.append((step, plane))
                    break
        return replace(leaf, tangents=(*leaf.tangents, *tangents)) if tangents else None

    @np.errstate(all="ignore")
    def shortened(self, point: Floats) -> list[Floats]:
        point = point.copy()
        for step in self.frames:
            if reduced := self.reduction(step):
                movable, center, reach = self._frame(step)
                move = (point[movable] - center) / reach
                point[movable] = center + reach * (reduced.basis @ (move @ reduced.basis))
        return [point]

    def reduction(self, step: int) -> Reduction | None:
        """None unless the ball is uncut, and only fewer sums than it has entries read it."""
        leaf, (movable, center, reach) = self.leaf, self._frame(step)
        if ((leaf.lower[movable] > center - reach) | (leaf.upper[movable] < center + reach)).any():
            return None
        found = []
        for node in leaf.program.nodes if len(movable) else ():
            if not isinstance(node, Affine):
                if (read := operands(node)).min() <= movable[-1] and np.isin(read, movable).any():
                    return None
            elif any(t.source <= movable[-1] and movable[0] < t.sources.stop for t in node.terms):
                sources, weights = matrix(node)
                select = (sources[:, None] == movable) * reach
                rows = np.flatnonzero(weights[:, np.isin(sources, movable)].any(1))
                weights = weights[rows]
                found.append((node.start + rows, weights @ select, (abs(weights) @ select).sum(1)))
        if not 0 < sum(len(rows) for rows, _, _ in found) < len(movable):
            return None
        readers, m, size = map(np.concatenate, zip(*found, strict=True))
        if not np.isfinite(size).all():
            return None
        q, _ = np.linalg.qr(m.T)
        # M d = M Q (Qᵀd) + (M − M Q Qᵀ) d, and ‖Qᵀd‖ is at most `stretch`.
        rounding = q.size * 2.0**-50
        stretch = 1 + np.linalg.norm(q.T @ q - np.eye(len(readers))) + rounding
        return Reduction(q * stretch, readers, np.abs(m - m @ q @ q.T).sum(1) + rounding * size)

    def _frame(self, step: int) -> tuple[Integers, Floats, Floats]:
        """The values that can move, their centres, and how far each can."""
        region, movable = self.region, self._movable(step)
        return movable, region.center.flat[movable], region.eps * region.scale.flat[movable]


def support(direction: Floats) -> Fraction:
    """At least the largest `direction · d` in the unit ball, for a direction of whole numbers."""
    square = sum(int(entry) ** 2 for entry in direction) << 2 * _ROOT_BITS
    root = math.isqrt(square)
    return Fraction(root + (root * root < square), 1 << _ROOT_BITS)


_KINDS: dict[Norm, type[InputBox]] = {Norm.INF: InputBox, Norm.L1: L1Balls, Norm.L2: L2Balls}


def input_encoding(leaf: Leaf) -> InputBox:
    return (InputBox if leaf.region.is_box else _KINDS[leaf.region.hull.norm])(leaf)
