"""Grows refinement's trees on a torch device, which pays for each launch more than for its leaves.

So unlike `forest.py` it splits many leaves of every tree in a round, and checks them as it goes.
All that a leaf has for each unit or operand stays on the device.
"""

import numpy as np

from hybrid_verifier.arrays import Array, Floats, Integers, indices_for, on_device
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.rows import Leaves
from hybrid_verifier.search.growing import Efforts
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.target_trees import TargetTrees

_WORST_SHARE = 0.5
"""Of a tree's leaves, which are split in one round."""


def grow_on_device(
    root: Domain,
    job: BoundJob,
    cuts: Cuts,
    quota: Integers,
    efforts: Efforts,
    engine: Engine,
) -> tuple[TargetTrees, int]:
    """As `grow_forest`. A leaf has a slot in the arrays, and its lower half inherits it."""
    rows, used, slots = job.rows, len(quota), len(quota) + int(quota.sum())
    trees = root.trees(job.layout.operands.members, rows.target, rows.sign)
    alpha, beta = (_table(on_device(first, engine.device), slots, used) for first in job.leaves[2:])
    node, tree, column = np.zeros((3, slots), np.int64)
    bound, point = np.full((2, slots), -np.inf)
    fresh: Integers
    parents: Integers
    node[:used] = tree[:used] = fresh = parents = np.arange(used)
    effort, count = efforts.patient, np.ones(used, np.int64)
    while len(fresh):
        old, new = (indices_for(each, alpha) for each in (parents, fresh))
        step, known = root.bound_on(trees, node[fresh], engine.device), bound[parents]
        asked = rows.take(tree[fresh])._replace(leaf=np.arange(len(fresh)), known=known)
        _, lower, upper = step.leaves
        leaves = Leaves(lower, upper, alpha[old], beta[old])
        found = engine.run(job._replace(leaves=leaves, rows=asked, step=step), effort)
        alpha[new], beta[new], bound[fresh] = (
            found.alpha,
            found.beta,
            np.maximum(known, found.proved),
        )
        column[fresh], gain, *ends = found.split.T
        points = cuts.points(job.layout.operands.members[column[fresh]], *ends)
        point[fresh], effort = np.where(gain > 0, points, np.nan), efforts.short
        worst = _worst(tree[:used], bound[:used], point[:used], count, quota, rows.goal)
        new, parents = used + np.arange(len(worst)), worst.repeat(2)
        fresh, tree[new] = np.stack([worst, new], axis=1).ravel(), tree[worst]
        node[fresh] = trees.split(node[worst], column[worst], point[worst])
        used, count = used + len(worst), count + np.bincount(tree[new], minlength=len(count))
    return trees, used - len(count)


def _table(start: Array, slots: int, used: int) -> Array:
    table = start.new_empty(slots, start.shape[1])
    table[:used] = start
    return table


def _worst(
    tree: Integers, bound: Floats, point: Floats, count: Integers, quota: Integers, goal: Floats
) -> Integers:
    """The slots to split. `count` is each tree's leaves."""
    order, firsts = np.lexsort((bound, tree)), np.cumsum(count) - count
    wanted = np.minimum(quota + 1 - count, np.maximum(1, (_WORST_SHARE * count) // 1))
    wanted[~np.isfinite(point[order[firsts]] + bound[order[firsts]])] = 0
    tree = tree[order]
    chosen = np.arange(len(order)) - firsts[tree] < wanted[tree]
    return order[chosen & (bound[order] <= goal[tree]) & np.isfinite(point[order])]
