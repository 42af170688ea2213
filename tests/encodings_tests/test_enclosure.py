"""Bands against high-precision arithmetic, on tiny, huge, saturated and zero-width cells."""

from itertools import product

import mpmath
import numpy as np
import pytest

from hybrid_encodings.enclosure import enclose

EXACT = {
    "tanh": mpmath.tanh,
    "sigmoid": lambda y: 1 / (1 + mpmath.exp(-y)),
    "product": lambda a, b: a * b,
}


def random_cells(count, operands):
    rng = np.random.default_rng(operands)
    shape = count, operands
    centers = rng.normal(size=shape) * rng.choice([0, 1e-200, 1e-8, 1, 1, 20, 800, 1e100], shape)
    widths = rng.uniform(size=shape) * rng.choice([0, 1e-200, 1e-8, 0.01, 1, 5, 50, 1e100], shape)
    return np.stack([centers - widths, centers + widths], axis=1)


def probes(kind, cell, slopes):
    """A grid, and the points at which a curve is parallel to the band."""
    ends = [[mpmath.mpf(end) for end in side] for side in cell.T.tolist()]
    grids = [[min(b, a + (b - a) * k / 2) for k in range(3)] + [b] for a, b in ends]
    stretch = 1 if kind == "tanh" else 2
    if kind != "product" and slopes[0]:
        turn = stretch * mpmath.acosh(1 / mpmath.sqrt(mpmath.mpf(slopes[0]) * stretch**2))
        grids[0] += [y for y in (-turn, turn) if ends[0][0] <= y <= ends[0][1]]
    return product(*grids)


@pytest.mark.parametrize("kind", EXACT)
def test_bands_hold(kind):
    bands = enclose(kind, random_cells(150, 2 if kind == "product" else 1))
    assert np.isfinite([bands.low, bands.high]).all()
    with mpmath.workprec(200):
        for cell, band in np.ndindex(bands.low.shape):
            slopes = bands.slopes[cell, band].tolist()
            for y in probes(kind, bands.cells[cell], slopes):
                gap = EXACT[kind](*y) - mpmath.fdot(slopes, y)
                assert float(bands.low[cell, band]) <= gap <= float(bands.high[cell, band])


@pytest.mark.parametrize("kind", EXACT)
def test_bands_thin_with_the_square_of_the_cell(kind):
    cells = np.array([[[0.5], [0.501]]]).repeat(2 if kind == "product" else 1, axis=-1)
    bands = enclose(kind, cells)
    assert (bands.high - bands.low).max() < 2e-6


def test_an_unbounded_cell_keeps_what_is_known():
    curve = enclose("tanh", np.array([[[-np.inf], [np.inf]]]))
    assert not curve.slopes.any()
    assert ((curve.low > -1.1) & (curve.low <= -1) & (curve.high >= 1) & (curve.high < 1.1)).all()
    both = enclose("product", np.array([[[-np.inf, 0], [np.inf, 1]]]))
    assert np.isinf([both.low, both.high]).all()
