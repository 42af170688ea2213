"""The fused kernel against the reference: on CUDA where there is a GPU, else interpreted."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from accelerated.interpreter import watch
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.choice import checked_kernel
from hybrid_verifier.accelerated.samples import agreement, leaf_job, propose
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.question.robustness import region_around, robustness

fused = pytest.importorskip("hybrid_verifier.accelerated.fused.ascent")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EVERYTHING = Effort(steps=2, for_search=True, with_points=True)


@pytest.fixture(autouse=True)
def watched(monkeypatch):
    if DEVICE.type == "cpu":
        watch(monkeypatch, fused)


@np.errstate(all="ignore")
def assert_as_the_reference(jobs, effort):
    found = propose(Accelerator(DEVICE, fused.climb, fused.floats_per_row), jobs, effort)
    for ours, expected in zip(found, propose(Accelerator(DEVICE), jobs, effort), strict=True):
        assert agreement(ours, expected) > 0.9


def test_it_passes_its_self_check_on_wide_nodes_of_every_kind_in_every_norm(caplog):
    assert checked_kernel(DEVICE), caplog.text


@pytest.mark.parametrize(
    ("kind", "region", "anchored"),
    [
        ("leaky", {"norm": "2", "features": 5}, True),
        ("hard_tanh", {"norm": "1", "eps": 1.5}, False),
        ("gru", {"norm": "inf", "steps": 1}, False),
    ],
)
def test_it_climbs_as_the_reference_does(kind, region, anchored):
    question = tiny.question(1, kind, **{"eps": 0.7, "steps": 2} | region)
    assert_as_the_reference([leaf_job(question, 13, anchored=anchored)], EVERYTHING)


def test_each_tile_has_its_own_question_and_stops_at_its_own_goals():
    model, inputs = tiny.network(1), np.float32([[[0.5, -1], [0, 0.2]], [[0, 0.3], [-0.2, 0.1]]])
    jobs = [
        leaf_job(robustness(model, region_around(x, eps, "2")), rows)
        for x, eps, rows in zip(inputs, (0.6, 2), (3, 18), strict=True)
    ]
    assert len(jobs[0].layout.units.members) < len(jobs[1].layout.units.members)
    jobs[1].rows.goal[:16] = -1e6
    assert_as_the_reference(jobs, EVERYTHING)


def test_it_bounds_an_early_node_with_no_slots_and_no_steps():
    leaves = leaf_job(tiny.question(1, "sigmoid", 0.5), 1)
    job = root_job(leaves.problem, leaves.box, leaves.layout.slots.members[3:6], sides=2)
    assert_as_the_reference([job], Effort(0))


def test_it_compiles_for_an_h100_once_for_all_sizes():
    """In a process of its own, since Triton either interprets or compiles."""
    script, settings = Path(__file__).with_name("compile_kernel.py"), dict(os.environ)
    settings.pop("TRITON_INTERPRET", None)
    done = subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ".target sm_90" in done.stdout
    assert "mma" in done.stdout
