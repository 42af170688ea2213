"""The checker stands alone, and no multipliers make it prove what is false."""

import ast
import math
import subprocess
import sys
from fractions import Fraction
from itertools import product
from pathlib import Path

import mpmath
import numpy as np
import pytest
from flint import arb, ctx
from scipy.optimize import linprog

import tiny
from hybrid_verifier.network.activations import Ramp, Rectifier, Tanh
from hybrid_verifier.network.program import Affine, Place, Program, Term, Unary
from hybrid_verifier.proof import checking
from hybrid_verifier.proof.certificate import LIMIT, LINE
from hybrid_verifier.proof.checker.balls import BITS, above, below
from hybrid_verifier.proof.checker.model import Model
from hybrid_verifier.proof.checker.region import Frame
from hybrid_verifier.proof.checker.sweep import Row, proved
from hybrid_verifier.proof.checker.units import UnitRule
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.robustness import region_around
from proof.proofs import X, network

PROOF = Path(checking.__file__).parent
SAMPLES = Path(__file__).parent / "format_1"
SHARED = {"arrays", "errors", "limits", "network", "formats"}
OWN = ("hybrid_verifier.proof.checker", "hybrid_verifier.proof.certificate")


@pytest.fixture(autouse=True)
def precision():
    with ctx.workprec(BITS), np.errstate(all="ignore"):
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
    assert ours <= SHARED | {"proof", "options", "notation"}
    assert "hybrid_verifier.proof.checker.sweep" in loaded
    assert {"hybrid_encodings", "numba", "torch", "hybrid_verifier.proof.writing"}.isdisjoint(
        loaded
    )


def test_balls_are_rounded_outwards():
    for top, bottom in [(1, 3), (-1, 10), (1, 4), (1, 10**330), (10**310, 3), (-(10**310), 3)]:
        ball, exact = arb(top) / bottom, Fraction(top, bottom)
        assert below(ball) <= exact <= above(ball)
        assert above(ball) <= math.nextafter(below(ball), math.inf) or abs(exact) > 1e308
    for odd in (math.nan, math.inf, -math.inf):
        assert (below(arb(odd)), above(arb(odd))) == (-math.inf, math.inf)


def by_mpmath(f, y):
    y = mpmath.mpf(y)
    if isinstance(f, Rectifier):
        return max(y, f.leak * y)
    if isinstance(f, Ramp):
        return f.low + (f.high - f.low) * min(max((y - f.left) / (f.right - f.left), 0), 1)
    return mpmath.tanh(y) if isinstance(f, Tanh) else 1 / (1 + mpmath.exp(-y))


@pytest.mark.parametrize("f", tiny.ACTIVATIONS.values(), ids=str)
def test_a_unit_is_never_below_its_least(f):
    rng, curve = np.random.default_rng(0), UnitRule(f)
    for _ in range(150):
        low, high = sorted((rng.normal(size=2) * rng.choice([1e-9, 1, 3, 50])).tolist())
        c, slope, hint = (rng.normal(size=3) * [1, 0.5, 2]).tolist()
        least = below(curve.least(c, arb(c * slope), low, high, hint))
        points = np.clip([*np.linspace(low, high, 12), 0, -1, 1, -3, 3, hint], low, high).tolist()
        with mpmath.workprec(200):
            reached = min(c * by_mpmath(f, y) - mpmath.mpf(c * slope) * y for y in points)
        assert least <= reached
        assert not curve.kinks or least >= reached - 1e-12


def frames_of(region):
    return [Frame(region, step) for step in range(len(region.center))]


def test_a_clipped_l1_ball_is_bounded_as_tightly_as_by_its_linear_program():
    region = region_around(X[:1], 0.7, "1", clip=(-1, 0.6), scale=[0.5, 1, 2])
    (frame,), c = frames_of(region), np.random.default_rng(0).normal(size=(20, 3))
    rooms = np.concatenate([0.6 - X[0], X[0] + 1])
    for row, least in zip(c, frame.least(c).entries(), strict=True):
        ball = {"A_ub": [np.tile(1 / region.scale[0], 2)], "b_ub": [0.7]}
        best = linprog([*row, *-row], bounds=[(0, room) for room in rooms], **ball)
        assert below(least) == pytest.approx(row @ X[0] + best.fun, abs=1e-9)


def box_of(model, frames):
    box = np.full((model.program.size, 2), [-np.inf, np.inf])
    box[: model.program.inputs] = np.concatenate([np.c_[f.lower, f.upper] for f in frames])
    for node in model.program.nodes:
        model.propagate(box, node.start, node.values.stop)
    return box


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_any_multipliers_give_a_true_bound(kind, norm):
    rng, program = np.random.default_rng(0), network(kind).unroll(3)
    region = region_around(X, rng.choice([0.01, 0.3]), norm, clip=(-1, 1), scale=[0.5, 0, 2])
    model, frames = Model(program), frames_of(region)
    box, values = box_of(model, frames), program.evaluate(tiny.sample(region, 500))
    assert ((box[:, 0] - 1e-12 <= values) & (values <= box[:, 1] + 1e-12)).all()
    rows = []
    for target in rng.integers(program.size, size=24).tolist():
        lines = [(v, rng.uniform(0, 1), rng.normal()) for v in rng.permutation(program.size)[9:]]
        limits = [(v, rng.normal() / 4) for v in rng.integers(program.size, size=target % 3)]
        tables = np.array(lines, LINE), np.array(limits, LIMIT)
        rows.append(Row(0, target, int(rng.choice([-1, 1])), 0.0, *tables, box))
    for row, bound in zip(rows, proved(model, frames, rows), strict=True):
        assert -math.inf < bound <= (row.sign * values[:, row.target]).min() + 1e-12


def chain(*weights):
    """Affine nodes, each of which reads the one before."""
    nodes, source, start = [], 0, weights[0].shape[-1]
    for weight in weights:
        nodes.append(Affine(start, len(weight), Place(), (Term(0, source, weight),), ()))
        source, start = start, start + len(weight)
    return Program(1, weights[0].shape[-1], tuple(nodes))


def least_output(program, x):
    region = Region(x, Norm.INF, 0.0, np.ones_like(x), x, x)
    model, frames = Model(program), frames_of(region)
    row = Row(
        0, program.size - 1, 1, 0.0, *(np.empty(0, t) for t in (LINE, LIMIT)), box_of(model, frames)
    )
    return proved(model, frames, [row])[0]


def test_what_floats_round_away_is_charged():
    # In floats the input's coefficient is (1 − 2⁻⁶⁰) − 1 = 0, whatever the order of the sum.
    program = chain(np.array([[1 + 2.0**-30], [1.0]]), np.array([[1 - 2.0**-30, -1.0]]))
    assert -2 < least_output(program, np.array([[2.0**60]])) <= -1


@pytest.mark.parametrize("divisor", [5.0, -5.0, 3.0, -3.0])
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_rounded_reciprocal_does_not_break_a_tie(divisor, sign):
    divisors, signs = np.array([divisor]), np.array([sign])
    quotient = Affine(1, 1, Place(), (Term(0, 0, 1 / divisors),), (), divisors)
    margin = Affine(2, 1, Place(), (Term(0, 1, signs),), (-signs,))
    assert -1e-15 < least_output(Program(1, 1, (quotient, margin)), divisors[None]) <= 0


def test_overflow_proves_nothing():
    program = chain(np.array([[1e300]]), np.array([[1e300]]))
    assert least_output(program, np.array([[1e-300]])) == -math.inf


def test_a_wide_diagonal_keeps_its_order():
    diagonal, x = np.arange(70.0), np.arange(70.0)[None] % 7
    assert least_output(chain(diagonal, np.ones((1, 70))), x) == diagonal @ x[0]


@pytest.mark.parametrize("leak", [0.0, 0.25])
@pytest.mark.parametrize("read", [0, 1], ids=["input", "operand"])
def test_a_rectifier_less_its_line_is_bounded_exactly(leak, read):
    f, one = Rectifier(leak), np.ones(1)
    for slope, ends in product([-1, 0, 0.25, 1, 2], [(-2, -1), (-1, 0), (-1, 2), (0, 1), (1, 2)]):
        gap = Affine(3, 1, Place(), (Term(0, 2, one), Term(0, read, -slope * one)), ())
        model = Model(Program(1, 1, (*chain(one).nodes, Unary(2, 1, Place(), 1, f), gap)))
        frames = frames_of(region_around([[np.mean(ends)]], np.ptp(ends) / 2))
        tables = np.array([(2, slope, 0)], LINE), np.empty(0, LIMIT)
        rows = [Row(0, 3, sign, 0.0, *tables, box_of(model, frames)) for sign in (1, -1)]
        y = np.linspace(*ends, 7)
        gaps = f(y) - slope * y
        assert proved(model, frames, rows) == pytest.approx([gaps.min(), -gaps.max()], abs=1e-15)
