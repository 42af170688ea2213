"""Where a slot's interval is cut."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.bounds.layout import Layout
from hybrid_verifier.network.activations import Ramp, Rectifier, Sigmoid
from hybrid_verifier.network.program import Affine, Place, Product, Program
from hybrid_verifier.search.least_area import least_area_point

_NARROWEST = 1e-5
"""A smooth operand narrower than this, relative to its size, is beyond float32's help."""


@dataclass(frozen=True, eq=False)
class Operands:
    """What reads each slot.

    `kinks` is `[slots, 2]`, with NaN where there are fewer. `stretch` is k for an S-curve
    `k·tanh(k·y)`, and otherwise 0. `smooth` slots gain from a cut anywhere. `output` is the value
    of the unit that reads the slot, which `places` locates.
    """

    kinks: Floats
    stretch: Floats
    smooth: Flags
    output: Integers
    program: Program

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
                elif isinstance(curve := node.activation, Rectifier | Ramp):
                    kinks[read] = (
                        (curve.left, curve.right) if isinstance(curve, Ramp) else (0, np.nan)
                    )
                    smooth[read] |= smooth[node.values]
                else:
                    smooth[read], stretch[read] = True, 0.5 if isinstance(curve, Sigmoid) else 1
        slots = layout.slots.members
        return cls(kinks[slots], stretch[slots], smooth[slots], output[slots], program)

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

    def crossing(self, lower: Floats, upper: Floats) -> Flags:
        """Which of `[leaves, slots]` intervals hold a kink, or zero for an S-curve."""
        first = np.where(self.stretch > 0, 0, self.kinks[:, 0])
        second = self.kinks[:, 1]
        return (lower < first) & (first < upper) | (lower < second) & (second < upper)

    def locate(self, slots: Integers) -> list[tuple[Place, int]]:
        """The place and the index of the unit that reads each slot."""
        nodes, values = self.program.nodes, self.output[slots]
        owners = np.searchsorted([node.start for node in nodes], values, side="right") - 1
        return [
            (nodes[n].place, int(v) - nodes[n].start) for n, v in zip(owners, values, strict=True)
        ]
