"""The bounds that multipliers prove, for many rows at once.

A row keeps `objective ≥ total + Σ c[v]·value[v]` true while the values are removed from last to
first. A sum is replaced by its definition. Any other unit passes multiples of its coefficient on
to its operands, and the least of what that leaves of it joins `total`.

A sum of n products errs by at most `n · UNIT / 2` times the sum of their sizes, in any order. An
error in a coefficient counts once it is multiplied by its value. So every error is a fraction of a
row's *mass*: the total of each coefficient, and each amount passed on, times its value's mass.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.network.activations import SIGMOID, TANH, Activation, Ramp, Rectifier
from hybrid_verifier.network.program import Affine
from hybrid_verifier.proof.checker.curves import clip, curve_of
from hybrid_verifier.proof.checker.midrad import UNIT
from hybrid_verifier.proof.checker.minima import least_on_curve, least_on_product
from hybrid_verifier.proof.checker.model import UNDERFLOW, CheckedProgram, ProvedBox, Units
from hybrid_verifier.proof.checker.region import CheckedRegion

_LOCAL_ROUNDINGS = 192
"""Of one unit's minimum: 32 for its value, twice 64 for its slope, and the arithmetic."""
_BLOCK = 2**13


class BoundRows(NamedTuple):
    """Row r bounds `sign[r] · value[target[r]]` from below, by `counts[:, r]` lines and limits."""

    target: Integers
    sign: Floats
    counts: Integers
    lines: NDArray[Any]
    limits: NDArray[Any]

    @property
    def last(self) -> int:
        """The last value that any of them names."""
        named = self.target, self.lines["value"], self.limits["value"]
        return max(int(values.max(initial=0)) for values in named)


class Intervals(NamedTuple):
    """For each row, an operand v or a limit's value v lies within `ends[:, column[v], row]`.

    The row holds of no input, and so is true, if one of its first `known[row]` is empty.
    """

    ends: Floats
    column: Integers
    known: Integers | int


def proved(
    model: CheckedProgram,
    inputs: CheckedRegion,
    box: ProvedBox,
    rows: BoundRows,
    own: Intervals | None,
) -> Floats:
    """A bound for each row, or NaN. Rows have their `own` intervals inside `box`, or its."""
    program, count, last = model.program, len(rows.target), rows.last
    nodes = [node for node in program.nodes if node.start <= last]
    stop, each = nodes[-1].values.stop if nodes else program.inputs, np.arange(count)
    if own:
        _narrow_activations(model, box, own)
    ends, column, known = own or Intervals(box.ends[..., None], np.arange(program.size), 0)

    # Each unit's line.
    first, second = np.empty((2, stop, count))
    values: Integers = rows.lines["value"].astype(np.intp)
    has_line = np.zeros(stop, bool)
    has_line[values] = True
    charged = []
    for units in model.units:
        f, own_values, operands = units = _some(units, units.values < stop)
        second[own_values], first[own_values] = 0, _default_slope(f, box.ends[:, operands[0], None])
        if isinstance(f, Rectifier):  # on one side of zero it is its slope times its operand
            low, high = box.ends[:, operands[0]]
            units = _some(units, has_line[own_values] | ~((low > 0) | (high < 0)))
        if own:
            first[units.values] = _default_slope(f, ends[:, column[units.operands[0]]])
        charged.append(units)
    cells = values * count + each.repeat(rows.counts[0])
    first.ravel()[cells], second.ravel()[cells] = rows.lines["first"], rows.lines["second"]

    # A limit takes `weight · value` out of the objective, at the least that it can be.
    c = np.zeros((stop, count))
    c[rows.target, each] = rows.sign
    values, weight, row = rows.limits["value"], rows.limits["weight"], each.repeat(rows.counts[1])
    np.subtract.at(c, (values, row), weight)
    least = (weight * ends[:, column[values], row if own else 0]).min(0)
    total, mass = (
        np.bincount(row, part, count) + 0.0 for part in (least, abs(weight) * box.mass[values])
    )

    for node in reversed(nodes):
        if isinstance(node, Affine):
            for term in node.terms:
                w, part = term.weight, c[node.values][term.rows]
                c[term.sources] += w.T @ part if w.ndim == 2 else w[:, None] * part
        else:
            for operand, slopes in zip(node.operands, (first, second), strict=False):
                c[node.run_from(operand)] += c[node.values] * slopes[node.values]

    block = max(1, _BLOCK // count)
    for units in charged:
        for start in range(0, len(units.values), block):
            f, values, operands = _some(units, slice(start, start + block))
            on_unit, hint, read = c[values], second[values], [ends[:, k] for k in column[operands]]
            passed = [on_unit * (slope := first[values]), *([] if f else [on_unit * hint])]
            if f:
                if f in (TANH, SIGMOID):
                    hint = _proposed_tangent(1.0 if f == TANH else 0.5, on_unit, slope)
                total += least_on_curve(curve_of(f), on_unit, passed[0], hint, read[0]).sum(0)
            else:
                total += least_on_product(on_unit, *passed, *read).sum(0)
            mass += sum(box.mass[k] @ abs(a) for k, a in zip(operands, passed, strict=True))

    sizes, frames = abs(c), slice(program.inputs)
    constant = np.concatenate([inputs.anchor, model.bias[program.inputs : stop]])
    doubt = np.concatenate([inputs.reach, box.allowance[program.inputs : stop]])
    spread = inputs.spread(c[frames], sizes[frames])
    total += constant @ c - doubt @ sizes - spread
    mass += box.mass[:stop] @ sizes + spread
    roundings = model.roundings + 2 * program.size + rows.counts[1] + _LOCAL_ROUNDINGS
    # In this order, the error overflows well before any other term can.
    found: Floats = total - (mass * roundings * UNIT + UNDERFLOW * (1 + box.mass[:stop].max()))
    found[found == np.inf] = np.nan
    if own and (empty := ends[0] > ends[1]).any():
        found[empty.any(0) & (empty.argmax(0) < known)] = np.inf
    return found


def _narrow_activations(model: CheckedProgram, box: ProvedBox, own: Intervals) -> None:
    """Those that are operands themselves, to the images of their operands' intervals."""
    for units in model.units:
        f, values, operands = _some(units, model.is_operand[units.values])
        if f and len(values):
            least, most, _ = curve_of(f).image(*own.ends[:, own.column[operands[0]]])
            error = (box.allowance[values] + UNIT * box.mass[values])[:, None]
            low, high = own.ends[:, own.column[values]]
            own.ends[:, own.column[values]] = (
                np.fmax(low, least - error),
                np.fmin(high, most + error),
            )


def _some(units: Units, which: Flags | slice) -> Units:
    return Units(units.activation, units.values[which], units.operands[:, which])


def _proposed_tangent(k: float, c: Floats, slope: Floats) -> Floats:
    """Where `k · tanh(k · y)` has this slope, on the side on which `c` times it is convex."""
    return np.copysign(np.arccosh(k / np.sqrt(clip(slope, 1e-300, k * k))) / k, -c)


def _default_slope(f: Activation | None, ends: Floats) -> Floats | float:
    """For a unit that has no line. It is exact where a rectifier has no kink."""
    if isinstance(f, Rectifier):
        return np.where(ends[0] + ends[1] >= 0, 1.0, f.leak)
    if isinstance(f, Ramp):
        middle = ends[0] / 2 + ends[1] / 2
        return np.where((f.left < middle) & (middle < f.right), f.slope, 0.0)
    return 0.0
