"""What users get from forward bounds, on a model that is too long for CROWN to come first."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

import hybrid_verifier as hv
import tiny
from forward.programs import Net, network
from hybrid_verifier.bounding import costs
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import NEVER, Deadline, OutOfTimeError
from hybrid_verifier.options import Options
from hybrid_verifier.radii import nearest
from hybrid_verifier.search import attack, decide, falsifier, strategies
from hybrid_verifier.search.input_splits import split_inputs
from hybrid_verifier.trusted.forward import Action


@cache
def long_lstm(steps=20, units=32):
    torch.manual_seed(3)
    module = Net(nn.LSTM(1, units, batch_first=True), units).eval()
    for weight in module.parameters():
        weight.data *= 4
    x = np.sin(np.arange(steps, dtype=np.float32) / 3)[:, None]
    return module, hv.load(module, example=torch.zeros(1, steps, 1)), x


@cache
def largest_forward_radius():
    _, model, x = long_lstm()
    low, high = 1e-2, 1.0
    while high > 1.2 * low:
        eps = (low * high) ** 0.5
        proved = hv.bounds(model, x, eps=eps, method="forward").margin_lower > 0
        low, high = (eps, high) if proved else (low, eps)
    return low


def test_forward_bounds_prove_a_larger_radius_than_crown():
    _, model, x = long_lstm()
    eps = largest_forward_radius()
    assert hv.bounds(model, x, eps=eps / 1.3, method="linear").margin_lower < 0
    result = hv.verify(model, x, eps=eps)
    assert (result.verdict, result.stage) == ("verified", "bounds")


def test_unknown_names_a_radius_that_is_proved(monkeypatch):
    model, x = tiny.network(0, "lstm"), np.zeros((3, 2))
    broken = hv.radius(model, x, tolerance=1e-3).upper
    monkeypatch.setattr(decide.Search, "_search_leaves", Mock(side_effect=OutOfTimeError))
    result = hv.verify(model, x, eps=broken * 0.9999, attack=False)
    assert (result.verdict, result.reason) == ("unknown", "timeout")
    assert 0.3 * broken < result.proved_eps < result.eps
    assert hv.verify(model, x, eps=result.proved_eps, mode="bounds").verdict == "verified"


def test_radius_has_a_proved_end_that_no_attack_breaks():
    module, model, x = long_lstm()
    found = hv.radius(model, x, mode="bounds", tolerance=0.3)
    assert largest_forward_radius() / 1.3 < found.lower < found.upper
    moves = torch.sign(torch.randn(500, *x.shape)) * found.lower
    assert (module(torch.tensor(x) + moves).argmax(1) == found.label).all()


def searching(eps):
    asked = tiny.question(2, "lstm", eps, steps=3, features=1, units=6, classes=2)
    return decide.Search(asked, Options.of(attack=False, device="cpu")).context


def test_splitting_the_input_proves_what_one_pass_cannot():
    eps = 0.05
    while True:
        strategies.forward(context := searching(eps := eps * 1.25))
        if len(context.state.open_rivals):
            break
    split_inputs(context, NEVER)
    assert context.state.verdict == "verified"
    assert context.tally.statistics.splits > 0
    asked = context.problem.question
    assert asked.margin_at(tiny.sample(asked.region, 2000)).min() >= context.state.rival_bounds[0]


def test_the_default_search_splits_the_input_within_its_depth(monkeypatch):
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # so that forward bounds come first
    monkeypatch.setattr(strategies, "crown_and_attack", Mock(side_effect=OutOfTimeError))
    eps, answer = 0.05, None
    while answer is None or answer.stage == "bounds":
        asked = searching(eps := eps * 1.25).problem.question
        answer = decide.decide(asked, Options.of(mode="refine", depth=9))
    assert (answer.verdict, answer.stage) == ("verified", "refine")
    assert decide.decide(asked, Options.of()).statistics.splits == answer.statistics.splits
    shallow = Options.of(mode="refine", depth=answer.statistics.depth - 1)
    assert decide.decide(asked, shallow).verdict == "unknown"


@pytest.mark.parametrize(("name", "cells"), [("lstm", 1), ("stacked", 2), ("mean", 1)])
def test_each_step_has_whole_cells_and_merges_a_state_of_one_size(name, cells):
    def shape(steps):
        program = network(name).unroll(steps)
        widths = {node.start: node.width for node in program.nodes}
        live, most, plan = set(), 0, forward_plan(program, TIGHT)
        for action, nodes, parts in plan:
            made = {Action.SUM: nodes, Action.LIFTED_CELL: parts}.get(action, ())
            live = live - {*nodes} if action == Action.FORGET else live | {*made}
            most = max(most, len(live))
        counts = Counter(task.action for task in plan)
        states = {sum(map(widths.get, nodes)) for kind, nodes, _ in plan if kind == Action.MERGE}
        return most, states, counts[Action.LIFTED_CELL], counts[Action.MERGE]

    short, long = shape(10), shape(60)
    assert short[:2] == long[:2]
    assert long[1] == {10 * cells}
    assert (long[2] - short[2], long[3] - short[3]) == (50 * cells, 50)


def test_a_search_that_gives_up_early_is_not_repeated_until_the_timeout(monkeypatch):
    monkeypatch.setattr(costs, "_A_TILE_PRODUCT", 1.0)  # so that CROWN never has the time
    found = hv.radius(tiny.network(2, "lstm"), np.zeros((5, 2)), mode="bounds")
    assert (found.verdict, found.reason) == ("unknown", "timeout")
    assert found.lower > 0
    assert found.statistics["searches"] < 30


def test_a_strategy_without_probes_keeps_all_its_time(monkeypatch):
    monkeypatch.setattr(decide, "probe_seconds", lambda _: 10.0)
    monkeypatch.setattr(decide, "Search", search := Mock(wraps=decide.Search))
    for preset in ("paper", None):
        decide.decide(tiny.question(0, "lstm", 1e-6), Options.of(preset=preset))
    paper, default = (call.args[1].timeout for call in search.call_args_list)
    assert default < paper == Options.timeout


def test_splitting_ends_at_a_counterexample_or_at_the_deadline():
    context = searching(0.05)
    asked = context.problem.question
    broken = replace(asked.prop, min_margin=100.0).on(asked.region)
    context = decide.Search(broken, context.options).context
    split_inputs(context, Deadline(0))
    assert (context.state.verdict, context.tally.reasons) == ("unknown", {"timeout"})
    with pytest.raises(falsifier.Falsified):
        split_inputs(context, NEVER)


def test_an_unknown_from_a_hurried_pass_is_for_the_timeout(monkeypatch):
    """So a run on several cores, which first gives each search a second, tries it again."""
    monkeypatch.setattr(costs, "CROWN_VALUES", small := Mock(most=1))
    monkeypatch.setattr(strategies, "CROWN_VALUES", small)
    asked = tiny.question(2, "lstm", 5.0)
    options = Options.of(mode="bounds", attack=False)
    assert decide.decide(asked, options).reason == "memory"
    monkeypatch.setattr(costs, "forward_seconds", lambda *_: options.timeout)
    assert decide.decide(asked, options).reason == "timeout"


@pytest.mark.parametrize("ask", [partial(hv.verify, eps=5.0), hv.radius])
def test_an_attack_takes_only_the_steps_that_fit_in_the_timeout(ask, monkeypatch):
    model, x = tiny.network(0, "relu"), np.zeros((3, 2))
    asked = Mock(wraps=attack.descend)
    for caller in (falsifier, nearest):
        monkeypatch.setattr(caller, "descend", asked)
    ask(model, x, mode="bounds")
    assert max(call.args[3] for call in asked.call_args_list) >= 20
    asked.reset_mock()
    monkeypatch.setattr(attack, "_SECONDS_A_PRODUCT", 1.0)
    ask(model, x, mode="bounds")
    assert not any(call.args[3] for call in asked.call_args_list)
