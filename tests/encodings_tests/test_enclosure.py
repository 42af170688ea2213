"""Bands against high-precision arithmetic, on tiny, huge, saturated and zero-width cells."""

from itertools import product

import mpmath
import numpy as np
import pytest

from hybrid_encodings.enclosure import enclose
from hybrid_verifier.network import activations as table


def sigmoid(y):
    return 1 / (1 + mpmath.exp(-y))


def gelu_tanh(y):
    return y * sigmoid(2 * mpmath.sqrt(2 / mpmath.pi) * (y + 0.044715 * y**3))


EXACT = {
    table.TANH: mpmath.tanh,
    table.SIGMOID: sigmoid,
    table.Softplus(20): lambda y: mpmath.log1p(mpmath.exp(20 * y)) / 20,
    table.Elu(0.5): lambda y: y if y > 0 else 0.5 * mpmath.expm1(y),
    table.Elu(3): lambda y: y if y > 0 else 3 * mpmath.expm1(y),
    table.GELU: lambda y: y * mpmath.ncdf(y),
    table.GELU_TANH: gelu_tanh,
    table.SILU: lambda y: y * sigmoid(y),
    None: lambda a, b: a * b,
}


def random_cells(count, operands):
    rng = np.random.default_rng(operands)
    shape = count, operands
    centers = rng.normal(size=shape) * rng.choice([0, 1e-200, 1e-8, 1, 1, 20, 800, 1e100], shape)
    widths = rng.uniform(size=shape) * rng.choice([0, 1e-200, 1e-8, 0.01, 1, 5, 50, 1e100], shape)
    return np.stack([centers - widths, centers + widths], axis=1)


def probes(f, cell, slopes):
    """The corners, and where a fine grid finds a curve farthest from the band's line."""
    sides = cell.T.tolist()
    for low, high in (sides[0], np.clip(sides[0], -12, 12)) if f else ():
        grid = np.clip(np.linspace(low, high, 20011), *cell[:, 0])
        gaps = f(grid) - slopes[0] * grid
        sides[0] = [*sides[0], grid[gaps.argmin()], grid[gaps.argmax()]]
    return product(*([mpmath.mpf(float(y)) for y in side] for side in sides))


@pytest.mark.parametrize("f", EXACT, ids=str)
def test_bands_hold(f):
    bands = enclose(f, random_cells(80, 1 if f else 2))
    assert np.isfinite([bands.low, bands.high]).all()
    with mpmath.workprec(200):
        for cell, band in np.ndindex(bands.low.shape):
            slopes = bands.slopes[cell, band].tolist()
            for y in probes(f, bands.cells[cell], slopes):
                gap = EXACT[f](*y) - mpmath.fdot(slopes, y)
                assert float(bands.low[cell, band]) <= gap <= float(bands.high[cell, band])


@pytest.mark.parametrize("f", EXACT, ids=str)
def test_bands_thin_with_the_square_of_the_cell(f):
    bands = enclose(f, np.array([[[-0.501], [-0.5]]]).repeat(1 if f else 2, axis=-1))
    assert (bands.high - bands.low).max() < 2e-6


@pytest.mark.parametrize("f", EXACT, ids=str)
def test_an_unbounded_cell_claims_nothing(f):
    bands = enclose(f, np.array([[[-np.inf, 0], [1, 1]]])[..., : 1 if f else 2])
    assert (bands.low == -np.inf).all()
    assert (bands.high == np.inf).all()
