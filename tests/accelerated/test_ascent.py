"""The torch ascent against the CPU kernel, and its gradient against differences."""

from dataclasses import replace
from itertools import cycle

import pytest
import torch

import tiny
from accelerated.comparing import agreement, propose
from hybrid_verifier.accelerated.ascent import Sweeps, placed
from hybrid_verifier.accelerated.multipliers import Multipliers
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.trusted.packing import PRODUCT
from samples import leaf_job

ROWS = 40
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


@pytest.mark.parametrize(("kind", "region"), [*zip(2 * tiny.KINDS, cycle(REGIONS), strict=False)])
def test_the_cpu_kernel_climbs_as_the_reference_does(device, kind, region):
    question = question_for(kind, region)
    jobs = [leaf_job(question, ROWS, constrained=constrained) for constrained in (False, True)]
    assert len(jobs[0].layout.units.members)
    # Behind a saturated unit a gradient is rounding noise, which the steps then follow.
    for steps, share in ((0, 1), (4, 0.9 if kind in tiny.PIECEWISE else 0.75)):
        effort = EVERYTHING._replace(steps=steps)
        for job in jobs:
            assert agreement(ascend(job, effort), propose(job, effort, device)) >= share


@pytest.mark.parametrize("kind", ["relu", "lstm"])
def test_they_agree_on_both_ends_of_an_inner_interval(device, kind):
    leaves = leaf_job(tiny.question(2, kind, 0.5, steps=4), 1)
    inner = leaves.layout.operands.members[-6:-3]
    job = root_job(leaves.problem, leaves.box, inner, sides=2, step=leaves.step)
    assert agreement(ascend(job, Effort(3)), propose(job, Effort(3), device)) == 1


@pytest.mark.parametrize("kind", ["relu", "gru"])
def test_both_take_off_the_allowance_for_float32(device, kind):
    real = tiny.question(1, kind, 0.5)
    job = leaf_job(replace(real, program=in_arithmetic(real.program, Arithmetic.FLOAT32)), ROWS)
    assert job.layout.allowance.any()
    large = job._replace(layout=job.layout._replace(allowance=job.layout.allowance * 1e4))
    assert agreement(ascend(large, EVERYTHING), propose(large, EVERYTHING, device)) >= 0.75
    assert agreement(ascend(large, EVERYTHING), propose(job, EVERYTHING, device)) < 0.25


def test_a_different_ascent_does_not_pass_for_the_same():
    job = leaf_job(tiny.question(1, "tanh", 0.5), ROWS)
    assert agreement(ascend(job, EVERYTHING), ascend(job, EVERYTHING._replace(decay=0.7))) < 0.1


def by_differences(sweeps, multipliers):
    start, found = multipliers.now, []
    for step in 1e-7 * torch.eye(len(start), dtype=start.dtype, device=start.device)[..., None]:
        multipliers.now = start + step
        above = sweeps.backward()
        multipliers.now = start - step
        found.append((above - sweeps.backward()) / 2e-7)
    multipliers.now = start
    return torch.stack(found)


@pytest.mark.parametrize(
    ("kind", "region"),
    [("relu", "diamond"), ("hard_tanh", "box"), ("tanh", "clipped ball"), ("gru", "box")],
)
def test_the_forward_sweep_gives_the_gradient_that_differences_do(
    device, kind, region, monkeypatch
):
    job, seen = leaf_job(question_for(kind, region), ROWS), {}
    sweeps = Sweeps(job, *placed(job.problem.fast, device, torch.float64))
    expected = {each: by_differences(sweeps, each) for each in (sweeps.beta, *sweeps.alphas)}
    monkeypatch.setattr(Multipliers, "_direction", lambda own, slope: seen.setdefault(own, slope))
    active = sweeps.beta.now != 0
    sweeps.backward()
    y, close = sweeps.forward(), {"rtol": 1e-3, "atol": 1e-4}
    sweeps.beta.move(sweeps.c, y, 0)
    assert active.any()
    torch.testing.assert_close(seen[sweeps.beta][active], expected[sweeps.beta][active], **close)
    for alpha in sweeps.alphas:
        alpha.move(y, 0, 1)
        # A line's gradient is given up to a positive factor, and also where the line cannot turn.
        turning = expected[alpha].abs() > 1e-4
        by_hand, true = seen[alpha][turning], expected[alpha][turning]
        # A tangent right by the last valid one is shifted down, which its gradient ignores.
        assert (by_hand * true > 0).float().mean() >= (1 if kind in tiny.PIECEWISE else 0.98)
        if alpha.form.kind == PRODUCT or kind == "relu":
            torch.testing.assert_close(by_hand, true, **close)
