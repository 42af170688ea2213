"""A set's finite choices, as MILP rows and as SMT conditions on top of those of its hull."""

from collections.abc import Iterator

import numpy as np

from hybrid_encodings.forms import LinearForm, total
from hybrid_encodings.leaf import Leaf
from hybrid_encodings.milp import Milp
from hybrid_encodings.smtlib import added, number


def require_budget(leaf: Leaf, milp: Milp, inputs: list[LinearForm]) -> None:
    """A binary for each choice says whether its inputs may leave the centre."""
    region, switches = leaf.region, []
    lower, upper = region.outer_box
    for values in _choices(leaf):
        switches.append(switch := milp.binary())
        for value in values:
            center = region.center.item(value)
            below, above = center - lower.item(value), upper.item(value) - center
            if region.discrete:
                milp.require(inputs[value] - switch, 0.0, 0.0)
            else:
                milp.require(inputs[value] + switch * np.nextafter(below, np.inf), low=center)
                milp.require(inputs[value] - switch * np.nextafter(above, np.inf), high=center)
    if switches and region.budget is not None:
        milp.require(total(switches), high=region.budget)


def budget_conditions(leaf: Leaf, constants: list[str]) -> Iterator[str]:
    """New unknowns are added to `constants`."""
    region, spent = leaf.region, []
    for k, values in enumerate(_choices(leaf)):
        spent.append(count := f"spent_{k}")
        still = (f"(= {leaf.input_name(v)} {number(region.center.item(v))})" for v in values)
        moved = f"(= {leaf.input_name(values[0])} 1.0)" if region.discrete else "true"
        yield f"(or (and (= {count} 0.0) {' '.join(still)}) (and (= {count} 1.0) {moved}))"
    constants += spent
    if spent and region.budget is not None:
        yield f"(<= {added(spent)} {number(region.budget)})"


def _choices(leaf: Leaf) -> list[list[int]]:
    """The inputs of each: a frame's, or a single synonym's."""
    region, (lower, upper) = leaf.region, leaf.region.outer_box
    if region.budget is None:
        return []
    width, movable = region.center.shape[1], (lower < upper)[: region.counted]
    if region.discrete:
        return [[value] for value in np.flatnonzero(movable).tolist()]
    return [
        (t * width + np.flatnonzero(row)).tolist() for t, row in enumerate(movable) if row.any()
    ]
