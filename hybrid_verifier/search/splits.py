"""Where a slot's interval is cut."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.network.program import Affine, Product, Program
from hybrid_verifier.search.least_area import least_area_point

_NARROWEST = 1e-5
"""A smooth operand narrower than this, relative to its size, is beyond float32's help."""


@dataclass(frozen=True, eq=False)
class Operands:
    """What reads each slot.

    `kinks` is `[slots, 2]`, with NaN where there are fewer. `stretch` is k for an S-curve
    `k·tanh(k·y)`, and otherwise 0. `smooth` slots gain from a cut anywhere. `output` is the value
    of the unit that reads the slot.
    """

    kinks: Floats
    stretch: Floats
    smooth: Flags
    output: Integers

    @classmethod
    def of(cls, program: Program, layout: Layout) -> "Operands":
        kinks, stretch = np.full((program.size, 2), np.nan), np.zeros(program.size)
        smooth, output = np.zeros(program.size, bool), np.arange(program.size)
        for node in reversed(program.nodes):
            if isinstance(node, Affine):
                continue
            for start in (node.left, node.right) if isinstance(node, Product) else (node.source,):
                read = node.run_from(start)
                output[read] = np.arange(node.start, node.values.stop)
                if isinstance(node, Product):
                    smooth[read] = True
                    continue
                f = node.activation
                if f.kinks:
                    kinks[read] = (*f.kinks, np.nan)[:2]
                if f.piecewise_linear:
                    smooth[read] |= smooth[node.values]
                else:
                    smooth[read], stretch[read] = True, f.stretch
        slots = layout.slots.members
        return cls(kinks[slots], stretch[slots], smooth[slots], output[slots])

    def points(
        self, slot: Integers, lower: Floats, upper: Floats, least_area: bool = False
    ) -> Floats:
        """A kink inside each interval, else a point for a smooth slot, else NaN.

        With `least_area`, S-curves are cut at the paper's point p*, and otherwise in the middle.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            wide = upper - lower > _NARROWEST * np.maximum(np.abs(lower), np.abs(upper))
            point = np.where(self.smooth[slot] & wide, lower / 2 + upper / 2, np.nan)
            if least_area and (curved := np.isfinite(point) & (self.stretch[slot] > 0)).any():
                k = self.stretch[slot[curved]]
                point[curved] = least_area_point(lower[curved] * k, upper[curved] * k) / k
            for kink in self.kinks[slot].T:
                point = np.where((lower < kink) & (kink < upper), kink, point)
            return np.where((lower < point) & (point < upper), point, np.nan)

    @property
    def rectified(self) -> Flags:
        """The slots that only a ReLU reads, leaky or not."""
        return (self.kinks[:, 0] == 0) & np.isnan(self.kinks[:, 1]) & ~self.smooth

    def kinked(self, lower: Floats, upper: Floats) -> Flags:
        """Which of `[leaves, slots]` intervals hold a kink."""
        first, second = self.kinks.T
        return (lower < first) & (first < upper) | (lower < second) & (second < upper)

    def crossing(self, lower: Floats, upper: Floats) -> Flags:
        """Which hold a kink or, for an S-curve, zero."""
        return self.kinked(lower, upper) | (self.stretch > 0) & (lower < 0) & (upper > 0)
