import numpy as np
import pytest

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.question.region import Norm
from hybrid_verifier.question.robustness import parse_norm, predict, region_around, robustness

X = np.array([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])


@pytest.mark.parametrize(
    ("norm", "names"),
    [(Norm.INF, [np.inf, "Linf", " INF "]), (Norm.L2, [2, 2.0, "L2", "l_2"]), (Norm.L1, [1, "l1"])],
)
def test_norms_are_read_as_people_write_them(norm, names):
    assert {parse_norm(name) for name in names} == {norm}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"x": X[0]}, "shape"),
        ({"x": X[:0]}, "shape"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": X * 1j}, "real numbers"),
        ({"x": [[1, 2], [3]]}, "real numbers"),
        ({"eps": -0.1}, "radius"),
        ({"eps": np.inf}, "radius"),
        ({"eps": [0.1, 0.2]}, "radius"),
        ({"eps": "wide"}, "radius"),
        ({"norm": 3}, "norm"),
        ({"clip": (1, 0)}, "not a range"),
        ({"clip": (0, np.nan)}, "not a range"),
        ({"clip": (0, 1, 2)}, "not a range"),
        ({"clip": (0, 0.5)}, "outside the clip range"),
        ({"frames": [3]}, "no frame 3"),
        ({"frames": [-1]}, "no frame -1"),
        ({"frames": [0.5]}, "no frame 0.5"),
        ({"scale": [1]}, "2 factors"),
        ({"scale": [1, -1]}, "none negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_region_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        region_around(**{"x": X, "eps": 0.1} | given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"label": 3}, "no label 3"),
        ({"label": -1}, "no label -1"),
        ({"target": 3}, "no target 3"),
        ({"label": 1, "target": 1}, "own label"),
        ({"min_margin": -1}, "minimum margin"),
        ({"min_margin": np.nan}, "minimum margin"),
    ],
    ids=str,
)
def test_a_bad_claim_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        robustness(tiny.network(0), region_around(X, 0.1), **given)


def test_an_input_of_another_width_is_refused():
    with pytest.raises(InputError, match="2 features a frame and the model reads 5"):
        robustness(tiny.network(0, features=5), region_around(X, 0.1))


@pytest.mark.parametrize(("target", "rivals"), [(None, [0, 1, 3]), (3, [3])])
def test_margins_are_the_label_less_each_rival(target, rivals):
    model = tiny.network(0, "gru", classes=4)
    question = robustness(model, region_around(X, 0.1), label=2, target=target, min_margin=0.25)
    logits = model.logits(X)
    assert [int(rival.name) for rival in question.rivals] == rivals
    np.testing.assert_allclose(question.program.run(X), logits[2] - logits[rivals] - 0.25)


@pytest.mark.parametrize("logit", [-2.0, 3.0])
def test_a_single_output_is_a_classifier_on_its_sign(logit):
    model = tiny.relu_network([[0, 0]], [[0]], [0], [[1]], [logit])
    question = robustness(model, region_around(X, 0.1))
    assert (question.label, question.margin_at(X)) == (int(logit > 0), abs(logit))


@pytest.mark.parametrize(("lead", "label"), [(1e-20, 1), (0, 0), (-1e-20, 0)])
def test_the_prediction_is_exact_where_floats_tie(lead, label):
    model = tiny.relu_network([[1], [1]], np.zeros((2, 2)), [0, lead], np.eye(2), [0, 0])
    assert predict(model.unroll(1), np.ones((1, 1))) == label
