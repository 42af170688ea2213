"""Brackets on tiny networks, against radii found without any of the product's search."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

import hybrid_verifier as hv
import tiny
from hybrid_verifier.deadline import OutOfTimeError
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.search.branch_and_bound import BranchAndBound

ANGLES = np.arange(256) * np.pi / 128
FACETS = {
    "inf": np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]),
    "1": np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]),
    "2": np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1),
}
SLACK = 1e-4
"""The polygon that stands for an L2 ball is wider than it by less than this."""

QUESTIONS = {
    "plain": {},
    "clip": {"clip": (-1, 1)},
    "frames": {"frames": [1]},
    "scale": {"scale": [0.01, 30]},
    "target": {"target": 2},
    "margin": {"min_margin": 0.125},
    "all": {"clip": (-1, 1.5), "frames": [1], "scale": [2, 0.5], "target": 1, "min_margin": 0.01},
}


def case(seed, units=2):
    """The numbers of a two-step ReLU network, and an input at which class 0 leads by 0.25."""
    rng = np.random.default_rng(seed)
    w, u, b, out = (tiny.normal(rng, *s) for s in ((units, 2), (units, units), [units], (3, units)))
    x = rng.uniform(-1, 1, (2, 2)).astype(np.float32).astype(float)
    state = np.maximum(w @ x[1] + u @ np.maximum(w @ x[0] + b, 0) + b, 0)
    return (w, u, b, out, np.array([0.25, 0, -0.25]) - out @ state), x


def exact_radius(numbers, x, norm, clip=None, frames=(0, 1), scale=(1, 1), **claim):
    """The least of one LP for each rival and each pattern of active units."""
    w, u, b, out, bias = numbers
    # Rows act on the four scaled moves, the radius, and a constant 1.
    inputs = np.column_stack([np.diag(np.tile(scale, 2)), np.zeros(4), x.ravel()])
    one, facets = np.eye(6)[5], np.kron(np.eye(2), FACETS[norm])
    limits = [np.column_stack([facets, -np.ones(len(facets)), np.zeros(len(facets))])]
    if clip:
        limits += [clip[0] * one - inputs, inputs - clip[1] * one]
    free = [(None, None) if k // 2 in frames else (0, 0) for k in range(4)]
    least = math.inf
    for pattern in itertools.product([0, 1], repeat=2 * len(b)):
        rows, state = list(limits), np.zeros((len(b), 6))
        for step, active in enumerate(np.reshape(pattern, (2, -1, 1))):
            sums = w @ inputs[2 * step : 2 * step + 2] + u @ state + np.outer(b, one)
            rows.append(sums * (1 - 2 * active))
            state = sums * active
        logits = out @ state + np.outer(bias, one)
        for rival in [claim["target"]] if "target" in claim else [1, 2]:
            margin = logits[0] - logits[rival] - claim.get("min_margin", 0) * one
            every = np.vstack([*rows, margin])
            best = linprog(np.eye(5)[4], every[:, :5], -every[:, 5], bounds=[*free, (0, None)])
            least = min(least, best.fun) if best.success else least
    return least


def measure(model, x, **asked):
    return hv.radius(model, x, **{"jobs": 1, "solver": "scip", "device": "cpu"} | asked)


def assert_brackets(found, truth, tolerance=0.01):
    assert found.verdict == "verified"
    if truth == math.inf:
        assert found.upper == math.inf
        assert found.lower >= 1e6
    else:
        assert found.lower < truth * (1 + SLACK)
        assert truth * (1 - 1e-9) <= found.upper <= found.lower * (1 + tolerance)


def assert_witnessed(found, numbers, x, norm, clip=None, frames=(0, 1), scale=(1, 1), **claim):
    """In rationals."""
    exact = np.vectorize(lambda number: Fraction(float(number)), otypes=[object])
    (w, u, b, out, bias), changed = map(exact, numbers), exact(found.counterexample)
    moves, power = abs(changed - exact(x)) / exact(scale), 2 if norm == "2" else 1
    sizes = moves.max(axis=1) if norm == "inf" else (moves**power).sum(axis=1)
    assert all(sizes[t] <= Fraction(found.upper) ** power * (t in frames) for t in range(2))
    assert clip is None or clip[0] <= changed.min() <= changed.max() <= clip[1]
    state = np.maximum(w @ changed[1] + u @ np.maximum(w @ changed[0] + b, 0) + b, 0)
    logits = out @ state + bias
    rival = logits[claim["target"]] if "target" in claim else logits[1:].max()
    assert logits[0] - rival <= Fraction(claim.get("min_margin", 0))


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize("norm", FACETS)
def test_the_bracket_holds_the_exact_radius(norm, name):
    numbers, x = case([ord(norm[0]), len(name), ord(name[0])])
    found = measure(tiny.relu_network(*numbers), x, norm=norm, **QUESTIONS[name])
    assert_brackets(found, exact_radius(numbers, x, norm, **QUESTIONS[name]))
    if found.upper < math.inf:
        assert_witnessed(found, numbers, x, norm, **QUESTIONS[name])


@pytest.mark.parametrize(
    "how",
    [
        {"attack": False},
        {"mode": "solver"},
        {"trust_solver": True},
        {"tolerance": 1e-5, "arithmetic": "real"},
        {"depth": 0},
    ],
    ids=str,
)
def test_every_complete_search_closes_the_bracket(how):
    numbers, x = case(3, units=3)
    found = measure(tiny.relu_network(*numbers), x, **how)
    assert_brackets(found, exact_radius(numbers, x, "inf"), how.get("tolerance", 0.01))
    assert_witnessed(found, numbers, x, "inf")


@pytest.mark.parametrize("kind", tiny.SMOOTH)
def test_a_smooth_cell_agrees_with_a_grid(kind):
    model, x = tiny.network(5, kind, features=1), np.array([[0.5], [-0.25]])
    found = measure(model, x)
    assert found.upper <= 1.01 * found.lower < math.inf
    line = np.linspace(-1, 1, 101)
    moves = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2, 1)
    program = model.unroll(2)
    assert (program.run(x + found.lower * moves).argmax(-1) == found.label).all()
    assert program.run(found.counterexample.astype(float)).argmax() != found.label
    assert np.abs(found.counterexample - x).max() <= found.upper


def ramp(slope=1.0):
    """Class 1 draws level when the two frames' positive parts add up to `1 / slope`."""
    return tiny.relu_network([[1]], [[1]], [0], [[0], [slope]], [1, 0])


@pytest.mark.parametrize("slope", [1e-5, 1.0, 1e12])
def test_the_radius_may_be_of_any_size(slope):
    assert_brackets(measure(ramp(slope), np.zeros((2, 1))), 0.5 / slope)


def test_a_needle_that_the_attack_cannot_see_is_found():
    model = tiny.relu_network(
        np.ones((4, 1)),
        np.zeros((4, 4)),
        [-0.25, -0.25 - 2**-12, -0.25 - 2**-11, 0],
        [[0, 0, 0, 0], [2**13, -(2**14), 2**13, 2**-3]],
        [1, 0],
    )
    assert_brackets(measure(model, np.zeros((1, 1))), (1 + 2**11) / (2**13 + 2**-3))


def test_a_misclassified_input_is_its_own_counterexample():
    x = np.zeros((2, 1))
    found = measure(ramp(), x, label=1)
    assert (found.verdict, found.lower, found.upper) == ("falsified", 0, 0)
    assert np.array_equal(found.counterexample, x)


@pytest.mark.parametrize("norm", FACETS)
@pytest.mark.parametrize("fixed", [{"clip": (-3, 0.25)}, {"scale": [0]}], ids=str)
def test_a_range_without_a_counterexample_is_safe_at_any_radius(fixed, norm):
    found = measure(ramp(), np.zeros((2, 1)), norm=norm, **fixed)
    assert (found.verdict, found.lower, found.upper) == ("verified", math.inf, math.inf)
    assert found.counterexample is None


def test_a_counterexample_in_the_far_corner_of_the_range_is_found():
    assert_brackets(measure(ramp(), np.zeros((2, 1)), clip=(0, 0.5)), 0.5)


def test_without_a_range_only_a_finite_radius_is_claimed():
    found = measure(ramp(-1.0), np.zeros((2, 1)))
    assert (found.verdict, found.lower, found.upper) == ("verified", 1e6, math.inf)


def loose():
    """A question that bounds alone prove only well short of its radius."""
    return tiny.network(1, features=3, units=8), np.random.default_rng(1).normal(size=(4, 3))


def test_an_incomplete_mode_ends_at_the_largest_radius_that_it_proves():
    found, whole = measure(*loose(), mode="bounds"), measure(*loose())
    assert (found.verdict, found.reason) == ("unknown", "depth budget")
    assert 0 < found.lower < whole.lower < found.upper
    assert hv.verify(*loose(), found.lower * 1.03, mode="bounds", jobs=1).verdict == "unknown"


def test_a_timeout_returns_the_bracket_so_far(monkeypatch):
    whole = measure(*loose())

    def hopeless(*_):
        raise OutOfTimeError

    monkeypatch.setattr(BranchAndBound, "search", hopeless)
    found = measure(*loose(), timeout=3)
    assert (found.verdict, found.reason) == ("unknown", "timeout")
    assert 0 < found.lower < whole.lower < found.upper < math.inf
    assert found.counterexample is not None


def test_with_no_time_nothing_is_claimed():
    found = measure(*loose(), timeout=1e-9)
    assert (found.verdict, found.reason, found.lower) == ("unknown", "timeout", 0)


def test_a_witness_inside_a_proved_radius_is_a_fault(monkeypatch):
    monkeypatch.setattr(RadiusGrid, "distance", lambda _, x, inside: inside / 1e3)
    monkeypatch.setattr(RadiusGrid, "enough", lambda _, upper: 0.25)
    with pytest.raises(hv.VerifierError, match="holds a counterexample"):
        measure(ramp(), np.zeros((2, 1)))
