"""The input set's interface, and that the rest of the package keeps to it."""

import ast
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import hybrid_verifier
import tiny
from hybrid_verifier.question.robustness import region_around

PACKAGE = Path(hybrid_verifier.__file__).parent
MAY_ASK = {
    "question/region.py",
    # Its kernels.
    "trusted/input_sets.py",
    "bounding/minimiser.py",
    "accelerated/minimiser.py",
    # The checker, and its reader of certificates.
    "proof/certificate.py",
    "proof/checker/region.py",
    "proof/checker/replay.py",
}


def asks_the_norm(source):
    """Whether it compares, or matches on, some object's `norm` or a member of `Norm`."""
    tested = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            tested += [node.left, *node.comparators]
        elif isinstance(node, ast.Match):
            tested.append(node.subject)
    return any(
        isinstance(part, ast.Attribute)
        and (part.attr == "norm" or ast.unparse(part.value) == "Norm")
        for node in tested
        for part in (node, *getattr(node, "args", ()), *getattr(node, "elts", ()))
    )


def test_only_the_kinds_their_kernels_and_the_checker_ask_which_norm_it_is():
    paths = (path for path in PACKAGE.rglob("*.py") if asks_the_norm(path.read_bytes()))
    assert {path.relative_to(PACKAGE).as_posix() for path in paths} == MAY_ASK


@pytest.mark.parametrize("eps", [0, 0.3, 5])
@pytest.mark.parametrize("shape", [{}, {"clip": (0, 1)}, {"clip": (0, 1), "scale": [2, 0, 0.1, 1]}])
@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_the_support_function_is_never_passed_and_the_minimiser_reaches_it(norm, shape, eps):
    rng, exact = np.random.default_rng(0), np.vectorize(Fraction, otypes=[object])
    region = region_around(rng.random((3, 4)), eps, norm, **shape)
    rows = rng.normal(size=(8, 12))
    rows[0], rows[1, :6] = np.sign(rows[0]), 0  # ties, and entries that do not matter
    found = [*region.minimiser(-rows), *tiny.sample(region, 20)]
    points = np.array([region.project(x, np.float64) for x in found])
    assert all(map(region.contains, points))
    moves = (exact(points) - exact(region.center)).reshape(len(points), -1)
    reached, support = exact(rows) @ moves.T, region.support(rows)
    assert (reached.max(axis=1) <= exact(support)).all()
    np.testing.assert_allclose(reached.diagonal().astype(float), support, atol=1e-5)
    rows[:, :4] = 0
    np.testing.assert_allclose(region.support(rows[:, 4:], first=1), region.support(rows), 0, 1e-12)
