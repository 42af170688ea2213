"""The intervals of a forward pass hold every value that an input of the region gives."""

import numpy as np
import pytest

import tiny
from forward.programs import MODULES, question
from hybrid_verifier.bounding.enclosure import bound_forward
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHT, TIGHTEST, forward_plan
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.question.replay import rational, replay
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.forward import Action


def extremes(asked):
    """Every value at random points, and where its own gradient takes each value to either end."""
    region, program = asked.region, asked.program
    nudges = 1e-7 * np.eye(program.inputs).reshape(-1, *region.center.shape)
    slopes = (program.evaluate(region.center + nudges) - program.evaluate(region.center)).T
    slopes = slopes.reshape(-1, *region.center.shape) * region.scale
    if region.norm == "1":
        slopes *= abs(slopes) == abs(slopes).max(axis=-1, keepdims=True)
    moves = np.sign(slopes) if region.norm == "inf" else slopes
    moves *= region.eps * region.scale / (region.norm.of(moves)[..., None] + 1e-300)
    points = np.clip(region.center + np.r_[moves, -moves], *region.inner_box)
    return program.evaluate(np.r_[points, tiny.sample(region, 200)])


def holds(box, values):
    return bool(((box.lower <= values) & (values <= box.upper)).all())


def forward(asked, level):
    bound_forward(domain := Domain(asked), level, NEVER)
    return domain.box


@pytest.mark.parametrize("level", [QUICK, TIGHT, TIGHTEST])
@pytest.mark.parametrize("name", MODULES)
def test_every_value_lies_in_its_interval_and_nearly_fills_a_small_one(name, level):
    for eps in (0.15, 0.02, 1e-4):
        asked = question(name, eps)
        box, values, margins = forward(asked, level), extremes(asked), asked.program.outputs
        assert holds(box, values)
    widths = (box.upper - box.lower)[margins]
    assert (widths <= 1.05 * np.ptp(values[:, margins], axis=0)).all()


@pytest.mark.parametrize(
    "shape", [{}, {"clip": (-1, 1), "scale": [2, 0, 0.5], "frames": [1, 2, 5]}]
)
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("name", ["lstm", "relu", "both_ways"])
def test_each_norm_is_covered(name, norm, shape):
    asked = question(name, 0.03, norm, **shape)
    box = forward(asked, TIGHT)
    assert np.isfinite(box.upper).all()
    assert holds(box, extremes(asked))


def test_a_smaller_ball_gives_narrower_intervals():
    boxes = [forward(question("lstm", 0.02, norm), TIGHT) for norm in ("inf", "2", "1")]
    widths = [box.upper[-1] - box.lower[-1] for box in boxes]
    assert widths[0] > 1.1 * widths[1] > 1.2 * widths[2]


@pytest.mark.parametrize("eps", [0, 1e-300, 1e-17])
@pytest.mark.parametrize("name", ["lstm", "relu", "own_silu"])
def test_rounding_is_allowed_for(name, eps):
    asked = question(name, eps)
    box, exact = forward(asked, TIGHT), next(replay(asked.program, asked.region.center, NEVER))
    number = float if asked.program.smooth_parts else rational
    assert (box.upper - box.lower).max() < 1e-8
    assert all(number(a) <= y <= number(b) for a, y, b in zip(*box[:1], exact, box[1], strict=True))


@pytest.mark.parametrize("eps", [30, 1e30, 1e300])
def test_a_pass_that_overflows_proves_nothing_false(eps):
    asked = question("lstm", eps)
    assert holds(forward(asked, TIGHT), asked.program.evaluate(tiny.sample(asked.region, 50)))


class Wild:
    """Spoils a share of the heuristics' answers, and tries to write on what it is shown."""

    def __init__(self, program, rng, numbers):
        self.sane, self.rng, self.numbers = Heuristics(program), rng, numbers

    def __getattr__(self, name):
        def spoilt(*shown):
            assert not any(getattr(a, "flags", None) and a.flags.writeable for a in shown)
            chosen = getattr(self.sane, name)(*shown)
            factors = self.rng.choice(self.numbers, chosen.shape)
            return np.where(self.rng.random(chosen.shape) < 0.1, chosen * factors, chosen)

        return spoilt


@pytest.mark.parametrize("name", ["lstm", "wide_gru", "relu", "own_hard"])
def test_any_choices_give_true_intervals(name):
    asked, rng, entered = question(name, 0.005), np.random.default_rng(0), 0
    values = extremes(asked)
    for numbers in [[0.7, 1.3]] * 3 + [[-1, 3], [0], [1e30], [np.nan], [np.inf]]:
        domain, choices = Domain(asked), Wild(asked.program, rng, numbers)
        domain.forward(forward_plan(asked.program, TIGHT), choices, NEVER)
        entered += np.isfinite(domain.box.lower[-1])
        assert holds(domain.box, values)
    assert entered >= 3


@pytest.mark.parametrize("name", ["mean", "stacked"])
def test_a_wrong_plan_is_refused_or_harmless(name):
    asked, rng, refused = question(name, 0.02), np.random.default_rng(0), 0
    values, plan = extremes(asked), forward_plan(asked.program, TIGHT)
    for _ in range(60):
        wrong, k = list(plan), rng.integers(len(plan) - 1)
        task, later = wrong[k : k + 2]
        wrong[k : k + 2] = [
            [later],
            [task, task, later],
            [later, task],
            [task._replace(parts=task.parts[1:]), later],
            [task._replace(nodes=task.nodes[1:] + later.nodes[:1]), later],
            [task._replace(action=Action(rng.integers(len(Action)))), later],
        ][rng.integers(6)]
        try:
            (domain := Domain(asked)).forward(wrong, Heuristics(asked.program), NEVER)
        except (ValueError, KeyError, TypeError, AttributeError, IndexError):
            refused += 1
        assert holds(domain.box, values)
    assert 10 < refused < 60


def test_a_sum_that_has_begun_cannot_be_finished_twice():
    asked = question("tanh", 0.02)
    plan = forward_plan(asked.program, TIGHT)
    k = next(k for k, task in enumerate(plan) if task.action == Action.SUM and len(task.parts) == 2)
    nodes = plan[k].nodes
    twice = [(Action.SUM, nodes, (0,)), (Action.CELL, nodes, nodes), (Action.SUM, nodes, (1,))]
    with pytest.raises(ValueError, match="has begun"):
        Domain(asked).forward([*plan[:k], *twice, *plan[k + 1 :]], Heuristics(asked.program), NEVER)
