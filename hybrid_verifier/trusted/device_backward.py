"""The bound of `backward.py` on a torch device, in float64, with the same minima and allowances.

Its `Duals` have tensors with the rows last: `lines` is `[units, 2, rows]` and `beta` is `[operands,
rows]`. The error bound holds for any order of summation, with or without fused multiply-adds.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.arrays import Floats, Integers, indices_for, on_device, on_host
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.program import Program
from hybrid_verifier.trusted.backward import Duals, LeafIntervals, proved_bounds, rounding_error
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.device_inputs import TensorRegion
from hybrid_verifier.trusted.device_program import TensorProgram
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.minima import least_on_product, least_on_unary
from hybrid_verifier.trusted.packing import PRODUCT, PackedRegion, pack_program


def proved_on_device(
    program: Program, region: PackedRegion, box: Box, leaves: LeafIntervals, duals: Duals
) -> Floats:
    """A finite lower bound for each row, or minus infinity.

    The CPU proves one tile of the rows again, and this raises unless the two agree.
    """
    placed = _placed(program, duals.lines.device)
    total, most = _sweep(placed, region, box, leaves, duals)
    rows = np.linspace(0, len(duals.leaf) - 1, LANES).astype(np.int64)
    *sample, bounds, error = on_host(*_taken(leaves, duals, rows), total - most, most)
    bounds = np.where(np.isfinite(bounds), bounds, -np.inf)
    again = proved_bounds(placed.packed, region, box, *_for_the_cpu(leaves, duals, rows, sample))
    _compare_with_the_cpu(bounds[rows], error[rows], again)
    return bounds


@np.errstate(invalid="ignore")
def _compare_with_the_cpu(bounds: Floats, error: Floats, again: Floats) -> None:
    near = np.isfinite(apart := again - bounds) & (abs(apart) <= 4 * error)
    if not (near | (again == bounds)).all():
        raise ArithmeticError("its float64 bounds are not the CPU's")


def all_on_host(leaves: LeafIntervals, duals: Duals) -> tuple[LeafIntervals, Duals]:
    """The whole proposal in the form that `proved_bounds` takes."""
    rows = np.arange(len(duals.leaf))
    return _for_the_cpu(leaves, duals, rows, on_host(*_taken(leaves, duals, rows)))


@lru_cache(maxsize=16)
def _placed(program: Program, device: torch.device) -> TensorProgram:
    return TensorProgram(pack_program(program), device, torch.float64)


def _sweep(
    program: TensorProgram, region: PackedRegion, box: Box, leaves: LeafIntervals, duals: Duals
) -> tuple[Tensor, Tensor]:
    """Each row's bound as it is computed, and the most that rounding has added to it."""
    size, count = program.nodes[duals.nodes - 1].values.stop, len(duals.leaf)
    curved, units = program.curved[program.curved < size], np.array(duals.units.members)
    if not (
        duals.nodes > 0
        and duals.target.shape == duals.sign.shape == (count,)
        and _within(duals.target, size)
        and _within(duals.leaf, len(leaves.lower))
        and _within(leaves.operands, size)
        and (np.diff(leaves.operands) > 0).all()
        and np.isin(units, curved).all()
        and duals.lines.shape == (len(units), 2, count)
        and duals.beta.shape == (len(leaves.operands), count)
    ):
        raise ValueError("the multipliers do not fit the program or the leaves")
    follow = curved if len(leaves.operands) else curved[:0]
    lower, upper = program.intervals(box, size, leaves, duals.leaf, follow)
    by_value = np.array([program.packed.bias, box.mass, box.allowance])[:, :size]
    bias, masses, allowance = program.numbers(by_value)
    lines, beta = program.numbers(duals.lines), program.numbers(duals.beta).clone()
    slopes = program.numbers(np.outer([1, 0], duals.slope[curved])[..., None]).repeat(1, 1, count)
    slopes[:, program.indices(curved.searchsorted(units))] = lines.transpose(0, 1)
    # A nonlinear value that is zero on the whole box passes nothing on, and then drops out.
    dead = np.flatnonzero((box.lower[curved] == 0) & (box.upper[curved] == 0))
    slopes.index_fill_(1, program.indices(dead), 0)

    c, own = torch.zeros_like(lower), program.indices(leaves.operands)
    c.scatter_(0, program.indices(duals.target[None]), program.numbers(duals.sign[None]))
    total = (beta * where(beta > 0, lower[own], upper[own])).sum(0)
    mass = masses[own] @ (abs(beta) + abs(c[own]))
    c.index_add_(0, own, beta, alpha=-1)
    program.pull_back(duals.nodes, c, lambda node: slopes[:, node.place])
    c.index_fill_(0, program.indices(curved[dead]), 0)

    for kind, shape, _, place, v, a, b in program.forms(curved):
        mine, (slope, second) = c[v], slopes[:, place]
        on_a, ends = mine * slope, (lower[a], upper[a])
        if kind == PRODUCT:
            on_b = mine * second
            least = on_tensors(least_on_product)(mine, on_a, on_b, *ends, lower[b], upper[b])
            mass += masses[b] @ abs(on_b)
        else:
            least = on_tensors(least_on_unary)(kind, shape, mine, on_a, second, *ends)
        total, mass = total + least.sum(0), mass + masses[a] @ abs(on_a)
    inputs = TensorRegion(region, program)
    least, of_balls = inputs.least(inputs.frames(c))
    total, sizes = total + least + bias @ c, abs(c)
    total, mass = total - allowance @ sizes, mass + of_balls + masses @ sizes
    largest = float(np.max(box.mass[:size], initial=1.0))
    return total, on_tensors(rounding_error)(program.packed, mass, largest)


def _within(indices: Integers, stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())


def _taken(leaves: LeafIntervals, duals: Duals, rows: Integers) -> list[Tensor | Floats]:
    """The intervals of these rows' leaves, and their multipliers."""
    leaf, device = duals.leaf[rows], duals.lines.device
    ends = [end[indices_for(leaf, end)] for end in (leaves.lower, leaves.upper)]
    multipliers = (each[..., indices_for(rows, each)] for each in (duals.lines, duals.beta))
    return [*ends, *(on_device(each, device, torch.float32) for each in multipliers)]


def _for_the_cpu(
    leaves: LeafIntervals, duals: Duals, rows: Integers, taken: list[Floats]
) -> tuple[LeafIntervals, Duals]:
    """From what `_taken` gives for these rows: a leaf for each, and multipliers in tiles."""
    lower, upper, *multipliers = map(np.ascontiguousarray, taken)
    tiles = np.minimum(np.arange(-(-len(rows) // LANES) * LANES), len(rows) - 1).reshape(-1, LANES)
    lines, beta = (np.moveaxis(each[..., tiles], -2, 0).copy() for each in multipliers)
    asked = np.arange(len(rows)), duals.target[rows], duals.sign[rows], duals.known[rows]
    plan = np.ones(len(rows), bool), duals.nodes, duals.units, duals.slope
    return LeafIntervals(leaves.operands, lower, upper), Duals(*asked, *plan, lines, beta)
