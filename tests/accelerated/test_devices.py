"""Which ascent each `--device` gets, on machines that are made to look as if they had a GPU."""

import subprocess
import sys

import pytest
import torch

import tiny
from hybrid_verifier.accelerated import choice
from hybrid_verifier.accelerated.reference import ascent as reference
from hybrid_verifier.bounding import devices
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device


def machine(monkeypatch, driver=True, built=True, card=True, fused="fused"):
    monkeypatch.setattr(devices, "_has_driver", lambda: driver)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: card)
    monkeypatch.setattr(choice, "on_the_gpu", lambda: (fused, "reference"))


@pytest.fixture(scope="module")
def problems():
    small, large = tiny.question(0), tiny.question(0, steps=40, units=128)
    return {"none": [], "small": [Problem(small)], "large": [Problem(large)]}


@pytest.mark.parametrize(
    ("device", "work", "fused", "expected"),
    [
        (Device.CPU, "large", "fused", None),
        (Device.CUDA, "none", "fused", "fused"),
        (Device.CUDA, "small", None, "reference"),
        (Device.AUTO, "none", "fused", None),
        (Device.AUTO, "small", "fused", None),
        (Device.AUTO, "large", "fused", "fused"),
        (Device.AUTO, "large", None, None),
    ],
)
def test_the_choice_with_a_gpu(monkeypatch, problems, device, work, fused, expected):
    machine(monkeypatch, fused=fused)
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


def off_by_a_little(launch, effort):
    return reference.climb(launch, effort._replace(alpha_rate=1.05 * effort.alpha_rate))


def without_a_compiler(launch, effort):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("climb", "logged"), [(off_by_a_little, "disagrees"), (without_a_compiler, "C compiler")]
)
def test_a_faulty_kernel_fails_its_self_check(monkeypatch, caplog, device, climb, logged):
    fused = pytest.importorskip("hybrid_verifier.accelerated.fused.ascent")
    monkeypatch.setattr(fused, "climb", climb)
    assert choice.checked_kernel(device) is None
    assert logged in caplog.text


def test_triton_is_optional(monkeypatch, caplog, device):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert choice.checked_kernel(device) is None
    assert not caplog.text
