import random
from fractions import Fraction

import numpy as np
import pytest
import z3

import properties
import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.vnnlib.reader import read_vnnlib
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.specification import SpecificationJob

IDENTITY = tiny.relu_network([[1], [-1]], np.zeros((2, 2)), [0, 0], [[1, -1]], [0])
"""Y_0 = X_0."""


@pytest.fixture
def decide(tmp_path):
    def run(network, text, **options):
        (tmp_path / "a.vnnlib").write_text(text)
        specification = read_vnnlib(tmp_path / "a.vnnlib", network)
        options = Options.of(device="cpu", solver="scip", **options)
        job = SpecificationJob(network=network, specification=specification, options=options)
        return job.decide(options)

    return run


def on_identity(assertions):
    return properties.text(assertions, steps=1, features=1, outputs=1)


def solver_for(network, text, steps):
    """Z3's own reading of the file, tied to the network in rationals."""

    def affine(weight, vector, bias):
        rows = zip(weight.tolist(), bias.tolist(), strict=True)
        return [
            z3.Sum([Fraction(w) * v for w, v in zip(row, vector, strict=True)]) + Fraction(b)
            for row, b in rows
        ]

    (rnn, head), solver = network.layers, z3.Solver()
    weights, state = rnn.forward.weights, [z3.RealVal(0)] * head.weight.shape[1]
    for step in range(steps):
        frame = [z3.Real(f"X_{2 * step + k}") for k in range(2)]
        driven = affine(weights.input, frame, weights.input_bias)
        recalled = affine(weights.recurrent, state, weights.recurrent_bias)
        state = [z3.If(a + b > 0, a + b, 0) for a, b in zip(driven, recalled, strict=True)]
    outputs = affine(head.weight, state, head.bias)
    solver.add(z3.parse_smt2_string(text), *(z3.Real(f"Y_{k}") == y for k, y in enumerate(outputs)))
    return solver


def random_property(rng, network):
    """Two boxes and two conjunctions, with thresholds near the ends of what is sampled."""
    lows = np.round([[rng.uniform(-1, 1) for _ in range(4)] for _ in range(2)], 2)
    boxes = " ".join(properties.box(low, np.round(low + 0.4, 2)) for low in lows)
    x = lows[:, None] + np.random.default_rng(0).uniform(0, 0.4, (50, 4))
    y = network.logits(x.reshape(-1, 2, 2))

    def atom():
        a, b = rng.sample(range(3), 2)
        values = y[:, a] - 0.3 * y[:, b]
        limit = values.min() + np.ptp(values) * rng.uniform(-0.15, 0.15)
        return f"({rng.choice(['<', '<='])} (- Y_{a} (* 0.3 Y_{b})) {limit:.3f})"

    ways = " ".join(f"(and {atom()} {atom()})" for _ in range(2))
    return properties.text(f"(assert (or {boxes})) (assert (or {ways}))", steps=2)


@pytest.mark.parametrize("settings", [{}, {"attack": False}, {"mode": "solver"}], ids=str)
def test_verdicts_and_witnesses_agree_with_z3_on_the_whole_file(settings, decide):
    verdicts = []
    for seed in range(12):
        network = tiny.network(seed)
        text = random_property(random.Random(seed), network)
        result, solver = decide(network, text, **settings), solver_for(network, text, 2)
        assert result.verdict == ("falsified" if solver.check() == z3.sat else "verified"), seed
        verdicts.append(result.verdict)
        if result.verdict == "falsified":
            entries = enumerate(result.counterexample.ravel().tolist())
            assert solver.check(*(z3.Real(f"X_{k}") == Fraction(x) for k, x in entries)) == z3.sat
    assert min(map(verdicts.count, ("verified", "falsified"))) >= 3


@pytest.mark.parametrize(
    ("assertions", "verdicts"),
    [
        ("(and (<= 0 X_0 0.5) (>= Y_0 0.5))", ["falsified"]),
        ("(and (<= 0 X_0 0.5) (> Y_0 0.5))", ["verified", "unknown"]),
        ("(and (<= 0 X_0) (< X_0 0.5) (>= Y_0 0.5))", ["verified", "unknown"]),
        # The float64 nearest to 0.1 is above it, and so outside the box.
        ("(and (<= 0 X_0 0.1) (> Y_0 0.1))", ["verified", "unknown"]),
        ("(and (= X_0 0.1) (> Y_0 0.1))", ["verified", "unknown"]),
        # The float64 nearest to 0.3 is below it. The one violation is at 0.3 itself.
        ("(and (<= 0 X_0 0.3) (>= Y_0 0.3))", ["unknown"]),
        ("(and (<= 0 X_0 1) (>= Y_0 0.75) (<= Y_0 0.25))", ["verified"]),
        ("(or (and (<= 0 X_0 1) (>= Y_0 1.5)) (and (<= 2 X_0 3) (<= Y_0 1.5)))", ["verified"]),
        ("(or (and (<= 0 X_0 1) (>= Y_0 1.5)) (<= 2 X_0 3))", ["falsified"]),
    ],
)
def test_edges_and_ties_never_give_a_wrong_verdict(assertions, verdicts, decide):
    result = decide(IDENTITY, on_identity(f"(assert {assertions})"))
    assert result.verdict in verdicts
    assert result.reason == ("precision" if result.verdict == "unknown" else None)


def test_a_witness_on_a_rounded_end_is_moved_inside_and_stays_float32(decide):
    end = repr(float(np.float32(0.1)))
    result = decide(IDENTITY, on_identity(f"(assert (and (<= 0 X_0 {end}) (>= Y_0 0.09)))"))
    assert result.counterexample.dtype == np.float32
    assert Fraction(9, 100) <= Fraction(result.counterexample.item()) <= Fraction(end)


def test_an_input_held_at_a_decimal_is_falsified_at_that_decimal(decide):
    result = decide(IDENTITY, on_identity("(assert (and (= X_0 0.1) (> Y_0 0.05)))"))
    assert (result.verdict, result.counterexample.item()) == ("falsified", 0.1)
    assert "nearest float64" in result.notes[-1]


def test_the_margin_is_the_least_of_all_boxes_in_the_files_units(decide):
    text = on_identity("(assert (or (<= 0 X_0 0.5) (<= 1 X_0 2))) (assert (>= Y_0 2.1))")
    assert 0.0999 < decide(IDENTITY, text).margin_lower <= 0.1


def test_boxes_that_time_does_not_reach_are_not_verified(decide):
    text = on_identity("(assert (or (<= 0 X_0 1) (<= 2 X_0 3))) (assert (>= Y_0 9))")
    result = decide(IDENTITY, text, timeout=1e-9)
    assert (result.verdict, result.reason, result.margin_lower) == ("unknown", "timeout", None)
    with pytest.raises(InputError, match="one box"):
        decide(IDENTITY, text, certify=True)
