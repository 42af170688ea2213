"""What the two MILP back ends share."""

from collections.abc import Callable
from dataclasses import replace

from hybrid_encodings.big_m import CUTOFF, encode
from hybrid_encodings.milp import Milp
from hybrid_encodings.task import Result, Task

OBJECTIVE_SCALE = 1e3
"""Lifts objective values near the cutoff well above the solvers' absolute tolerances."""
CLEAR_VIOLATION = -10 * CUTOFF * OBJECTIVE_SCALE
"""A hasty solve stops at this objective, which should survive rounding into the region."""
GAP = 0.25
"""A solve ends within this share of the optimum: only the optimum's sign is in question."""
POINTS = 3
"""How many of the best solutions are returned."""


def solve_with(optimise: Callable[[Milp, Task], Result], task: Task) -> Result:
    """Encodes the leaf, and turns the variables that `optimise` finds into the leaf's values."""
    encoding = encode(task.leaf, moment=task.moment)
    result = optimise(encoding.milp, task)
    return replace(result, points=tuple(map(encoding.point, result.points)))
