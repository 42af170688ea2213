"""Membership and rounded boxes, against rationals."""

from fractions import Fraction

import numpy as np
import pytest

from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import region_around

exact = np.vectorize(Fraction, otypes=[object])
NORMS = ["inf", "2", "1"]


def inside(region, x):
    moves = abs(exact(x.astype(np.float64)) - exact(region.center))
    if (x < region.floor).any() or (x > region.ceiling).any() or moves[region.scale == 0].any():
        return False
    moves = moves / exact(np.where(region.scale > 0, region.scale, 1))
    sizes = {"inf": moves.max(1) ** 2, "2": (moves**2).sum(1), "1": moves.sum(1) ** 2}
    return bool((sizes[region.norm] <= Fraction(region.eps) ** 2).all())


def regions(norm):
    rng = np.random.default_rng(ord(norm[0]))
    for size in (1e-310, 1e-170, 1e-9, 0.1, 1.0, 1e160):
        for spread in (0, 1, 1e6):
            x = rng.normal(size=(2, 3)) * size * spread
            for limits in ({}, {"scale": [0.1, 0, 3]}, {"clip": (x.min(), x.max()), "frames": [1]}):
                yield rng, region_around(x, size * rng.uniform(0.5, 2), norm, **limits)


def on_the_edge(region, rng):
    moves = rng.normal(size=region.center.shape) * (region.scale > 0)
    moves /= np.maximum(region.norm.of(moves), 1e-9)[:, None]
    return region.center + moves * region.eps * region.scale


@pytest.mark.parametrize("norm", NORMS)
def test_membership_is_exact_within_an_ulp_of_the_edge(norm):
    answers = []
    for rng, region in regions(norm):
        for _ in range(4):
            x = on_the_edge(region, rng)
            for point in (
                x,
                np.nextafter(x, region.center),
                np.nextafter(x, 2 * x - region.center),
            ):
                answers.append(region.contains(point))
                assert answers[-1] == inside(region, point)
    assert 0.2 < np.mean(answers) < 0.8


@pytest.mark.parametrize("norm", NORMS)
def test_boxes_are_rounded_to_the_side_that_they_promise(norm):
    for _, region in regions(norm):
        reach = Fraction(region.eps) * exact(region.scale)
        low = np.maximum(exact(region.center) - reach, region.floor)
        high = np.minimum(exact(region.center) + reach, region.ceiling)
        (outer_low, outer_high), (inner_low, inner_high) = region.outer_box, region.inner_box
        assert ((outer_low <= low) & (low <= inner_low) & (inner_low <= region.center)).all()
        assert ((outer_high >= high) & (high >= inner_high) & (inner_high >= region.center)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", NORMS)
def test_a_point_outside_is_pulled_to_just_inside(norm, dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        center = rng.uniform(size=(2, 5)).astype(np.float32)
        region = region_around(center, 0.1, norm, clip=(-0.3, 1.3), scale=rng.uniform(0.5, 2, 5))
        x = region.project(center + 1.001 * (on_the_edge(region, rng) - center), dtype)
        assert x.dtype == dtype
        assert inside(region, x)
        assert (region.distances(x) > 0.0999).all()


def test_points_on_the_edge_belong_to_the_region():
    zero = np.zeros((1, 2))
    assert Region.contains(region_around(zero, 5, 2), np.array([[3.0, 4.0]]))
    assert Region.contains(region_around(zero, 7, 1), np.array([[3.0, -4.0]]))
    # In floats, 0.1 + 0.2 rounds up to this sum. The exact one is less.
    assert not Region.contains(region_around([[0.1]], 0.2), np.array([[0.1 + 0.2]]))


def test_each_frame_has_a_ball_of_its_own():
    assert Region.contains(region_around(np.zeros((3, 2)), 1, 1), np.full((3, 2), 0.5))


@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_no_region_holds_nan_or_infinity(entry):
    one = np.ones((1, 1))
    assert not Region.contains(Region.box(-one, one * np.inf), one * entry)
