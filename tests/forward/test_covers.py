"""Splitting few inputs or finite choices gives brute force's answers, and never a false one."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest

import hybrid_verifier as hv
import tiny
from changing import SYNONYMS, Toy
from hybrid_verifier.bounding import costs
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.options import Options
from hybrid_verifier.proof.checking import check
from hybrid_verifier.question.question import Rival, with_margins
from hybrid_verifier.radii import growth
from hybrid_verifier.radii.bracket import bracket
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.search.decide import Search, decide
from hybrid_verifier.search.input_tree import InputTree
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.trusted.state import ProofState

STEPS, KINDS = 5, ["lstm", "gru", "relu"]
X = np.random.default_rng(0).normal(size=(STEPS, 1))
LINES = {
    "offset": np.ones((1, STEPS, 1)),
    "drift": np.linspace(0, 1, STEPS)[None, :, None],
    "gain": X[None],
    "frames": np.eye(STEPS)[..., None],
}
BLIND = Options.of(attack=False, device="cpu")


@cache
def model(kind, seed=1):
    return tiny.network(seed, kind, features=1, units=6)


def shifted(asked, level):
    count = asked.program.nodes[-1].width
    return replace(
        asked, program=with_margins(asked.program, np.eye(count), np.full(count, -level))
    )


def change(line):
    return {"max_frames": 1} if line == "frames" else {"fault": line}


def scanned(network, line, broken, most=20.0):
    """The least size of a change along the lines at which `broken` holds of the outputs."""
    sizes = np.linspace(-most, most, 8001)
    outputs = network.unroll(STEPS).run(X + sizes[:, None, None, None] * LINES[line])
    return abs(sizes[broken(outputs).any(axis=1)]).min(initial=np.inf), sizes[1] - sizes[0]


@pytest.mark.parametrize(
    ("kind", "line"), [*zip(["lstm", "gru", "relu"] * 2, [*LINES] * 2, strict=False)]
)
def test_a_radius_closes_on_that_of_a_scan_with_no_attack(kind, line):
    network = model(kind)
    found = hv.radius(network, X, attack=False, certify=True, **change(line))
    nearest, step = scanned(network, line, lambda logits: logits.argmax(-1) != found.label)
    assert found.verdict == "verified"
    assert found.lower < nearest
    assert found.upper > min(nearest, 20) - step
    assert found.upper <= 1.01 * found.lower or found.lower >= 1e6
    assert check(found.certificate, network).verdict == "verified"
    assert found.statistics["searches"] == 1


def test_a_radius_serves_a_range_of_outputs():
    network = model("lstm")
    clean = network.logits(X[None])[0]
    low, high = clean.min() - 0.05, clean.max() + 0.05
    found = hv.radius(network, X, fault="offset", output_range=(low, high))
    nearest, step = scanned(network, "offset", lambda y: ((y < low) | (y > high)).any(-1), 4.0)
    assert nearest - step < found.upper <= 1.01 * found.lower < 1.01 * nearest


def test_a_rival_may_lose_by_a_different_margin_in_each_part(monkeypatch):
    """It needs `y ≤ −gap` and `y ≥ gap` at once, where y rises through 0 on the region."""
    monkeypatch.setattr(costs, "CROWN_VALUES", Mock(most=1))  # so that forward bounds come first
    asked = Claim(eps=0.5, frames=[STEPS - 1]).pose(model("tanh"), X)
    network = replace(asked.program, nodes=asked.program.nodes[:-1])
    y, signs = network.run(asked.region.center)[0], np.array([1.0, -1.0])
    weight = np.outer(signs, np.eye(3)[0])
    for gap, verdict in ((1e-3, "verified"), (-1e-3, "falsified")):
        program = with_margins(network, weight, gap - signs * (y + 0.01))
        both = replace(asked, program=program, rivals=(Rival("both", (0, 1)),), prop=None)
        assert (program.run(np.array(asked.region.outer_box)).min(axis=0) < 0).all()
        answer = decide(both, BLIND)
        assert (answer.verdict, answer.stage) == (verdict, "refine")


@pytest.mark.parametrize("seed", range(4))
def test_a_radius_counts_the_words_that_are_safe(seed):
    toy = Toy(seed, "tanh", text=True)
    asked = toy.instance(synonyms=SYNONYMS).claim.pose(toy.network, toy.x)
    found = bracket(RadiusGrid(asked, 0.01), BLIND)
    most = int(asked.region.budget)
    safe = [toy.least_margin({"synonyms": 0, "max_words": k}) > 0 for k in range(most + 1)]
    assert (found.reason, found.lower) == (None, sum(safe) - 1)
    assert found.upper == (np.inf if all(safe) else sum(safe))


@pytest.mark.parametrize("claim", [{"fault": "offset", "scale": 0}, {"max_frames": 1, "scale": 0}])
def test_where_nothing_can_move_every_radius_is_safe(claim):
    assert hv.radius(model("gru"), X, **claim).lower == np.inf


def test_a_margin_within_rounding_of_zero_ends_for_precision():
    asked = Claim(eps=0.01, fault="offset").pose(model("gru"), X)
    least = asked.margin_at(np.linspace(-0.01, 0.01, 201)[:, None, None]).min()
    claim = Claim(eps=0.01, fault="offset", min_margin=least - 1e-7)
    answer = decide(claim.pose(model("gru"), X), BLIND)
    assert (answer.verdict, answer.reason, answer.real_holds) == ("unknown", "precision", True)


def test_the_nearest_open_part_bounds_the_radius_when_the_time_ends(monkeypatch):
    advance, calls = InputTree.advance, Counter()

    def briefly(tree, deadline):
        calls[tree] += 1
        return advance(tree, deadline if calls[tree] == 1 or not tree.nearest else Deadline(0))

    whole = hv.radius(model("lstm"), X, fault="gain")
    monkeypatch.setattr(InputTree, "advance", briefly)
    monkeypatch.setattr("hybrid_verifier.search.input_tree._MOST_PARTS", 1)
    found = hv.radius(model("lstm"), X, fault="gain", certify=True)
    assert (found.verdict, found.reason) == ("unknown", "timeout")
    assert 0 < found.lower < whole.lower
    assert check(found.certificate, model("lstm")).verdict == "verified"


def test_with_many_variables_a_tree_raises_the_radius_of_one_pass(monkeypatch):
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # so that forward bounds come first
    monkeypatch.setattr(growth, "_LONGEST_STRIDE", 1.2)
    monkeypatch.setattr("hybrid_verifier.radii.bracket._Closing._close_in", Mock())
    grown = []

    def once(*given):
        grown.append(growth.Growth() if grown else growth.shrink_to_fit(*given))
        return grown[-1]

    monkeypatch.setattr("hybrid_verifier.radii.bracket.shrink_to_fit", once)
    network, x = tiny.network(2, "lstm", features=5), np.zeros((3, 5))
    asked = Claim(eps=0.0, fault="offset").pose(network, x)
    found = bracket(RadiusGrid(asked, 0.01), Options.of(device="cpu"))
    assert found.lower == grown[0].radius < found.upper
    assert grown[0].answer.statistics.splits
    corners = np.sign(np.random.default_rng(0).normal(size=(500, 1, 5)))
    assert asked.margin_at(found.lower * corners).min() > 0


CHANGES = {
    "fault": {"eps": 0.4, "fault": "drift", "norm": "2"},
    "frames": {"eps": 0.5, "max_frames": 2, "scale": [1, 0]},
    "words": {"synonyms": SYNONYMS, "max_words": 2},
}


@pytest.mark.parametrize("kind", CHANGES)
def test_any_steps_keep_a_counterexample_in_an_open_part(kind):
    toy, rng = Toy(1, "tanh", text=kind == "words"), np.random.default_rng(0)
    asked = toy.instance(**CHANGES[kind]).claim.pose(toy.network, toy.x)
    points = asked.region.sample(rng, 300)
    x = points[(margins := asked.margin_at(points)).argmin()]
    asked, closed = shifted(asked, margins.min() + 1e-9), 0
    for _ in range(6):
        cover = Cover(asked, forward_plan(asked.program, TIGHT), keep=True)
        for _ in range(40):
            before, some = len(cover.open), rng.choice([*cover.open, -1], 2).tolist()
            value = rng.integers(-1, x.size + 1)
            point = rng.choice([0.5, 0.0, 0.1, -0.2, np.nan, np.inf, x.flat[value % x.size]])
            step = rng.choice(4, p=[0.5, 0.25, 0.15, 0.1])
            with suppress(ValueError, KeyError, IndexError):
                if step == 0:
                    cover.cut(some[0], value, point)
                elif step == 1:
                    cover.choose(some[0], rng.integers(-1, len(x) + 1))
                elif step == 2:
                    cover.bound_on_grids(some[: rng.integers(1, 3)], rng.integers(-1, 6), NEVER)
                else:
                    cover.bound(some, Heuristics(asked.program), NEVER)
            closed += len(cover.open) < before
        holding = (((box[0] <= x) & (x <= box[1])).all() for box, _ in cover.open.values())
        assert any(holding)
        with pytest.raises(ValueError, match="still open"):
            ProofState(asked, BLIND).close_covered(cover)
        with pytest.raises(ValueError, match="read-only"):
            next(iter(cover.open.values())).box[0] = 0
    assert closed


def test_parts_that_share_a_grid_of_texts_close_only_together():
    toy = Toy(1, "tanh", text=True)
    asked = toy.instance(synonyms=SYNONYMS, max_words=1).claim.pose(toy.network, toy.x)
    rows, least = np.flatnonzero(asked.region.allowed.any(axis=1))[:2], []
    for row in rows:
        least.append(toy.margins(toy.sequences({"synonyms": 0, "frames": [row]})[1:]).min())
    asked = shifted(asked, np.mean(least))
    cover = Cover(asked, forward_plan(asked.program, TIGHT), keep=False)
    rest, first = cover.choose(0, rows[0])
    _, second = cover.choose(rest, rows[1])
    cover.bound_texts([[first, second]], NEVER)
    assert cover.open.keys() >= {first, second}
    cover.bound_texts([[first], [second]], NEVER)
    assert [first in cover.open, second in cover.open] == list(least < np.mean(least))


def test_a_cover_proves_no_other_question():
    asked = Claim(eps=0.01, max_frames=1).pose(model("gru"), X)
    tree = InputTree(asked, BLIND)
    while tree.has_work:
        tree.advance(NEVER)
    (state := ProofState(asked.at(0.005), BLIND)).close_covered(tree.cover)
    assert state.verdict == "verified"
    others = [
        asked.at(0.011),
        shifted(asked, 1e-9),
        replace(asked, rivals=asked.rivals[:1]),
        replace(asked, region=replace(asked.region, most=2)),
        replace(asked, region=asked.region.hull),
        Claim(eps=0.001, max_frames=1).pose(model("gru"), X + 0.001),
    ]
    for other in others:
        with pytest.raises(ValueError, match="another question"):
            ProofState(other, BLIND).close_covered(tree.cover)


def test_parts_that_the_steering_loses_stay_open(monkeypatch):
    asked = Claim(eps=0.5, fault="offset").pose(model("gru"), X)
    asked = shifted(asked, asked.margin_at(np.array(asked.region.outer_box)).min() + 1e-4)
    advance = InputTree.advance

    def faulty(tree, deadline):
        advance(tree, deadline)
        tree._waiting = []

    monkeypatch.setattr(InputTree, "advance", faulty)
    with pytest.raises(ValueError, match="still open"):
        Search(asked, BLIND).answer(thorough=True)
