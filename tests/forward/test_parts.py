"""Each inequality of the forward pass, against explicit tensors and against points."""

import numpy as np
import pytest
import torch

from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.network import activations
from hybrid_verifier.trusted.lifting import gram, lifted
from hybrid_verifier.trusted.taylor import PartSizes, Polynomial, Taylor, TaylorAlgebra
from hybrid_verifier.trusted.zonotopes import BALL, BOX, NoiseBlock, enclosing, support

BLOCKS = (
    NoiseBlock(0, 3, BOX),
    NoiseBlock(1, 3, BOX),
    NoiseBlock(2, 4, BALL),
    NoiseBlock(3, 2, np.inf),
)
CURVES = [f for f in vars(activations).values() if isinstance(f, activations.Activation)]


def unit_rows(rng, *shape):
    rows = rng.normal(size=shape)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_the_support_is_reached_and_the_ellipsoid_holds_it():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(200, 12)), rng.random(12)
    exact = sum(np.linalg.norm(rows[:, a:b], p, axis=1) for a, b, p in [(0, 6, 1), (6, 10, 2)])
    exact += np.abs(rows[:, 10:]).max(axis=1)
    assert (support(rows, BLOCKS) >= exact).all()
    np.testing.assert_allclose(support(rows, BLOCKS), exact, 1e-9)
    assert (np.linalg.norm(enclosing(rows, BLOCKS, weights), axis=1) >= exact).all()
    for row, most in zip(rows[:5], exact, strict=False):  # with its own weights, it touches
        own = np.r_[abs(row[:6]), [np.linalg.norm(row[6:10])] * 4, [np.linalg.norm(row[10:])] * 2]
        assert np.linalg.norm(enclosing(row[None], BLOCKS, own)) < 1.1 * most


@pytest.mark.parametrize("units", [1, 16, 21])
def test_both_gram_matrices_are_those_of_the_explicit_tensors(units):
    rng = np.random.default_rng(units)
    loadings, cubic = unit_rows(rng, 3, units, 4), rng.normal(size=(units, 2, 3, 3, 3))
    inner = loadings.reshape(-1, 4) @ loadings.reshape(-1, 4).T
    for forms, formula in [
        (cubic, "joabc,ajx,bjy,cjz->joxyz"),
        (cubic[..., 0], "joab,ajx,bjy->joxy"),
    ]:
        flat = np.einsum(formula, forms, *[loadings] * (forms.ndim - 2)).reshape(2 * units, -1)
        np.testing.assert_allclose(np.tril(gram(forms, inner)), np.tril(flat @ flat.T), atol=1e-10)
        batched = gram(torch.tensor(forms[None]), torch.tensor(inner[None]))
        np.testing.assert_allclose(batched[0], flat @ flat.T, atol=1e-10)


@pytest.mark.parametrize("cubic_size", [0, 0.3])
@pytest.mark.parametrize("pinch", [1, 1.4, 1.875])
def test_the_ball_holds_all_the_curvature_and_touches_it(pinch, cubic_size):
    rng = np.random.default_rng(1)
    loadings, e = unit_rows(rng, 2, 30, 3), unit_rows(rng, 3)
    quadratic, cubic = (
        rng.normal(size=(30, 1, 2, 2)),
        cubic_size * rng.normal(size=(30, 1, 2, 2, 2)),
    )
    flat = loadings.reshape(-1, 3)
    center, ball = lifted(quadratic, cubic, flat @ flat.T, flat @ e, np.array(pinch), 1e-12)
    u = np.r_[unit_rows(rng, 500, 3) * rng.choice([0, 0.5, 1], (500, 1)), [e]]
    y = np.einsum("ajx,px->paj", loadings, u)
    values = np.einsum("jab,paj,pbj->pj", quadratic[:, 0], y, y)
    values += np.einsum("jabc,paj,pbj,pcj->pj", cubic[:, 0], y, y, y)
    symbols = np.linalg.norm(np.linalg.solve(ball, (values - center).T), axis=0)
    assert 0.999 < symbols.max() <= 1


@pytest.mark.parametrize("reach", [1e-3, 0.4, 5])
@pytest.mark.parametrize("f", CURVES, ids=str)
def test_a_taylor_model_is_true_part_by_part(f, reach):
    """Of `f(a·f(b) + b)·a`, on the unit disc."""
    rng, owns = np.random.default_rng(2), np.eye(7)[..., None]
    arithmetic, fit = TaylorAlgebra(np.eye(2)[..., None], 1e-12), Heuristics(None).fit
    centers, slopes = rng.normal(size=(2, 40)) * 2, rng.normal(size=(2, 2, 40)) * reach
    a, b = (
        Taylor(center, Polynomial(linear, errors=0 * owns[0]), PartSizes(size, 0, 0, 3 * size))
        for center, linear, size in zip(
            centers, slopes, np.hypot(*slopes.swapaxes(0, 1)), strict=True
        )
    )
    inner = arithmetic.product(a, arithmetic.activation(f, b, fit, owns[1]), owns[2])
    inner = arithmetic.combination([(1.0, inner), (1.0, b)], [], owns[3])
    model = arithmetic.product(arithmetic.activation(f, inner, fit, owns[4]), a, owns[5])
    y = unit_rows(rng, 3000, 2) * rng.random((3000, 1)) ** 0.3
    first, second = centers[:, None] + y @ slopes
    parts, limits = model.parts, model.limits
    found = [
        y @ parts.linear,
        np.einsum("abj,pa,pb->pj", parts.quadratic, y, y) + parts.offset,
        np.einsum("abcj,pa,pb,pc->pj", parts.cubic, y, y, y) + y @ parts.tilt,
    ]
    assert all((abs(part) <= limit).all() for part, limit in zip(found, limits, strict=False))
    left = f(first * f(second) + second) * first - model.center - sum(found)
    assert (abs(left) <= model.error).all()
    assert reach > 0.1 or np.median(model.error) < 1e-6
