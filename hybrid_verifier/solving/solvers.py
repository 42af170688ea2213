"""Which solver gets a task, and the processes in which they all run."""

import logging
import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from hybrid_encodings.pool import SolverPool
from hybrid_encodings.task import SolverResult, SolverStatus, SolverTask
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Solver

_PACKAGES = {
    Solver.SCIP: ("pyscipopt", "pyscipopt"),
    Solver.GUROBI: ("gurobipy", "gurobipy"),
    Solver.Z3: ("z3", "z3-solver"),
}
"""Each solver's module, and what pip installs it by."""

POOL = SolverPool()


def require(solver: Solver) -> None:
    """Refuses a solver that was chosen by name and is not installed."""
    if solver != Solver.AUTO and not _installed(solver):
        raise InputError(
            f"The solver {solver} is not installed: run pip install {_PACKAGES[solver][1]}, "
            "or use --solver auto."
        )


def milp_backend(solver: Solver) -> Solver:
    """The back end that is tried first."""
    if solver != Solver.AUTO:
        return solver
    if _installed(Solver.GUROBI):
        return Solver.GUROBI
    _say_once(logging.INFO, "Gurobi is not installed, so SCIP solves the leaves.")
    return Solver.SCIP


def run(task: SolverTask, solver: Solver) -> tuple[Solver, SolverResult]:
    """The back end that took the task, and its result. `solver` is what the user chose."""
    result = POOL.run(task)
    if result.status == SolverStatus.UNAVAILABLE:
        cause = re.split(r"[;\n]", result.detail)[0].rstrip(".")
        if task.backend == solver:
            raise InputError(
                f"The solver {solver} refused a leaf ({cause}): use --solver auto, "
                "or check its licence and installation."
            )
        if task.backend == Solver.GUROBI:
            _say_once(logging.WARNING, f"SCIP solves the leaves that Gurobi refuses ({cause}).")
            return run(replace(task, backend=Solver.SCIP), solver)
    if result.detail:
        _say_once(logging.WARNING, f"The solver {task.backend} failed on a leaf: {result.detail}")
    return task.backend, result


def _installed(solver: Solver) -> bool:
    return find_spec(_PACKAGES[solver][0]) is not None


@cache
def _say_once(level: int, message: str) -> None:
    logging.getLogger("hybrid_verifier").log(level, "%s", message)
