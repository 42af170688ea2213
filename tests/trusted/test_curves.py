import math

import mpmath
import numba
import numpy as np
import pytest

from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.lanes import LANES, view
from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import RELATIVE_ERROR
from hybrid_verifier.trusted.curves import FLOAT32_TERMS, FLOAT64_TERMS, curve, tanh
from hybrid_verifier.trusted.packing import pack_activation


@numba.njit
def _in_place(tiles, terms):
    for k in range(len(tiles)):
        view(tiles)[k] = tanh(view(tiles)[k], terms)


def kernel_tanh(points, dtype):
    tiles = lanes.empty(-(-len(points) // LANES), dtype=dtype)
    tiles[:] = np.resize(points, tiles.shape)
    _in_place(tiles, FLOAT64_TERMS if dtype == np.float64 else FLOAT32_TERMS)
    return tiles.ravel()[: len(points)]


@pytest.fixture(scope="module")
def points():
    rng = np.random.default_rng(0)
    # The series is worst half way between two powers of two.
    seams = (np.arange(60) + 0.5) * math.log(2) / 2
    sizes = [rng.uniform(0, 22, 1500), 10.0 ** rng.uniform(-320, 300, 300), rng.random(500)]
    sizes += [seams, np.nextafter(seams, 0), np.nextafter(seams, 99), [0, 20, np.inf]]
    return np.concatenate(sizes + [np.negative(part) for part in sizes])


def worst_error(points, values):
    with mpmath.workprec(120):
        pairs = zip(points.tolist(), values.tolist(), strict=True)
        return max(abs(mpmath.tanh(point) - value) for point, value in pairs)


def test_float64_tanh_is_far_within_its_allowance(points):
    values = kernel_tanh(points, np.float64)
    assert (np.abs(values) <= 1).all()
    assert worst_error(points, values) <= 2.0**-49 < RELATIVE_ERROR


def test_the_maths_library_is_within_the_same_allowance(points):
    assert (
        worst_error(points, np.array([math.tanh(point) for point in points])) <= RELATIVE_ERROR / 8
    )


def test_float32_tanh_is_good_enough_to_propose(points):
    single = points.clip(-1e30, 1e30).astype(np.float32)
    assert worst_error(single, kernel_tanh(single, np.float32)) < 1e-6


def test_nan_stays_nan():
    assert np.isnan(kernel_tanh([np.nan], np.float64)).all()


@numba.njit
def _curve_in_place(values, slopes, shape, terms):
    for k in range(len(values)):
        view(values)[k], view(slopes)[k] = curve(view(values)[k], shape, terms)


@pytest.mark.parametrize("name", ["SOFTPLUS", "ELU", "GELU", "GELU_TANH", "SILU", "SQUARE"])
def test_the_other_curves_are_far_within_their_records_allowance(name):
    f, y = getattr(activations, name), np.random.default_rng(0).normal(size=(3000, LANES))
    y *= np.geomspace(0.01, 60, LANES)
    values, slopes = y.copy(), y.copy()
    _curve_in_place(values, slopes, pack_activation(f)[1], FLOAT64_TERMS)
    assert (abs(values - f(y)) <= f.rounding_error(y) / 4).all()
    assert (abs(slopes - f.derivative(y)) <= f.rounding_error(0) / 4).all()
