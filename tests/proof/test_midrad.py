"""The arithmetic of the checker's forward steps, against rationals and flint's balls."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat

from hybrid_verifier.proof.checker import lifting, zonotopes
from hybrid_verifier.proof.checker.midrad import MidRad

rationals = np.vectorize(Fraction, [object])


def numbers(rng, size, spread):
    """Intervals, and an end of each."""
    mid = rng.normal(size=(6, 6)) * size * 10.0 ** rng.integers(-3, 3, (6, 6))
    rad = abs(mid) * spread * rng.random((6, 6))
    return MidRad(mid, rad), rationals(mid) + rationals(rad) * rng.choice([-1, 1], (6, 6))


def holds(found, exact):
    return (abs(rationals(found.mid) - exact) <= rationals(found.rad)).all() and (
        (rationals(found.lower) <= exact) & (exact <= rationals(found.upper))
    ).all()


@pytest.mark.parametrize("spread", [0, 1e-15, 0.9])
@pytest.mark.parametrize("sizes", [(1, 1), (1e-160, 1e-160), (1e-320, 1e140), (1e140, 1e-9)])
def test_each_operation_holds_the_exact_result(sizes, spread):
    rng = np.random.default_rng(0)
    (a, x), (b, y) = (numbers(rng, size, spread) for size in sizes)
    for operation in (operator.add, operator.sub, operator.mul, operator.matmul):
        assert holds(operation(a, b), operation(x, y))
        assert holds(operation(a, b.mid), operation(x, rationals(b.mid)))
    assert holds(a.sum(), x.sum(0))
    assert holds(a.gram(), x @ x.T)
    assert holds(b.inverse(), 1 / y)
    assert holds(MidRad.between(a.mid, abs(b.mid) + abs(a.mid)), rationals(a.mid))
    assert (rationals(a.root()) ** 2 >= x).all()


@np.errstate(all="ignore")
def test_an_overflow_leaves_no_finite_end():
    huge = MidRad([1e300]) * 1e300
    for found in (
        huge,
        huge * 0.0,
        huge - huge,
        huge.inverse(),
        MidRad([1.0], np.ones(1)).inverse(),
    ):
        assert not np.isfinite([found.lower, found.upper]).any()


@pytest.mark.parametrize("rank", [0, 2, 9])
def test_a_factor_leaves_a_positive_definite_residual(rank):
    rng = np.random.default_rng(rank)
    rows = rng.normal(size=(5, rank)) * 10.0 ** rng.integers(-9, 9, (5, 1))
    lower = rationals(zonotopes.factor(MidRad(rows).gram()))
    residual = lower @ lower.T - rationals(rows) @ rationals(rows).T
    for size in range(1, 6):
        corner = [fmpq(q.numerator, q.denominator) for q in residual[:size, :size].flat]
        assert fmpq_mat(size, size, corner).det() > 0
    assert (residual.diagonal() <= 1e-11 * (rows**2).sum(1) + 1e-99).all()


def test_a_wrong_factor_is_not_believed(monkeypatch):
    gram, cholesky = MidRad([[1.0, 0.0], [0.9, 0.1]]).gram(), np.linalg.cholesky
    for change in (1 - 1e-9, np.array([[1.1, 0], [-1.1, 1.1]]), np.nan):
        monkeypatch.setattr(np.linalg, "cholesky", lambda a, change=change: cholesky(a) * change)
        with pytest.raises(OverflowError):
            zonotopes.factor(gram)


@pytest.mark.parametrize("order", [2, 3])
def test_the_gram_matrix_of_forms_holds_the_exact_one(order):
    rng, count, units = np.random.default_rng(order), 2, 3
    outer = rng.normal(size=(count * units, 4)) * 10.0 ** rng.integers(-6, 6, (count * units, 1))
    inner = MidRad(outer).gram()
    mids = rng.normal(size=(units, *[count] * order, 1))
    for doubt in (0, 1e-9):
        forms = MidRad(mids, abs(mids) * doubt)
        found = lifting._gram(forms, inner, np.sqrt(inner.size.diagonal()))
        tensors = []
        for unit, form in enumerate(rationals(mids[..., 0]) + rationals(forms.rad[..., 0])):
            for _ in range(order):
                form = np.tensordot(form, rationals(outer[unit::units]), (0, 0))
            tensors.append(form.ravel())
        exact = np.array(tensors) @ np.array(tensors).T
        assert (abs(exact - rationals(found.mid)) <= rationals(found.rad)).all()
        assert (found.rad.diagonal() < (1e-11 + 100 * doubt) * found.mid.diagonal()).all()
