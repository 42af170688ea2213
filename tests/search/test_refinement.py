"""Bounds that each have a tree of their own stay true, and are tighter than α-CROWN's."""

import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding import engine
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.options import Options
from hybrid_verifier.search import forest, growing, strategies
from hybrid_verifier.search.decide import Search, decide
from hybrid_verifier.search.refinement import Refinement
from hybrid_verifier.trusted.domain import BoundStep, Domain
from hybrid_verifier.trusted.target_trees import TargetTrees
from search.test_corruption import KINDS, REFUSALS, after, before, broken

OPTIONS = {"attack": False, "device": "cpu", "solver": "scip"}


def after_alpha_crown(question, **options):
    context = Search(question, Options.of(**OPTIONS | options)).context
    strategies.crown(context)
    strategies.alpha_crown(context)
    return context


def holds(box, values):
    return ((box.lower <= values + 1e-9) & (values - 1e-9 <= box.upper)).all()


@pytest.mark.parametrize("norm", ["inf", "2"])
@pytest.mark.parametrize("kind", ["relu", "hard_tanh", "tanh", "lstm", "gru"])
def test_refined_intervals_are_narrower_and_hold_every_sample(kind, norm):
    question = tiny.question(1, kind, 0.7, norm, steps=4, units=5)
    context = after_alpha_crown(question, threads=1 + (norm == "2"))
    box, operands = context.state.root.box, context.problem.program.is_operand
    width = (box.upper - box.lower)[operands].sum()
    Refinement(context).run(24)
    assert holds(box, question.program.evaluate(tiny.sample(question.region, 4000)))
    assert (box.upper - box.lower)[operands].sum() < 0.98 * width


def test_a_tree_with_splits_to_spare_finds_a_relu_network_s_exact_range():
    """One feature and three steps, so a grid comes close to every extreme."""
    question = tiny.question(3, "relu", 0.8, steps=3, features=1, units=6)
    context = after_alpha_crown(question)
    axes = np.linspace(*question.region.inner_box, 61).reshape(61, -1).T
    values = question.program.evaluate(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3, 1))
    box, least, most = context.state.root.box, values.min(0), values.max(0)
    crossing = context.problem.program.is_operand & (least < 0) & (most > 0)

    def excess():
        return ((box.upper - box.lower) / (most - least + 1e-12))[crossing].max()

    assert excess() > 1.1
    Refinement(context).run(500)
    assert 1 <= excess() < 1.02


def test_a_pass_that_is_out_of_time_takes_no_splits():
    context = after_alpha_crown(tiny.question(1, "tanh", 0.7, steps=4, units=5))
    (refinement := Refinement(context)).run(4)
    splits = context.tally.statistics.bound_splits
    refinement.run(100, Deadline.after(0))
    assert context.tally.statistics.bound_splits == splits > 0


@pytest.mark.parametrize("leaves", [[1], [0, 3], [-1]])
def test_only_a_node_that_has_been_made_can_be_split(leaves):
    trees = Domain(tiny.question(0)).trees(np.arange(3), np.array([7]), np.ones(1))
    with pytest.raises(ValueError, match="no such node"):
        trees.split(np.array(leaves), np.zeros(len(leaves), int), np.zeros(len(leaves)))
    assert trees.split(np.array([0, 2]), np.zeros(2, int), np.zeros(2)).tolist() == [1, 2, 3, 4]


def test_threads_that_share_a_forest_spend_its_quota_and_lose_no_leaf(monkeypatch):
    """A lost leaf would have no bound, and so would leave its interval as it was."""
    monkeypatch.setattr(forest, "PIECE", 1)
    question, widths, splits = tiny.question(1, "tanh", 0.7, steps=4, units=5), [], []
    for threads in (1, 5):
        context = after_alpha_crown(question, threads=threads)
        Refinement(context).run(40)
        box = context.state.root.box
        assert holds(box, question.program.evaluate(tiny.sample(question.region, 2000)))
        widths.append((box.upper - box.lower)[context.problem.program.is_operand])
        splits.append(context.tally.statistics.bound_splits)
    np.testing.assert_allclose(*widths, rtol=0.03)
    assert splits[1] == pytest.approx(splits[0], rel=0.2)


def test_ctrl_c_stops_the_other_threads_too(monkeypatch):
    context = after_alpha_crown(tiny.question(1, "tanh", 0.7, steps=4, units=5), threads=2)
    begun, calls = threading.Event(), []

    def grow(*given):
        if len(given[5].leaves) <= LANES:  # too small to be shared
            return growing.grow(*given)
        if threading.current_thread() is threading.main_thread():
            begun.wait(30)
            raise KeyboardInterrupt
        calls.append(begun.set())
        time.sleep(0.01)
        return len(calls) < 500

    monkeypatch.setattr(forest, "grow", grow)
    with pytest.raises(KeyboardInterrupt):
        Refinement(context).run(1000)
    assert 0 < len(calls) < 500


FAULTS = {
    "the splits": before(TargetTrees, "split", lambda given: given[1:]),
    "the halves": after(TargetTrees, "split"),
    "the targets": after(Domain, "trees", lambda given, _: given[1:]),
    "the nodes": after(Domain, "bound_on", lambda given, step: (given[2], step.leaves)),
    "the kernel": after(engine, "ascend", lambda given, proposal: (given[0][3:5], proposal)),
    "the forest": before(forest, "_check", lambda given: (given[3].lines, given[4])),
    "its multipliers": after(forest, "_multipliers", lambda given, _: given[2:]),
    "all that is checked": before(BoundStep, "check", lambda given: given[1][:5]),
    "the outcome": after(engine.Engine, "run", lambda _, outcomes: outcomes),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_in_growing_the_trees_loses_a_counterexample(fault, monkeypatch):
    for seed in range(8):
        question, x = broken(*KINDS[seed % len(KINDS)])
        context = after_alpha_crown(question)
        with monkeypatch.context() as patch, suppress(*REFUSALS), np.errstate(all="ignore"):
            FAULTS[fault](patch, np.random.default_rng(seed))
            Refinement(context).run(8)
        assert holds(context.state.root.box, question.program.evaluate(x))
        assert context.state.verdict == "unknown"


def test_one_domain_does_not_take_in_the_trees_of_another():
    question, first = tiny.question(0), np.zeros(1, int)
    trees = Domain(question.at(0.01)).trees(first, first, np.ones(1))
    with pytest.raises(ValueError, match="another domain"):
        Domain(question).take_in(trees)


def test_a_bound_counts_only_once_every_leaf_has_one():
    context = after_alpha_crown(tiny.question(0))
    root, first = context.state.root, np.zeros(1, int)
    trees, known = root.trees(first, first + 7, np.ones(1)), root.box.lower.copy()
    trees.split(first, first, root.box.lower[:1])
    root.take_in(trees)
    assert np.array_equal(root.box.lower, known)


@pytest.mark.parametrize("case", KINDS[:2], ids=str)
def test_the_search_that_takes_turns_finds_a_narrow_counterexample_without_the_attack(case):
    assert decide(broken(*case)[0], Options.of(**OPTIONS)).verdict == "falsified"
