"""Statuses of the real solvers that must prove nothing."""

from dataclasses import replace

import pytest

from hybrid_encodings.backends import scip
from hybrid_encodings.pool import answer
from hybrid_encodings.task import SolverStatus, SolverTask
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Solver
from hybrid_verifier.processes import Worker
from solving.oracles import hard_leaf, needs_gurobi


def test_an_unfamiliar_scip_status(monkeypatch):
    monkeypatch.setattr(scip, "_tune", lambda model: model.setParam("limits/nodes", 0))
    assert answer(SolverTask(Solver.SCIP, hard_leaf())).status == SolverStatus.UNDECIDED


@needs_gurobi
def test_an_unfamiliar_gurobi_status(monkeypatch):
    from hybrid_encodings.backends import gurobi

    def fill(model, milp, fill=gurobi._fill):
        model.Params.IterationLimit = 0
        return fill(model, milp)

    monkeypatch.setattr(gurobi, "_fill", fill)
    assert answer(SolverTask(Solver.GUROBI, hard_leaf())).status == SolverStatus.UNDECIDED


@pytest.mark.parametrize("backend", ["scip", "z3", pytest.param("gurobi", marks=needs_gurobi)])
def test_an_exception_and_the_solver_s_own_time_limit(backend):
    task = SolverTask(Solver(backend), hard_leaf(), thorough=True)
    failed = answer(replace(task, leaf=replace(task.leaf, lower=task.leaf.lower[:3])))
    assert failed.status == SolverStatus.UNDECIDED
    assert "Error" in failed.detail
    assert answer(replace(task, deadline=Deadline.after(0.2))).status == SolverStatus.TIMEOUT


def test_a_solver_s_process_loads_nothing_slow():
    code = "{'torch', 'numba', 'scipy'} & set(__import__('sys').modules)"
    with Worker() as worker:
        for backend in (Solver.SCIP, Solver.Z3):
            task = SolverTask(backend, hard_leaf(), Deadline(0.0))
            assert worker.call(answer, task).status == SolverStatus.TIMEOUT
        assert worker.call(eval, code) == set()
