"""An exported problem holds the finite choices of its set, and not just their hull."""

import pyscipopt
import pytest
import z3

from changing import SYNONYMS, Toy
from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.options import Method
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.solving.export import export


def feasible(path):
    if path.suffix == ".smt2":
        solver = z3.Solver()
        solver.from_file(str(path))
        return solver.check() == z3.sat
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    return model.getStatus() == "optimal"


@pytest.mark.parametrize("suffix", [".lp", ".smt2"])
@pytest.mark.parametrize(
    ("claim", "wider"),
    [
        ({"max_frames": 1, "eps": 0.25}, {"max_frames": 3}),
        ({"synonyms": SYNONYMS, "max_words": 1}, {"max_words": 3}),
        ({"fault": "drift", "eps": 0.5}, {"fault": "offset"}),
    ],
)
def test_it_is_feasible_just_when_brute_force_finds_a_violation(claim, wider, suffix, tmp_path):
    toys = (Toy(seed, text="synonyms" in claim) for seed in range(300))
    toy = next(t for t in toys if min(t.least_margin(claim), -t.least_margin(claim | wider)) > 0.01)
    for asked in (claim, claim | wider):
        question = Claim(**asked, arithmetic="real").pose(toy.network, toy.x)
        (box,) = enclose([question], Method.INTERVAL)
        export(question, box.lower, box.upper, path := tmp_path / f"question{suffix}")
        assert feasible(path) == (asked is not claim)
