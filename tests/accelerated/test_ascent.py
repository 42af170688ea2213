"""The CPU kernel against the torch reference, and the reference's gradient against autograd."""

import numpy as np
import pytest
import torch

import tiny
from accelerated.comparing import agreement, propose
from hybrid_verifier.accelerated import sweeps
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.formulas import on_tensors
from hybrid_verifier.accelerated.rows import Iterate, spread
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.steps import beta_gradient
from hybrid_verifier.trusted.packing import PRODUCT
from samples import leaf_job

ROWS = 40
CLOSE = {"rtol": 1e-3, "atol": 1e-4}
EVERYTHING = Effort(steps=4, for_search=True, with_points=True)
REGIONS = {
    "box": {"norm": "inf"},
    "clipped box": {"norm": "inf", "clip": (-1, 1)},
    "ball": {"norm": "2"},
    "reduced ball": {"norm": "2", "features": 14},
    "clipped ball": {"norm": "2", "clip": (-1, 1), "features": 4},
    "diamond": {"norm": "1"},
    "clipped diamond": {"norm": "1", "clip": (-1, 1), "features": 4},
}


def question_for(kind, region):
    """A hard sigmoid's kinks are far out, so it needs a wider region to reach them."""
    wide = {"eps": 3.0, "units": 12} if kind == "hard_sigmoid" else {"eps": 0.7}
    return tiny.question(1, kind, **wide, **REGIONS[region])


def on(device, job, effort):
    return propose(Accelerator(device), [job], effort)[0]


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_the_cpu_kernel_climbs_as_the_reference_does(device, kind, region):
    question = question_for(kind, region)
    jobs = [leaf_job(question, ROWS, constrained=constrained) for constrained in (False, True)]
    assert len(jobs[0].layout.units.members)
    # Behind a saturated unit a gradient is rounding noise, which the steps then follow.
    for steps, share in ((0, 1), (4, 0.9 if kind in tiny.PIECEWISE else 0.75)):
        effort = EVERYTHING._replace(steps=steps)
        for job, expected in zip(jobs, propose(Accelerator(device), jobs, effort), strict=True):
            assert agreement(ascend(job, effort), expected) >= share


@pytest.mark.parametrize("kind", ["relu", "lstm"])
def test_they_agree_on_both_ends_of_an_inner_interval(device, kind):
    leaves = leaf_job(tiny.question(2, kind, 0.5, steps=4), 1)
    inner = leaves.layout.operands.members[-6:-3]
    job = root_job(leaves.problem, leaves.box, inner, sides=2, step=leaves.step)
    assert agreement(ascend(job, Effort(3)), on(device, job, Effort(3))) == 1


def test_both_stop_a_tile_that_has_reached_its_goals(device):
    job = leaf_job(tiny.question(1, "tanh", 0.5), 32)
    job.rows.goal[:16] = -1e6
    start, end = on(device, job, Effort(0)), on(device, job, EVERYTHING)
    assert np.array_equal(end.estimate[:16], start.estimate[:16])
    assert (end.estimate[16:] > start.estimate[16:]).all()
    assert agreement(ascend(job, EVERYTHING), end) == 1


def test_a_different_ascent_does_not_pass_for_the_same():
    job = leaf_job(tiny.question(1, "tanh", 0.5), ROWS)
    assert agreement(ascend(job, EVERYTHING), ascend(job, EVERYTHING._replace(decay=0.7))) < 0.1


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_the_check_proves_what_the_reference_estimates(device, kind, constrained):
    job = leaf_job(tiny.question(3, kind, 0.7), ROWS, constrained=constrained)
    found = on(device, job, EVERYTHING)
    proved = job.prove(found.lines, found.limits, np.ones(ROWS, bool))
    assert proved == pytest.approx(found.estimate, rel=0.01, abs=0.01)


def both_gradients(device, kind, region):
    """By autograd, and from the forward sweep, at multipliers that are away from any kink."""
    job = leaf_job(question_for(kind, region), ROWS)
    rows, start = spread([job], device)
    at = Iterate(*(part.clone().requires_grad_() for part in start))
    sweeps.backward(rows, at).bound.sum().backward()
    linear = sweeps.backward(rows, start)
    y = sweeps.forward(rows, linear)
    by_hand = sweeps.alpha_gradient(rows, start.alpha, linear, y)
    return (
        rows,
        at,
        by_hand,
        on_tensors(beta_gradient)(start.beta, y, rows.lower, rows.upper, rows.floor, rows.ceiling),
    )


@pytest.mark.parametrize("region", ["box", "clipped ball", "diamond"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_the_forward_sweep_gives_the_gradient_that_autograd_does(device, kind, region):
    rows, at, for_alpha, for_beta = both_gradients(device, kind, region)
    active = at.beta != 0
    assert active.any()
    torch.testing.assert_close(for_beta[active], at.beta.grad[active], **CLOSE)
    # A line's gradient is given up to a positive factor, and also where the line cannot turn.
    turning = at.alpha.grad.abs() > 1e-4
    assert turning.any()
    # A tangent right by the last valid one is shifted down, which its gradient ignores.
    uphill = (for_alpha[turning] * at.alpha.grad[turning] > 0).float().mean()
    assert uphill >= (1 if kind in tiny.PIECEWISE else 0.99)
    for node in (node for node in rows.nodes if node.kind == PRODUCT or kind == "relu"):
        v = node.values
        expected = at.alpha.grad[:, v]
        torch.testing.assert_close(for_alpha[:, v][turning[:, v]], expected[turning[:, v]], **CLOSE)
