"""Each relaxation's proved minimum of `c·(f(y) − s·y)`, against the true one in mpmath."""

import itertools

import mpmath
import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.rows import Multipliers
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.activations import Ramp, Rectifier, Tanh
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.region import Region
from hybrid_verifier.trusted.backward import proved_bounds
from hybrid_verifier.trusted.intervals import Box, propagate

COUNT = 4 * LANES
CURVES = tiny.ACTIVATIONS | {"steep_ramp": Ramp(0.1, 0.1 + 1e-9, -7.3, 1e4)}
WILD = [np.nan, np.inf, -np.inf, 0.0, 1e38, -1e38, 1e-45, 1.0, -1.0]


@pytest.fixture(autouse=True)
def many_bits():
    with mpmath.workprec(2400):  # enough to add 1e300 to 1e-300 exactly
        yield


def intervals(rng, family):
    middle, half = rng.normal(size=COUNT), rng.exponential(size=COUNT)
    match family:
        case "ordinary":
            middle *= 2
        case "tiny":
            size = 10.0 ** rng.uniform(-320, -6, COUNT)
            middle, half = middle * size, half * size
        case "narrow":
            half *= 10.0 ** rng.uniform(-16, -6, COUNT)
        case "huge":
            middle, half = (a * 10.0 ** rng.uniform(0, 100, COUNT) for a in (middle, half))
        case "saturated":
            middle, half = np.sign(middle) * rng.uniform(6, 60, COUNT), half * 3
        case "zero width":
            middle, half = np.append(middle[5:] * 9, [0, 1, -1, 3, -3]), half * 0
    return middle - half, middle + half


FAMILIES = ["ordinary", "tiny", "narrow", "huge", "saturated", "zero width"]


def value(curve, y):
    y = mpmath.mpf(y)
    if isinstance(curve, Rectifier):
        return max(y, y * curve.leak)
    if isinstance(curve, Ramp):
        left, right, low, high = map(mpmath.mpf, vars(curve).values())
        return low + (min(max(y, left), right) - left) * (high - low) / (right - left)
    with mpmath.workprec(200):
        return mpmath.tanh(y) if isinstance(curve, Tanh) else 1 / (1 + mpmath.exp(-y))


def turning_points(curve, slope):
    """Where `f(y) − slope·y` may turn."""
    if isinstance(curve, Rectifier):
        return [0.0]
    if isinstance(curve, Ramp):
        return [curve.left, curve.right]
    k = 1 if isinstance(curve, Tanh) else 0.5
    if not 0 < slope <= k * k:
        return []
    with mpmath.workprec(200):
        point = mpmath.acosh(k / mpmath.sqrt(slope)) / k
    return [-point, point]


def best_tangent(curve, slope):
    """Where an S-curve has this slope, or comes nearest to it, on its convex side."""
    return float([*turning_points(curve, slope), 0.0 if slope > 0 else -1e30][0])


def least(curve, c, slope, low, high):
    points = [low, high, *(y for y in turning_points(curve, slope) if low < y < high)]
    return min(c * (value(curve, y) - slope * mpmath.mpf(y)) for y in points)


def prove(build, outputs, low, high, c, lines):
    """The checked bounds of `c[k]·outputs[k]`, where row k gives every unit `lines[k]`."""
    program = build.finish(outputs)
    problem = Problem(Question(program, Region.box(low, high), (Rival("", (0,)),)))
    box = Box.around_inputs(problem.question)
    propagate(problem.program, box, 0, len(program.nodes))
    job = root_job(problem, box, np.arange(program.size)[program.outputs], sides=1)
    job.rows.sign[:] = c
    tiled = np.float32(lines).reshape(-1, 1, LANES, 2).transpose(0, 1, 3, 2)
    multipliers = Multipliers(
        tiled.repeat(len(job.layout.units.members), axis=1).copy(),
        np.zeros((job.rows.tiles, 0, LANES), np.float32),
    )
    return proved_bounds(job, multipliers, np.ones(COUNT, bool))


def prove_unary(curve, c, slope, low, high, lines):
    build = Builder(1, COUNT)
    y = build.frames[0]
    return prove(
        build, build.apply(curve, y) + build.scale(-slope, y), low[None], high[None], c, lines
    )


def prove_product(c, slopes, low, high, lines):
    build = Builder(2, COUNT)
    x, y = build.frames
    outputs = build.multiply(x, y) + build.scale(-slopes[:, 0], x) + build.scale(-slopes[:, 1], y)
    return prove(build, outputs, low, high, c, lines)


def coefficients(rng):
    return rng.normal(size=COUNT) * 10.0 ** rng.choice([0, 0, -12, 12], COUNT)


def slopes(rng):
    near = rng.uniform(-0.2, 1.2, COUNT) * rng.choice([1, 1, 0.25, 1e-8, 0], COUNT)
    return near.astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CURVES)
def test_a_line_gets_a_sound_and_tight_intercept(name, family):
    rng, curve = np.random.default_rng([len(name), len(family)]), CURVES[name]
    (low, high), c, slope = intervals(rng, family), coefficients(rng), slopes(rng)
    hint = np.sign(c) * [best_tangent(curve, s) for s in slope]
    proved = prove_unary(curve, c, slope, low, high, np.stack([slope, hint], axis=1))
    for k in range(COUNT):
        truth = least(curve, c[k], slope[k], low[k], high[k])
        assert proved[k] <= truth
        size = abs(c[k]) * (1 + abs(low[k]) + abs(high[k])) * getattr(curve, "slope", 1)
        assert proved[k] >= truth - 1e-5 * size - 1e-30


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CURVES)
def test_any_multipliers_give_a_sound_bound(name, family):
    rng, curve = np.random.default_rng([len(name), len(family), 1]), CURVES[name]
    (low, high), c, slope = intervals(rng, family), coefficients(rng), slopes(rng)
    lines = np.stack([slope, rng.normal(size=COUNT) * 3], axis=1)
    lines = np.where(rng.random(lines.shape) < 0.4, rng.choice(WILD, lines.shape), lines)
    proved = prove_unary(curve, c, slope, low, high, lines)
    assert np.isfinite(proved).sum() > COUNT / 2
    for k in range(COUNT):
        assert proved[k] <= least(curve, c[k], slope[k], low[k], high[k])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CURVES)
def test_intervals_hold_the_curve_at_both_ends(name, family):
    low, high = intervals(np.random.default_rng(len(family)), family)
    build, curve = Builder(1, COUNT), CURVES[name]
    program = build.finish(build.apply(curve, build.frames[0]))
    problem = Problem(Question(program, Region.box(low[None], high[None]), ()))
    box = Box.around_inputs(problem.question)
    propagate(problem.program, box, 0, 1)
    for k, (lower, upper, mass) in enumerate(
        zip(*(a[COUNT : 2 * COUNT] for a in box), strict=True)
    ):
        bottom, top = value(curve, low[k]), value(curve, high[k])
        assert bottom - 1e-12 * mass - 1e-100 <= lower <= bottom
        assert top <= upper <= top + 1e-12 * mass + 1e-100
        assert mass >= max(abs(bottom), abs(top))


def least_at_a_corner(c, slope, low, high):
    corners = itertools.product(*(map(mpmath.mpf, ends) for ends in zip(low, high, strict=True)))
    return min(c * (x * y - slope[0] * x - slope[1] * y) for x, y in corners)


@pytest.mark.parametrize(
    "families", list(itertools.combinations_with_replacement(FAMILIES, 2)), ids=str
)
def test_a_plane_gets_a_sound_and_tight_intercept(families):
    rng = np.random.default_rng([len(name) for name in families])
    low, high = np.stack([intervals(rng, family) for family in families], axis=1)
    c, slope = coefficients(rng), np.stack([slopes(rng), -slopes(rng)], axis=1)
    wild = np.where(rng.random(slope.shape) < 0.4, rng.choice(WILD, slope.shape), slope)
    proved, anyhow = (prove_product(c, slope, low, high, lines) for lines in (slope, wild))
    size = np.abs(c) * (1 + np.abs(low) + np.abs(high)).prod(axis=0)
    for k in range(COUNT):
        truth = least_at_a_corner(c[k], slope[k], low[:, k], high[:, k])
        assert truth - 1e-10 * size[k] - 1e-140 * size.max() <= proved[k] <= truth
        assert anyhow[k] <= truth


def test_a_corner_that_overflows_on_the_way_is_not_skipped():
    low, high = np.full((2, COUNT), [[0.0], [1e-200]]), np.full((2, COUNT), [[1e200], [1e-200]])
    c, slope = np.geomspace(1e100, 1e114, COUNT), np.full((COUNT, 2), [2.0**-33, 0])
    proved = prove_product(c, slope, low, high, slope)
    for k in range(COUNT):
        assert proved[k] <= least_at_a_corner(c[k], slope[k], low[:, k], high[:, k])
