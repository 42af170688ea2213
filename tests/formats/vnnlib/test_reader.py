import gzip
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest
import z3

import properties
import tiny
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.vnnlib.reader import read_vnnlib

NETWORK = tiny.network(0)
BOX = f"(assert {properties.box(0, 1, 2)})"
GRID = [-1.0, -0.5, 0.0, 0.5, 1.0]
"""So coarse that ties, where strictness decides, are common."""


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "a.vnnlib").write_text(text, encoding="utf-8")
        return read_vnnlib(tmp_path / "a.vnnlib", NETWORK)

    return from_text


def term(rng, depth):
    if not depth:
        return rng.choice([f"Y_{rng.randrange(3)}"] * 2 + [str(rng.choice(GRID))])
    parts = [term(rng, rng.randrange(depth)) for _ in range(rng.choice([2, 3]))]
    forms = [f"(+ {' '.join(parts)})", f"(- {' '.join(parts)})", f"(- {parts[0]})"]
    return rng.choice([*forms, f"(* {rng.choice(GRID)} {parts[0]})", f"(* {parts[0]} 2.0)"])


def condition(rng, depth, version):
    if depth:
        if version == 1 and rng.random() < 0.2:
            return f"(not {condition(rng, depth - 1, version)})"
        parts = (condition(rng, rng.randrange(depth), version) for _ in range(2))
        return f"({rng.choice(['and', 'or', 'or'])} {' '.join(parts)})"
    sign = rng.choice(["<", "<=", ">", ">="] * 2 + (["="] if version == 1 else ["==", "!="]))
    if rng.random() < 0.3:
        return f"({sign} X_{rng.randrange(2)} {rng.choice(GRID)})"
    return f"({sign} {term(rng, rng.randrange(3))} Y_{rng.randrange(3)})"


def is_unsafe(specification, x, y):
    def holds(row):
        value = row.constant + sum(weight * Fraction(y[k]) for k, weight in row.weights)
        return value < 0 if row.strict else value <= 0

    return any(
        ((case.box.inner.floor <= x) & (x <= case.box.inner.ceiling)).all()
        and any(all(map(holds, way)) for _, way in case.unsafe)
        for case in specification.cases
    )


def smt_oracle(text):
    """Version 1 is SMT-LIB, which Z3 parses."""
    formula = z3.And(*z3.parse_smt2_string(text))

    def holds(x, y):
        named = [(f"{name}_{k}", v) for name, vs in (("X", x), ("Y", y)) for k, v in enumerate(vs)]
        values = [(z3.Real(name), z3.RealVal(value)) for name, value in named]
        return z3.is_true(z3.simplify(z3.substitute(formula, *values)))

    return holds


def standard_oracle(text):
    """Evaluates the syntax tree of the standard's own parser."""
    query = pytest.importorskip("vnnlib").parse_query_string(text)
    functions = {
        "And": lambda *parts: all(parts),
        "Or": lambda *parts: any(parts),
        "LessThan": operator.lt,
        "LessEqual": operator.le,
        "GreaterThan": operator.gt,
        "GreaterEqual": operator.ge,
        "Equal": operator.eq,
        "NotEqual": operator.ne,
        "Negate": operator.neg,
        "Plus": lambda *parts: sum(parts),
        "Minus": lambda first, *rest: first - sum(rest),
        "Multiply": lambda *parts: math.prod(parts),
    }

    def value(node, arrays):
        kind = type(node).__name__
        if kind == "Var":
            return arrays[node.name][node.indices[-1]]
        if kind == "Float":
            return node.value
        return functions[kind](*(value(child, arrays) for child in node.children()))

    return lambda x, y: all(value(a.expr, {"X": x, "Y": y}) for a in query.assertions)


@pytest.mark.parametrize(("version", "oracle"), [(1, smt_oracle), (2, standard_oracle)])
def test_random_properties_mean_what_an_independent_parser_reads(version, oracle, read):
    rng, outcomes = random.Random(version), []
    for _ in range(60):
        parts = [properties.box(-1.0, 0.5, 2), *(condition(rng, 3, version) for _ in range(2))]
        text = properties.text("".join(f"(assert {p})\n" for p in parts), version, steps=1)
        holds = oracle(text)
        try:
            specification = read(text)
        except InputError as error:
            if "says nothing of the outputs" in str(error):
                continue
            assert "contradict" in str(error)  # noqa: PT017
            specification = None
        for _ in range(20):
            x, y = rng.choices(GRID, k=2), rng.choices(GRID, k=3)
            outcomes.append(holds(x, y))
            assert outcomes[-1] == bool(specification and is_unsafe(specification, x, y)), text
    assert min(outcomes.count(True), outcomes.count(False)) > 200


def test_decimal_ends_are_enclosed_from_both_sides(read):
    bounds = "(assert (> X_0 0.5)) (assert (<= X_0 0.7)) (assert (= X_1 1e-1))"
    box = read(properties.text(bounds + "(assert (< Y_0 0))", steps=1)).cases[0].box
    outer, inner = (
        [Fraction(end) for end in (*region.floor[0], *region.ceiling[0])]
        for region in (box.outer, box.inner)
    )
    assert outer[0] == Fraction(1, 2) < inner[0]
    assert inner[2] < Fraction(7, 10) < outer[2]
    assert outer[1] < Fraction(1, 10) < outer[3]
    assert box.gaps.tolist() == [[False, True]]


def test_numbers_are_the_rationals_that_they_spell(read):
    unsafe = "(assert (<= (+ (* 0.1 Y_2) (/ Y_0 3)) (- 2.5E-1)))"
    ((name, (row,)),) = read(properties.text(BOX + unsafe, steps=1)).cases[0].unsafe
    assert row.weights == ((0, Fraction(1, 3)), (2, Fraction(1, 10)))
    assert (row.constant, name) == (Fraction(1, 4), "0.333333333 Y_0 + 0.1 Y_2 ≤ -0.25")


def test_comments_solver_commands_and_windows_text_change_nothing(read):
    text = properties.text(BOX + "; (assert (< Y_1 0))\n(assert (< Y_0 0)) (check-sat)", steps=1)
    (case,) = read("\ufeff(set-logic QF_LRA)\n" + text.replace("\n", "\r\n")).cases
    assert [name for name, _ in case.unsafe] == ["Y_0 < 0"]


def test_inputs_are_numbered_frame_by_frame(read):
    assertions = f"(assert {properties.box(np.arange(6.0), 9.0)}) (assert (< Y_0 0.0))"
    for version in (1, 2):
        box = read(properties.text(assertions, version)).cases[0].box
        assert box.outer.floor.tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("assertions", "message"),
    [
        ("(assert (<= X_0 1)) (assert (< Y_0 0))", "X_0 no lower bound"),
        (BOX, "says nothing of the outputs"),
        (BOX + "(assert (<= Y_0 0)) (check-sat) (assert (>= Y_0 1))", "comes after .check-sat"),
        (BOX + "(assert (<= Y_0 0)) (exit) (assert (>= Y_0 1))", "comes after"),
        (BOX + "(assert (> X_0 2)) (assert (< Y_0 0))", "contradict"),
        (BOX + "(assert (< X_0 X_1))", "relates an input"),
        (BOX + "(assert (< X_0 Y_0))", "relates an input"),
        (BOX + "(assert (< (* Y_0 Y_1) 0))", "not linear"),
        (BOX + "(assert (< (/ Y_0 0) 0))", "not linear"),
        (BOX + "\n(assert (< Y_3 0))", "Line 7 .* 'Y_3'"),
        (BOX + "(assert (=> (< Y_0 0) (< Y_1 0)))", "use and, or, not"),
        (BOX + "(assert (< Y_0 0)", "never closed"),
        (BOX + "(define-fun z () Real 0)", "use declarations and assertions"),
    ],
)
def test_what_cannot_be_verified_is_explained(assertions, message, read):
    with pytest.raises(InputError, match=message):
        read(properties.text(assertions, steps=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (properties.text("", steps=1, features=3), "declares 3 inputs"),
        (properties.text("", outputs=2), "declares 2 outputs"),
        (properties.text("", 2, steps=2, features=3), r"the model takes \[1, 3, 2\]"),
        (properties.text("", 2).replace("2.0", "3.0"), "version"),
        (properties.text("", 2).replace("float32", "int8"), "int8"),
        (properties.text("", 2) * 2, "more than one network"),
    ],
)
def test_a_property_of_another_model_is_refused(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


PLAIN = properties.text(f"{BOX}(assert (<= Y_0 Y_1))", steps=1)


def test_a_packed_file_is_the_same_property(read, tmp_path):
    (path := tmp_path / "a.vnnlib.GZ").write_bytes(gzip.compress(PLAIN.encode()))
    packed, plain = read_vnnlib(path, NETWORK), read(PLAIN)
    assert (packed.digest, packed.cases[0].unsafe) == (plain.digest, plain.cases[0].unsafe)
    for content, message in [
        (path.read_bytes()[:-9], "damaged or is not a gzip file"),
        (gzip.compress(b" " * (2**24 + 1), 1), "Once unpacked, .* past the limit"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_vnnlib(path, NETWORK)


def test_reading_stops_at_the_deadline(tmp_path):
    (path := tmp_path / "a.vnnlib").write_text(PLAIN)
    with pytest.raises(OutOfTimeError):
        read_vnnlib(path, NETWORK, deadline=Deadline.after(0))
