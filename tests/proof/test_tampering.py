"""An altered certificate is rejected once its claim no longer follows."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.proof.certificate import STEP, StepKind
from hybrid_verifier.proof.checker.properties import Conditions, Label
from hybrid_verifier.proof.checking import check
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.runs.asking.claim import Claim
from proof.proofs import X, answer, at_the_edge, changed, network, opened, where, without, written

CASES = [("relu", "inf"), ("relu", "2"), ("tanh", "1"), ("gru", "inf")]


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    return at_the_edge(*request.param)


def reason(proof, model):
    checked = check(proof.to_bytes(), model)
    assert not checked
    assert checked.verdict is None
    return checked.reason


def test_a_dropped_leaf(case):
    model, proof, _ = case
    turns = where(proof, StepKind.SPLIT, StepKind.CLOSE, StepKind.RIVAL)
    for close in where(proof, StepKind.CLOSE)[[0, 1, -1]]:
        leaf = np.arange(turns[turns < close][-1] + 1, close + 1)
        reason(without(proof, leaf), model)
    assert "do not cover" in reason(without(proof, [-1]), model)


def test_a_leaf_closed_without_its_proof(case):
    model, proof, _ = case
    first = where(proof, StepKind.SPLIT)[0]
    early = changed(proof, "steps", "kind", first, lambda _: StepKind.CLOSE)
    assert f"step {first} closes a leaf that is not empty" in reason(early, model)


def test_a_dropped_rival(case):
    model, proof, _ = case
    first, second = where(proof, StepKind.RIVAL)
    for part in (np.arange(first, second), np.arange(second, len(proof.steps))):
        assert "leaves out 1 of the 2 rivals" in reason(without(proof, part), model)


def test_one_rival_twice(case):
    model, proof, _ = case
    first, second = where(proof, StepKind.RIVAL)
    once = without(proof, np.arange(second, len(proof.steps)))
    again = without(once, np.arange(first))
    tables = ("steps", "lines", "limits")
    twice = {name: np.concatenate([getattr(once, name), getattr(again, name)]) for name in tables}
    assert "leaves out 1 of the 2 rivals" in reason(replace(proof, **twice), model)


def test_a_narrowed_interval(case):
    model, proof, _ = case
    # The checker finds better tangents than the search's float32 ones, and so proves a little more.
    little = 1e-6 if model.unroll(3).smooth_parts else 1e-9
    for step in where(proof, StepKind.LOWER, StepKind.UPPER)[[0, 1]]:
        inwards = little if proof.steps["kind"][step] == StepKind.LOWER else -little
        narrowed = changed(proof, "steps", "number", step, lambda end, by=inwards: end + by)
        assert f"step {step} states a bound" in reason(narrowed, model)
    # The last leaf's first bound, since a later one may find it empty, where any bound is true.
    bounds = where(proof, StepKind.LOWER, StepKind.UPPER)
    turns = where(proof, StepKind.SPLIT, StepKind.CLOSE, StepKind.RIVAL)
    first = bounds[bounds > turns[turns < bounds[-1]][-1]][0]
    far = 100 if proof.steps["kind"][first] == StepKind.LOWER else -100
    narrowed = changed(proof, "steps", "number", first, lambda end: end + far)
    assert f"step {first} states a bound" in reason(narrowed, model)


def test_negative_multipliers(case):
    model, proof, _ = case
    assert "states a bound" in reason(changed(proof, "lines", "first", ..., np.negative), model)
    assert "states a bound" in reason(changed(proof, "limits", "weight", ..., np.negative), model)


def test_a_larger_region(case):
    model, proof, refutation = case
    reason(replace(proof, eps=refutation.eps), model)
    reason(replace(proof, eps=proof.eps * (1 + 1e-8)), model)
    reason(replace(proof, scale=proof.scale * refutation.eps / proof.eps), model)
    reason(replace(proof, center=refutation.witness), model)
    reason(replace(proof, norm="inf", eps=None), model)


def test_another_claim(case):
    model, proof, _ = case
    label = proof.claim.label
    reason(replace(proof, claim=Label((label + 1) % 3, None, 0.0)), model)
    reason(replace(proof, claim=Label(label, None, float(np.ptp(model.logits(X))))), model)
    for absent in (Label(3, None, 0.0), Label(label, label, 0.0), Label(label, 3, 0.0)):
        assert "no such classes" in reason(replace(proof, claim=absent), model)


def test_a_proof_for_one_rival_is_none_for_all():
    model, _, refutation = at_the_edge()
    region = region_around(X, refutation.eps)
    questions = (robustness(model, region, target=k) for k in {0, 1, 2} - {refutation.claim.label})
    proof = opened(written(next(q for q in questions if answer(q).verdict == "verified")))
    assert check(proof.to_bytes(), model)
    reason(replace(proof, claim=replace(proof.claim, target=None)), model)


def test_another_model_with_its_hash_updated(case):
    model, proof, refutation = case
    rnn, head = model.layers
    gap = np.diff(np.sort(model.logits(X)))[-1]
    lowered = head.bias - 1.01 * gap * (np.arange(3) == proof.claim.label)
    other = replace(model, layers=(rnn, replace(head, bias=lowered)))
    assert other.logits(X).argmax() != proof.claim.label
    assert "another model" in reason(proof, other)
    assert "step" in reason(replace(proof, network_sha256=other.unroll(3).digest), other)
    assert "3 features" in reason(refutation, tiny.network(0, features=2))


def test_a_proof_with_no_bounds(case):
    model, proof, refutation = case
    assert "leaves out 2" in reason(replace(refutation, witness=None), model)
    bare = np.array(
        [(kind, k, 0, 0, 0) for k in (0, 1) for kind in (StepKind.RIVAL, StepKind.CLOSE)], STEP
    )
    assert "not empty" in reason(replace(refutation, witness=None, steps=bare), model)
    assert "no end" in reason(without(proof, where(proof, StepKind.PROPAGATE)), model)


def test_a_false_counterexample(case):
    model, proof, refutation = case
    assert "does not violate" in reason(replace(refutation, witness=X), model)
    assert "outside" in reason(replace(refutation, eps=proof.eps), model)
    assert "outside" in reason(replace(refutation, scale=0 * refutation.scale), model)
    assert "outside" in reason(replace(refutation, floor=X, ceiling=X), model)


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_a_tie_is_a_violation_to_the_last_bit(norm):
    model = tiny.relu_network([[1.0]], [[0.0]], [0.0], [[1.0], [0.0]], [0.0, 0.75])
    tie = opened(written(robustness(model, region_around([[1.0]], 0.25, norm))))
    assert check(tie.to_bytes(), model).verdict == "falsified"
    assert "outside" in reason(replace(tie, eps=float(np.nextafter(0.25, 0))), model)
    assert "not violate" in reason(replace(tie, witness=np.nextafter(tie.witness, 1)), model)
    strictly = Conditions(None, [[[1.0, -1.0]]], [[0.0]], [[0]], strict=[0])
    assert "not violate" in reason(replace(tie, claim=strictly), model)
    proof = opened(written(robustness(model, region_around([[1.0]], 0.2499, norm))))
    ends = where(proof, StepKind.LOWER, StepKind.UPPER)
    reason(replace(proof, eps=0.25), model)
    assert "not empty" in reason(replace(without(proof, ends), eps=0.25), model)


def test_a_proof_for_the_real_model_is_none_for_its_float32_runs():
    model = tiny.relu_network(
        [[1.0], [1.0]], np.zeros((2, 2)), [0.03, 0], [[1, -1], [0, 0]], [0, 0.01]
    )
    proof = opened(written(robustness(model, region_around([[2e6]], 1.0))))
    assert check(replace(proof, arithmetic="real").to_bytes(), model)
    reason(replace(proof, arithmetic="float32"), model)
    assert "overflow" in reason(replace(proof, arithmetic="float32", eps=1e39), model)
    with pytest.raises(InputError, match="invalid arithmetic"):
        check(replace(proof, arithmetic="float16").to_bytes(), model)


def test_a_float32_proof_pays_for_the_final_softmax():
    model = network()
    proof = written(Claim(eps=1e-3, arithmetic="float32").pose(model, X))
    assert check(proof, model)
    assert "states a bound" in reason(opened(proof), replace(model, squashing="softmax"))


def test_conditions_must_fit_the_model():
    model, proof, _ = at_the_edge()
    claim = Conditions("sigmoid", [[[1.0, 0, 0]]], [[0.0]], [[0]], [])
    assert "does not end in a sigmoid" in reason(replace(proof, claim=claim), model)
    softmax = replace(proof, claim=replace(claim, squashing="softmax"))
    assert "two outputs" in reason(softmax, replace(model, squashing="softmax"))
    short = replace(claim, squashing=None, weights=[[[1.0]]])
    assert "number of outputs" in reason(replace(proof, claim=short), model)


@pytest.mark.parametrize("kind", ["relu", "tanh"])
def test_no_change_to_the_steps_proves_a_false_claim(kind):
    model, proof, refutation = at_the_edge(kind)
    rng, false = np.random.default_rng(0), replace(proof, eps=refutation.eps)
    # Bounds this loose do follow, so that the steps after them are reached.
    loose = changed(false, "steps", "number", where(false, StepKind.LOWER), lambda end: end - 1e3)
    loose = changed(loose, "steps", "number", where(false, StepKind.UPPER), lambda end: end + 1e3)
    columns = [(t, c) for t in ("steps", "lines", "limits") for c in getattr(proof, t).dtype.names]
    reasons = set()
    for trial in range(80):
        altered = (false, loose)[trial % 2]
        for table, column in rng.permutation(columns)[:2]:
            records = getattr(altered, table)
            odd = [0, 1, 5, 40, 255] if records[column].dtype.kind == "u" else [0, -1, 3e38, 1e-40]
            new = rng.choice([*odd, rng.choice(records[column])])
            at = rng.integers(len(records))
            altered = changed(altered, table, column, at, lambda _, new=new: new)
        try:
            reasons.add(reason(altered, model).lstrip("step 0123456789"))
        except InputError:
            reasons.add("malformed")
    assert len(reasons) > 3
