"""The float64 check on a device, against the CPU's and against the network itself."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

import tiny
from accelerated.comparing import propose
from accelerated.test_ascent import REGIONS, ROWS, question_for
from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.activations import CURVES, HARD_TANH, RELU, TANH, InverseRoot
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted import device_backward
from hybrid_verifier.trusted.device_program import TensorProgram
from hybrid_verifier.trusted.domain import Domain
from samples import leaf_job

EVERY_ROW = np.ones(ROWS, bool)


def rounded(question):
    return replace(question, program=in_arithmetic(question.program, Arithmetic.FLOAT32))


def assert_as_on_the_cpu(question, device):
    for constrained in (False, True):
        job = leaf_job(question, ROWS, constrained=constrained)
        found, tiled = climb(job, Effort(1), device), propose(job, Effort(1), device)
        proved = job.prove(found.lines, found.limits, EVERY_ROW)
        assert np.isfinite(proved).all()
        assert proved == pytest.approx(job.prove(*tiled[1:3], EVERY_ROW), rel=1e-9, abs=1e-9)
        assert (proved > tiled.estimate - 0.01 * (1 + abs(proved))).all()


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_cell_in_float32(device, kind):
    assert_as_on_the_cpu(rounded(question_for(kind, "box")), device)


@pytest.mark.parametrize("region", REGIONS)
def test_every_region(device, region):
    assert_as_on_the_cpu(question_for("relu", region), device)


@pytest.mark.parametrize("clip", [None, (-1, 1)])
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_scaled_features_and_still_frames(device, norm, clip):
    x, shape = np.linspace(-0.9, 0.9, 9).reshape(3, 3), {"scale": [2, 0, 0.5], "frames": [0, 2]}
    region = region_around(x, 0.7, norm, clip=clip, **shape)
    assert_as_on_the_cpu(rounded(robustness(tiny.network(1, features=3), region)), device)


def test_a_unit_that_is_zero_on_the_box_drops_out_whatever_its_line(device):
    job = leaf_job(tiny.question(1, eps=0.2, units=8), ROWS)
    lines, beta = climb(job, Effort(1), device)[1:3]
    before, box = job.prove(lines, beta, EVERY_ROW), job.step._domain._box
    box.lower[job.layout.units.members[-2:]] = box.upper[job.layout.units.members[-2:]] = 0
    proved = job.prove(lines, beta, EVERY_ROW)
    assert proved != pytest.approx(before, abs=1e-3)
    assert proved == pytest.approx(job.prove(*propose(job, Effort(1), device)[1:3], EVERY_ROW))


def chain(curve):
    build = Builder(1, 3)
    unit = build.apply(curve(2.0) if curve is InverseRoot else curve(), build.frames[0])
    chain = build.apply(TANH, build.apply(HARD_TANH, build.apply(RELU, build.frames[0])))
    network = build.finish(build.apply(TANH, build.multiply(unit, chain)))
    program = with_margins(network, np.array([[1.0, -2, 1]]), np.zeros(1))
    return Question(program, region_around([[0.3, -0.2, 0.6]], 0.7), (Rival("", (0,)),))


@pytest.mark.parametrize("curve", CURVES)
def test_every_curve_in_a_chain_of_activations_and_products(device, curve):
    assert_as_on_the_cpu(chain(curve) if curve is InverseRoot else rounded(chain(curve)), device)


@pytest.mark.parametrize(("kind", "region"), [("relu", "clipped diamond"), ("gru", "clipped ball")])
def test_no_multipliers_prove_what_a_sample_breaks(device, kind, region):
    question = question_for(kind, region)
    job, generator = leaf_job(question, ROWS), torch.Generator().manual_seed(0)
    values = question.program.evaluate(tiny.sample(question.region, 3000))
    own = values[:, None, job.layout.operands.members]
    inside = ((job.leaves.lower <= own) & (own <= job.leaves.upper)).all(axis=2)
    least = np.where(inside, values[:, job.rows.target], np.inf).min(axis=0)
    assert np.isfinite(least).sum() > ROWS / 4
    for scale in (0, 0.01, 1, 1e30, np.inf):
        found = climb(job, Effort(8), device)[1:3]
        noisy = (x + scale * torch.randn(x.shape, generator=generator).to(device) for x in found)
        assert (job.prove(*noisy, EVERY_ROW) <= least).all()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_rounding_never_lifts_a_bound_past_the_minimum_in_rationals(device, scale):
    """Every ReLU is on, so the minimum is at a corner, and only rounding keeps a bound off it."""
    rng, exact = np.random.default_rng(0), np.vectorize(Fraction)
    w, out, b = (
        scale * rng.normal(size=(6, 3)),
        rng.normal(size=(ROWS + 1, 6)),
        np.full(6, 50 * scale),
    )
    model = tiny.relu_network(w, np.zeros((6, 6)), b, out, np.zeros(ROWS + 1))
    question = robustness(model, region_around([[0.3, -0.2, 0.6]], 0.7), label=0)
    job, margins = leaf_job(question, ROWS), exact(out[0]) - exact(out[1:])
    job.rows.target[:] = np.arange(question.program.size)[question.program.outputs]
    ends = [margins @ exact(w) * exact(end.ravel()) for end in question.region.inner_box]
    least = np.minimum(*ends).sum(1) + margins @ exact(b)
    lines, beta = climb(job, Effort(0), device)[1:3]
    short = least - exact(job.prove(lines, 0 * beta, EVERY_ROW))
    assert 0 < short.min() <= short.max() < 1e-8 * scale


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_the_allowances_are_the_cpu_s(device, monkeypatch, norm):
    """Each is made so large that no rounding could hide a missing term."""
    job = leaf_job(rounded(tiny.question(1, "gru", 0.7, norm)), ROWS, constrained=True)
    found, tiled = climb(job, Effort(2), device)[1:3], propose(job, Effort(2), device)[1:3]
    for _, beta in (found, tiled):
        beta += 0.01  # the CPU skips a β of zero, and its allowance with it
    domain, plain = job.step._domain, job.prove(*found, EVERY_ROW)
    domain._box.allowance[:] *= 1e3
    wider = job.prove(*found, EVERY_ROW)
    assert (wider < plain - 1e-4).all()
    assert wider == pytest.approx(job.prove(*tiled, EVERY_ROW), abs=1e-9)
    domain._program = packed = domain._program._replace(roundings=10**12)
    placed = TensorProgram(packed, device, torch.float64)
    monkeypatch.setattr(device_backward, "_placed", lambda *_: placed)
    widest = job.prove(*found, EVERY_ROW)
    assert (widest < wider - 1e-4).all()
    assert widest == pytest.approx(job.prove(*tiled, EVERY_ROW), abs=1e-9)


@pytest.mark.parametrize("spoilt", [np.nan, np.inf, -np.inf])
def test_a_multiplier_that_is_not_finite_proves_nothing_on_its_row(device, spoilt):
    job = leaf_job(tiny.question(1, "tanh", 0.5), ROWS)
    lines, beta = climb(job, Effort(1), device)[1:3]
    lines[-1, 0, 1], beta[0, 4] = spoilt, spoilt  # rows that the CPU does not prove again
    assert np.flatnonzero(job.prove(lines, beta, EVERY_ROW) == -np.inf).tolist() == [1, 4]


@pytest.mark.parametrize("error", [1e-7, -1e-7, np.nan])
def test_a_device_that_miscounts_proves_nothing(device, monkeypatch, error):
    job, sweep = leaf_job(tiny.question(1), ROWS), device_backward._sweep

    def wrong(*given):
        total, allowed = sweep(*given)
        return total + error, allowed

    monkeypatch.setattr(device_backward, "_sweep", wrong)
    with pytest.raises(ArithmeticError):
        job.prove(*climb(job, Effort(1), device)[1:3], EVERY_ROW)
    assert not job.step._proved


@pytest.mark.parametrize("field", ["target", "leaf"])
def test_an_index_out_of_range_is_refused_on_the_host(device, field):
    job = leaf_job(tiny.question(1), ROWS)
    found = climb(job, Effort(0), device)
    getattr(job.rows, field)[3] = -1
    with pytest.raises(ValueError, match="do not fit"):
        job.prove(found.lines, found.limits, EVERY_ROW)


def test_a_tree_s_intervals_are_the_cpu_s_and_cannot_be_changed(device):
    domain, rng = Domain(tiny.question(1)), np.random.default_rng(0)
    domain.propagate()
    trees, leaves = domain.trees(np.arange(2, 7), np.array([9, 10]), np.ones(2)), np.arange(2)
    for _ in range(5):
        cuts = rng.integers(5, size=len(leaves)), rng.normal(size=len(leaves))
        leaves = trees.split(leaves, *cuts)
    nodes = rng.permutation(leaves[-1] + 1)
    expected, step = domain.bound_on(trees, nodes).leaves, domain.bound_on(trees, nodes, device)
    step.leaves.lower.zero_()
    for ends, found in zip(expected[1:], step.leaves[1:], strict=True):
        np.testing.assert_array_equal(found.cpu(), ends)
