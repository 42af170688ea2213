"""Bounds by cases: a tree of splits for each target, whose bound is the least on any leaf."""

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.packing import read_only
from hybrid_verifier.trusted.transcript import TREE_NODE, ProvedBounds, TreeBounds


class TargetTrees:
    """Tree r bounds `sign[r] · values[target[r]]` from below. Node r is its root.

    A node's halves cover it, and start with its bound. One thread may use the trees at a time.
    """

    def __init__(
        self, owner: object, box: Box, operands: Integers, target: Integers, sign: Floats
    ) -> None:
        self._owner, self._operands = owner, read_only(np.arange(len(box.lower))[operands])
        self._ends = np.array([box.lower[self._operands], box.upper[self._operands]])
        self._target, self._sign = np.array(target, np.int64), np.where(sign > 0, 1.0, -1.0)
        self._nodes = np.zeros(len(self._target), TREE_NODE)
        self._nodes["tree"], self._nodes["parent"] = np.arange(len(self._nodes)), -1
        self._nodes["bound"], self._nodes["is_leaf"] = -np.inf, True
        self._proofs: list[ProvedBounds] = []

    def split(self, leaves: Integers, columns: Integers, points: Floats) -> Integers:
        """The halves' numbers. Of each pair, the first has operand `column` at most `point`."""
        leaves = np.arange(len(self._nodes))[leaves]
        if not (np.isfinite(points).all() and leaves.shape == columns.shape == points.shape):
            raise ValueError("each leaf needs one operand and one finite point to be split at")
        halves = self._nodes[leaves.repeat(2)]
        halves["parent"], halves["is_leaf"] = leaves.repeat(2), True
        halves["column"] = np.arange(len(self._operands))[columns].repeat(2)
        halves["point"], halves["above"] = points.repeat(2), np.arange(len(halves)) % 2
        self._nodes = np.concatenate([self._nodes, halves])
        self._nodes["is_leaf"][leaves] = False
        return np.arange(len(self._nodes) - len(halves), len(self._nodes))

    def intervals(self, nodes: Integers) -> LeafIntervals:
        """Read-only: the box's intervals, cut by each split on the way to each node."""
        ends, rows = self._ends[:, None].repeat(len(nodes), axis=1), np.arange(len(nodes))
        path = self._nodes[nodes]
        while (going := path["parent"] >= 0).any():
            path, rows = path[going], rows[going]
            above, cells = path["above"], ((~path["above"]).astype(int), rows, path["column"])
            old, point = ends[cells], path["point"]
            ends[cells] = np.where(above, np.maximum(old, point), np.minimum(old, point))
            path = self._nodes[path["parent"]]
        return LeafIntervals(self._operands, *read_only(ends))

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
        leaves, least = self._nodes[self._nodes["is_leaf"]], np.full(len(self._target), np.inf)
        np.minimum.at(least, leaves["tree"], leaves["bound"])
        found = self._target, self._sign, least, self._operands
        return TreeBounds(*found, self._nodes.copy(), tuple(self._proofs))
