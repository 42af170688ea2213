"""Where an operand's interval is split."""

from math import asinh, nan, sinh
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.kernel.compiling import entry, formula
from hybrid_verifier.network.program import Affine, Product, Program

_NARROWEST = 1e-5
"""A smooth operand narrower than this, relative to its size, is beyond float32's help."""
_SQUEEZE = 0.7


class Cuts(NamedTuple):
    """Where each operand can usefully be split, by the units that read it.

    `kinks` is `[operands, 2]`, with NaN where there are fewer. `stretch` is k for a curve that
    bends where |k·y| is about 1, and otherwise 0. `smooth` operands gain from a cut anywhere.
    `output` is the value of the unit that reads the operand.
    """

    kinks: Floats
    stretch: Floats
    smooth: Flags
    output: Integers

    @classmethod
    def of(cls, program: Program, kept: Integers | slice = slice(None)) -> "Cuts":
        """For the values `kept`, as the operands."""
        kinks, stretch = np.full((program.size, 2), np.nan), np.zeros(program.size)
        smooth, output = np.zeros(program.size, bool), np.arange(program.size)
        for node in reversed(program.nodes):
            if isinstance(node, Affine):
                continue
            for start in node.operands:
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
        return cls(kinks[kept], stretch[kept], smooth[kept], output[kept])

    def points(self, operand: Integers, lower: Floats, upper: Floats) -> Floats:
        """A kink inside each interval, else about the middle of a smooth operand's, else NaN."""
        operand, *ends = np.broadcast_arrays(operand, lower, upper)
        found = np.array(ends, float).reshape(2, -1)
        _points(self, np.array(operand, np.int64).ravel(), found)
        return found[0].reshape(operand.shape)

    @property
    def rectified(self) -> Flags:
        """The operands that only a ReLU reads, leaky or not."""
        return (self.kinks[:, 0] == 0) & np.isnan(self.kinks[:, 1]) & ~self.smooth

    def kinked(self, lower: Floats, upper: Floats) -> Flags:
        """Which of `[leaves, operands]` intervals hold a kink."""
        first, second = self.kinks.T
        return (lower < first) & (first < upper) | (lower < second) & (second < upper)

    def crossing(self, lower: Floats, upper: Floats) -> Flags:
        """Which hold a kink or, for an S-curve, zero."""
        return self.kinked(lower, upper) | (self.stretch > 0) & (lower < 0) & (upper > 0)


@formula
def split_point(cuts: Cuts, operand: int, lower: float, upper: float) -> float:
    for kink in (cuts.kinks[operand, 1], cuts.kinks[operand, 0]):
        if lower < kink < upper:
            return float(kink)
    if not (cuts.smooth[operand] and upper - lower > _NARROWEST * max(abs(lower), abs(upper))):
        return nan
    point, k = lower / 2 + upper / 2, _SQUEEZE * cuts.stretch[operand]
    if k:  # where a curve flattens out, its far parts count for less
        point = sinh(asinh(k * lower) / 2 + asinh(k * upper) / 2) / k
    return point if lower < point < upper else nan


@entry
def _points(cuts: Cuts, operands: Integers, ends: Floats) -> None:
    """Writes the points over the lower ends."""
    for k, operand in enumerate(operands):
        ends[0, k] = split_point(cuts, operand, ends[0, k], ends[1, k])
