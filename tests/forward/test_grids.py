"""On a grid, every value of every run is within its radius of what the points interpolate."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from forward.programs import MODULES, network, question
from forward.test_parts import CURVES
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.network.activations import TANH
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.replay import rational, replay
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.trusted.grids import GridPass


def posed(name, **claim):
    return Claim(eps=1.0, **claim).pose(network(name), question(name, 0).region.center)


@np.errstate(all="ignore")
def on_grid(program, points, between=True):
    """V, `[*grid, parts, values]`, and the radii, `[parts, values]`."""
    centers = np.zeros((*points.shape[:-2], program.size))
    centers[..., : program.inputs] = points.reshape(*points.shape[:-2], -1)
    radii = np.zeros(centers.shape[-2:])
    for values, center, radius in GridPass(program, points, between).run(
        forward_plan(program, TIGHT)
    ):
        centers[..., values], radii[..., values] = center, radius
    return centers, radii


def misses(program, center, moving, reach, count, dtype=np.float64):
    """The farthest that random runs stray from the interpolation, and the radii."""
    line = np.linspace(-reach, reach, count)

    def inputs(moves):
        x = np.tile(center.ravel(), (*moves.shape[:-1], 1))
        x[..., moving] += moves
        return x.reshape(*moves.shape[:-1], *center.shape)

    grid = np.stack(np.meshgrid(*[line] * len(moving), indexing="ij"), axis=-1)
    centers, (radii,) = on_grid(program, inputs(grid[..., None, :]))
    moves = np.random.default_rng(0).uniform(-reach, reach, (200, len(moving)))
    between = RegularGridInterpolator([line] * len(moving), centers[..., 0, :])(moves)
    made = slice(program.inputs, None)
    return abs(program.evaluate(inputs(moves), dtype) - between).max(axis=0)[made], radii[made]


@pytest.mark.parametrize("name", MODULES)
def test_every_value_is_near_the_interpolation(name):
    program, zero = posed(name, fault="gain", arithmetic="real").program, np.zeros((1, 3))
    for moving, reach, count in ([0], 0.3, 9), ([0, 2], 0.05, 3), ([0, 1, 2], 0.01, 2):
        found, radii = misses(program, zero, moving, reach, count)
        assert not (found > radii).any()
    assert radii[-1] < 0.05


@pytest.mark.parametrize("name", ["lstm", "relu", "mean"])
def test_a_float32_run_is_covered_only_where_it_is_asked_for(name):
    covered = []
    for arithmetic in ("float32", "real"):
        asked = posed(name, arithmetic=arithmetic)
        found, radii = misses(asked.program, asked.region.center, [7], 1e-6, 3, np.float32)
        covered.append((found <= radii)[:-2].all())
    assert covered == [True, False]


@pytest.mark.parametrize("reach", [0.01, 1, 50])
@pytest.mark.parametrize("f", CURVES, ids=str)
def test_each_activation_bounds_its_gap_and_its_slopes(f, reach):
    """Of `f(w·f(a·x + b) + c)·x`, so that the second meets the first one's errors."""
    rng, build = np.random.default_rng(1), Builder(steps=1, features=1)
    a, (b, w, c) = rng.normal(size=(60, 1)), 2 * rng.normal(size=(3, 60))
    inner = build.apply(f, linear := build.dense(a, build.frames[0], b))
    outer = build.apply(f, build.dense(np.diag(w), inner, c))
    found, radii = misses(
        build.finish(build.multiply(outer, linear)), np.zeros((1, 1)), [0], reach, 5
    )
    assert (found <= radii).all()


def test_a_memory_pays_for_its_own_errors_alone():
    build, units = Builder(steps=30, features=1), 64
    memory = build.dense(np.ones((units, 1)), build.frames[0])
    for frame in build.frames[1:]:
        total = build.dense(np.full((units, 1), 0.9), frame) + build.dense(
            1e-9 * np.ones((units, units)), memory
        )
        memory = build.store(memory + build.apply(TANH, total))
    program = build.finish(memory)
    assert any(task.action.name == "MERGE" for task in forward_plan(program, TIGHT))
    points = np.linspace(0.5, 0.6, 2)[:, None, None, None] * np.ones((30, 1))
    each = on_grid(program, points)[1][0, program.nodes[2].start]
    assert on_grid(program, points)[1][0, -1] < 1.1 * 29 * each


def test_rounding_is_allowed_for():
    asked = posed("relu", arithmetic="real")
    program, x = asked.program, asked.region.center
    ((center,),), (radius,) = on_grid(program, x[None, None], between=False)
    exact = [Fraction(str(value)) for value in next(replay(program, x, NEVER))]
    gaps = [abs(Fraction(str(rational(c))) - y) for c, y in zip(center, exact, strict=True)]
    assert any(gaps)
    assert all(gap <= r for gap, r in zip(gaps, radius.tolist(), strict=True))
    assert radius.max() < 1e-9


@pytest.mark.parametrize("name", ["stacked", "both_ways"])
def test_a_batch_gives_each_part_its_own_bounds(name):
    """The parts start to differ in different frames, and one overflows."""
    asked = posed(name, arithmetic="float32")
    points = np.tile(asked.region.center, (9, 3, 1, 1))
    for part, (frame, reach) in enumerate([(2, 0.1), (4, 0.2), (3, 1e300)]):
        points[:, part, frame, 0] += np.linspace(-reach, reach, 9)
    centers, radii = on_grid(asked.program, points)
    assert not np.isfinite(radii[2, -1])
    for part in (0, 1):
        own = on_grid(asked.program, points[:, part : part + 1])
        np.testing.assert_allclose(centers[:, part], own[0][:, 0], atol=1e-12)
        np.testing.assert_allclose(radii[part], own[1][0], rtol=1e-5)
