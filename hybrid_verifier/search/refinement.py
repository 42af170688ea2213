"""Tightens the root's pre-activation bounds, each by a branch and bound of its own.

Slack in one step's intervals widens the next step's, so that on a long model the margin's bound is
far beyond any tree. A few splits for each end of each interval take a share off every step's
slack, and those shares compound.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.layout import Layout, plan
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.root import loose_values, tightened_nodes, whole
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.options import Branching
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.device_forest import grow_on_device
from hybrid_verifier.search.forest import grow_forest
from hybrid_verifier.search.growing import Efforts, leaf_bytes
from hybrid_verifier.search.slack_shares import slack_shares
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.verdicts import Stage

_LOOK = Effort(steps=3, for_search=True, rough=True)
_AFTER_A_SPLIT = Effort(5, alpha_rate=0.12, beta_rate=0.45, decay=0.85, for_search=True, rough=True)

_PATIENT_STEPS, _LAST_RATE = (6, 16), 0.1
"""More splits earn more of those steps. The last step is this share of the first."""

_PAST_ZERO = 1e-4
"""Of the bound so far. A goal of zero in float32 might just be missed in float64."""
_EVENNESS = 0.75
"""Splits go by this power of an end's worth, since its estimate is rough."""
_NODES_A_THREAD = 4
_ROOT_COST = 1.5
"""In splits, what a tree costs before its first."""
_PRIOR = 0.25
"""The last pass's pace weighs as much as this share of the present one."""
_TREE_BYTES, _GROUP_BYTES, _DEVICE_GROUP_BYTES = 1 << 27, 24 << 20, 1 << 30


@dataclass(frozen=True, eq=False)
class Refinement:
    """Value v has the *ends* 2·v, its lower bound, and 2·v + 1, its upper bound."""

    context: Context
    _paces: dict[int, float] = field(default_factory=dict)
    """By node, the seconds that the last pass took for each split that it allowed."""

    def run(self, splits: float, finish: Deadline = NEVER) -> None:
        """One pass through the program, that costs as much as so many splits for every end.

        With a moment to `finish` at, a pass after the first takes what fits, up to twice as many.
        """
        context, root, first = self.context, self.context.state.root, 0
        program, steps = context.problem.program, int(np.clip(splits / 2, *_PATIENT_STEPS))
        patient = Effort(steps, decay=_LAST_RATE ** (1 / steps), for_search=True, rough=True)
        loose = {n: ends for n in tightened_nodes(program) if len(ends := self._ends(n))}
        shares, paces = self._shares(loose), np.zeros(2 * len(root.box.lower))
        for n, ends in loose.items():
            paces[ends] = self._paces.get(n, 0)
        took = expected = _PRIOR * finish.remaining or 1.0
        most = 2 * splits
        for n in tightened_nodes(program):
            root.propagate(first, n + 1)
            first, later = n + 1, slice(2 * program.nodes["start"][n], None)
            if not len(ends := self._ends(n)):
                continue
            if finish != NEVER and (each := shares[later] @ paces[later]):
                left = finish.remaining * expected / took - _ROOT_COST * paces[later].sum()
                splits = float(np.clip(np.nan_to_num(left / each), 0, most))
            quota, started = np.rint(splits * shares[ends]).astype(np.int64), time.monotonic()
            self._grow_all(self._job(n, ends), quota, Efforts(patient, _AFTER_A_SPLIT))
            seconds, allowed = time.monotonic() - started, quota + _ROOT_COST
            took, expected = took + seconds, expected + allowed @ paces[ends]
            self._paces[n] = seconds / allowed.sum()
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
        goal = np.where(enough, _PAST_ZERO * abs(known), np.inf)
        return Rows.of(values, np.where(top, -1, 1), 0, known, goal)

    @np.errstate(all="ignore")  # an end that is not refined has no cost
    def _shares(self, loose: dict[int, Integers]) -> Floats:
        """Each end's share of the splits, by its worth for its cost. `loose` has them by node."""
        problem, box = self.context.problem, self.context.state.root.box
        cost = np.zeros(2 * len(box.lower))
        for n, ends in loose.items():
            cost[ends] = problem.products_until[n]
        worth: Floats = cost
        if self.context.options.branching != Branching.GAIN:
            gains = self._all_gains(loose)
            worth = slack_shares(box, problem.question.program.outputs, self._cuts.rectified, gains)
        shares = np.nan_to_num(worth / cost) ** _EVENNESS
        return np.nan_to_num(shares * cost.sum() / (shares @ cost), posinf=0)

    def _job(self, n: int, ends: Integers) -> BoundJob:
        problem, root, layout = self.context.problem, self.context.state.root, self._layout(n, ends)
        leaves = whole(problem, root.box, layout)
        return BoundJob(problem, root.box, layout, leaves, self._rows(ends), root.bound())

    def _all_gains(self, loose: dict[int, Integers]) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Threads take whole nodes, but only a few each, since the gains of all would be large."""
        engine, nodes = self.context.engine, [*reversed(loose)]
        alone, count = replace(engine, threads=1), _NODES_A_THREAD * engine.threads

        def gains(n: int) -> tuple[Integers, Integers, Floats]:
            job = self._job(n, loose[n])
            job.rows.known[:], job.rows.goal[:] = np.inf, np.inf
            return loose[n], job.layout.operands.members, alone.run(job, _LOOK).gain

        spread = alone.spread if engine.accelerator else engine.spread
        for first in range(0, len(nodes), count):
            yield from spread(gains, nodes[first : first + count])

    def _grow_all(self, job: BoundJob, quota: Integers, efforts: Efforts) -> None:
        root, engine, each = self.context.state.root, self.context.engine, leaf_bytes(job.layout)
        quota = quota.clip(max=_TREE_BYTES // each)
        grow, room = grow_forest, _GROUP_BYTES * engine.threads
        if engine.accelerator:
            grow, room = grow_on_device, _DEVICE_GROUP_BYTES
        for own in _dealt(quota, -(-int(quota.sum() + 1) * each // room)):
            part = job._replace(rows=job.rows.take(own))
            trees, splits = grow(root, part, self._cuts, quota[own], efforts, engine)
            root.take_in(trees)
            self.context.tally.statistics.bound_splits += splits


def _dealt(quota: Integers, count: int) -> Iterator[Integers]:
    """Groups of about equal work: the largest first, each to the group that has least."""
    loads, group = np.zeros(count), np.zeros(len(quota), int)
    for k in np.argsort(-quota) if count > 1 else ():
        group[k] = loads.argmin()
        loads[group[k]] += quota[k] + 1
    return (np.flatnonzero(group == k) for k in np.unique(group))
