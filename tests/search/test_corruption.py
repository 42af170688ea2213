"""Whatever the untrusted parts pass on, a question with a counterexample is never verified.

Nothing looks for counterexamples here, since finding one would end a search before a false proof.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import torch

import tiny
from hybrid_verifier.accelerated import accelerator
from hybrid_verifier.bounding import engine, root
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.options import Options
from hybrid_verifier.search import decide, leaf_bounds
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branch_and_bound import BranchAndBound
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.falsifier import Falsifier
from hybrid_verifier.search.frontier import Frontier
from hybrid_verifier.search.narrowing import Narrower
from hybrid_verifier.trusted import device_backward, domain
from hybrid_verifier.trusted.leaves import LeafTable
from hybrid_verifier.trusted.state import ProofState
from solving.oracles import shifted

OPTIONS = Options.of(mode="refine", depth=40, attack=False, branching="gain", device="cpu")
KINDS = [("relu", 0.5, 12), ("hard_tanh", 0.3, 8), ("tanh", 0.15, 12), ("lstm", 0.5, 3)]
REFUSALS = (ValueError, KeyError, IndexError)
LOOKS = 120
"""A search ends at this look at the clock."""


@cache
def broken(kind, eps, units):
    """A question that a point of a grid just violates, and that point."""
    question = tiny.question(2, kind, eps, steps=4, features=1, units=units, classes=2)
    axes = np.linspace(*question.region.inner_box, 9).reshape(9, -1).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 4, 1)
    margins = question.margin_at(grid)
    return shifted(question, margins.min() + 0.003 * np.ptp(margins)), grid[margins.argmin()]


@pytest.fixture(autouse=True)
def blind_and_brief(monkeypatch):
    looks = Counter()

    def check(deadline):
        looks[deadline] += 1
        if looks[deadline] > LOOKS:
            raise OutOfTimeError

    monkeypatch.setattr(Deadline, "check", check)
    monkeypatch.setattr(Falsifier, "from_points", lambda *_, **__: None)
    monkeypatch.setattr(Falsifier, "try_clean_input", lambda *_: None)


def spoil(thing, rng):
    """Changes some of the arrays in it that can be written to, mostly to plausible numbers."""
    if isinstance(thing, tuple | list):
        for part in thing:
            spoil(part, rng)
    elif torch.is_tensor(thing):
        spoil(thing.numpy(), rng)
    elif isinstance(thing, np.ndarray) and thing.flags.writeable and rng.random() < 0.3:
        other = rng.permutation(thing.ravel()).reshape(thing.shape)
        if thing.dtype.kind == "f":
            other = [other, -thing, thing + 0.3, thing - 0.3, thing / 2, np.nan, np.inf]
            other = other[rng.integers(len(other))]
        np.copyto(thing, other, where=rng.random(thing.shape) < rng.choice([0.1, 1]))


def after(owner, name, chosen=lambda given, result: (given, result)):
    """A fault that spoils what a function was given, and what it returns."""

    def install(monkeypatch, rng):
        real = getattr(owner, name)

        def spoilt(*given, **named):
            result = real(*given, **named)
            spoil(chosen(given, result), rng)
            return result

        monkeypatch.setattr(owner, name, spoilt)

    return install


def before(owner, name, chosen=lambda given: given):
    """A fault that spoils what a function is about to be given."""

    def install(monkeypatch, rng):
        real = getattr(owner, name)

        def spoilt(*given):
            spoil(chosen(given), rng)
            return real(*given)

        monkeypatch.setattr(owner, name, spoilt)

    return install


def instead(owner, name, function):
    return lambda monkeypatch, _: monkeypatch.setattr(owner, name, function)


FAULTS = {
    "the root's rows": after(root, "root_job", lambda _, job: (job.rows, job.leaves, job.box)),
    "the root's lines": after(root, "plan", lambda _, layout: (layout.slope, layout.offset)),
    "the kernel's proposal": after(engine, "ascend", lambda _, proposal: proposal),
    "the kernel's job": after(engine, "ascend", lambda given, _: given[0][3:5]),
    "all that is checked": before(domain.BoundStep, "check", lambda given: given[1][:5]),
    "the engine's outcome": after(engine.Engine, "run", lambda _, outcomes: outcomes),
    "narrowing's rows": before(Bounder, "run", lambda given: given[2]),
    "narrowing's leaves": after(Narrower, "narrow"),
    "the intervals": after(Bounder, "intervals", lambda _, intervals: intervals),
    "the choice of split": after(BranchAndBound, "_choose_splits", lambda given, _: given[1][-3:]),
    "the split": before(ProofState, "split", lambda given: given[2:]),
    "the halves": after(Bounder, "split"),
    "the frontier": after(Frontier, "pop"),
    "the open leaves": after(leaf_bounds.BetaCrown, "bound"),
    "leaves are lost": instead(Frontier, "push", lambda *_: None),
    "all seem closed": instead(Bounder, "close", lambda _, batch: np.ones(batch.size, bool)),
}


def verdicts(seeds, install, monkeypatch):
    counts = Counter()
    for seed in range(seeds):
        with monkeypatch.context() as patch, suppress(*REFUSALS):
            install(patch, np.random.default_rng(seed))
            question, _ = broken(*KINDS[seed % len(KINDS)])
            counts[Search(question, OPTIONS).answer(thorough=True).verdict] += 1
    return counts


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_outside_the_trusted_folder_verifies(fault, monkeypatch):
    assert set(verdicts(12, FAULTS[fault], monkeypatch)) == {"unknown"}


def test_a_small_fault_inside_it_would(monkeypatch):
    real = domain.proved_bounds
    generous = instead(domain, "proved_bounds", lambda *given: real(*given) + 0.05)
    assert verdicts(len(KINDS), generous, monkeypatch) == {"verified": len(KINDS)}


ON_A_DEVICE = {
    "the proposal": after(accelerator, "climb", lambda _, proposal: proposal),
    "the job": after(accelerator, "climb", lambda given, _: given[0][3:5]),
    "all that is checked": before(domain.BoundStep, "check", lambda given: given[1]),
    "the intervals": FAULTS["the intervals"],
    "the split": FAULTS["the split"],
}


@pytest.fixture
def on_a_device(monkeypatch):
    """With no CPU beside it, which would notice a false bound."""
    monkeypatch.setitem(globals(), "LOOKS", 40)
    monkeypatch.setitem(globals(), "KINDS", KINDS[1:3])
    monkeypatch.setattr(accelerator.Accelerator, "_once", lambda *_: None)
    monkeypatch.setattr(device_backward, "_compare_with_the_cpu", lambda *_: None)
    device = accelerator.Accelerator(torch.device("cpu"))
    monkeypatch.setattr(decide, "accelerator_for", lambda *_: device)


@pytest.mark.parametrize("fault", ON_A_DEVICE)
def test_nor_does_one_beside_a_device_s_check(fault, monkeypatch, on_a_device):
    assert set(verdicts(2, ON_A_DEVICE[fault], monkeypatch)) == {"unknown"}


def test_a_fault_inside_that_check_would(monkeypatch, on_a_device):
    real = device_backward.proved_on_device
    generous = instead(device_backward, "proved_on_device", lambda *given: real(*given) + 0.05)
    assert verdicts(2, generous, monkeypatch) == {"verified": 2}


@pytest.mark.parametrize("case", KINDS, ids=str)
def test_no_ladder_of_radii_verifies_one_that_holds_a_counterexample(case):
    """It goes on from any earlier search, verified ones too, at any radius."""
    (question, _), rng, eps = broken(*case), np.random.default_rng(0), case[1]
    searches, counts = [Search(question, OPTIONS)], Counter()
    searches[0].answer(thorough=True)
    for radius in eps * rng.choice([0.1, 0.9, 1, 1, 1.1, np.nan], 24):
        with suppress(ValueError):
            earlier = searches[rng.integers(len(searches))]
            searches.append(earlier.shrunk(radius, OPTIONS, keep_tree=rng.random() < 0.7))
            counts[radius >= eps, searches[-1].answer(thorough=True).verdict] += 1
    assert counts[False, "verified"]
    assert counts[True, "unknown"]
    assert not counts[True, "verified"]
    with pytest.raises(ValueError, match="another question"):
        Search(question, OPTIONS, searches[0].context.state.shrunk(eps / 10, False))


@pytest.mark.parametrize("device", [None, torch.device("cpu")], ids=str)
@pytest.mark.parametrize("case", KINDS, ids=str)
def test_any_steps_keep_a_counterexample_in_an_open_leaf(case, device):
    (question, x), rng = broken(*case), np.random.default_rng(1)
    search, values = Search(question, OPTIONS), question.program.evaluate(x)
    search.answer(thorough=True)
    state, operands = search.context.state, search._layout.operands.members
    if device:
        state.reopen()
    for _ in range(60):
        leaves = state.open_leaves(operands, device)
        spoil(state.intervals(leaves), rng)
        lower, upper = map(np.asarray, state.intervals(leaves))
        inside = (lower <= values[operands] + 1e-9) & (values[operands] - 1e-9 <= upper)
        assert inside.all(axis=1).any()
        # Some of these are closed, some do not exist yet, and some come twice.
        some = rng.choice([*leaves[inside.all(axis=1)], *leaves[-2:], rng.integers(-5, 999)], 2)
        columns = rng.integers(-len(operands) - 1, len(operands) + 1, 2)
        with suppress(*REFUSALS):
            state.assume(some)
            state.close(state.split(some, columns, rng.choice([0, 0.1, -0.3, np.nan], 2)))
        state.close_rivals()


@pytest.mark.parametrize("smaller", [False, True])
def test_neither_the_root_s_intervals_nor_the_region_can_be_written_to(smaller):
    state = ProofState(tiny.question(0), OPTIONS)
    root = (state.shrunk(0.1, True) if smaller else state).root
    region = root.question.region
    own = [array for array in vars(region).values() if isinstance(array, np.ndarray)]
    assert len(own) >= 4
    for array in (*root.box, *region.outer_box, *own):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_step_that_another_thread_overtakes_does_not_reach_a_later_leaf(monkeypatch):
    """The other thread splits until the leaf's row is used again, while `assume` holds that row."""
    question = tiny.question(0, classes=2)
    state, rows = ProofState(question, OPTIONS), LeafTable.rows
    leaves = state.open_leaves(np.array([0]))

    def split_twice():
        halves = state.split(leaves, np.array([0]), np.zeros(1))
        return state.split(halves[:1], np.array([0]), np.zeros(1))

    def overtaken(table, chosen):
        monkeypatch.setattr(LeafTable, "rows", rows)
        found = rows(table, chosen)
        started.append(other.submit(split_twice))
        assert not wait(started, 0.2).done
        return found

    started = []
    with ThreadPoolExecutor(1) as other:
        monkeypatch.setattr(LeafTable, "rows", overtaken)
        state.assume(leaves)
    assert (state.intervals(started[0].result())[1][:, -1] == 0).all()
