"""The checked bound against rationals, where rounding is as bad as it gets."""

from fractions import Fraction

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import root_job, whole
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted.domain import Domain
from samples import made_up_job

exact = np.vectorize(Fraction, otypes=[object])


def propagated(question):
    domain = Domain(question)
    domain.propagate()
    return Problem(question), domain


def output_job(question):
    program, (problem, domain) = question.program, propagated(question)
    outputs = np.arange(program.size)[program.outputs]
    return root_job(problem, domain.box, outputs, sides=2, step=domain.bound())


def checked(job, multipliers):
    return job.prove(*multipliers, np.ones(len(job.rows.leaf), bool))


def cancelling_layers(rng, spread):
    """Two layers whose large parts cancel, so that rounding decides the small rest."""
    large, other = rng.normal(size=(2, 3, 4)) * 10.0 ** rng.uniform(-spread, spread, (2, 3, 4))
    first = np.concatenate([large, large * (1 + 1e-15 * rng.normal(size=(3, 4))), other * 1e-20])
    out = rng.normal(size=(LANES // 2, 3)) * 10.0 ** rng.uniform(-spread, spread, 3)
    second = np.concatenate([out, -out, out], axis=1)
    shift = rng.normal(size=9) * 10.0**spread
    return first, (shift, rng.normal(size=9), -shift), second


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("spread", [0, 8, 60])
@pytest.mark.parametrize("seed", range(4))
def test_a_linear_network_is_bounded_below_its_exact_minimum(seed, spread, norm):
    rng, build = np.random.default_rng([seed, spread]), Builder(1, 4)
    first, biases, second = cancelling_layers(rng, spread)
    program = build.finish(build.dense(second, build.dense(first, build.frames[0], *biases)))
    x, scale = rng.normal(size=(1, 4)) * 10.0 ** rng.uniform(0, spread), rng.uniform(0.1, 3, 4)
    region = region_around(x, [0.0, 1e-17, 0.3, 1e9][seed], norm, scale=scale)
    job = output_job(Question(program, region, ()))
    none = np.zeros((1, 0, 2, LANES), np.float32), np.zeros((1, 0, LANES), np.float32)
    proved = checked(job, none)
    assert np.isfinite(proved).all()
    weight = exact(second) @ exact(first)
    center = weight @ exact(x[0]) + exact(second) @ sum(map(exact, biases))
    for row, bound in enumerate(proved):
        reach = abs(weight[row // 2]) * exact(scale) * Fraction(region.eps)
        slack = center[row // 2] * (-1) ** row - Fraction(bound)
        assert slack >= 0
        assert slack**2 >= {"inf": sum(reach) ** 2, "2": sum(reach**2), "1": max(reach) ** 2}[norm]
        output = job.rows.target[row]
        assert job.box.lower[output] <= center[row // 2] - max(reach)
        assert job.box.upper[output] >= center[row // 2] + max(reach)


@pytest.mark.parametrize("spread", [0, 5, 12])
@pytest.mark.parametrize("seed", range(6))
def test_a_badly_scaled_relu_network_at_one_point_is_bounded_on_both_sides(seed, spread):
    rng = np.random.default_rng([seed, spread])
    w, u, b, out = (
        rng.normal(size=shape) * 10.0 ** rng.uniform(-spread, spread, shape)
        for shape in ((4, 2), (4, 4), 4, (2, 4))
    )
    x, state = rng.normal(size=(4, 2)), exact(np.zeros(4))
    for frame in x:
        state = np.maximum(exact(w) @ exact(frame) + exact(u) @ state + exact(b), 0)
    # A bias that cancels the margin to its last bit.
    bias = np.array([float(logit) for logit in -exact(out) @ state])
    logits = exact(out) @ state + exact(bias)
    job = output_job(
        robustness(tiny.relu_network(w, u, b, out, bias), region_around(x, 0), label=0)
    )
    lower, negated_upper = checked(job, ascend(job, Effort(steps=0))[1:3])
    assert -np.inf < lower <= logits[0] - logits[1] <= -negated_upper < np.inf


def leaves_around_points(question, rng):
    """A job with one narrow leaf around each of some points, and those points' values."""
    problem, domain = propagated(question)
    box = domain.box
    margins = question.margins_of(range(len(question.rivals)))
    layout = plan(problem.program, box, margins, for_leaves=True)
    values = question.program.evaluate(tiny.sample(question.region, 2 * LANES + 3))
    count = len(values)
    leaves = whole(problem, box, layout).take(np.zeros(count, int))
    reached = values[:, layout.operands.members]
    for side, end in ((-1, leaves.lower), (1, leaves.upper)):
        end[:] = reached + (end - reached) * rng.choice([0, 0.1, 1], end.shape) + side * 1e-12
    rows = Rows.of(rng.choice(margins, count), rng.choice([-1.0, 1.0], count), np.arange(count))
    return made_up_job(problem, box, layout, leaves, rows), rows.sign * values[
        rows.leaf, rows.target
    ]


@pytest.mark.parametrize(("norm", "clip"), [("inf", None), ("2", (-1, 1)), ("1", (-1, 1))])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_any_multipliers_bound_a_leaf_below_a_point_of_it(kind, norm, clip):
    rng = np.random.default_rng(len(kind))
    job, reached = leaves_around_points(tiny.question(3, kind, 0.6, norm, clip=clip), rng)
    good = ascend(job, Effort(steps=30, decay=0.93))[1:3]
    proved = checked(job, good)
    assert (proved <= reached + 1e-11).all()
    assert proved.mean() > checked(job, (good[0], 0 * good[1])).mean() > -np.inf
    for faults in ([0.0], [-1.0, 2.0], [np.nan, np.inf, -np.inf], [1e38, -1e38, 1e-45]):
        for share in (0.02, 0.5):
            spoilt = (
                np.where(rng.random(part.shape) < share, rng.choice(faults, part.shape), part)
                for part in good
            )
            bad = [part.astype(np.float32, order="C") for part in spoilt]
            assert (checked(job, bad) <= reached + 1e-11).all()


def test_multipliers_of_another_shape_are_refused():
    job = output_job(tiny.question(0, "tanh"))
    lines, beta = ascend(job, Effort(steps=0))[1:3]
    with pytest.raises(ValueError, match="do not fit"):
        checked(job, (lines[:, 1:], beta))


@pytest.mark.parametrize("eps", [1e200, 1e308])
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_overflow_proves_nothing(norm, eps):
    model = tiny.relu_network([[1e150]], [[1e150]], [0], [[0], [1e150]], [1, 0])
    with np.errstate(all="ignore"):
        job = output_job(robustness(model, region_around(np.zeros((3, 1)), eps, norm)))
        assert checked(job, ascend(job, Effort(steps=2))[1:3])[0] == -np.inf
    assert job.box.lower[-1] == -np.inf
