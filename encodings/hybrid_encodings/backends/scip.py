"""SCIP, which needs no licence. It also writes the `.lp` and `.mps` files."""

import math
import re
from pathlib import Path

from pyscipopt import SCIP_PARAMSETTING, Expr, ExprCons, Model, Variable, quicksum
from pyscipopt.scip import Term

from hybrid_encodings.big_m import CLEAR_VIOLATION, GAP, OBJECTIVE_SCALE, POINTS, Encoding, encode
from hybrid_encodings.leaf import Leaf
from hybrid_encodings.milp import TOLERANCE, Milp
from hybrid_encodings.task import MEMORY_MEGABYTES, SolverResult, SolverStatus, SolverTask

# The cutoff is a bound of the objective's variable, so "infeasible" is the only proof.
_STATUSES = {
    "infeasible": SolverStatus.EMPTY,
    "optimal": SolverStatus.FOUND,
    "gaplimit": SolverStatus.FOUND,
    "primallimit": SolverStatus.FOUND,
    "timelimit": SolverStatus.TIMEOUT,
    "memlimit": SolverStatus.MEMORY,
}
_HALVED_SQUARE = re.compile(r"^( +(\S+) +\2 +)0\.5 *\n(?:\1)0\.5 *\n", re.MULTILINE)
"""In an `.mps` file SCIP lists a square as two halves, which Gurobi refuses as duplicates."""


def solve(task: SolverTask) -> SolverResult:
    return _optimise(encode(task.leaf, deadline=task.deadline), task)


def write(leaf: Leaf, path: Path) -> None:
    """Writes the MILP in the format that the suffix names, with a named variable for each input."""
    encoding = encode(leaf, cautious=False)
    model, variables = _model(encoding.milp)
    for value, form in enumerate(encoding.values[: leaf.program.inputs]):
        moves = zip(form.weights, form.columns, strict=True)
        x = model.addVar(leaf.input_name(value), lb=None)
        model.addCons(x - quicksum(w * variables[k] for w, k in moves) == form.constant)
    model.writeProblem(str(path), verbose=False)
    path.write_text(_HALVED_SQUARE.sub(r"\g<1>1\n", path.read_text("ascii")), "ascii")


def _optimise(encoding: Encoding, task: SolverTask) -> SolverResult:
    model, variables = _model(encoding.milp)
    model.setObjective(OBJECTIVE_SCALE * variables[encoding.milp.objective])
    _tune(model)
    model.setParams(
        {
            "numerics/feastol": TOLERANCE,
            "limits/gap": GAP,
            "limits/memory": MEMORY_MEGABYTES,
            "limits/time": min(task.deadline.remaining, model.infinity()),
            "misc/catchctrlc": False,
            "randomization/randomseedshift": task.seed % 2**30,
        }
    )
    if not task.thorough:
        model.setParam("limits/primal", CLEAR_VIOLATION)
    # Without the GIL, so that the process can still notice that its parent is gone.
    model.optimizeNogil()
    status = model.getStatus()
    points = [encoding.point([found[v] for v in variables]) for found in model.getSols()[:POINTS]]
    return SolverResult(
        _STATUSES.get(status, SolverStatus.UNDECIDED), tuple(points), status != "primallimit"
    )


def _tune(model: Model) -> None:
    model.setPresolve(SCIP_PARAMSETTING.FAST)
    model.setHeuristics(SCIP_PARAMSETTING.OFF)
    model.setSeparating(SCIP_PARAMSETTING.OFF)
    # Of all cuts, only the cones' own repay their cost.
    model.setParams({"constraints/nonlinear/sepafreq": 1, "nlp/disable": True})
    model.setParams({"separating/maxrounds": 1, "separating/maxroundsroot": 10})


def _model(milp: Milp) -> tuple[Model, list[Variable]]:
    model = Model("leaf")
    model.hideOutput()
    variables = [
        model.addVar(f"z{k}", "B") if k in milp.binaries else model.addVar(f"t{k}", "C", low, high)
        for k, (low, high) in enumerate(zip(milp.lower, milp.upper, strict=True))
    ]
    terms = [Term(variable) for variable in variables]
    for row in milp.rows:
        linear = zip((terms[k] for k in row.columns.tolist()), row.weights.tolist(), strict=True)
        sides = (side if math.isfinite(side) else None for side in (row.low, row.high))
        model.addCons(ExprCons(Expr(dict(linear)), *sides))
    for cone in milp.cones:
        model.addCons(quicksum(variables[k] * variables[k] for k in cone) <= 1)
    return model, variables
