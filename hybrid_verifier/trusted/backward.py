"""The β-CROWN bound that given multipliers prove, in float64 with its rounding error subtracted.

A sweep keeps `objective = total + Σ c[v]·v` true up to rounding, and removes the values from last
to first. An affine value is replaced by its definition. For a nonlinear one, any multiple `A` of
its operand `y` is passed on, and the least `c·f(y) − A·y` on `y`'s interval joins `total`.
Nothing is assumed of the `Duals`. A floating-point run may move each value by its allowance, which
costs that times the value's coefficient.

Each rounding is a relative error in a quantity that `mass` dominates: a coefficient's error
counts once it is multiplied by a value, and `Box.mass` bounds those products for a whole node.
"""

from math import inf
from typing import NamedTuple

import numpy as np
from numpy import uintp

from hybrid_verifier.arrays import Flags, Floats, Integers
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


class LeafIntervals(NamedTuple):
    """Leaf k has the values `operands` between `lower[k]` and `upper[k]`. These must be true."""

    operands: Integers
    lower: Floats
    upper: Floats


class Duals(NamedTuple):
    """A proposal: row r bounds `sign[r] · values[target[r]]` from below, on leaf `leaf[r]`.

    It is lane `r % LANES` of tile `r // LANES`, and its bound is of use only above `known[r]`. The
    sweep covers the first `nodes` nodes. `lines`, `[tiles, units, 2, LANES]`, has each of `units`'
    slope, and then a product's second slope or a curve's tangent point. Any other value v has
    `slope[v]`. `beta` is `[tiles, operands, LANES]`.
    """

    leaf: Integers
    target: Integers
    sign: Floats
    known: Floats
    wanted: Flags
    nodes: int
    units: Subset
    slope: Floats
    lines: Floats
    beta: Floats


class _Workspace(NamedTuple):
    """`[size, LANES]` coefficients and intervals, and two subsets of the values."""

    c: Floats
    lower: Floats
    upper: Floats
    nonzero: Subset
    weighed: Subset


def proved_bounds(
    program: PackedProgram, region: PackedRegion, box: Box, leaves: LeafIntervals, duals: Duals
) -> Floats:
    """A finite lower bound for each wanted row, or minus infinity. Other rows may get either."""
    count, size = len(duals.wanted), len(box.lower)
    if not duals.wanted.any():
        return np.full(count, -inf)
    tiles, units = -(-count // LANES), len(duals.units.members)
    if not (
        len(duals.leaf) == len(duals.target) == len(duals.sign) == count
        and 0 < duals.nodes <= len(program.nodes)
        and len(duals.slope) == len(duals.units.rank) - 1 == size
        and duals.lines.shape == (tiles, units, 2, LANES)
        and duals.beta.shape == (tiles, len(leaves.operands), LANES)
    ):
        raise ValueError("the multipliers do not fit the program or the leaves")
    c, lower, upper = lanes.parts(size, size, size, dtype=np.float64)
    index = np.empty((4, size + 1), np.int64)
    scratch = _Workspace(c, lower, upper, Subset(index[0], index[1]), Subset(index[2], index[3]))
    bounds = np.full(tiles * LANES, -inf)
    _check(program, region, box, leaves, duals, scratch, bounds)
    return np.where(np.isfinite(bounds), bounds, -inf)[:count]


@entry
def _check(
    program: PackedProgram,
    region: PackedRegion,
    box: Box,
    leaves: LeafIntervals,
    duals: Duals,
    scratch: _Workspace,
    bounds: Floats,
) -> None:
    size, wanted = program.nodes[duals.nodes - 1].stop, duals.wanted
    largest = _prepare(program, box, size, scratch)
    c = view(scratch.c)
    for tile in range(len(duals.lines)):
        first, last = tile * LANES, min(tile * LANES + LANES, len(wanted))
        needed = False
        for row in range(first, last):
            needed |= wanted[row]
        if not needed:
            continue
        for v in range(size):
            c[v] = 0
        for row in range(first, last):
            inside = 0 <= duals.target[row] < size
            sign = 1.0 if duals.sign[row] > 0 else -1.0
            scratch.c[duals.target[row] if inside else 0, row - first] = sign if inside else np.nan
        _load_leaves(program, box, duals.nodes, leaves, duals.leaf[first:last], scratch)
        total, mass = _limits(box, leaves.operands, size, view(duals.beta[tile]), scratch)
        for n in range(duals.nodes - 1, -1, -1):
            added, weight = _node(program, n, box, duals, view(duals.lines[tile]), scratch)
            total, mass = total + added, mass + weight
        for step in range(region.steps):
            added, weight = least_on_frame(region, step * region.features, box, c)
            total, mass = total + added, mass + weight
        view(bounds)[tile] = total - rounding_error(program, mass, largest)


@formula
def rounding_error(program: PackedProgram, mass: Lanes, largest: float) -> Lanes:
    """In this order, the product overflows well before any term of the sweep can."""
    return (mass * (program.roundings + _LOCAL_ROUNDINGS)) * UNIT + UNDERFLOW * (largest + mass)


@routine
def _prepare(program: PackedProgram, box: Box, size: int, scratch: _Workspace) -> float:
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
    program: PackedProgram,
    box: Box,
    nodes: int,
    leaves: LeafIntervals,
    chosen: Integers,
    scratch: _Workspace,
) -> None:
    """The leaves' own intervals, and those that follow for activations that are operands.

    They are cut to the box, for which alone the masses hold.
    """
    if not len(leaves.operands):
        return
    for lane in range(len(chosen)):
        leaf_lower, leaf_upper = leaves.lower[chosen[lane]], leaves.upper[chosen[lane]]
        for k, operand in enumerate(leaves.operands):
            own = uintp(operand)
            scratch.lower[own, lane] = max(leaf_lower[k], box.lower[own])
            scratch.upper[own, lane] = min(leaf_upper[k], box.upper[own])
    lower, upper = view(scratch.lower), view(scratch.upper)
    for n in range(nodes):
        node, shape = program.nodes[n], program.shapes[n]
        if node.kind in (AFFINE, PRODUCT):
            continue
        for v in range(node.start, node.stop):
            if program.is_operand[v]:
                a, error = v - node.start + node.first, RELATIVE_ERROR * box.mass[v] + UNDERFLOW
                error += box.allowance[v]
                low, high = image(node.kind, shape, lower[a], upper[a], FLOAT64_TERMS)
                lower[v] = greater(box.lower[v], low - error)
                upper[v] = lesser(box.upper[v], high + error)


@routine
def _limits(
    box: Box, operands: Integers, size: int, beta: View, scratch: _Workspace
) -> tuple[Lanes, Lanes]:
    """Moves `β·v` out of the objective, at the least that the leaf's interval allows."""
    c, lower, upper = view(scratch.c), view(scratch.lower), view(scratch.upper)
    total = mass = full(c, 0)
    for k, v in enumerate(operands):
        b = widen(beta[k])
        if v < size and any_lane(~(b == 0)):
            total += b * where(b > 0, lower[v], upper[v])
            mass += (abs(b) + abs(c[v])) * box.mass[v]
            c[v] -= b
    return total, mass


@formula
def _node(
    program: PackedProgram, n: int, box: Box, duals: Duals, lines: View, scratch: _Workspace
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
        total -= abs(c[v]) * box.allowance[v]
        if node.kind == AFFINE:
            total += c[v] * program.bias[v]
            continue
        a, b = v - node.start + node.first, v - node.start + node.second
        slope, second = full(c, duals.slope[v]), full(c, 0)
        unit = duals.units.rank[v]
        if holds(duals.units, v) and 0 <= unit < len(duals.units.members):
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
