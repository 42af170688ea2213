import os

import pytest

import tiny
from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.models import load


def test_a_network_is_returned_as_it_is_and_takes_no_flags():
    network = tiny.network(0)
    assert load(network) is network
    with pytest.raises(InputError, match="leave out --activation"):
        load(network, activation="relu")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.pt", b"", "is empty"),
        ("model.pt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.pt", b"<html>", "is damaged"),
        ("model.pkl", b"\x80\x02K\x01.", "torch.save did not write"),
        ("model.txt", b"weights", "not a model in a known format"),
    ],
)
def test_a_file_that_is_no_model_is_explained(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_what_is_no_file_is_explained(tmp_path):
    cases = [(tmp_path / "gone.pt", "does not exist"), (tmp_path, "not a file"), ({}, "nn.Module")]
    for source, message in cases:
        with pytest.raises(InputError, match=message):
            load(source)


def test_an_oversized_file_is_refused_unread(tmp_path):
    (tmp_path / "model.pt").touch()
    os.truncate(tmp_path / "model.pt", limits.MODEL_BYTES.most + 1)
    with pytest.raises(InputError, match="past the limit"):
        load(tmp_path / "model.pt")
