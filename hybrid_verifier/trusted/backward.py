"""The bound that given multipliers prove, in float64 with its rounding error subtracted. Trusted.

A sweep keeps `objective = total + Σ c[v]·v` true up to rounding, and removes the values from last
to first. An affine value is replaced by its definition. For a nonlinear one, any multiple `A` of
its operand `y` is passed on, and the least `c·f(y) − A·y` on `y`'s interval joins `total`.
Nothing is assumed of the multipliers or of the layout.

Each rounding is a relative error in a quantity that `mass` dominates: a coefficient's error
counts once it is multiplied by a value, and `Box.mass` bounds those products for a whole node.
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import Job
from hybrid_verifier.bounding.rows import Leaves, Multipliers, Rows
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry, formula, routine
from hybrid_verifier.kernel.lanes import (
    LANES,
    Lanes,
    View,
    any_lane,
    full,
    greater,
    lesser,
    view,
    where,
    widen,
)
from hybrid_verifier.network.activations import RELATIVE_ERROR
from hybrid_verifier.trusted.curves import FLOAT64_TERMS
from hybrid_verifier.trusted.images import image
from hybrid_verifier.trusted.input_sets import least_on_frame
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.matrices import Subset, holds, pull_back
from hybrid_verifier.trusted.minima import least_on_product, least_on_unary
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, PackedProgram, PackedRegion
from hybrid_verifier.trusted.rounding import UNDERFLOW, UNIT

_LOCAL_ROUNDINGS = 512
"""Covers the few operations within one unit's minimum, and `RELATIVE_ERROR` in value and slope."""


class _Scratch(NamedTuple):
    """`[size, LANES]` coefficients and intervals, and two subsets of the values."""

    c: Floats
    lower: Floats
    upper: Floats
    nonzero: Subset
    weighed: Subset


def proved_bounds(job: Job, multipliers: Multipliers, wanted: Flags) -> Floats:
    """A finite lower bound for each wanted row, or minus infinity. Other rows may get either."""
    problem, box, layout, leaves, rows, _ = job
    if not wanted.any():
        return np.full(len(wanted), -inf)
    units, slots, size = len(layout.units.members), len(layout.slots.members), len(box.lower)
    shapes = (rows.tiles, units, 2, LANES), (rows.tiles, slots, LANES)
    if tuple(array.shape for array in multipliers) != shapes or leaves.lower.shape[1] != slots:
        raise ValueError("the multipliers or the leaves do not fit the layout")
    c, lower, upper = lanes.parts(size, size, size, dtype=np.float64)
    index = np.empty((4, size + 1), np.int64)
    scratch = _Scratch(c, lower, upper, Subset(index[0], index[1]), Subset(index[2], index[3]))
    bounds = np.full(rows.tiles * LANES, -inf)
    _check(
        problem.program,
        problem.region,
        box,
        layout,
        leaves,
        rows,
        multipliers,
        wanted,
        scratch,
        bounds,
    )
    bounds = bounds[: len(wanted)]
    return np.where(np.isfinite(bounds), bounds, -inf)


@entry
def _check(
    program: PackedProgram,
    region: PackedRegion,
    box: Box,
    layout: Layout,
    leaves: Leaves,
    rows: Rows,
    multipliers: Multipliers,
    wanted: Flags,
    scratch: _Scratch,
    bounds: Floats,
) -> None:
    size = program.nodes[layout.nodes - 1].stop
    largest = _prepare(program, box, size, scratch)
    c = view(scratch.c)
    for tile in range(len(multipliers.lines)):
        first, last = tile * LANES, min(tile * LANES + LANES, len(wanted))
        needed = False
        for row in range(first, last):
            needed |= wanted[row]
        if not needed:
            continue
        for v in range(size):
            c[v] = 0
        for row in range(first, last):
            inside = 0 <= rows.target[row] < size
            scratch.c[rows.target[row] if inside else 0, row - first] = (
                rows.sign[row] if inside else np.nan
            )
        _load_leaves(program, box, layout, leaves, rows.leaf[first:last], scratch)
        total, mass = _limits(box, layout, size, view(multipliers.beta[tile]), scratch)
        for n in range(layout.nodes - 1, -1, -1):
            added, weight = _node(program, n, box, layout, view(multipliers.lines[tile]), scratch)
            total, mass = total + added, mass + weight
        for step in range(region.steps):
            added, weight = least_on_frame(region, step * region.features, box, c)
            total, mass = total + added, mass + weight
        # In this order, the product overflows well before any term of the sweep can.
        error = (mass * (program.roundings + _LOCAL_ROUNDINGS)) * UNIT + UNDERFLOW * (
            largest + mass
        )
        view(bounds)[tile] = total - error


@routine
def _prepare(program: PackedProgram, box: Box, size: int, scratch: _Scratch) -> float:
    """Spreads the root's box, lists the values that are not zero on it, and finds the top mass."""
    count, largest = 0, 1.0
    for v in range(size):
        if program.is_operand[v]:
            view(scratch.lower)[v], view(scratch.upper)[v] = box.lower[v], box.upper[v]
        scratch.nonzero.rank[v], scratch.nonzero.members[count] = count, v
        if not (box.lower[v] == 0 and box.upper[v] == 0):
            count += 1
            largest = max(largest, box.mass[v] if box.mass[v] < inf else inf)
    scratch.nonzero.rank[size] = count
    return largest


@routine
def _load_leaves(
    program: PackedProgram, box: Box, layout: Layout, leaves: Leaves, chosen: Any, scratch: _Scratch
) -> None:
    """The leaves' own intervals, and those that follow for activations that are operands."""
    if not len(layout.slots.members):
        return
    for lane in range(len(chosen)):
        leaf_lower, leaf_upper = leaves.lower[chosen[lane]], leaves.upper[chosen[lane]]
        for slot, v in enumerate(layout.slots.members):
            scratch.lower[uintp(v), lane] = leaf_lower[slot]
            scratch.upper[uintp(v), lane] = leaf_upper[slot]
    lower, upper = view(scratch.lower), view(scratch.upper)
    for n in range(layout.nodes):
        node, shape = program.nodes[n], program.shapes[n]
        if node.kind in (AFFINE, PRODUCT):
            continue
        for v in range(node.start, node.stop):
            if program.is_operand[v]:
                a, error = v - node.start + node.first, RELATIVE_ERROR * box.mass[v] + UNDERFLOW
                low, high = image(node.kind, shape, lower[a], upper[a], FLOAT64_TERMS)
                lower[v] = greater(box.lower[v], low - error)
                upper[v] = lesser(box.upper[v], high + error)


@routine
def _limits(
    box: Box, layout: Layout, size: int, beta: View, scratch: _Scratch
) -> tuple[Lanes, Lanes]:
    """Moves `β·v` out of the objective, at the least that the leaf's interval allows."""
    c, lower, upper = view(scratch.c), view(scratch.lower), view(scratch.upper)
    total = mass = full(c, 0)
    for slot, v in enumerate(layout.slots.members):
        b = widen(beta[slot])
        if v < size and any_lane(~(b == 0)):
            total += b * where(b > 0, lower[v], upper[v])
            mass += (abs(b) + abs(c[v])) * box.mass[v]
            c[v] -= b
    return total, mass


@formula
def _node(
    program: PackedProgram, n: int, box: Box, layout: Layout, lines: View, scratch: _Scratch
) -> tuple[Lanes, Lanes]:
    """Removes node `n`'s values. A value that is zero on the whole box just drops out."""
    node, shape = program.nodes[n], program.shapes[n]
    c, lower, upper = view(scratch.c), view(scratch.lower), view(scratch.upper)
    total = mass = full(c, 0)
    count = 0
    for v in range(node.start, node.stop):
        scratch.weighed.rank[v], scratch.weighed.members[count] = count, v
        if not (holds(scratch.nonzero, v) and any_lane(~(c[v] == 0))):
            continue
        count += 1
        mass += abs(c[v]) * box.mass[v]
        if node.kind == AFFINE:
            total += c[v] * program.bias[v]
            continue
        a, b = v - node.start + node.first, v - node.start + node.second
        slope, second = full(c, layout.slope[v]), full(c, 0)
        if holds(layout.units, v):
            unit = layout.units.rank[v]
            slope, second = widen(lines[2 * unit]), widen(lines[2 * unit + 1])
        on_a = c[v] * slope
        if node.kind == PRODUCT:
            on_b = c[v] * second
            total += least_on_product(c[v], on_a, on_b, lower[a], upper[a], lower[b], upper[b])
            mass += abs(on_b) * box.mass[b]
            c[b] += on_b
        else:
            total += least_on_unary(node.kind, shape, c[v], on_a, second, lower[a], upper[a])
        mass += abs(on_a) * box.mass[a]
        c[a] += on_a
    scratch.weighed.rank[node.stop] = count
    if node.kind == AFFINE:
        terms = program.terms[node.first : node.second]
        pull_back(terms, program.weights, scratch.weighed, scratch.nonzero, c)
    return total, mass
