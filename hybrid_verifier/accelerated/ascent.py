"""α,β-CROWN's gradient ascent, as in `bounding/ascent.py`, in `[values, rows]` tensors.

It reads nothing back, so the host never waits for it. For that, every row takes every step.
"""

from functools import lru_cache
from math import inf, sqrt

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.minimiser import minimiser
from hybrid_verifier.accelerated.multipliers import Alphas, Betas, Multipliers
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.reduction import FastProblem
from hybrid_verifier.bounding.rows import UNCONSTRAINED
from hybrid_verifier.bounding.schedule import MEAN_DECAY, SQUARE_DECAY, WEIGHT_STRIDE, Effort
from hybrid_verifier.bounding.steps import weight_step
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.device_inputs import TensorRegion
from hybrid_verifier.trusted.device_program import TensorNode, TensorProgram, add_product
from hybrid_verifier.trusted.packing import PRODUCT


@lru_cache(maxsize=16)
def placed(
    fast: FastProblem, device: torch.device, dtype: torch.dtype = torch.float32
) -> tuple[TensorProgram, TensorRegion]:
    program = TensorProgram(fast.program, device, dtype)
    return program, TensorRegion(fast.region, program)


def climb(job: BoundJob, effort: Effort, device: torch.device) -> Proposal:
    """Tensors, with `lines` and `limits` as `trusted/device_backward.py` takes them."""
    sweeps = Sweeps(job, *placed(job.problem.fast, device))
    weight, every = sweeps.weight, [sweeps.weight, sweeps.beta, *sweeps.alphas]
    best, stride = torch.full_like(weight.now, -inf), torch.full_like(weight.now, WEIGHT_STRIDE)
    pushed, means, squares = torch.zeros_like(best), 0.0, 0.0
    for step in range(effort.steps + 1 if effort.steps else 0):
        bound = sweeps.backward()
        at_best = bound >= best
        best = where(at_best, bound, best)
        for each in every:
            each.best = where(at_best, each.now, each.best)
        if step == effort.steps:
            break
        means, squares = means * MEAN_DECAY + 1, squares * SQUARE_DECAY + 1
        y, size = sweeps.forward(), effort.decay**step * sqrt(squares) / means
        for alpha in sweeps.alphas:
            alpha.move(y, size * effort.alpha_rate, 0.5 if step else 1.0)
        sweeps.beta.move(sweeps.c, y, size * effort.beta_rate)
        if (job.rows.constraint != UNCONSTRAINED).any():
            broken = y.gather(0, sweeps.constraint)[0] > 0
            factor, stride, pushed = on_tensors(weight_step)(broken, stride, pushed)
            weight.now = weight.now * where(sweeps.constrained[0] > 0, factor, 1)
    for each in every:
        each.now = each.best
    return sweeps.proposal(effort)


class Sweeps:
    """Each row bounds `constraint + weight · sign · target`."""

    def __init__(self, job: BoundJob, program: TensorProgram, region: TensorRegion) -> None:
        layout, rows, self._program, self._region = job.layout, job.rows, program, region
        self._nodes, self._units = layout.nodes, len(layout.units.members)
        size = program.nodes[layout.nodes - 1].values.stop
        leaves = LeafIntervals(layout.operands.members, job.leaves.lower, job.leaves.upper)
        # As in the CPU's ascent, a relaxed activation's interval is not cut to the box.
        box, units = job.box.copy(), layout.units.members
        uncut = units[program.packed.nodes["kind"][program.node_of[units] - 1] != PRODUCT]
        box.lower[uncut], box.upper[uncut] = -inf, inf
        ends = program.intervals(box, size, leaves, rows.leaf, uncut)
        start = program.by_row(job.leaves.alpha, rows.leaf)
        self.alphas = [Alphas(form, start, *ends) for form in program.forms(units)]
        self.beta, self.c = Betas(program, job, *ends), torch.empty_like(ends[0])
        self._y = torch.zeros_like(self.c)
        by_row = np.array([rows.sign, rows.weight, rows.constraint != UNCONSTRAINED])
        self._sign, weight, self.constrained = program.numbers(by_row[:, None])
        self.weight, by_row = Multipliers(weight[0]), np.array([rows.target, rows.constraint])
        self._target, self.constraint = program.indices(by_row.clip(0)[:, None])
        curved = program.curved[program.curved < size]
        allowance = np.where(np.diff(layout.live.rank), layout.allowance, 0)
        by_value = np.array([program.packed.bias + layout.offset, allowance, allowance])
        by_value[2, curved] = 0
        self._inner = slice(region.inputs, size)
        self._constant, self._allowance, self._of_sums = program.numbers(by_value[:, self._inner])
        # By operand, side, nonlinear value and row. A value that is no unit has one slope.
        most = max(len(node.operands) for node in program.nodes) or 1
        fixed = program.numbers(np.outer([1, 0][:most], layout.slope[curved]))
        self._both = fixed[:, None, :, None].repeat(1, 2, 1, len(rows.leaf))
        self._slopes = torch.empty_like(self._both[:, 0])

    def backward(self) -> Tensor:
        """The bounds. Leaves every coefficient in `c`."""
        c, weight, region = self.c.zero_(), self.weight.now, self._region
        c.scatter_(0, self._target, self._sign * weight)
        c.scatter_add_(0, self.constraint, self.constrained)
        c.index_add_(0, self.beta.values, self.beta.now, alpha=-1)
        for alpha in self.alphas:
            line = alpha.both_lines()
            for k in range(1 + (alpha.form.kind == PRODUCT)):
                self._both[k].index_copy_(1, alpha.form.place, line[2 * k])
        self._program.pull_back(self._nodes, c, self._chosen)
        x = region.frames(self._y).copy_(minimiser(region, region.frames(c)))
        total = (region.frames(c) * x).sum((0, 1)) + self.beta.total()
        total += self._constant @ c[self._inner] - self._allowance @ abs(c[self._inner])
        for alpha in self.alphas:
            alpha.choose(c)
            total += (alpha.c * alpha.line[1]).sum(0)
        return total / weight

    def _chosen(self, node: TensorNode) -> Tensor:
        count = len(node.operands)
        below, above = self._both[:count, :, node.place].unbind(1)
        return where(self.c[node.values] > 0, below, above, out=self._slopes[:count, node.place])

    def forward(self) -> Tensor:
        """Every value, when the bound's minimiser runs through the lines."""
        y, moves = self._y, (self.c[self._inner].sign(), self._of_sums[:, None])
        torch.addcmul(self._constant[:, None], *moves, value=-1, out=y[self._inner])
        for alpha in self.alphas:
            y.index_copy_(0, alpha.form.v, alpha.line[1])
        for values, terms, operands, place in self._program.nodes[: self._nodes]:
            for rows, sources, weight in terms:
                add_product(y[rows], weight, y[sources])
            for k, operand in enumerate(operands):
                y[values].addcmul_(self._slopes[k, place], y[operand])
        return y

    def proposal(self, effort: Effort) -> Proposal:
        estimate, beta = self.backward(), self.beta
        units, searched = self.c.new_empty(3, self._units, len(estimate)), effort.for_search
        gain = torch.zeros_like(self.c[:, : None if searched else 0], dtype=torch.float64)
        for alpha in reversed(self.alphas):
            for table, part in zip(units, (*alpha.line[::2], alpha.now), strict=True):
                table[alpha.form.column] = part
            if searched:
                alpha.add_gain(gain)
        # Dividing by the weight makes the constraint one more limit on a plain bound of the target.
        limits = where(beta.constraint, -1, beta.now) / self.weight.now
        by_row = [part.T[: None if searched else 0] for part in (units[2], beta.now)]
        points = self._y[: self._region.inputs].T[: None if effort.with_points else 0]
        lines = units[:2].transpose(0, 1)
        return Proposal._make(
            [estimate, lines, limits, *by_row, gain[beta.values].T.float(), points]
        )
