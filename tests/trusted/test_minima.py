"""Every operator in the table, against mpmath and torch: its record, intervals and lines."""

import itertools
from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from flint import arb
from torch.nn import functional

import tiny
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network import activations as table
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.proof.checker import units
from hybrid_verifier.proof.checker.curves import curve_of
from hybrid_verifier.proof.checker.minima import least_on_curve
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.region import Region
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.trusted.packing import pack_activation, pack_program

COUNT = 3 * LANES
CURVES = tiny.ACTIVATIONS | {
    "steep_ramp": table.Ramp(0.1, 0.1 + 1e-9, -7.3, 1e4),
    "softplus": table.SOFTPLUS,
    "sharp_softplus": table.Softplus(2.5),
    "elu": table.ELU,
    "flat_elu": table.Elu(0.3),
    "steep_elu": table.Elu(1.7),
    "gelu": table.GELU,
    "gelu_tanh": table.GELU_TANH,
    "silu": table.SILU,
    "square": table.SQUARE,
    "inverse_root": table.InverseRoot(0.25),
    "steep_inverse_root": table.InverseRoot(1e-5),
}
TORCH = {
    "sharp_softplus": partial(functional.softplus, beta=2.5),
    "steep_elu": partial(functional.elu, alpha=1.7),
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    **{name: getattr(functional, name) for name in ("relu", "softplus", "elu", "gelu", "silu")},
}


def near(y):
    """Beyond this, an exponential's own exponent is too long for mpmath, and changes nothing."""
    return min(max(y, -1e6), 1e6)


def logistic(y):
    return 1 / (1 + mpmath.exp(-near(y)))


def ramp(f, y):
    left, right, low, high = map(mpmath.mpf, vars(f).values())
    return low + (min(max(y, left), right) - left) * (high - low) / (right - left)


DEFINITIONS = {
    table.Rectifier: lambda f, y: max(y, y * f.leak),
    table.Ramp: ramp,
    table.Tanh: lambda f, y: mpmath.tanh(y),
    table.Sigmoid: lambda f, y: logistic(y),
    table.Softplus: lambda f, y: (
        y if y > 1e6 else mpmath.log1p(mpmath.exp(f.beta * mpmath.mpf(near(y)))) / f.beta
    ),
    table.Elu: lambda f, y: y if y > 0 else f.alpha * mpmath.expm1(near(y)),
    table.Gelu: lambda f, y: y * mpmath.ncdf(near(y)),
    table.GeluTanh: lambda f, y: y * logistic(mpmath.sqrt(8 / mpmath.pi) * (y + y**3 * 0.044715)),
    table.Silu: lambda f, y: y * logistic(y),
    table.Square: lambda f, y: y * y,
    table.InverseRoot: lambda f, y: 1 / mpmath.sqrt(max(y, 0) + mpmath.mpf(f.eps)),
}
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


def value(f, y):
    y = mpmath.mpf(y)
    if f.piecewise_linear or f == table.SQUARE:
        return DEFINITIONS[type(f)](f, y)
    with mpmath.workprec(200):
        return DEFINITIONS[type(f)](f, y)


def tangent_points(f, slope):
    """`[3, COUNT]`: on each piece, where `f` has the slope or comes nearest to it."""
    edges = np.clip([-np.inf, *f.convex_part, np.inf], -100, 100)
    low, high = edges[:-1, None] + 0 * slope, edges[1:, None] + 0 * slope
    for _ in range(60):
        middle = (low + high) / 2
        early = (f.derivative(middle) - slope) * [[-1], [1], [-1]] < 0
        low, high = np.where(early, middle, low), np.where(early, high, middle)
    return high


def best_hints(f, c, slope):
    left, middle, right = tangent_points(f, slope)
    return np.where(c > 0, middle, np.where((slope < 0.5) & (f.valley > -np.inf), left, right))


def least(f, c, slope, low, high):
    """For each entry, the least of `c·(f(y) − slope·y)` at the ends, kinks and tangent points."""
    found = []
    for k, tangents in enumerate(tangent_points(f, slope).T):
        points = set(np.clip([low[k], high[k], *f.kinks, *tangents], low[k], high[k]))
        found.append(min(c[k] * (value(f, y) - slope[k] * mpmath.mpf(y)) for y in points))
    return np.array(found)


def prove(build, outputs, low, high, c, lines):
    """The checked bounds of `c[k]·outputs[k]`, where row k gives every unit `lines[k]`."""
    program = build.finish(build.scale(c, outputs))
    problem = Problem(Question(program, Region.box(low, high), (Rival("", (0,)),)))
    domain = Domain(problem.question)
    domain.propagate()
    job = root_job(problem, domain.box, np.arange(program.size)[program.outputs], 1, domain.bound())
    tiled = np.float32(lines).reshape(-1, 1, LANES, 2).transpose(0, 1, 3, 2)
    multipliers = (
        tiled.repeat(len(job.layout.units.members), axis=1).copy(),
        np.zeros((job.rows.tiles, 0, LANES), np.float32),
    )
    return job.prove(*multipliers, np.ones(COUNT, bool))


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


def test_every_operator_in_the_table_is_tested_here():
    records = {kind for kind in vars(table).values() if kind in table.Activation.__subclasses__()}
    assert records == set(map(type, CURVES.values())) == set(DEFINITIONS)


@pytest.mark.parametrize("name", CURVES)
def test_a_record_describes_its_function(name):
    f, y = CURVES[name], np.append(np.linspace(-12, 12, 240), [-1e9, -41, 41, 1e9])
    truth = np.array([value(f, point) for point in y])
    assert (abs(f(y) - truth) <= f.rounding_error(y)).all()
    for exact in (f.exact, lambda ball: units.activate(f, ball)):
        balls = np.array([float(exact(arb(point))) for point in y])
        assert (abs(balls - truth) <= f.rounding_error(y)).all()
    tensor = torch.tensor(y, requires_grad=True)
    (slope,) = torch.autograd.grad(f(tensor).sum(), tensor)
    assert (abs(f(tensor).detach().numpy() - truth) <= f.rounding_error(y)).all()
    np.testing.assert_allclose(f.derivative(y), slope, atol=1e-12)
    if name in TORCH:
        np.testing.assert_allclose(f(y), TORCH[name](tensor).detach(), atol=1e-8)
    y, slope = y[:240], slope[:240].numpy()
    assert (np.where(y > f.valley, slope, -slope) >= -1e-14).all()
    for a, b, bend in zip(y, y[1:], np.diff(slope) / np.diff(y), strict=False):
        if not any(a < edge < b for edge in (*f.convex_part, *f.kinks)):
            convex = f.convex_part[0] < a < f.convex_part[1]
            nearby = f.on_interval(np.array((a + b) / 2), (b - a) / 2)[0]
            assert -1e-12 <= (bend if convex else -bend) <= min(nearby, f.max_curvature) + 1e-12


@pytest.mark.parametrize("f", [table.GELU, table.GELU_TANH, table.SILU], ids=str)
def test_irrational_points_are_where_both_tables_say(f):
    tables = (*f.convex_part, f.valley), (*curve_of(f).convex, curve_of(f).valley)
    for *points, order in zip(*tables, (2, 2, 1), strict=True):
        for ends in ((point - 1e-15, point + 1e-15) for point in points):
            with mpmath.workprec(100):
                a, b = (mpmath.diff(partial(DEFINITIONS[type(f)], f), y, order) for y in ends)
            assert a * b < 0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CURVES)
def test_a_line_gets_a_sound_and_tight_intercept(name, family):
    """From the float64 check, and from the certificate checker."""
    rng, f = np.random.default_rng([len(name), len(family)]), CURVES[name]
    (low, high), c, slope = intervals(rng, family), coefficients(rng), slopes(rng)
    slope = -slope if f.valley == np.inf else slope
    truth, hint = least(f, c, slope, low, high), best_hints(f, c, slope)
    size = abs(c) * (1 + abs(low) + abs(high)) * getattr(f, "slope", 1)
    size *= 1 + abs(low) + abs(high) if f == table.SQUARE else 1
    hints_are_too_near = family == "huge" and isinstance(f, table.Square | table.InverseRoot)
    lines = np.stack([slope, hint], axis=1)
    wild = np.stack([slope, rng.normal(size=COUNT) * 3], axis=1)
    wild = np.where(rng.random(wild.shape) < 0.4, rng.choice(WILD, wild.shape), wild)

    @np.errstate(all="ignore")
    def checked(hints):
        found = least_on_curve(curve_of(f), c, c * slope, hints, np.array([low, high]))
        reach = np.maximum(-low, high)
        terms = curve_of(f).image(low, high)[2] + (abs(slope) + curve_of(f).steepness(low)) * reach
        return np.fmax(found - 2.0**-46 * abs(c) * terms - 1e-300, -np.inf)

    for proved in (prove_unary(f, c, slope, low, high, lines), checked(hint)):
        assert (proved <= truth).all()
        assert (proved >= truth - 1e-5 * size - 1e-30).all() or hints_are_too_near
    for proved in (prove_unary(f, c, slope, low, high, wild), checked(wild[:, 1])):
        assert np.isfinite(proved).sum() > COUNT / 2
        assert (proved <= truth).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", CURVES)
def test_intervals_hold_every_value_and_little_more(name, family):
    low, high = intervals(np.random.default_rng(len(family)), family)
    build, f = Builder(1, COUNT), CURVES[name]
    program = build.finish(build.apply(f, build.frames[0]))
    box = Box.around(program, low, high)
    propagate(pack_program(program), box, 0, 1)
    for k, (lower, upper, mass) in enumerate(
        zip(*(a[COUNT : 2 * COUNT] for a in box[:3]), strict=True)
    ):
        values = [value(f, y) for y in (low[k], high[k], np.clip(f.valley, low[k], high[k]))]
        bottom, top = min(values), max(values)
        assert bottom - 1e-12 * mass - 1e-100 <= lower <= bottom
        assert top <= upper <= top + 1e-12 * mass + 1e-100
        assert mass >= max(abs(bottom), abs(top))
        first, last, _ = curve_of(f).image(low[k], high[k])
        assert lower - 1e-14 * mass - 1e-100 <= first <= bottom
        assert top <= last <= upper + 1e-14 * mass + 1e-100


def test_an_operator_that_a_back_end_lacks_is_an_error_there():
    class Mish(table.Sigmoid):
        name = "mish"

    for back_end in (pack_activation, curve_of, units.is_rational):
        with pytest.raises(UnsupportedModelError, match="mish"):
            back_end(Mish())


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
