"""Whatever the search decides with `certify`, the checker accepts."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.cells import LstmCell
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Recurrent
from hybrid_verifier.network.norms import LayerNorm
from hybrid_verifier.options import Options, Readout
from hybrid_verifier.proof import certificate as stored
from hybrid_verifier.proof.certificate import StepKind
from hybrid_verifier.proof.checking import check
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.question.conditions import Condition, avoiding
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.trusted.transcript import ProvedBounds
from proof.proofs import X, answer, at_the_edge, edge, network, opened, where, written


def both_ways(model, pose):
    """Checks a proof and a counterexample, and returns what is said of the proof."""
    safe, broken = edge(pose)
    assert np.ptp(safe.region.outer_box, axis=0).any()
    proof = check(written(safe), model)
    assert proof.verdict == "verified", proof
    assert check(written(broken), model).verdict == "falsified"
    return str(proof)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_cell_is_certified_through_splits(kind):
    model, proof, refutation = at_the_edge(kind)
    assert check(proof.to_bytes(), model).verdict == "verified"
    assert check(refutation.to_bytes(), model).verdict == "falsified"


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({}, "every 3 × 3 sequence in which each frame is within"),
        ({"clip": (-1, 1)}, "each entry is at least -1.0 and at most 1.0"),
        ({"frames": [0, 2]}, "only these frames move: 0, 2"),
        ({"clip": (-1, 1), "scale": [0.3, 0, 2]}, "scaled by a number of its own (0.0 to 2.0)"),
    ],
)
def test_every_region_is_certified(norm, shape, words):
    model = network()
    said = both_ways(model, lambda eps: robustness(model, region_around(X, eps, norm, **shape)))
    assert words in said
    assert {"inf": "L∞ norm", "2": "L2 norm", "1": "L1 norm"}[norm] in said


@pytest.mark.parametrize(
    "options", [{"preset": "paper", "branching": "gain", "depth": 12}, {"mode": "solver"}]
)
def test_other_searches_are_certified(options):
    model, proof, _ = at_the_edge()
    content = written(robustness(model, region_around(X, proof.eps)), **options)
    assert len(where(opened(content), StepKind.SPLIT))
    assert check(content, model).verdict == "verified"


def test_activations_that_read_activations_are_certified():
    rng = np.random.default_rng(0)
    weights = tiny.cell(rng, "lstm", 3, 3).weights
    cell = LstmCell(weights, gate=tiny.HARD_SIGMOID, candidate=tiny.RELU, squash=tiny.HARD_TANH)
    head = Dense("out", tiny.normal(rng, 3, 3), np.zeros(3))
    model = LayeredNetwork(features=3, layers=(Recurrent("rnn", cell, readout=Readout.MEAN), head))
    both_ways(model, lambda eps: robustness(model, region_around(X, eps)))


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_badly_scaled_networks_are_certified(size):
    rng, units = np.random.default_rng(1), 10.0 ** np.array([-6, 0, 3, 6])
    w, u, b, out = (tiny.normal(rng, *shape) for shape in ((4, 3), (4, 4), (4,), (3, 4)))
    w, u = w * units[:, None] / size, u * units[:, None] / units / 2
    model = tiny.relu_network(w, u, b * units, out / units, np.zeros(3))
    both_ways(model, lambda eps: robustness(model, region_around(X * size, eps * size, "2")))


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
def test_a_layer_norm_is_certified(arithmetic):
    rnn, head = network("tanh").layers
    model = LayeredNetwork(
        features=3, layers=(rnn, LayerNorm("norm", np.ones(4), X[1, [0] * 4], 1e-5), head)
    )
    said = both_ways(model, lambda eps: Claim(eps=eps, arithmetic=arithmetic).pose(model, X))
    assert ("every float32 run" in said) == (arithmetic == "float32")


def test_a_target_and_a_minimum_margin_are_part_of_the_claim():
    model = network()
    label, target = np.argsort(-model.logits(X))[:2].tolist()
    asked = {"target": target, "min_margin": 0.01}
    said = both_ways(model, lambda eps: robustness(model, region_around(X, eps), **asked))
    assert f"class {label} exceeds that of class {target} by more than 0.01" in said


def test_a_single_output_is_a_binary_classifier():
    model = tiny.relu_network([[1.0]], [[0.0]], [0.0], [[1.0]], [-0.5])
    for x, words in ((1.0, "above 0.0, which is class 1"), (0.0, "below 0.0, which is class 0")):
        said = both_ways(model, lambda eps, x=x: robustness(model, region_around([[x]], eps)))
        assert words in said


@pytest.mark.parametrize(("squashing", "classes"), [("sigmoid", 1), ("softmax", 2)])
def test_a_range_of_probabilities_is_certified(squashing, classes):
    model = replace(network(classes=classes), squashing=squashing)
    logits = model.logits(X)
    y = 1 / (1 + np.exp(-(logits - logits[::-1] * (classes - 1))))
    ends = y.min() * 0.9, 1 - (1 - y.max()) * 0.9
    said = both_ways(model, lambda eps: Claim(eps=eps, output_range=ends).pose(model, X))
    assert f"the outputs y, after the final {squashing}, meet none of these: y[0] ≤ " in said


def test_conditions_on_a_box_are_told_in_their_own_numbers():
    model = tiny.relu_network([[1.0]], [[0.0]], [0.0], [[1.0], [-1.0]], [0.0, 0.0])
    high = Condition(((0, Fraction(-1)),), Fraction(11, 10))
    apart = Condition(((0, Fraction(1)), (1, Fraction(-1, 2))), Fraction(-7), strict=True)

    def pose(eps):
        return avoiding(model, Region.box(-np.full((1, 1), eps), np.full((1, 1), eps)), unsafe)

    unsafe = [("", [high, apart])]
    said = both_ways(model, pose)
    assert "none of these: y[0] ≥ 1.1 and y[0] - 0.5·y[1] < 7" in said
    assert "each entry is at least -1.09375 and at most 1.09375" in said


def test_a_radius_of_zero_is_certified():
    model = network("lstm")
    for norm in ("inf", "2", "1"):
        assert check(written(robustness(model, region_around(X, 0, norm))), model)


def test_bounds_that_nothing_needs_are_left_out():
    model, proof, _ = at_the_edge()
    question = robustness(model, region_around(X, proof.eps))
    transcript = answer(question, certify=True).transcript
    content = certificate(question, transcript, {})
    found = sum(len(step.target) for step in transcript.steps if isinstance(step, ProvedBounds))
    assert len(where(opened(content), StepKind.LOWER, StepKind.UPPER)) < found
    twice = [copy for step in transcript.steps for copy in (step, step)]
    on_the_region = where(proof, StepKind.RIVAL)[0]
    again = opened(certificate(question, replace(transcript, steps=twice), {}))
    assert where(again, StepKind.RIVAL)[0] == on_the_region


@pytest.mark.parametrize("kind", ["relu", "tanh"])
def test_sweeps_that_end_at_a_horizon_are_certified(kind):
    model, x = network(kind), np.tile(X, (3, 1))
    question = robustness(model, region_around(x, 1e-3))
    state, problem = ProofState(question, Options.of(certify=True)), Problem(question)
    how = CrownPass(Effort(steps=0), everything=True, horizon=2)
    tighten(problem, state.root, how, Engine())
    state.close_rivals()
    assert check(certificate(question, state.transcript, {}), model).verdict == "verified"


def test_lines_of_several_blocks_are_read_back(monkeypatch):
    monkeypatch.setattr(stored, "_LINES_A_BLOCK", 7)
    _, proof, _ = at_the_edge("gru")
    assert len(np.unique(proof.lines["second"])) > 7
    assert (opened(proof.to_bytes()).lines == proof.lines).all()


def test_a_rival_that_closes_at_the_root_after_a_split_is_certified():
    model = network()
    question = robustness(model, region_around(X, 1e-4))
    state = ProofState(question, Options.of(certify=True))
    leaves = state.open_leaves(np.arange(0))
    state.split(leaves, 0 * leaves, np.ones(len(leaves)))
    state.root.propagate()
    assert state.verdict == "unknown"
    state.close_rivals()
    assert state.verdict == check(certificate(question, state.transcript, {}), model).verdict
    assert state.verdict == "verified"
