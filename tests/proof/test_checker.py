"""The checker stands alone, and no multipliers make it prove what is false."""

import ast
import math
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from itertools import chain as joined
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import tiny
from hybrid_verifier.network.activations import RELU, Rectifier
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.layers import Normalise
from hybrid_verifier.network.program import Affine, Place, Program, Term, Unary
from hybrid_verifier.network.roundoff import in_arithmetic, rates_of
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.proof import checking
from hybrid_verifier.proof.certificate import LIMIT, LINE
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.region import CheckedRegion
from hybrid_verifier.proof.checker.roundoff import Roundoff
from hybrid_verifier.proof.checker.sweep import BoundRows, Intervals, proved
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.robustness import region_around
from proof.proofs import CURVES, X, network

PROOF = Path(checking.__file__).parent
SAMPLES = Path(__file__).parent / "format_1"
SHARED = {"arrays", "errors", "limits", "network", "notation", "formats"}
OWN = ("hybrid_verifier.proof.checker", "hybrid_verifier.proof.certificate")


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def test_the_checker_imports_only_the_model_and_its_readers():
    files = [PROOF / "checking.py", PROOF / "certificate.py", *(PROOF / "checker").glob("*.py")]
    names = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names.add(node.module)
        elif isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
    ours = {name for name in names if name.startswith("hybrid_verifier")}
    assert {name.split(".")[1] for name in ours if not name.startswith(OWN)} == SHARED
    others = {name.split(".")[0] for name in names - ours}
    assert others - sys.stdlib_module_names == {"flint", "numpy"}
    assert "importlib" not in others


def test_checking_loads_none_of_the_search():
    script = (
        "import sys, hybrid_verifier as hv\n"
        "assert all(hv.check(path, sys.argv[1]).accepted for path in sys.argv[2:])\n"
        "print(*sys.modules)"
    )
    files = [SAMPLES / "model.safetensors", *SAMPLES.glob("*.hvc")]
    loaded = subprocess.check_output([sys.executable, "-c", script, *files], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("hybrid_verifier.")}
    assert ours <= SHARED | {"checks", "proof", "options"}
    assert "hybrid_verifier.proof.checker.sweep" in loaded
    assert {"hybrid_encodings", "numba", "torch", "hybrid_verifier.proof.writing"}.isdisjoint(
        loaded
    )


def bounds(program, region, rows, arithmetic=None):
    """The box, and what each `(target, sign, lines, limits)` proves, with and without a leaf."""
    model, inputs = (
        CheckedProgram(program, arithmetic and Roundoff(program, arithmetic)),
        CheckedRegion(region),
    )
    ends = np.full((2, program.size), [[-np.inf], [np.inf]])
    ends[:, : program.inputs] = inputs.ends
    box, (targets, signs, lines, limits) = model.propagated(ends), zip(*rows, strict=True)
    counts = np.array([[len(part) for part in table] for table in (lines, limits)])
    tables = np.array([*joined(*lines)], LINE), np.array([*joined(*limits)], LIMIT)
    rows = BoundRows(np.array(targets), np.array(signs), counts, *tables)
    own = Intervals(ends[..., None].repeat(len(targets), 2), np.arange(program.size), 0)
    found = proved(model, inputs, box, rows, None)
    np.testing.assert_allclose(proved(model, inputs, box, rows, own), found, atol=1e-13)
    return box, found


@pytest.mark.parametrize("norm", ["1", "2"])
def test_a_clipped_ball_is_bounded_as_tightly_as_by_a_solver(norm):
    region = region_around(X[:1], 0.7, norm, clip=(-1, 0.6), scale=[0.5, 1, 2])
    c, rooms = np.random.default_rng(0).normal(size=(20, 3)), [*(0.6 - X[0]), *(X[0] + 1)]
    _, found = bounds(chain(c), region, [(3 + k, 1, [], []) for k in range(len(c))])
    unit, power = np.tile(region.scale[0], 2) * 0.7, int(norm)
    ball = {"type": "ineq", "fun": lambda move: 1 - ((move / unit) ** power).sum()}
    settings = {"bounds": [(0, room) for room in rooms], "constraints": ball, "tol": 1e-12}
    for row, least in zip(c, found, strict=True):
        best = minimize(np.r_[row, -row].dot, np.zeros(6), **settings)
        assert least == pytest.approx(row @ X[0] + best.fun, abs=1e-7)


def test_the_inputs_are_rounded_outwards():
    rng = np.random.default_rng(0)
    x, scale = rng.normal(size=(2, 1, 200)) * 10.0 ** rng.integers(-20, 20, (2, 1, 200))
    ends = CheckedRegion(region_around(x, 0.1, scale=abs(scale[0]))).ends
    for (low, high), center, factor in zip(ends.T.tolist(), x[0], scale[0], strict=True):
        reach = Fraction(0.1) * abs(Fraction(factor))
        assert low <= Fraction(center) - reach < Fraction(center) + reach <= high


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_any_multipliers_give_a_true_bound(kind, norm):
    rng, program = np.random.default_rng(0), network(kind).unroll(3)
    region = region_around(X, rng.choice([0.01, 0.3]), norm, clip=(-1, 1), scale=[0.5, 0, 2])
    values, rows = program.evaluate(tiny.sample(region, 500)), []
    for target in rng.integers(program.size, size=24).tolist():
        lines = [(v, rng.uniform(0, 1), rng.normal()) for v in rng.permutation(program.size)[9:]]
        limits = [(v, rng.normal() / 4) for v in rng.integers(program.size, size=target % 3)]
        rows.append((target, rng.choice([-1, 1]), lines, limits))
    box, found = bounds(program, region, rows)
    assert ((box.ends[0] <= values) & (values <= box.ends[1])).all()
    for (target, sign, _, _), bound in zip(rows, found, strict=True):
        assert -math.inf < bound <= (sign * values[:, target]).min()


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_float32_run_stays_inside_what_is_proved_of_it(kind):
    program = network(kind).unroll(3)
    program = replace(program, nodes=(*program.nodes, margins_after(program)))
    targets = range(program.outputs.start)
    rows = [(target, sign, [], []) for sign in (1, -1) for target in targets]
    run = program.evaluate(X * 1e3, np.float32)[targets]
    for arithmetic, holds in ((None, False), ("float32", True)):
        box, found = bounds(program, region_around(X * 1e3, 0), rows, arithmetic)
        assert ((box.ends[0, targets] <= run) & (run <= box.ends[1, targets])).all() == holds
        assert (found <= np.r_[run, -run]).all() == holds


def margins_after(program):
    last = program.nodes[-1]
    return Affine(
        program.size, last.width, Place(), (Term(0, last.start, np.ones(last.width)),), ()
    )


@pytest.mark.parametrize("arithmetic", [Arithmetic.FLOAT32, Arithmetic.FLOAT64])
def test_the_allowances_are_just_below_those_of_the_search(arithmetic):
    build = Builder(1, 3)
    normalise = Normalise.of_batch("norm", X[0], np.ones(3), 1e-5, X[1], X[2])
    y = normalise.of(build, build.dense(np.triu(X), build.apply(RELU, build.frames[0]), X[0]))
    for f in CURVES:
        y = build.multiply(build.apply(f, y), y.rounded(2))
    program, rng = in_arithmetic(build.finish(y), arithmetic, 64), np.random.default_rng(0)
    roundoff, rates = Roundoff(program, arithmetic), rates_of(program)
    for node, size in product(program.nodes, [0, 1e-3, 1e3, 1e38]):
        mass, result = rng.random((2, node.width)) * size
        ours = roundoff.allowance(node, mass, result)
        theirs = rates[node.start].allowance(mass, result, arithmetic.largest)
        known = result < (node.activation.float_limit if isinstance(node, Unary) else np.inf)
        assert ((theirs * (1 - 2e-6) <= ours) & (ours <= theirs))[known].all()
        assert np.isinf(ours[~known]).all()


def chain(*weights):
    """Affine nodes, each of which reads the one before."""
    nodes, source, start = [], 0, weights[0].shape[-1]
    for weight in weights:
        nodes.append(Affine(start, len(weight), Place(), (Term(0, source, weight),), ()))
        source, start = start, start + len(weight)
    return Program(1, weights[0].shape[-1], tuple(nodes))


def least_output(program, x):
    region = Region(x, Norm.INF, 0.0, np.ones_like(x), x, x)
    return bounds(program, region, [(program.size - 1, 1, [], [])])[1][0]


def test_what_floats_round_away_is_charged():
    # In floats the input's coefficient is (1 − 2⁻⁶⁰) − 1 = 0, whatever the order of the sum.
    program = chain(np.array([[1 + 2.0**-30], [1.0]]), np.array([[1 - 2.0**-30, -1.0]]))
    assert -(2.0**22) < least_output(program, np.array([[2.0**60]])) <= -1


@pytest.mark.parametrize("divisor", [5.0, -5.0, 3.0, -3.0])
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_rounded_reciprocal_does_not_break_a_tie(divisor, sign):
    divisors, signs = np.array([divisor]), np.array([sign])
    quotient = Affine(1, 1, Place(), (Term(0, 0, 1 / divisors),), (), divisors)
    margin = Affine(2, 1, Place(), (Term(0, 1, signs),), (-signs,))
    assert -1e-12 < least_output(Program(1, 1, (quotient, margin)), divisors[None]) <= 0


def test_overflow_proves_nothing():
    program = chain(np.array([[1e300]]), np.array([[1e300]]))
    assert not least_output(program, np.array([[1e-300]])) > -math.inf


def test_a_wide_diagonal_keeps_its_order():
    diagonal, x = np.arange(70.0), np.arange(70.0)[None] % 7
    least = least_output(chain(diagonal, np.ones((1, 70))), x)
    assert least == pytest.approx(diagonal @ x[0], 1e-11)


@pytest.mark.parametrize("leak", [0.0, 0.25])
@pytest.mark.parametrize("read", [0, 1], ids=["input", "operand"])
def test_a_rectifier_less_its_line_is_bounded_exactly(leak, read):
    f, one = Rectifier(leak), np.ones(1)
    for slope, ends in product([-1, 0, 0.25, 1, 2], [(-2, -1), (-1, 0), (-1, 2), (0, 1), (1, 2)]):
        gap = Affine(3, 1, Place(), (Term(0, 2, one), Term(0, read, -slope * one)), ())
        program = Program(1, 1, (*chain(one).nodes, Unary(2, 1, Place(), 1, f), gap))
        region = region_around([[np.mean(ends)]], np.ptp(ends) / 2)
        _, found = bounds(program, region, [(3, sign, [(2, slope, 0)], []) for sign in (1, -1)])
        y = np.linspace(*ends, 7)
        gaps = f(y) - slope * y
        assert found == pytest.approx([gaps.min(), -gaps.max()], abs=1e-11)
