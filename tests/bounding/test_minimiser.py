"""The least of a linear function on a clipped ball, against SciPy's solvers."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around
from hybrid_verifier.trusted.domain import Domain

FEATURES, ROWS = 6, 5


def least(c, region):
    """Over moves against the sign of `c`, in the units of `eps`."""
    center, scale = region.center[0], region.scale[0]
    to_box = np.where(c > 0, center - region.floor[0], region.ceiling[0] - center)
    limits = [(0, min(region.eps, r / s) if s else 0) for r, s in zip(to_box, scale, strict=True)]
    gain = -np.abs(c) * scale
    if region.norm == "2":
        ball = {"type": "ineq", "fun": lambda z: region.eps**2 - z @ z, "jac": lambda z: -2 * z}
        found = minimize(
            gain.dot, 0 * c, jac=lambda _: gain, bounds=limits, constraints=ball, tol=1e-11
        )
    else:
        found = linprog(gain, [np.full(FEATURES, region.norm == "1")], [region.eps], bounds=limits)
    return c @ center + found.fun


@pytest.mark.parametrize("eps", [0.05, 0.7, 9.0])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("clip", [None, (0, 1)])
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_the_minimiser_and_the_proved_minimum_agree_with_a_solver(norm, clip, scaled, eps):
    rng, build = np.random.default_rng(int(eps * 100) + scaled), Builder(1, FEATURES)
    weight = rng.normal(size=(ROWS, FEATURES))
    weight[0], weight[1, :3] = np.sign(weight[0]), 0  # ties, and entries that do not matter
    x = rng.uniform(-0.2, 1.2, (1, FEATURES)).clip(0, 1)
    region = region_around(x, eps, norm, clip=clip, scale=[1, 0, 2, 0.2, 1, 3] if scaled else None)
    program = build.finish(build.dense(weight, build.frames[0]))
    problem = Problem(Question(program, region, ()))
    domain = Domain(problem.question)
    domain.propagate()
    job = root_job(problem, domain.box, np.arange(FEATURES, program.size), 1, domain.bound())
    job.rows.known[:] = -np.inf
    found = Engine().run(job, Effort(steps=0, with_points=True))
    points = problem.fast.lift(found.points)
    truth = np.array([least(c, region) for c in weight])
    assert (found.proved <= truth + 1e-7).all()
    np.testing.assert_allclose(found.proved, truth, atol=1e-4 * eps)
    np.testing.assert_allclose((points[:, 0] * weight).sum(axis=1), truth, atol=1e-4 * eps)
    assert (region.distances(points) <= eps * (1 + 1e-5)).all()
    np.testing.assert_allclose(points, points.clip(*region.outer_box), atol=1e-5)
