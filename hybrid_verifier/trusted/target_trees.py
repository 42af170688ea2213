"""Bounds by cases: a tree of splits for each target, whose bound is the least on any leaf."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers, on_device
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.transcript import TREE_NODE, ProvedBounds, TreeBounds


class TargetTrees:
    """Tree r bounds `sign[r] · values[target[r]]` from below. Node r is its root.

    A node's halves cover it, and start with its bound. One thread may change them at a time.
    """

    def __init__(
        self, owner: object, box: Box, operands: Integers, target: Integers, sign: Floats
    ) -> None:
        self._owner, self._operands = owner, np.arange(len(box.lower))[operands]
        self._ends = np.array([box.lower[self._operands], box.upper[self._operands]])
        self._target, self._sign = np.array(target, np.int64), np.where(sign > 0, 1.0, -1.0)
        self._nodes = np.zeros(len(self._target), TREE_NODE)
        self._nodes["tree"], self._nodes["parent"] = np.arange(len(self._nodes)), -1
        self._nodes["bound"], self._nodes["is_leaf"] = -np.inf, True
        self._count = len(self._nodes)
        self._proofs: list[ProvedBounds] = []

    def split(self, leaves: Integers, columns: Integers, points: Floats) -> Integers:
        """The halves' numbers. Of each pair, the first has operand `column` at most `point`.

        A leaf may be a half of an earlier one in the list.
        """
        leaves, points, first = np.array(leaves, np.int64), np.array(points, float), self._count
        if not (np.isfinite(points).all() and leaves.shape == columns.shape == points.shape):
            raise ValueError("each leaf needs one operand and one finite point to be split at")
        halves = np.arange(first, stop := first + 2 * len(leaves))
        if leaves.ndim != 1 or not ((leaves >= 0) & (leaves < halves[::2])).all():
            raise ValueError("there is no such node")
        columns = np.arange(len(self._operands)).take(columns)
        if stop > len(self._nodes):
            self._nodes = self._nodes.take(np.arange(max(stop, 2 * first)), mode="clip")
        _halve(self._nodes, first, leaves, columns, points)
        self._count = stop
        return halves

    def _intervals(self, nodes: Integers, device: Any) -> LeafIntervals:
        """The box's intervals, cut by each split on the way to each node."""
        if device:
            return self._intervals_on(device, self._checked(nodes))
        lower, upper = self._ends[:, None].repeat(len(nodes), axis=1)
        _cut(self._nodes, self._checked(nodes), lower, upper)
        return LeafIntervals(self._operands, lower, upper)

    def _intervals_on(self, device: Any, nodes: Integers) -> LeafIntervals:
        """Only the splits cross to the device. Upper ends are negated until they are cut."""
        count, rows, path = len(nodes), np.arange(len(nodes)), self._nodes[nodes]
        cells, points = [rows[:0]], [np.zeros(0)]
        while len(rows := rows[split := path["parent"] >= 0]):
            path = path[split]
            cells.append((~path["above"] * count + rows) * len(self._operands) + path["column"])
            points.append(np.where(path["above"], path["point"], -path["point"]))
            path = self._nodes[path["parent"]]
        ends = on_device(self._ends[:, None] * [[[1]], [[-1]]], device).repeat(1, count, 1)
        cuts = (on_device(np.concatenate(each), device) for each in (cells, points))
        ends.view(-1).scatter_reduce_(0, *cuts, "amax")
        return LeafIntervals(self._operands, ends[0], ends[1].neg_())

    def _checked(self, nodes: Integers) -> Integers:
        nodes = np.array(nodes, np.int64)
        if nodes.ndim != 1 or not ((nodes >= 0) & (nodes < self._count)).all():
            raise ValueError("there is no such node")
        return nodes

    def _of(self, owner: object) -> "TargetTrees":
        if owner is not self._owner:
            raise ValueError("those are the trees of another domain")
        return self

    def _enter(self, bounds: ProvedBounds) -> None:
        """`bounds.branch` are nodes."""
        tree = self._nodes["tree"][bounds.branch]
        if ((bounds.target != self._target[tree]) | (bounds.sign != self._sign[tree])).any():
            raise ValueError("that is a bound on another tree's target")
        np.maximum.at(self._nodes["bound"], bounds.branch, bounds.bound)
        if bounds.lines.ndim > 1:
            self._proofs.append(bounds)

    def _result(self) -> TreeBounds:
        nodes, least = self._nodes[: self._count].copy(), np.full(len(self._target), np.inf)
        leaves = nodes[nodes["is_leaf"]]
        np.minimum.at(least, leaves["tree"], leaves["bound"])
        found = self._target, self._sign, least, self._operands
        return TreeBounds(*found, nodes, tuple(self._proofs))


@entry
def _halve(
    table: NDArray[Any], first: int, leaves: Integers, columns: Integers, points: Floats
) -> None:
    for k in range(2 * len(leaves)):
        parent, half = table[leaves[k // 2]], table[first + k]
        half.tree, half.bound, half.parent = parent.tree, parent.bound, leaves[k // 2]
        half.column, half.point, half.above = columns[k // 2], points[k // 2], k % 2 == 1
        half.is_leaf, parent.is_leaf = True, False


@entry
def _cut(table: NDArray[Any], nodes: Integers, lower: Floats, upper: Floats) -> None:
    for row in range(len(nodes)):
        node = table[nodes[row]]
        while node.parent >= 0:
            if node.above:
                lower[row, node.column] = max(lower[row, node.column], node.point)
            else:
                upper[row, node.column] = min(upper[row, node.column], node.point)
            node = table[node.parent]
