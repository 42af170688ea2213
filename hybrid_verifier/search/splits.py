"""Where an operand's interval is split."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.network.program import Affine, Product, Program

_NARROWEST = 1e-5
"""A smooth operand narrower than this, relative to its size, is beyond float32's help."""
_SQUEEZE = 0.7


@dataclass(frozen=True, eq=False)
class Cuts:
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
        point = np.full(np.shape(lower), np.nan)
        if (smooth := self.smooth[operand]).any():
            with np.errstate(invalid="ignore", over="ignore"):
                wide = upper - lower > _NARROWEST * np.maximum(np.abs(lower), np.abs(upper))
                middle, k = lower / 2 + upper / 2, _SQUEEZE * self.stretch[operand]
                # Where a curve flattens out, its far parts count for less.
                squeezed = np.sinh(np.arcsinh(k * lower) / 2 + np.arcsinh(k * upper) / 2) / k
            middle = np.where(k, squeezed, middle)
            point = np.where(smooth & wide & (lower < middle) & (middle < upper), middle, point)
        for kink in self.kinks[operand].T:
            point = np.where((lower < kink) & (kink < upper), kink, point)
        return point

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
