"""Which ascent each `--device` gets, on machines that are made to look as if they had a GPU."""

import subprocess
import sys

import pytest
import torch

import tiny
from hybrid_verifier.accelerated import accelerator
from hybrid_verifier.bounding import devices
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device


def machine(monkeypatch, driver=True, built=True, card=True):
    monkeypatch.setattr(devices, "_has_driver", lambda: driver)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: card)
    monkeypatch.setattr(accelerator, "on_the_gpu", lambda: "the GPU")


@pytest.fixture(scope="module")
def problems():
    sizes = {"small": (3, 3), "long": (400, 32), "large": (8, 512)}
    found = {k: [Problem(tiny.question(0, steps=m, units=h))] for k, (m, h) in sizes.items()}
    gated = [Problem(tiny.question(0, "lstm", steps=60, units=48))]
    return {"none": [], **found, "a pass": gated, "a test set": 500 * gated}


@pytest.mark.parametrize(
    ("device", "work", "expected"),
    [
        (Device.CPU, "large", None),
        (Device.CUDA, "none", "the GPU"),
        (Device.CUDA, "small", "the GPU"),
        (Device.AUTO, "none", None),
        (Device.AUTO, "small", None),
        (Device.AUTO, "long", None),
        (Device.AUTO, "a pass", None),
        (Device.AUTO, "a test set", "the GPU"),
        (Device.AUTO, "large", "the GPU"),
    ],
)
def test_the_choice_with_a_gpu(monkeypatch, problems, device, work, expected):
    machine(monkeypatch)
    assert devices.accelerator_for(device, problems[work]) == expected


@pytest.mark.parametrize(
    ("lack", "named"), [("driver", "no CUDA driver"), ("built", "has no CUDA"), ("card", "no GPU")]
)
def test_without_one_cuda_says_why_and_auto_takes_the_cpu(monkeypatch, problems, lack, named):
    machine(monkeypatch, **{lack: False})
    with pytest.raises(InputError, match=f"{named}.*--device cpu"):
        devices.accelerator_for(Device.CUDA, [])
    assert devices.accelerator_for(Device.AUTO, problems["large"]) is None


@pytest.mark.skipif(devices._has_driver(), reason="this machine has a CUDA driver")
def test_without_a_driver_torch_is_never_imported():
    script = """
import sys, tiny
from hybrid_verifier.bounding.devices import Device, Problem, accelerator_for
assert not accelerator_for(Device.AUTO, [Problem(tiny.question(0, steps=40, units=128))])
assert "torch" not in sys.modules
"""
    folder = tiny.__file__.removesuffix("tiny.py")
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
