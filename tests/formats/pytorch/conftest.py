import pytest
import torch
from safetensors.torch import save_file


@pytest.fixture
def pt(tmp_path):
    def save(content, **options):
        torch.save(content, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return save


@pytest.fixture
def safe(tmp_path):
    def save(module, **metadata):
        save_file(module.state_dict(), tmp_path / "model.safetensors", metadata)
        return tmp_path / "model.safetensors"

    return save
