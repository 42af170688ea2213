"""Tightens the root's pre-activation bounds, each by a branch and bound of its own.

Slack in one step's intervals widens the next step's, so that on a long model the margin's bound is
far beyond any tree. A few splits for each end of each interval take a share off every step's
slack, and those shares compound.
"""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hybrid_verifier.arrays import (
    Array,
    Floats,
    Integers,
    indices_for,
    namespace,
    on_device,
)
from hybrid_verifier.bounding.engine import Engine, RowBounds, greatest_gains, thread_pool
from hybrid_verifier.bounding.layout import Layout, plan
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.root import loose_values, tightened_nodes, whole
from hybrid_verifier.bounding.rows import Leaves, Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.options import Branching
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.slack_shares import slack_shares
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.trusted.target_trees import TargetTrees
from hybrid_verifier.verdicts import Stage

_LOOK = Effort(steps=3, for_search=True, rough=True)
_AT_THE_ROOT = Effort(steps=6, decay=0.73, for_search=True, rough=True)
_AFTER_A_SPLIT = Effort(steps=6, alpha_rate=0.15, decay=0.85, for_search=True, rough=True)

_WORST_SHARE, _DEVICE_SHARE = 0.15, 0.5
"""Of a tree's leaves, which are split in one round. A GPU pays for rounds more than for leaves."""
_EVENNESS = 0.7
"""Splits go by this power of an end's worth, since its estimate is rough."""
_ROOT_COST, _SAMPLE = 1.0, 0.1
"""In splits, what a tree costs before its first. The pace counts after this share of a pass."""
_GROUP_BYTES, _DEVICE_GROUP_BYTES = 1 << 26, 1 << 30


@dataclass(frozen=True, eq=False)
class Refinement:
    """Value v has the *ends* 2·v, its lower bound, and 2·v + 1, its upper bound."""

    context: Context

    def run(self, splits: float, finish: Deadline = NEVER) -> None:
        """One pass through the program, that costs as much as so many splits for every end.

        With a moment to `finish` at, the later nodes get more or fewer, by the pace so far.
        """
        context, root, first = self.context, self.context.state.root, 0
        (shares, cost), started, done = self._shares(), time.monotonic(), 0.0
        for n in tightened_nodes(context.problem.program):
            root.propagate(first, n + 1)
            first, own = n + 1, slice(2 * context.problem.program.nodes["start"][n], None)
            if finish != NEVER and done > _SAMPLE * splits * cost.sum():
                work = finish.remaining * done / (time.monotonic() - started)
                affordable = (work - _ROOT_COST * cost[own].sum()) / (shares * cost)[own].sum()
                splits = float(np.clip(np.nan_to_num(affordable), splits / 2, splits * 1.25))
            if len(ends := self._ends(n)):
                quota = np.rint(splits * shares[ends]).astype(np.int64)
                self._grow_all(n, ends, quota)
                done += (quota + _ROOT_COST) @ cost[ends]
        context.state.close_rivals()
        context.tally.stages.add(Stage.REFINE)

    @cached_property
    def _cuts(self) -> Cuts:
        return Cuts.of(self.context.problem.question.program)

    def _ends(self, n: int) -> Integers:
        """Of node `n`'s loose values, or of each open rival's most promising margin."""
        problem, state = self.context.problem, self.context.state
        if n < len(problem.program.nodes) - 1:
            return np.add.outer(2 * loose_values(problem, state.root.box, n), [0, 1]).ravel()
        margins = (problem.question.margins_of([rival]) for rival in state.open_rivals)
        best = [own[state.root.box.lower[own].argmax()] for own in margins]
        return np.unique(2 * np.array(best, np.int64))

    def _layout(self, n: int, ends: Integers) -> Layout:
        problem, horizon = self.context.problem, self.context.horizon
        far = problem.far_from(n, horizon) if horizon else None
        return plan(problem.program, self.context.state.root.box, ends // 2, True, far)

    def _rows(self, ends: Integers) -> Rows:
        """A rectified operand, like a margin, needs no bound past zero."""
        box, values, top = self.context.state.root.box, ends // 2, ends % 2 == 1
        outputs = self.context.problem.question.program.outputs
        enough = self._cuts.rectified[values] | (values >= outputs.start)
        known = np.where(top, -box.upper[values], box.lower[values])
        return Rows.of(values, np.where(top, -1, 1), 0, known, np.where(enough, 0, np.inf))

    @np.errstate(all="ignore")  # an end that is not refined has no cost
    def _shares(self) -> tuple[Floats, Floats]:
        """Each end's share of the splits, by its worth for its cost, and the cost of a split."""
        problem, box = self.context.problem, self.context.state.root.box
        nodes, cost = tightened_nodes(problem.program), np.zeros(2 * len(box.lower))
        for n in nodes:
            cost[self._ends(n)] = problem.products_until[n]
        worth: Floats = cost
        if self.context.options.branching != Branching.GAIN:
            gains = (self._gains(n, ends) for n in nodes[::-1] if len(ends := self._ends(n)))
            worth = slack_shares(box, problem.question.program.outputs, self._cuts.rectified, gains)
        shares = np.nan_to_num(worth / cost) ** _EVENNESS
        return np.nan_to_num(shares * cost.sum() / (shares @ cost), posinf=0), cost

    def _gains(self, n: int, ends: Integers) -> tuple[Integers, Integers, Floats]:
        context, layout, rows = self.context, self._layout(n, ends), self._rows(ends)
        problem, root = context.problem, context.state.root
        rows.known[:], rows.goal[:] = np.inf, np.inf
        leaves = whole(problem, root.box, layout)
        job = BoundJob(problem, root.box, layout, leaves, rows, root.bound())
        return ends, layout.operands.members, context.engine.run(job, _LOOK).gain

    def _grow_all(self, n: int, ends: Integers, quota: Integers) -> None:
        context, layout, engine = self.context, self._layout(n, ends), self.context.engine
        leaf_bytes = 4 * (len(layout.units.members) + len(layout.operands.members))
        quota = quota.clip(max=_GROUP_BYTES // leaf_bytes)
        threads = 1 if engine.accelerator else engine.threads
        room = _DEVICE_GROUP_BYTES if engine.accelerator else _GROUP_BYTES * threads
        dealt = _dealt(quota, -(-int(quota.sum() + 1) * leaf_bytes // room) * threads)

        def grown(own: Integers, engine: Engine) -> _Forest:
            group = _Forest(context, layout, self._cuts, self._rows(ends[own]), quota[own])
            group.grow(engine)
            return group

        if threads == 1:
            groups = [grown(own, engine) for own in dealt]
        else:
            alone = replace(engine, threads=1)
            futures = [thread_pool(threads).submit(grown, own, alone) for own in dealt]
            wait(futures)
            groups = [future.result() for future in futures]
        for group in groups:
            context.state.root.take_in(group.trees)
            context.tally.statistics.bound_splits += group.splits


def _dealt(quota: Integers, count: int) -> Iterator[Integers]:
    """Groups of about equal work: the largest first, each to the group that has least."""
    loads, group = np.zeros(count), np.zeros(len(quota), int)
    for k in np.argsort(-quota) if count > 1 else ():
        group[k] = loads.argmin()
        loads[group[k]] += quota[k] + 1
    return (np.flatnonzero(group == k) for k in np.unique(group))


def _table(start: Array, slots: int, used: int, device: Any) -> Array:
    start = on_device(start, device) if device else start
    table = namespace(start).empty((slots, start.shape[1]), dtype=start.dtype, device=start.device)
    table[:used] = start
    return table


class _Forest:
    """One tree for each row. A leaf has a slot in the arrays, and its lower half inherits it.

    All that a leaf has for each unit or operand stays on the engine's device.
    """

    def __init__(
        self, context: Context, layout: Layout, cuts: Cuts, rows: Rows, quota: Integers
    ) -> None:
        self._context, self._layout, self._cuts = context, layout, cuts
        self._rows, self._quota, self.splits = rows, quota, 0
        root = context.state.root
        self.trees: TargetTrees = root.trees(layout.operands.members, rows.target, rows.sign)

    @np.errstate(all="ignore")  # each thread has its own setting
    def grow(self, engine: Engine) -> None:
        """Splits each tree's worst leaves, until its quota is spent or its goal is met."""
        problem, box, rows = self._context.problem, self._context.state.root.box, self._rows
        used, slots = len(rows.target), len(rows.target) + int(self._quota.sum())
        start, count = whole(problem, box, self._layout), np.ones(used, np.int64)
        alpha, beta = (_table(first, slots, used, engine.device) for first in start[2:])
        node, tree, column = np.zeros((3, slots), np.int64)
        bound, point = np.full((2, slots), -np.inf)
        fresh: Integers
        parents: Integers
        node[:used] = tree[:used] = fresh = parents = np.arange(used)
        effort = _AT_THE_ROOT
        while len(fresh):
            old, new = (indices_for(each, alpha) for each in (parents, fresh))
            before = alpha[old], beta[old], bound[parents]
            found, column[fresh], point[fresh] = self._bound(
                engine, effort, node[fresh], tree[fresh], *before
            )
            alpha[new], beta[new] = found.alpha, found.beta
            bound[fresh], effort = np.maximum(before[2], found.proved), _AFTER_A_SPLIT
            worst = self._worst(tree[:used], bound[:used], point[:used], count)
            new, parents = used + np.arange(len(worst)), worst.repeat(2)
            fresh, tree[new] = np.stack([worst, new], axis=1).ravel(), tree[worst]
            node[fresh] = self.trees.split(node[worst], column[worst], point[worst])
            used, count = used + len(worst), count + np.bincount(tree[new], minlength=len(count))
        self.splits = used - len(count)

    def _bound(
        self,
        engine: Engine,
        effort: Effort,
        nodes: Integers,
        trees: Integers,
        alpha: Array,
        beta: Array,
        known: Floats,
    ) -> tuple[RowBounds, Integers, Floats]:
        """What is proved on these nodes, and the operand and the point of each one's next split."""
        root, each = self._context.state.root, np.arange(len(nodes))
        step = root.bound_on(self.trees, nodes, engine.device)
        operands, lower, upper = step.leaves
        rows = self._rows.take(trees)._replace(leaf=each, known=known)
        leaves = Leaves(lower, upper, alpha, beta)
        job = BoundJob(self._context.problem, root.box, self._layout, leaves, rows, step)
        found = engine.run(job, effort)
        column, gain, *ends = (
            found.split if engine.device else greatest_gains(found.gain, leaves, each)
        ).T
        column = column.astype(np.int64)
        return found, column, np.where(gain > 0, self._cuts.points(operands[column], *ends), np.nan)

    def _worst(self, tree: Integers, bound: Floats, point: Floats, count: Integers) -> Integers:
        """The slots to split. A tree ends where its worst leaf cannot be split."""
        share = _DEVICE_SHARE if self._context.engine.accelerator else _WORST_SHARE
        order, firsts = np.lexsort((bound, tree)), np.cumsum(count) - count
        wanted = np.minimum(self._quota + 1 - count, np.maximum(1, (share * count) // 1))
        wanted[~np.isfinite(point[order[firsts]] + bound[order[firsts]])] = 0
        tree = tree[order]
        chosen = np.arange(len(order)) - firsts[tree] < wanted[tree]
        return order[chosen & (bound[order] <= self._rows.goal[tree]) & np.isfinite(point[order])]
