import pytest
import torch

from hybrid_verifier.accelerated import accelerator
from hybrid_verifier.bounding import devices


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def gpu(device, monkeypatch):
    """What `device="cuda"` gets."""
    gpu = accelerator.Accelerator(device)
    monkeypatch.setattr(accelerator, "on_the_gpu", lambda: gpu)
    monkeypatch.setattr(devices, "_what_is_missing", lambda: None)
    return gpu
