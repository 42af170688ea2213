"""What only a separate device shows: stray tensors, waits, launches, and narrow arithmetic."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import tiny
from accelerated.simulated import META, Card
from accelerated.test_check import chain, rounded
from hybrid_verifier.accelerated import accelerator as accelerating
from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.arrays import on_device, on_host, sent_for
from hybrid_verifier.bounding.enclosure import bound_forward
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.network.activations import Softplus
from hybrid_verifier.options import Options
from hybrid_verifier.search import (
    attack,
    branch_and_bound,
    decide,
    leaf_bounds,
    narrowing,
    refinement,
    strategies,
)
from hybrid_verifier.search.branch_and_bound import BranchAndBound
from hybrid_verifier.search.leaf_bounds import BetaCrown
from hybrid_verifier.trusted.domain import Domain, forward_together
from samples import leaf_job


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", (card := Card()).synchronize)
    with card:
        yield card


def engine():
    """With no trials."""
    accelerator = Accelerator(META)
    accelerator._once = Mock()
    return Engine(accelerator=accelerator)


def test_the_stand_in_refuses_what_it_should(card):
    x, first = on_device(np.arange(3, dtype=np.float32), META), on_device(np.zeros(3, int), META)
    for fault in (
        lambda: x + torch.ones(3),
        lambda: np.asarray(x),
        lambda: bool(x.any()),
        lambda: x.cpu(),
        lambda: x[x > 0],
        lambda: x[np.array([0, 1])],
        lambda: x.index_add_(0, first, x * 1),
    ):
        with pytest.raises((AssertionError, TypeError, RuntimeError)):
            fault()
    assert (x.to("cpu", non_blocking=True) == 77).all()
    early = sent_for(x)
    assert on_host(x + 1)[0].tolist() == [1, 2, 3]
    assert (early()[0].tolist(), card.waits) == ([0, 1, 2], 1)


@pytest.mark.parametrize(("kind", "norm"), [("hard_tanh", "1"), ("gru", "2"), (None, "inf")])
def test_a_batch_of_leaves_takes_one_wait_and_its_check_is_all_float64(card, kind, norm):
    asked = tiny.question(1, kind, 0.7, norm, clip=(-1, 1)) if kind else chain(Softplus)
    job = leaf_job(rounded(asked), 20, constrained=True)
    effort = Effort(1, for_search=True, with_points=True)
    found, expected = engine().run(job, effort), Engine().run(job, effort)
    assert card.waits == 1
    for ours, theirs in zip(found[:6], expected[:6], strict=True):
        assert np.isclose(ours, theirs, 1e-3, 1e-3).mean() > 0.9
    multipliers = climb(job, Effort(0), META)[1:3]
    card.launches.clear()
    job.prove(*multipliers, np.ones(20, bool))
    assert {name for name, dtype in card.launches if dtype == torch.float32} == {"index"}


def test_trees_wait_once_for_each_batch_and_keep_their_leaves_there(card, monkeypatch):
    options = Options.of(branching="gain")
    context = decide.Search(tiny.question(1, eps=0.6, steps=2, units=4), options).context
    strategies.alpha_crown(context)
    object.__setattr__(context, "engine", engine())
    monkeypatch.setattr(accelerating, "climb", batches := Mock(wraps=climb))
    with np.errstate(all="ignore"):
        refinement.Refinement(context).run(2)
    assert context.tally.statistics.bound_splits
    assert card.waits == batches.call_count
    assert all(part.is_meta for call in batches.call_args_list for part in call.args[0].leaves)


def test_a_rival_s_tree_waits_five_times_for_a_batch_and_keeps_its_leaves_there(card, monkeypatch):
    for effort in ("_FIRST", "_AFTER_A_CHANGE"):
        monkeypatch.setattr(leaf_bounds, effort, Effort(0, for_search=True))
    monkeypatch.setattr(narrowing, "_effort", lambda _: Effort(0))
    monkeypatch.setattr(branch_and_bound, "worth_repeating", lambda _, after, __: after > np.inf)
    monkeypatch.setattr(BranchAndBound, "_try_minimisers", Mock())
    options = Options.of(mode="refine", depth=1, attack=False)
    search = decide.Search(tiny.question(1, eps=0.9, steps=2, units=6), options)
    strategies.crown(search.context)
    search.context.engine, search._strategy = (
        engine(),
        replace(search._strategy, cheap=(), costly=()),
    )
    monkeypatch.setattr(BetaCrown, "try_harder", lambda *_: None)
    monkeypatch.setattr(accelerating, "climb", ascents := Mock(wraps=climb))
    answer = search.answer(thorough=True)
    assert (answer.reason, answer.statistics.depth) == ("depth budget", 1)
    assert (ascents.call_count, card.waits) == (2 * 3, 2 * 5)
    assert all(part.is_meta for call in ascents.call_args_list for part in call.args[0].leaves)


def test_an_attack_takes_one_wait_and_only_a_wide_model_s_is_there(card, monkeypatch):
    problem, rivals = Problem(tiny.question(1, "lstm", norm="2", steps=1)), np.zeros(3, int)
    starts = problem.fast.scatter(3, np.random.default_rng(0))
    expected = attack.descend(problem, rivals, starts, 2, META)
    assert not card.launches
    monkeypatch.setattr(attack, "_WORTH_A_LAUNCH", 0)
    found = attack.descend(problem, rivals, starts, 2, META)
    assert card.waits == 1
    np.testing.assert_allclose(found.points, expected.points, atol=1e-4)


def test_a_longer_program_costs_only_a_few_launches_for_each_node(card):
    def launches(steps):
        job, before = (
            leaf_job(tiny.question(1, "lstm", 0.7, steps=steps), 16),
            card.launches.total(),
        )
        climb(job, Effort(0), META)
        return np.array([card.launches.total() - before, len(job.problem.program.nodes)])

    more, nodes = launches(4) - launches(2)
    assert more <= 4 * nodes


@pytest.mark.parametrize(("kind", "norm", "steps"), [("gru", "2", 1), ("relu", "inf", 12)])
def test_a_batch_of_forward_passes_takes_one_wait(card, kind, norm, steps):
    asked = rounded(tiny.question(1, kind, 0.01, norm, steps))
    (expected, *found), program = [Domain(asked) for _ in range(3)], asked.program
    forward_together(found, forward_plan(program, TIGHT), Heuristics(program), NEVER, META)
    assert card.waits == 1
    narrow = {name for name, dtype in card.launches if dtype == torch.float32}
    assert not narrow & {"mm", "bmm", "mv", "addmm", "sum", "add", "sqrt"}
    bound_forward(expected, TIGHT, NEVER)
    np.testing.assert_allclose(found[1].box[:2], expected.box[:2], atol=1e-4)
