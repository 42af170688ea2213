"""The α of all the units of one form, and the β of all the operands, each `[count, rows]`."""

from math import inf

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.bounding import lines, steps
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.schedule import CURVE_RATE
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.device_program import FormGroup, TensorProgram
from hybrid_verifier.trusted.packing import PRODUCT, RAMP, RECTIFIER, S_CURVE


class Multipliers:
    """Their values now and at each row's best bound, and Adam's moments."""

    def __init__(self, start: Tensor) -> None:
        self.now = self.best = start
        self._moments = 0.0, 0.0

    def _direction(self, gradient: Tensor) -> Tensor:
        direction: Tensor
        *self._moments, direction = on_tensors(steps.adam)(*self._moments, gradient)
        return direction


class Alphas(Multipliers):
    def __init__(self, form: FormGroup, start: Tensor, lower: Tensor, upper: Tensor) -> None:
        super().__init__(start[form.column])
        self.form, self._operands = form, (form.a, form.b)[: 1 + (form.kind == PRODUCT)]
        self._ends = [end[operand] for operand in self._operands for end in (lower, upper)]
        self._at = [(lower[operand] + upper[operand]) * 0.5 for operand in self._operands]
        self._sides = torch.arange(1, -2, -2, dtype=start.dtype, device=start.device)[:, None, None]
        self._hull = None
        if form.kind not in (PRODUCT, RECTIFIER, RAMP):
            self._hull = on_tensors(lines.line_ends)(form.kind, form.shape, *self._ends)

    def both_lines(self) -> tuple[Tensor, ...]:
        """Each unit's lower and upper relaxation, of which its coefficient's sign will pick one.

        They are the entries of a `lines.Line`, each `[2, count, rows]`. A rectifier has only two.
        """
        (kind, shape, *_), given = self.form, (self._sides, *self._ends, self.now)
        if kind == PRODUCT:
            plane = on_tensors(lines.product_plane)(*given)
            self._both = tuple(part.expand(2, -1, -1) for part in plane)
        elif kind == RECTIFIER:
            self._both = on_tensors(lines.rectifier_line)(shape, *given)
        else:
            self._both = on_tensors(lines.unary_line)(kind, shape, *given, self._hull)
        return self._both

    def choose(self, c: Tensor) -> None:
        """Keeps, from the coefficients of all the values, its own and the `line` that they pick."""
        self.c = c[self.form.v]
        below = self.c > 0
        chosen = [where(below, both[0], both[1]) for both in self._both]
        self.line = [*chosen, self.c.new_zeros(())][:3]

    def move(self, y: Tensor, size: float, newest: float) -> None:
        kind, ends, at = self.form.kind, self._ends, [y[operand] for operand in self._operands]
        self._at = [mean.lerp(new, newest) for mean, new in zip(self._at, at, strict=True)]
        if kind == PRODUCT:
            gradient = on_tensors(steps.plane_gradient)(self.c, at[0], *ends[:2], at[1], *ends[2:])
        else:
            given = self.c, *at, *ends, self.now, self.line[2]
            gradient = on_tensors(steps.line_gradient)(kind, *given)
        size *= CURVE_RATE if kind == S_CURVE else 1
        self.now = self.now.add(self._direction(gradient), alpha=size).clamp_(0, 1)

    def add_gain(self, gain: Tensor) -> None:
        """Adds the units' branching scores to their operands', as `tiles.save_for_search` does.

        The units that read these must have added theirs. `gain` is float64, so that the order in
        which a GPU adds a few float32 is of no account.
        """
        kind, shape, _, _, v, _, _ = self.form
        if kind == PRODUCT:
            own = on_tensors(lines.plane_gain)(self.c, self._ends, self.line, *self._at)
        else:
            given = self.c, *self._ends, self.line, *self._at
            own = on_tensors(lines.line_gain)(kind, shape, *given) + gain[v]
        for operand in self._operands:
            gain.index_add_(0, operand, own.double())


class Betas(Multipliers):
    """`constraint` marks each row's margin, if it has one, among the operands `values`."""

    def __init__(self, program: TensorProgram, job: BoundJob, lower: Tensor, upper: Tensor) -> None:
        operands, live, rows = job.layout.operands.members, job.layout.live.members, job.rows
        self.values = program.indices(operands)
        self._ends = low, high = lower[self.values], upper[self.values]
        box = program.numbers(np.array([job.box.lower, job.box.upper])[:, operands, None])
        self.constraint = self.values[:, None] == program.indices(rows.constraint)
        # A limit on what is being bounded would only hand back that limit.
        held = ~self.constraint & (self.values[:, None] != program.indices(rows.target))
        raised, lowered = (low > box[0]) & held, (high < box[1]) & held
        self._limits = where(raised, low, -inf), where(lowered, high, inf)
        super().__init__(where(raised | lowered, program.by_row(job.leaves.beta, rows.leaf), 0))
        near = live[np.isin(program.node_of[live], program.node_of[operands])]
        _, first, node, counts = np.unique(program.node_of[near], True, True, True)
        own = near.searchsorted(operands)
        self._near, self._own, self._node = map(program.indices, (near, own, node[own]))
        # A row for each node, padded: a GPU would add repeated indices up in no fixed order.
        places = np.arange(counts.max(initial=0))
        self._members = program.indices(np.add(first[:, None], places % counts[:, None]))
        self._shares = program.numbers(((places < counts[:, None]) / counts[:, None])[..., None])

    def total(self) -> Tensor:
        return (self.now * where(self.now > 0, *self._ends)).sum(0)

    def move(self, c: Tensor, y: Tensor, size: float) -> None:
        """A step follows the mean size of the live coefficients in the operand's node."""
        before, y = c[self._near].index_add_(0, self._own, self.now).abs_(), y[self.values]
        sizes = ((before[self._members] * self._shares).sum(1) * size)[self._node]
        gradient = on_tensors(steps.beta_gradient)(self.now, y, *self._ends, *self._limits)
        change = sizes * self._direction(gradient)
        self.now = on_tensors(steps.move_beta)(self.now, change, y, *self._limits)
