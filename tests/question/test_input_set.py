"""The input set's interface, and that the rest of the package keeps to it."""

import ast
from pathlib import Path

import numpy as np
import pytest

import hybrid_verifier
import tiny
from hybrid_verifier.question.robustness import region_around

PACKAGE = Path(hybrid_verifier.__file__).parent
MAY_ASK = {
    "question/region.py",
    "runs/asking/claim.py",  # which refuses a norm where there is no ball
    # Its kernels.
    "trusted/input_sets.py",
    "trusted/device_inputs.py",
    "bounding/minimiser.py",
    "bounding/sketch.py",
    "accelerated/minimiser.py",
    # The checker, and its reader of certificates.
    "proof/certificate.py",
    "proof/checker/region.py",
    "proof/checker/zonotopes.py",
    "proof/checker/replay.py",
    "proof/checker/cover.py",
}


def asks_the_norm(source):
    """Whether it compares, or matches on, some object's `norm` or a member of `Norm`."""
    tested = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            # Whether two records agree, or one has no norm, does not ask which it is.
            if not all(".norm" in text or text == "None" for text in map(ast.unparse, sides)):
                tested += sides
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
def test_the_balls_hold_the_region_or_else_its_box_is_no_larger(norm, shape, eps):
    region = region_around(np.random.default_rng(0).random((3, 4)), eps, norm, **shape)
    if eps < 5:
        assert (region.balls is None) == (norm == "inf" or not eps)
    elif shape == {"clip": (0, 1)}:
        assert region.balls is None
    if eps < 5 and region.balls:
        radii, dual = region.balls
        moves = (tiny.sample(region, 200) - region.center) / radii
        sizes = np.linalg.norm(moves, {2: 2, np.inf: 1}[dual], axis=-1)
        assert 0.9 < sizes.max() <= 1 + 1e-12
