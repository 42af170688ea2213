"""The minimum-norm attack."""

from dataclasses import replace

import numpy as np

from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.layers import Dense, LayeredNetwork
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.nearest import Nearest


def test_the_nearest_violation_has_the_slack_that_the_gate_asks_for():
    """The margin is the input, 1, and a witness must take it to −0.25."""
    network = LayeredNetwork(features=1, layers=(Dense("out", np.eye(2, 1), np.zeros(2)),))
    asked = robustness(network, region_around(np.ones((1, 1)), 10))
    asked = replace(asked, rivals=(replace(asked.rivals[0], slack=0.25),))
    nearest = Nearest(RadiusGrid(asked, 0.01), True, np.random.default_rng(0), Deadline.after(600))
    assert 1.25 <= nearest.admitted(nearest.violations()[-1:], nearest.deadline).distance < 1.26
