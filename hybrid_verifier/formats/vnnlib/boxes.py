"""A box whose ends are decimals, as the float64 boxes just outside it and just inside it."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.errors import InputError
from hybrid_verifier.question.conditions import Condition
from hybrid_verifier.question.region import Region

End = tuple[Fraction, bool]
"""An upper end, and whether it is included. A lower end is the upper end of the negated entry."""

_LARGEST = Fraction(sys.float_info.max)


@dataclass(frozen=True, eq=False)
class DecimalBox:
    """Proofs are about `outer`, and witnesses come from `inner`.

    `gaps` marks the entries whose interval holds no float64, such as one that is fixed at 0.1.
    There `inner` holds the nearest float64, and so strays from the box.
    """

    outer: Region
    inner: Region
    gaps: Flags

    def around(self, x: Floats) -> Region:
        """A box that holds `x` of `inner`, and a point that is truly inside."""
        x, outer = x.astype(np.float64), self.outer
        return Region.box(*(np.where(self.gaps, end, x) for end in (outer.floor, outer.ceiling)))


def box_of(
    bounds: Iterable[Condition], entries: Integers, name: Callable[[int], str], deadline: Deadline
) -> DecimalBox | None:
    """None if it is empty. `entries` is `[steps, features]`, and numbers them as `bounds` do."""
    ends: dict[tuple[int, bool], End] = {}
    for bound in bounds:
        deadline.check()
        ((entry, weight),) = bound.weights
        key, end = (entry, weight > 0), (-bound.constant / abs(weight), not bound.strict)
        ends[key] = min(end, ends.get(key, end))
    pairs = [(end, ends.get((entry, False))) for (entry, upper), end in ends.items() if upper]
    if any(low and _exclude_all(low, high) for high, low in pairs):
        return None
    for key in ((entry, upper) for entry in range(entries.size) for upper in (False, True)):
        if key not in ends or abs(ends[key][0]) > _LARGEST:
            raise InputError(
                f"The property gives {name(key[0])} no {'upper' if key[1] else 'lower'} bound "
                "within float64's range: bound every input on both sides."
            )
    (floor, above, nearest), (ceiling, below, _) = (
        sign * np.array([_roundings(ends[k, sign > 0]) for k in range(entries.size)]).T[:, entries]
        for sign in (-1, 1)
    )
    gaps = above > below
    inner = Region.box(np.where(gaps, nearest, above), np.where(gaps, nearest, below))
    return DecimalBox(Region.box(floor, ceiling), inner, gaps)


def _exclude_all(low: End, high: End) -> bool:
    width = high[0] + low[0]
    return width < 0 or (width == 0 and not (low[1] and high[1]))


def _roundings(end: End) -> tuple[float, float, float]:
    """The float64s at or past the end, last within it, and nearest to it."""
    value, included = end
    nearest = float(value)
    error = Fraction(nearest) - value
    outside = nearest if error >= 0 else math.nextafter(nearest, math.inf)
    within = error < 0 or (included and not error)
    return outside, nearest if within else math.nextafter(nearest, -math.inf), nearest
