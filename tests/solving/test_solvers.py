"""The choice of solver, and what happens when one is missing, refuses or misbehaves."""

import logging
import subprocess
import sys

import pytest

import tiny
from hybrid_encodings.task import SolverResult, SolverStatus
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Solver
from hybrid_verifier.search.answer import Reason
from hybrid_verifier.solving import solvers
from hybrid_verifier.solving.leaf import require
from solving.oracles import TRAPS, needs_gurobi, solve

SAFE = TRAPS["blunt needle"][0]


@pytest.fixture(autouse=True)
def _nothing_said_yet(caplog):
    solvers._say_once.cache_clear()
    caplog.set_level(logging.INFO, "hybrid_verifier")


def test_importing_loads_no_solver_and_starts_no_process():
    code = (
        "import sys, hybrid_verifier.solving.export, hybrid_verifier.solving.leaf\n"
        "assert not {'pyscipopt', 'gurobipy', 'z3', 'torch'} & set(sys.modules)\n"
        "assert not hybrid_verifier.solving.solvers.POOL.process_ids"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_gurobipy(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    with pytest.raises(InputError, match="pip install gurobipy"):
        require(Solver.GUROBI)
    assert [solve(SAFE, Solver.AUTO).solvers for _ in range(2)] == [("scip",)] * 2
    assert len(caplog.records) == 1


def assert_falls_back(question, caplog, cause):
    with pytest.raises(InputError, match=f"{cause}.*--solver auto"):
        solve(question, Solver.GUROBI)
    for _ in range(2):
        outcome = solve(question, Solver.AUTO)
        assert outcome.trust
        assert outcome.solvers == ("scip",)
    assert len(caplog.records) == 1


@needs_gurobi
def test_a_leaf_too_large_for_the_licence(caplog):
    question = tiny.question(0, eps=1e-5, steps=1, features=2100, units=1, classes=2)
    if solve(question, Solver.AUTO).solvers == ("gurobi",):
        pytest.skip("This Gurobi licence has no size limit.")
    assert_falls_back(question, caplog, "too large")
    assert solve(SAFE, Solver.AUTO).solvers == ("gurobi",)


@needs_gurobi
def test_an_unusable_licence(monkeypatch, tmp_path, caplog):
    (tmp_path / "gurobi.lic").write_text("")
    monkeypatch.setenv("GRB_LICENSE_FILE", str(tmp_path / "gurobi.lic"))
    monkeypatch.setattr(solvers, "POOL", solvers.SolverPool())
    assert_falls_back(SAFE, caplog, "refused")
    solvers.POOL.stop()


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (SolverStatus.UNDECIDED, Reason.PRECISION),
        (SolverStatus.FOUND, Reason.PRECISION),
        (SolverStatus.TIMEOUT, Reason.TIMEOUT),
        (SolverStatus.MEMORY, Reason.MEMORY),
    ],
)
def test_only_emptiness_is_a_proof(monkeypatch, status, reason):
    monkeypatch.setattr(solvers.POOL, "run", lambda task: SolverResult(status))
    outcome = solve(SAFE, Solver.SCIP)
    assert (outcome.trust, outcome.witness, outcome.reason) == (None, None, reason)


def test_z3_takes_over_from_a_failed_milp(monkeypatch, caplog):
    real, failure = solvers.POOL.run, SolverResult(SolverStatus.UNDECIDED, detail="error in the LP")
    monkeypatch.setattr(
        solvers.POOL, "run", lambda t: real(t) if t.backend == Solver.Z3 else failure
    )
    assert solve(SAFE, Solver.SCIP).trust == "exact"
    assert "error in the LP" in caplog.text


def test_solvers_print_nothing(monkeypatch, capfd):
    monkeypatch.setattr(solvers, "POOL", solvers.SolverPool())
    assert solve(SAFE, Solver.AUTO, exactly=True).trust
    solvers.POOL.stop()
    assert capfd.readouterr() == ("", "")
