from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.options import Readout
from hybrid_verifier.question.robustness import region_around, robustness


@pytest.mark.parametrize("readout", [Readout.LAST, Readout.FINAL, Readout.MEAN])
def test_the_forecast_of_a_size_is_close(readout):
    recurrent, head = tiny.network(0, "gru").layers
    both = replace(recurrent, backward=recurrent.forward, readout=readout)
    network = replace(tiny.network(0), layers=(both, replace(head, weight=np.ones((3, 6)))))
    assert network.expected_size(100) == pytest.approx(network.unroll(100).size, rel=0.01)


def test_a_model_too_large_to_bound_says_so_before_it_is_unrolled():
    network = tiny.network(0, "lstm", units=256)
    with pytest.raises(UnsupportedModelError, match="can be bounded in memory"):
        robustness(network, region_around(np.zeros((5000, 2)), 0.1))
    assert not network._programs
