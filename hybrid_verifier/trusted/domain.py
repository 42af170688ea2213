"""Proved intervals for every value on one set of inputs, and the steps that narrow them."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers, guarded, namespace
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.backward import Duals, LeafIntervals, proved_bounds
from hybrid_verifier.trusted.forward import ForwardTask, Frames
from hybrid_verifier.trusted.forward_step import TapedPass, frames_of, with_all_margins
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.trusted.packing import PackedProgram, PackedRegion, pack_program, pack_region
from hybrid_verifier.trusted.target_trees import TargetTrees
from hybrid_verifier.trusted.taylor_cells import Choices
from hybrid_verifier.trusted.transcript import WHOLE_REGION, ForwardProof, ProvedBounds, Transcript

_UNSPLIT = LeafIntervals(np.zeros(0, np.int64), np.zeros((1, 0)), np.zeros((1, 0)))


class Domain:
    """The question's whole region, or one leaf of it.

    Each public method is a step of a proof: whatever its arguments are, the intervals stay true.
    """

    def __init__(self, question: Question, log: Transcript | None = None) -> None:
        self._question, self._log, self._branch = question, log, WHOLE_REGION
        self._box = Box.around_inputs(question)
        self._view = self._box.read_only()

    @property
    def question(self) -> Question:
        return self._question

    @property
    def box(self) -> Box:
        """A read-only view, which follows each step."""
        return self._view

    def propagate(self, first: int = 0, stop: int | None = None) -> None:
        """Interval bound propagation (IBP) through the nodes from `first` to `stop`."""
        nodes = range(len(self._program.nodes))[first:stop]
        if self._log:
            self._log.propagated(self._branch, nodes)
        propagate(self._program, self._box, nodes.start, nodes.stop)

    def bound(self) -> "BoundStep":
        """Starts a step that narrows the intervals by what proposed multipliers prove."""
        return BoundStep(self, np.array([self._branch]), _UNSPLIT, self._enter)

    def trees(self, operands: Integers, target: Integers, sign: Floats) -> TargetTrees:
        """Starts bounds on the whole region that each have a tree of splits on `operands`."""
        if self._branch != WHOLE_REGION:
            raise ValueError("only the whole region's bounds have trees")
        return TargetTrees(self, self._box, operands, target, sign)

    def bound_on(self, trees: TargetTrees, nodes: Integers, device: Any = None) -> "BoundStep":
        """Starts a step that raises these nodes' bounds, and changes nothing else.

        With a torch `device`, their intervals are made there.
        """
        leaves = trees._of(self)._intervals(nodes := np.array(nodes), device)
        return BoundStep(self, nodes, leaves, trees._enter, logged=False)

    def take_in(self, trees: TargetTrees) -> None:
        """Narrows each target's interval by the least bound on its tree's leaves."""
        found = trees._of(self)._result()
        if self._log:
            self._log.bounded_by_trees(found)
        self._enter(ProvedBounds(found.target, *found[:3]))

    def forward(self, plan: Sequence[ForwardTask], choices: Choices, deadline: Deadline) -> None:
        """Narrows the intervals by a forward pass over the whole region, unless that overflows."""
        run = TapedPass(self._question.program, frames_of(self._question), choices)
        _narrow_by_pass([self], run, plan, deadline, self._question.program, [0])

    def shrunk(self, eps: float) -> "Domain":
        """The whole region at a radius no larger, on which these intervals hold all the more."""
        region = self._question.region
        if not (0 <= eps <= region.eps and self._branch == WHOLE_REGION):
            raise ValueError("what holds on one set of inputs need not hold on a larger one")
        smaller = Domain(self._question.at(eps))
        smaller._intersect(slice(None), self._box.lower, self._box.upper)
        return smaller

    def _part(self, branch: int, values: Integers, lower: Floats, upper: Floats) -> "Domain":
        """The inputs at which `values` lie between `lower` and `upper`."""
        part = copy(self)
        part._branch, part._box = branch, self._box.copy()
        part._view = part._box.read_only()
        part._intersect(values, lower, upper)
        return part

    def _intersect(self, values: Integers | slice, lower: Floats, upper: Floats) -> None:
        """Takes in intervals that trusted code has proved. NaN changes nothing."""
        self._box.lower[values] = np.fmax(self._box.lower[values], lower)
        self._box.upper[values] = np.fmin(self._box.upper[values], upper)

    def _enter(self, bounds: ProvedBounds) -> None:
        bounds.narrow(self._box.lower, self._box.upper, bounds.target)

    @cached_property
    def _program(self) -> PackedProgram:
        return pack_program(self._question.program)

    @cached_property
    def _region(self) -> PackedRegion:
        return pack_region(self._question.region.hull, np.float64)


def forward_together(
    domains: Sequence[Domain],
    plan: Sequence[ForwardTask],
    choices: Choices,
    deadline: Deadline,
    device: Any,
) -> None:
    """`Domain.forward` in one batch on a torch device. They must share a norm and a `body_of`."""
    domains = tuple(domains)
    questions = [domain._question for domain in domains]
    centers, radii, duals = zip(*map(frames_of, questions), strict=True)
    (dual,) = set(duals)
    program, shifts = with_all_margins([question.program for question in questions])
    run = TapedPass(program, Frames(np.array(centers), np.array(radii), dual), choices, device)
    _narrow_by_pass(domains, run, plan, deadline, program, shifts)


@np.errstate(all="ignore")
def _narrow_by_pass(
    domains: Sequence[Domain],
    run: TapedPass,
    plan: Sequence[ForwardTask],
    deadline: Deadline,
    program: Program,
    shifts: list[int],
) -> None:
    """`run` is a pass over `program`, among whose margins domain k's start at `shifts[k]`."""
    lower, upper = ends = np.full((2, len(domains), program.size), [[[-np.inf]], [[np.inf]]])
    for values, low, high in run.intervals(plan := tuple(plan), deadline):
        lower[:, values], upper[:, values] = low, high
    tapes = np.atleast_2d(run.tape) if any(domain._log for domain in domains) else lower[:, :0]
    for k in np.flatnonzero(run.finite).tolist():
        own = domains[k]._question.program.outputs
        ends[:, k, own] = ends[:, k, own.start + shifts[k] : own.stop + shifts[k]]
        if log := domains[k]._log:
            log.forward.append(ForwardProof(plan, tapes[k], lower[k, own]))
        domains[k]._intersect(slice(None), *ends[:, k, : own.stop])


class BoundStep:
    """Checks proposals against the intervals as they were when the step began.

    Any number of threads may `check`. Nothing changes until `commit`, so their order is immaterial.
    """

    def __init__(
        self,
        domain: Domain,
        branches: Integers,
        leaves: LeafIntervals,
        enter: Callable[[ProvedBounds], None],
        logged: bool = True,
    ) -> None:
        self._log = domain._log if logged else None
        self._domain, self._branches, self._leaves, self._enter = domain, branches, leaves, enter
        self._proved: list[ProvedBounds] = []

    @property
    def leaves(self) -> LeafIntervals:
        """Views that cannot be written to, or copies of tensors."""
        return LeafIntervals(*map(guarded, self._leaves))

    def check(self, duals: Duals) -> Floats:
        """Each row's proved bound, or minus infinity. Those above `duals.known` are kept."""
        # Copies, so that what is entered is what was proved, whatever another thread writes.
        leaf, target = np.array(duals.leaf, np.int64), np.array(duals.target, np.int64)
        duals = duals._replace(leaf=leaf, target=target, sign=np.where(duals.sign > 0, 1.0, -1.0))
        domain, branch, leaves = self._domain, self._branches[leaf], self._leaves
        if namespace(duals.lines) is not np:
            from hybrid_verifier.trusted.device_backward import all_on_host, proved_on_device

            if domain._log:  # a certificate needs the multipliers here in any case
                leaves, duals = all_on_host(leaves, duals)
        if namespace(duals.lines) is np:
            proved = proved_bounds(domain._program, domain._region, domain._box, leaves, duals)
        else:
            program = domain._question.program
            proved = proved_on_device(program, domain._region, domain._box, leaves, duals)
        if len(kept := (proved > duals.known).nonzero()[0]):
            bounds = ProvedBounds(branch[kept], target[kept], duals.sign[kept], proved[kept])
            if domain._log:
                bounds = bounds.with_multipliers(domain._program, self._leaves, duals, kept)
            self._proved.append(bounds)
        return proved

    def commit(self) -> None:
        proved, self._proved = self._proved, []
        for bounds in proved:
            if self._log:
                self._log.bounded(bounds)
            self._enter(bounds)
