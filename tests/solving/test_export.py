"""Exported files, read back by the solvers' own parsers at their default settings."""

import numpy as np
import pytest
import z3
from pyscipopt import Model

import tiny
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.network.activations import ELU, GELU
from hybrid_verifier.network.layers import Dense, LayeredNetwork
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.solving.export import export
from solving.oracles import TRAPS, intervals, needs_gurobi


def read_with_scip(path):
    model = Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    assert model.getStatus() in ("optimal", "infeasible")
    return {v.name: model.getVal(v) for v in model.getVars()} if model.getNSols() else None


def read_with_gurobi(path):
    import gurobipy as gp

    with gp.Env(params={"OutputFlag": 0}) as env, gp.read(str(path), env) as model:
        model.optimize()
        assert model.Status in (gp.GRB.OPTIMAL, gp.GRB.INFEASIBLE, gp.GRB.INF_OR_UNBD)
        return {v.VarName: v.X for v in model.getVars()} if model.SolCount else None


def read_with_z3(path):
    solver = z3.Solver()
    solver.from_file(str(path))
    if (answer := solver.check()) == z3.unsat:
        return None
    assert answer == z3.sat
    found = solver.model()
    inputs = [x for x in found if x.name().startswith("x_")]
    return {x.name(): float(found[x].as_decimal(20).rstrip("?")) for x in inputs}


READERS = [
    (".lp", read_with_scip),
    (".mps", read_with_scip),
    pytest.param(".lp", read_with_gurobi, marks=needs_gurobi),
    pytest.param(".mps", read_with_gurobi, marks=needs_gurobi),
    (".smt2", read_with_z3),
]


def curved(f):
    model = LayeredNetwork(features=1, layers=(Dense("unit", np.ones((2, 1)), np.zeros(2), f),))
    return robustness(model, region_around([[0.0]], 1.0), label=0)


def written(question, path):
    export(question, *intervals(question), path)
    return path


@pytest.mark.parametrize(("suffix", "read"), READERS)
@pytest.mark.parametrize(("norm", "radius"), [("inf", 2 / 7), ("2", 2 / 5), ("1", 2 / 4)])
def test_feasible_just_when_some_rival_wins(tmp_path, suffix, read, norm, radius):
    """Class 0 scores 2, class 1 at most half as much as class 2, and class 2 relu(3a + 4b)."""
    model = tiny.relu_network([[3, 4]], [[0]], [0], [[0], [0.5], [1]], [2, 0, 0])

    def solution(share, target=None):
        question = robustness(model, region_around([[0, 0]], share * radius, norm), target=target)
        return read(written(question, tmp_path / f"leaf{suffix}"))

    assert solution(0.98) is None
    assert solution(1.02, target=1) is None
    found = solution(1.02)
    x = np.array([found["x_0_0"], found["x_0_1"]])
    assert x @ [3, 4] >= 2 - 1e-5
    assert np.linalg.norm(x, float(norm)) <= 1.02 * radius + 1e-5


@pytest.mark.parametrize(("suffix", "read"), READERS)
def test_huge_and_tiny_scales(tmp_path, suffix, read):
    for kind in ("tiny box", "growth"):
        assert not read(written(TRAPS[f"{kind}, safe"][0], tmp_path / f"leaf{suffix}"))
        assert read(written(TRAPS[f"{kind}, broken"][0], tmp_path / f"leaf{suffix}"))


def test_smt_is_exact(tmp_path):
    assert read_with_z3(written(TRAPS["tie"][0], tmp_path / "tie.SMT2"))
    assert not read_with_z3(written(TRAPS["near tie"][0], tmp_path / "near.smt2"))


@pytest.mark.parametrize(
    ("question", "name", "error", "message"),
    [
        (tiny.question(0, "lstm"), "a.lp", UnsupportedModelError, "product and sigmoid and tanh"),
        (curved(GELU), "a.smt2", UnsupportedModelError, "uses gelu, which no linear"),
        (curved(ELU), "a.mps", UnsupportedModelError, "uses elu, which no linear"),
        (tiny.question(0), "a.txt", InputError, r"\.lp, \.mps or \.smt2"),
        (tiny.question(0), "missing/a.lp", InputError, "Cannot write"),
        (TRAPS["overflow"][0], "a.mps", InputError, r"export to \.smt2"),
    ],
)
def test_refusals_leave_no_file(tmp_path, question, name, error, message):
    with pytest.raises(error, match=message):
        written(question, tmp_path / name)
    assert not list(tmp_path.iterdir())
