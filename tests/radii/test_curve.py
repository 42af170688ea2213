import math

import numpy as np
import pytest
from matplotlib.figure import Figure

from hybrid_verifier.radii.curve import certified_accuracy, draw, extent

LOWER, UPPER = [0, 0, 0.1, 0.2, math.inf], [0, math.inf, 0.2, 0.5, math.inf]


def test_the_curve_steps_at_each_end_of_a_bracket():
    curve = certified_accuracy(LOWER, UPPER)
    assert curve.radius.tolist() == [0, 0.1, 0.2, 0.5]
    assert curve.certified.tolist() == [0.6, 0.6, 0.4, 0.2]
    assert curve.unrefuted.tolist() == [0.8, 0.8, 0.6, 0.4]


def test_the_curve_counts_at_any_radii():
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 9, 50) / 8
    upper, radii = lower + rng.integers(1, 4, 50) / 8, rng.integers(1, 24, 30) / 16
    curve = certified_accuracy(lower, upper, radii)
    assert curve.certified.tolist() == [np.mean(lower >= radius) for radius in radii]
    assert curve.unrefuted.tolist() == [np.mean(upper > radius) for radius in radii]


def test_the_plot_claims_a_share_only_up_to_its_radius():
    axes = Figure().add_subplot()
    draw(axes, LOWER, UPPER)
    bands = {patch.get_label(): patch.get_data() for patch in axes.patches}
    assert bands["proved safe"].edges.tolist() == [0, 0.1, 0.2, 0.5, 0.525]
    assert bands["proved safe"].values.tolist() == [0.6, 0.4, 0.2, 0.2]
    assert bands["open"].values.tolist() == [0.8, 0.8, 0.6, 0.4]


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [([0.1, 1e6], [0.2, math.inf], 0.2), ([0.1, 0], [math.inf, 0], 0.1), ([0], [0], 1)],
)
def test_a_radius_without_a_counterexample_does_not_stretch_the_plot(lower, upper, expected):
    assert extent(lower, upper) == expected
