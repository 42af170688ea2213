"""An ascent on sketched frames ends where one on the frames themselves does, or nearly."""

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding import sketch
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, root_job, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.sketch import NO_SKETCH
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted.domain import Domain

FEATURES = 60
EPS = {"inf": 0.04, "2": 0.25, "1": 1.0}
LIMITS = [{}, {"scale": np.arange(FEATURES) / 30}, {"frames": [0, 2]}]


def ask(kind, norm, features=FEATURES, **limits):
    x = np.random.default_rng(1).uniform(-1, 1, (3, features))
    return robustness(tiny.network(4, kind, features), region_around(x, EPS[norm], norm, **limits))


def intervals(question, sketched):
    problem, root = Problem(question), Domain(question)
    assert len(problem.sketch.terms)
    if not sketched:
        vars(problem)["sketch"] = NO_SKETCH
    tighten(problem, root, CrownPass(Effort(12, rough=True), everything=True), Engine())
    return problem, root


@pytest.mark.parametrize(
    ("norm", "limits"),
    [(norm, limits) for norm in ("inf", "2") for limits in LIMITS] + [("inf", {"clip": (-1, 1)})],
)
@pytest.mark.parametrize("kind", ["relu", "tanh", "lstm", "gru"])
def test_sketched_intervals_are_true_and_about_as_narrow(kind, norm, limits):
    question = ask(kind, norm, **limits)
    sketched, plain = (intervals(question, each)[1].box for each in (True, False))
    values = question.program.evaluate(tiny.sample(question.region, 200))
    assert ((sketched.lower - 1e-9 <= values) & (values <= sketched.upper + 1e-9)).all()
    widths = [(box.upper - box.lower)[question.program.outputs] for box in (sketched, plain)]
    np.testing.assert_allclose(*widths, rtol=0.02)


@pytest.mark.parametrize("norm", ["inf", "2"])
@pytest.mark.parametrize("kind", ["relu", "gru"])
def test_the_search_is_told_the_bound_that_the_check_gives(kind, norm):
    problem, root = intervals(question := ask(kind, norm), True)
    job = root_job(problem, root.box, question.margins_of([0, 1]), 2, root.bound())
    found = ascend(job, Effort(5, for_search=True, rough=True))
    proved = job.prove(found.lines, found.limits, np.ones(4, bool))
    np.testing.assert_allclose(found.estimate, proved, atol=1e-4)


@pytest.mark.parametrize(
    "question",
    [ask("relu", "1"), ask("relu", "2", clip=(-1, 1)), ask("relu", "inf", 8), ask("lstm", "2", 2)],
    ids=["L1", "a clipped ball", "a small box", "a narrow frame"],
)
def test_what_is_not_round_and_wide_has_no_sketch(question):
    assert Problem(question).sketch is NO_SKETCH


def test_a_box_in_which_few_entries_move_has_no_sketch():
    assert Problem(ask("relu", "inf", scale=np.arange(FEATURES) // 57)).sketch is NO_SKETCH
    assert Problem(ask("relu", "inf", scale=np.arange(FEATURES) % 2)).sketch.entries == 30


def test_frames_that_each_need_their_own_matrix_get_only_so_much_room(monkeypatch):
    monkeypatch.setattr(sketch, "_MOST_WEIGHTS", 20)
    assert len(Problem(ask("relu", "inf")).sketch.weights) == 9
    assert Problem(ask("relu", "inf", clip=(-1, 1))).sketch is NO_SKETCH


def test_coefficients_that_cancel_on_a_frame_give_no_wild_estimate():
    """Each state is `w·x`, and the margin's weights are at right angles to `w`."""
    for seed in range(20):
        w, out = np.random.default_rng(seed).normal(size=(2, 3))
        out -= w * (out @ w) / (w @ w)
        zero, w = np.zeros((3, 3)), np.outer(w, [1, 0])
        network = tiny.relu_network(w, zero, np.full(3, 9), [out, 0 * out], [99, 0])
        question = robustness(network, region_around(np.zeros((1, 2)), 1.0, "2"))
        problem, root = intervals(question, True)
        job = root_job(problem, root.box, question.margins_of([0]), 1, root.bound())
        assert ascend(job, Effort(0)).estimate == pytest.approx(99 + 9 * out.sum(), abs=0.01)


@pytest.mark.parametrize("norm", ["inf", "2"])
def test_states_whose_squares_overflow_are_still_bounded(norm):
    rng = np.random.default_rng(0)
    w, u, out = (rng.normal(size=shape) for shape in ((6, FEATURES), (6, 6), (2, 6)))
    network = tiny.relu_network(1e22 * w, u, np.zeros(6), 1e-22 * out, [0, 0])
    question = robustness(network, region_around(np.zeros((4, FEATURES)), EPS[norm], norm))
    widths = []
    for problem in (Problem(question), plain := Problem(question)):
        vars(plain)["sketch"], root = NO_SKETCH, Domain(question)
        tighten(problem, root, CrownPass(Effort(5, rough=True), everything=True), Engine())
        widths.append((root.box.upper - root.box.lower)[question.program.outputs])
    np.testing.assert_allclose(*widths, rtol=0.02)
