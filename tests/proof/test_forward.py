"""Forward steps: the checker accepts the search's, and whatever else it accepts is true."""

import json
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np
import pytest

import hybrid_verifier as hv
import tiny
from forward import programs
from forward.test_soundness import extremes
from hybrid_verifier.bounding.enclosure import bound_forward
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHT, TIGHTEST, forward_plan
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Options
from hybrid_verifier.proof.certificate import StepKind
from hybrid_verifier.proof.checker import forward, zonotopes
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.plans import TaskKind
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.region import CheckedRegion
from hybrid_verifier.proof.checker.roundoff import Roundoff
from hybrid_verifier.proof.checking import check
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search import strategies
from hybrid_verifier.trusted.state import ProofState
from proof.proofs import X, edge, members_of, network, opened, where, with_header, written, zipped


@pytest.fixture
def forward_first(monkeypatch):
    monkeypatch.setattr(strategies, "forward_pays", lambda _: True)


def passes(asked, *levels):
    """The state after a forward step of each level, and its certificate."""
    state = ProofState(asked, Options.of(certify=True))
    for level in levels:
        bound_forward(state.root, level, NEVER)
    state.close_rivals()
    return state, opened(certificate(asked, state.transcript, {}))


@np.errstate(all="ignore")
def intervals(asked, proof, step=None):
    program, real = asked.program, asked.program.arithmetic == "real"
    model = CheckedProgram(program, None if real else Roundoff(program, program.arithmetic))
    return forward.intervals(model, CheckedRegion(proof), step or proof.forward[-1]).T


def holds(ends, values):
    return bool(((ends[0] <= values) & (values <= ends[1])).all())


def assert_true_and_as_tight_as_the_search(asked, level):
    state, proof = passes(asked, level)
    ends, made = intervals(asked, proof), slice(asked.program.inputs, None)
    assert holds(ends, extremes(asked))
    assert holds([end[made] for end in state.root.box[:2]], ends[:, made])


@pytest.mark.parametrize(("name", "level"), list(zip(programs.MODULES, cycle([QUICK, TIGHTEST]))))
def test_every_program_is_certified(name, level):
    state, proof = passes(programs.question(name, 1e-4), level)
    assert state.verdict == check(proof.to_bytes(), programs.network(name)).verdict == "verified"
    assert_true_and_as_tight_as_the_search(programs.question(name, 0.02), TIGHT)


@pytest.mark.parametrize(
    "shape", [{}, {"clip": (-1, 1), "scale": [2, 0, 0.5], "frames": [1, 2, 5]}]
)
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("name", ["lstm", "relu"])
def test_every_region_is_covered(name, norm, shape):
    assert_true_and_as_tight_as_the_search(programs.question(name, 0.03, norm, **shape), TIGHT)


@pytest.mark.parametrize("name", ["lstm", "relu"])
def test_single_points_are_covered(name):
    state, proof = passes(programs.question(name, 0), TIGHT)
    assert state.verdict == check(proof.to_bytes(), programs.network(name)).verdict == "verified"


def test_only_the_forward_steps_that_close_a_rival_are_kept():
    model, eps = programs.network("lstm"), 5e-3
    _, proof = passes(programs.question("lstm", eps), QUICK, TIGHT)
    assert [step.plan for step in proof.forward] == [plan_of("lstm", QUICK)]
    while passes(programs.question("lstm", eps), QUICK)[0].verdict == "verified":
        eps *= 1.15
    _, proof = passes(programs.question("lstm", eps), QUICK, TIGHT, TIGHTEST)
    assert [step.plan for step in proof.forward] == [plan_of("lstm", TIGHT)]
    assert not len(where(proof, StepKind.PROPAGATE))
    assert "forward passes 1, bounds 0" in str(check(proof.to_bytes(), model))


def plan_of(name, level):
    return forward_plan(programs.question(name, 0).program, level)


@pytest.mark.usefixtures("forward_first")
@pytest.mark.parametrize(("kind", "norm"), [("relu", "2"), ("tanh", "1"), ("gru", "2")])
def test_backward_bounds_and_splits_follow_forward_steps(kind, norm):
    for seed in range(20):
        model = network(kind, seed)
        safe, _ = edge(lambda eps, model=model: robustness(model, region_around(X, eps, norm)))
        proof = opened(written(safe))
        assert check(proof.to_bytes(), model).verdict == "verified"
        if len(where(proof, StepKind.SPLIT)):
            break
    assert proof.forward
    assert len(where(proof, StepKind.SPLIT))


@pytest.mark.usefixtures("forward_first")
def test_radius_and_a_range_of_probabilities_are_certified():
    model = replace(network("gru", classes=2), squashing="softmax")
    found = hv.radius(model, X, mode="bounds", certify=True)
    ranged = hv.verify(model, X, eps=1e-3, output_range=(0.01, 0.99), min_margin=1e-3, certify=True)
    for result in (found, ranged):
        assert opened(result.certificate).forward
        assert check(result.certificate, model).verdict == "verified"
    assert opened(found.certificate).eps == found.lower


@cache
def in_one_pass():
    """A network, a question that one pass proves, and its certificate."""
    model = network("lstm")
    state, proof = passes(asked := robustness(model, region_around(X, 0.02)), TIGHT)
    assert state.verdict == "verified"
    return model, asked, proof


def with_step(proof, **changes):
    return replace(proof, forward=(proof.forward[0]._replace(**changes),))


def test_a_proof_does_not_stretch_to_a_false_claim():
    model, _, proof = in_one_pass()
    eps = proof.eps
    while (asked := robustness(model, region_around(X, eps))).margin_at(
        tiny.sample(asked.region, 500)
    ).min() > 0:
        eps *= 1.2
    false = replace(proof, eps=eps)
    tape = proof.forward[0].choices
    forged = [false, with_step(false, balls=True), replace(false, forward=())]
    forged += [with_step(false, choices=tape * factor) for factor in (0, -1, 1e-30, 1e30)]
    forged.append(with_step(false, plan=(), choices=tape[:0]))
    assert not any(check(each.to_bytes(), model).accepted for each in forged)


@pytest.mark.parametrize("name", ["lstm", "relu", "own_silu"])
def test_any_choices_give_true_intervals(name):
    asked, rng = programs.question(name, 0.001), np.random.default_rng(0)
    values, (_, proof) = extremes(asked), passes(asked, TIGHT)
    (step,) = proof.forward
    for factors in ([1], [0.99, 1.01], [0.7, 1.3], [-1, 3], [0], [1e30], [1e-30]):
        tape = step.choices
        tape = np.where(rng.random(len(tape)) < 0.1, tape * rng.choice(factors, len(tape)), tape)
        ends = intervals(asked, proof, step._replace(choices=tape))
        assert holds(ends, values)
        assert np.isfinite(ends[:, -1]).all() or factors != [1]


@pytest.mark.parametrize("kind", ["gru", "relu"])
def test_a_wrong_plan_is_rejected_or_harmless(kind, monkeypatch):
    # With choices for any plan, so that it is not merely their number that gives one away.
    monkeypatch.setattr(forward.Pass, "_choose", lambda _, amount: np.full(amount, 0.2))
    asked, rng, rejected = tiny.question(0, kind, 0.02), np.random.default_rng(0), 0
    values, (_, proof) = extremes(asked), passes(asked, TIGHT)
    step = proof.forward[0]._replace(choices=np.zeros(0), plan=forward_plan(asked.program, TIGHT))
    for _ in range(60):
        wrong, k = list(step.plan), rng.integers(len(step.plan) - 1)
        task, later = wrong[k : k + 2]
        wrong[k : k + 2] = [
            [later],
            [task, task, later],
            [later, task],
            [task._replace(parts=task.parts[1:]), later],
            [task._replace(parts=(*task.parts, 2**31)), later],
            [task._replace(nodes=task.nodes[::-1]), later],
            [task._replace(nodes=task.nodes[1:] + later.nodes[:1]), later],
            [task._replace(action=rng.integers(len(TaskKind))), later],
        ][rng.integers(8)]
        try:
            assert holds(intervals(asked, proof, step._replace(plan=wrong)), values)
        except Rejected:
            rejected += 1
    assert 10 < rejected < 60


def test_a_sum_needs_each_term_once():
    model, _, proof = in_one_pass()
    plan = forward_plan(in_one_pass()[1].program, TIGHT)
    k = next(
        k for k, task in enumerate(plan) if task.action == TaskKind.SUM and len(task.parts) > 1
    )
    for parts, reason in ((plan[k].parts[1:], "does not hold"), (plan[k].parts * 2, "not due")):
        wrong = (*plan[:k], plan[k]._replace(parts=parts), *plan[k + 1 :])
        assert reason in check(with_step(proof, plan=wrong).to_bytes(), model).reason


def test_a_tape_has_just_the_choices_that_its_pass_reads():
    model, _, proof = in_one_pass()
    tape = proof.forward[0].choices
    for choices, reason in [(tape[:-1], "too few choices"), (np.r_[tape, 1], "too many choices")]:
        assert reason in check(with_step(proof, choices=choices).to_bytes(), model).reason


def test_a_malformed_step_is_refused():
    model, _, proof = in_one_pass()
    members = members_of(content := proof.to_bytes())
    (step,) = json.loads(members["claim.json"])["forward"]
    changes = [{"balls": 1}, {"plan": None}, *({"choices": k} for k in (2**31, 0, -1))]
    changes += [{"plan": [task]} for task in ([5, [9], []], [0, [-9], []], [0, [9]], [0, 9, 0])]
    wrong = [with_header(content, forward=[step | change]) for change in changes]
    idle = step | {"plan": [], "choices": 0}
    wrong += [with_header(content, forward=steps) for steps in (None, [[]], [step, *[idle] * 64])]
    tape = members["choices"]
    wrong += [zipped(members | {"choices": end + tape[4:]}) for end in (b"", b"\0", b"\xff" * 4)]
    for each in wrong:
        with pytest.raises(InputError, match="is not a certificate"):
            check(each, model)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(zonotopes, "FORWARD_MATRIX"), (forward, "FORWARD_HELD")],
)
def test_a_step_past_a_limit_is_refused(module, limit, monkeypatch):
    model, _, proof = in_one_pass()
    monkeypatch.setattr(module, limit, replace(getattr(module, limit), most=12))
    with pytest.raises(InputError, match="past the limit"):
        check(proof.to_bytes(), model)


def test_a_plan_of_a_hostile_size_is_rejected():
    model = tiny.network(0, "lstm")
    asked = robustness(model, region_around(np.zeros((20, 2)), 1e-3))
    _, proof = passes(asked, QUICK)
    plan = forward_plan(asked.program, QUICK)
    merge = next(task for task in plan if task.action == TaskKind.MERGE)
    cell = merge._replace(action=TaskKind.CELL, nodes=tuple(n.start for n in asked.program.nodes))
    for changes, reason in [
        ({"plan": (*plan, *[merge] * 10_000)}, "merges more often"),
        ({"plan": (merge._replace(nodes=merge.nodes * 10_000),)}, "names an operation twice"),
        ({"plan": (cell,)}, "too large a cell"),
    ]:
        assert reason in check(with_step(proof, **changes).to_bytes(), model).reason
