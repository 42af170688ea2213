"""The checker's table of activations, against flint's balls at high precision."""

import numpy as np
import pytest
from flint import arb, ctx

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network import activations
from hybrid_verifier.proof.checker.curves import curve_of
from hybrid_verifier.proof.checker.minima import least_on_curve, least_on_product
from hybrid_verifier.proof.checker.units import activate
from proof.proofs import CURVES

FAR = 10.0 ** np.arange(-20, 20, 3)
POINTS = np.r_[np.random.default_rng(0).normal(size=200) * 4, np.arange(5.5, 50), FAR, -FAR]


def test_every_activation_is_in_the_table():
    records = {kind for kind in vars(activations).values() if isinstance(kind, type)}
    assert set(map(type, CURVES)) == records & set(activations.Activation.__subclasses__())


def test_an_unknown_activation_is_an_error():
    class Steeper(activations.Tanh):
        pass

    with pytest.raises(UnsupportedModelError, match="does not know"):
        curve_of(Steeper())


@pytest.mark.parametrize("f", CURVES, ids=str)
def test_values_and_slopes_are_as_close_as_is_said(f):
    curve, step = curve_of(f), arb(2) ** -200
    with ctx.workprec(600):
        for y in POINTS:
            value, truth = curve.value(y), activate(f, arb(y))
            assert not abs(truth - float(value)) > float(curve.error * curve.size(y))
            assert abs(value) <= curve.size(y)
            if curve.slope:
                slope, steep = float(curve.slope(y, value)), float(curve.steepness(y))
                rise = (activate(f, arb(y) + step) - truth) / step
                assert abs(rise - slope) <= 2 * curve.error * steep + 2.0**-150
                assert abs(slope) <= steep


@pytest.mark.parametrize("f", CURVES, ids=str)
def test_a_curve_has_the_shape_that_is_said(f):
    curve, grid = curve_of(f), np.arange(-12, 12, step := 2.0**-9)
    y, smooth = grid[1:-1], ~np.isin(grid[1:-1], curve.kinks)
    bend, most = np.diff(f(grid), 2) / step**2, curve.curvature(grid[:-2])
    assert (abs(bend) <= most + 1e-8)[smooth].all()
    start, stop = curve.convex
    assert (bend[smooth & (start + step < y) & (y < stop - step)] > -1e-8).all()
    assert (bend[(y < start - step) | (stop + step < y)] < 1e-8).all()
    for k in range(0, len(grid), 500):
        part = f(grid[k : k + 3000])
        least, greatest, _ = curve.image(grid[k], grid[k : k + 3000][-1])
        assert (
            part.min() - 1e-6 <= least <= part.min() <= part.max() <= greatest < part.max() + 1e-9
        )


@pytest.mark.parametrize("f", CURVES, ids=str)
def test_a_unit_is_never_below_its_least(f):
    rng, curve = np.random.default_rng(0), curve_of(f)
    ends = np.sort(rng.normal(size=(2, 400)) * rng.choice([1e-9, 1, 3, 50], 400), axis=0)
    c, slope, hint = rng.normal(size=(3, 400)) * [[1], [0.5], [2]]
    kinks = np.clip(np.array(curve.kinks)[:, None], *ends)
    y = np.vstack([np.linspace(*ends, 2000), kinks])
    gaps = c * f(y) - c * slope * y
    for point in (hint, 0 * hint):
        assert (least_on_curve(curve, c, c * slope, point, ends) <= gaps.min(0) + 1e-11).all()
    best = least_on_curve(curve, c, c * slope, y[gaps.argmin(0), range(400)], ends)
    assert np.quantile(gaps.min(0) - best, 0.6) < 1e-3


def test_a_product_is_least_at_a_corner():
    rng = np.random.default_rng(0)
    (c, a, b), (xs, ys) = rng.normal(size=(3, 50)), np.sort(rng.normal(size=(2, 2, 50)), axis=1)
    x, y = np.linspace(*xs, 9)[:, None], np.linspace(*ys, 9)
    reached = (c * x * y - a * x - b * y).min((0, 1))
    assert least_on_product(c, a, b, xs, ys) == pytest.approx(reached)
