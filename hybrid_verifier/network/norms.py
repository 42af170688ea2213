"""Normalisations of a vector by its own length: layer norm, RMS norm and L2 normalisation."""

import math
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import SQUARE, InverseRoot, Ramp
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.layers import each
from hybrid_verifier.network.signal import Signal

KNOWN_RANGE = "known range"
"""The gate of a clamp that changes no real value, and that no framework computes."""

_SLIP = 2**16


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """`gain ⊙ (v − mean) / √(variance + eps) + shift`. RMS norm is not `centred` on the mean.

    With `groups`, each of so many equal runs of the vector is normalised by itself. `outside` is
    added to the root, as hand-written layers do.
    """

    name: str
    gain: Floats
    shift: Floats
    eps: float
    centred: bool = True
    groups: int = 1
    outside: float = 0.0

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return each(build, self.name, sequence, lambda vector: self.of(build, vector))

    def of(self, build: Builder, vector: Signal) -> Signal:
        """Of one vector, as inside a cell."""
        count = vector.width // self.groups
        # Covers the variance by two passes, by Welford's updates, and as E[v²] − E[v]². Each errs
        # by at most so many roundings of E[v²], which is the variance plus the squared mean.
        roundings, vector = 3 * count + 64, build.store(vector)
        # Half of eps is added here, so that a variance that rounds below zero is still covered.
        operand = Signal.constant(np.full(self.groups, self.eps / 2))
        if self.centred:
            mean = build.divide(build.sums(vector, self.groups).rounded(count), count)
            operand += _slip(build, build.apply(SQUARE, mean, "mean"), roundings)
            vector = build.store((vector - build.spread(mean, vector.width)).rounded(4), "centred")
        squares = build.sums(build.apply(SQUARE, vector, "square"), self.groups)
        operand += build.divide(squares.rounded(roundings), count)
        eps = self.eps / 2
        if self.outside:
            operand, eps = _with_outside(build, build.store(operand), eps, self.outside)
        unit = _rescaled(build, vector, operand, eps, math.sqrt(count - self.centred))
        return (build.scale(self.gain, unit) + Signal.constant(self.shift)).rounded(2)

    def __str__(self) -> str:
        return f"{'layer' if self.centred else 'RMS'} normalisation of {len(self.gain)} values"


@dataclass(frozen=True, eq=False)
class UnitNorm:
    """`v / √max(Σ v², floor)`. torch's `normalize` has the floor `eps²`."""

    name: str
    floor: float

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return each(build, self.name, sequence, lambda vector: self.of(build, vector))

    def of(self, build: Builder, vector: Signal) -> Signal:
        vector = build.store(vector)
        squares = build.sums(build.apply(SQUARE, vector, "square")).rounded(8)
        operand = squares + Signal.constant(np.array([-self.floor]))
        return _rescaled(build, vector, operand, self.floor, 1.0)

    def __str__(self) -> str:
        return "L2 normalisation"


def _rescaled(build: Builder, vector: Signal, operand: Signal, eps: float, most: float) -> Signal:
    """`vector / √(operand + eps)`, clamped to the size that no entry can exceed anyway."""
    factor = build.apply(InverseRoot(eps), operand, "length")
    unit = build.multiply(vector, build.spread(factor, vector.width), "normalised")
    most = math.nextafter(most, math.inf)
    return build.apply(Ramp(-most, most, -most, most), unit, KNOWN_RANGE) if most > 1e-9 else unit


def _with_outside(
    build: Builder, operand: Signal, eps: float, outside: float
) -> tuple[Signal, float]:
    """An operand and an eps whose sum is `(σ + outside)²`, for `σ² = operand + eps`."""
    inverse, half = build.apply(InverseRoot(eps), operand, "length"), outside**2 / 2
    ones = np.ones(operand.width)
    sigma = build.multiply(operand + Signal.constant(eps * ones), inverse, "deviation")
    total = operand + build.scale(2 * outside, sigma) + Signal.constant(half * ones)
    return total.rounded(8), eps + half


def _slip(build: Builder, signal: Signal, roundings: int) -> Signal:
    """Zero, which a floating-point run may miss by so many roundings of `signal`.

    It is a small multiple of `signal`, less itself, rounded very often: small, so that it widens
    interval arithmetic very little.
    """
    small = build.scale(roundings / (2 * _SLIP), signal)
    return build.store((small - small).rounded(_SLIP))
