"""A check to copy into your own tests: it fails when retraining makes the model fragile.

    pytest examples/test_stays_verified.py

Point MODEL and INPUTS at your own files. These are the demo's.
"""

from importlib.resources import files

import numpy as np
import pytest

import hybrid_verifier as hv

MODEL = files("hybrid_verifier") / "demo/rnn.safetensors"
INPUTS = files("hybrid_verifier") / "demo/digits.npz"
EPS = 0.01


@pytest.fixture(scope="module")
def model():
    return hv.load(MODEL)


@pytest.mark.parametrize("index", range(8))
def test_no_small_change_takes_the_label_away(model, index):
    digits = np.load(INPUTS)
    result = hv.verify(model, digits["x"][index], EPS, label=digits["y"][index], clip=(0, 1))
    # Not `!= "falsified"`: an unknown is no proof.
    assert result.verdict == "verified", result.change or result.reason
