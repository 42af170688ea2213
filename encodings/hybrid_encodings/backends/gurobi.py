"""Gurobi. Its licence can refuse at the start, or only once it sees how large a leaf is."""

import math
from functools import cache

import gurobipy as gp
from gurobipy import GRB

from hybrid_encodings.big_m import CLEAR_VIOLATION, GAP, OBJECTIVE_SCALE, POINTS, Encoding, encode
from hybrid_encodings.milp import TOLERANCE, Milp
from hybrid_encodings.task import MEMORY_MEGABYTES, SolverResult, SolverStatus, SolverTask

# The cutoff is a bound of the objective's variable, so "infeasible" is the only proof.
_STATUSES = {
    GRB.INFEASIBLE: SolverStatus.EMPTY,
    GRB.OPTIMAL: SolverStatus.FOUND,
    GRB.USER_OBJ_LIMIT: SolverStatus.FOUND,
    GRB.TIME_LIMIT: SolverStatus.TIMEOUT,
    GRB.MEM_LIMIT: SolverStatus.MEMORY,
}
_ERRORS = {
    GRB.Error.NO_LICENSE: SolverStatus.UNAVAILABLE,
    GRB.Error.SIZE_LIMIT_EXCEEDED: SolverStatus.UNAVAILABLE,
    GRB.Error.OUT_OF_MEMORY: SolverStatus.MEMORY,
}


def solve(task: SolverTask) -> SolverResult:
    if isinstance(refusal := _environment(), str):
        return SolverResult(SolverStatus.UNAVAILABLE, detail=refusal)
    try:
        return _optimise(encode(task.leaf, deadline=task.deadline), task)
    except gp.GurobiError as error:
        return SolverResult(_ERRORS.get(error.errno, SolverStatus.UNDECIDED), detail=str(error))


@cache
def _environment() -> gp.Env | str:
    """The environment, or why there is none: a licence server is asked only once."""
    try:
        return gp.Env(params={"OutputFlag": 0})
    except gp.GurobiError as error:
        return str(error)


def _optimise(encoding: Encoding, task: SolverTask) -> SolverResult:
    environment = _environment()
    assert isinstance(environment, gp.Env)
    with gp.Model(env=environment) as model:
        variables = _fill(model, encoding.milp)
        settings = {
            "Threads": 1,
            # Substituting through small weights, presolve has called a feasible leaf infeasible.
            "Presolve": 0,
            "DualReductions": 0,
            "FeasibilityTol": TOLERANCE,
            "IntFeasTol": TOLERANCE,
            "OptimalityTol": TOLERANCE,
            "MIPGap": GAP,
            "BestObjStop": -GRB.INFINITY if task.thorough else CLEAR_VIOLATION,
            "SoftMemLimit": MEMORY_MEGABYTES / 1000,
            "TimeLimit": min(task.deadline.remaining, GRB.INFINITY),
            "Seed": task.seed % 2**30,
        }
        for name, setting in settings.items():
            model.setParam(name, setting)
        model.optimize()
        points = [encoding.point(model.getAttr("X", variables))] if model.SolCount else []
        for number in range(1, min(model.SolCount, POINTS)):
            model.Params.SolutionNumber = number
            points.append(encoding.point(model.getAttr("Xn", variables)))
        status = _STATUSES.get(model.Status, SolverStatus.UNDECIDED)
        return SolverResult(status, tuple(points), model.Status != GRB.USER_OBJ_LIMIT)


def _fill(model: gp.Model, milp: Milp) -> list[gp.Var]:
    variables = [
        model.addVar(low, high, vtype=GRB.BINARY if k in milp.binaries else GRB.CONTINUOUS)
        for k, (low, high) in enumerate(zip(milp.lower, milp.upper, strict=True))
    ]
    for row in milp.rows:
        linear = gp.LinExpr(row.weights.tolist(), [variables[k] for k in row.columns.tolist()])
        sides = {"=": row.low} if row.low == row.high else {">": row.low, "<": row.high}
        for sense, side in sides.items():
            if math.isfinite(side):
                model.addLConstr(linear, sense, side)
    for cone in milp.cones:
        model.addQConstr(gp.quicksum(variables[k] * variables[k] for k in cone) <= 1)
    model.setObjective(OBJECTIVE_SCALE * variables[milp.objective])
    return variables
