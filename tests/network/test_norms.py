"""Normalisations give torch's values, and cover each way of computing them in float32."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.norms import LayerNorm, UnitNorm
from hybrid_verifier.options import Arithmetic
from network.runs import covered, intervals

EPS = 1e-5


def unrolled(layer, width):
    build = Builder(1, width)
    return build.finish(layer(build, build.frames)[0])


def plain(width):
    return unrolled(LayerNorm("norm", np.ones(width), np.zeros(width), EPS), width)


@pytest.mark.parametrize("size", [0, 1e-14, 1e-3, 1, 1e6])
@pytest.mark.parametrize("width", [2, 12])
def test_values_are_torchs(width, size):
    gain, shift, *rows = np.random.default_rng(0).normal(size=(9, width))
    x, weights = torch.tensor(np.array(rows) * size), (torch.tensor(gain), torch.tensor(shift))
    for layer, expected in {
        LayerNorm("", gain, shift, EPS): functional.layer_norm(x, [width], *weights, EPS),
        LayerNorm("", gain, 0 * shift, EPS, False): functional.rms_norm(
            x, [width], weights[0], EPS
        ),
        LayerNorm("", gain, shift, EPS, groups=2): functional.group_norm(x, 2, *weights, EPS),
        UnitNorm("", 1e-24): functional.normalize(x),
    }.items():
        found = unrolled(layer, width).run(x.numpy()[:, None])
        np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("outside", [1e-8, 1e-3])
def test_an_epsilon_outside_the_root(outside):
    layer = LayerNorm("norm", np.ones(8), np.zeros(8), outside**2 * 2.0**-52, outside=outside)
    program = unrolled(layer, 8)
    for size in (0, 1e-9, 1e-3, 10):
        x = np.random.default_rng(0).normal(0, size, (1, 8)).astype(np.float32)
        single, double = ((y - y.mean()) / (y.std() + outside) for y in (x, x.astype(float)))
        np.testing.assert_allclose(program.run(x.astype(float)), double[0], atol=1e-13)
        assert covered(program, x, single) < 1e-3


def by_formula(x, mean, variance):
    with np.errstate(invalid="ignore"):
        factor = 1 / np.sqrt(variance + np.float32(EPS))
    return [(x - mean) * factor, x * factor - mean * factor]


def float32_runs(x):
    """torch's, and those with a variance by two passes, as E[x²] − E[x]², and by Welford."""
    count, running, squares = np.float32(len(x)), np.float32(0), np.float32(0)
    for k, entry in enumerate(x, 1):
        before, running = running, running + (entry - running) / np.float32(k)
        squares += (entry - before) * (entry - running)
    mean = np.cumsum(x)[-1] / count
    return [
        functional.layer_norm(torch.tensor(x), [len(x)], eps=EPS).numpy(),
        *by_formula(x, mean, np.cumsum((x - mean) ** 2)[-1] / count),
        *by_formula(x, mean, np.cumsum(x * x)[-1] / count - mean * mean),
        *by_formula(x, running, squares / count),
    ]


@pytest.mark.parametrize("width", [3, 32, 200])
def test_every_float32_formula_is_covered(width):
    rng, program = np.random.default_rng(width), plain(width)
    for mean, spread, most in [
        (0, 1, 2e-3),
        (0, 0, 1e-9),
        (5, 1, 0.02),
        (50, 1, 2),
        (0.1, 1e-3, 2),
    ]:
        for x in rng.normal(mean, spread, (10, width)).astype(np.float32):
            assert covered(program, x[None], *float32_runs(x)) < most * (20 if width == 3 else 1)


def test_nothing_is_claimed_of_float32_where_a_variance_can_cancel():
    rows = np.random.default_rng(0).normal(3000, 0.01, (20, 32)).astype(np.float32)
    assert np.isnan([float32_runs(x) for x in rows]).any()
    assert all(covered(plain(32), x[None]) == np.inf for x in rows)


def test_no_entry_exceeds_the_fixed_length():
    lower, upper = intervals(plain(10), -np.ones((1, 10)), np.ones((1, 10)), Arithmetic.REAL)
    np.testing.assert_allclose([-lower, upper], 3)
    assert plain(10).run(1e6 * np.eye(10)[:1])[0] == pytest.approx(3)


def test_a_layer_that_can_divide_by_zero_is_refused():
    with pytest.raises(UnsupportedModelError, match="epsilon"):
        unrolled(LayerNorm("norm", np.ones(2), np.zeros(2), 0.0), 2)
