"""What a back end is asked, and what it answers."""

from dataclasses import dataclass
from enum import Enum, auto

from hybrid_encodings.leaf import Leaf
from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.options import Solver

MEMORY_MEGABYTES = 1200
"""What a solver may allocate before it gives up."""


class SolverStatus(Enum):
    EMPTY = auto()
    """No point of the leaf lets a rival win. No other status proves anything."""
    FOUND = auto()
    """The encoding has a point, which may still be spurious."""
    TIMEOUT = auto()
    MEMORY = auto()
    UNAVAILABLE = auto()
    """The solver does not load, or its licence refuses the leaf."""
    UNDECIDED = auto()
    """The numbers are out of the solver's range, or it failed, or its status is unfamiliar."""


@dataclass(frozen=True, eq=False)
class SolverTask:
    """The deadline holds in the solver's process too, since a machine has one monotonic clock.

    A `thorough` task follows one whose points were of no use: a MILP then runs to its optimum, and
    Z3 takes the L2 balls as they are and looks for a point that floats can hold.
    """

    backend: Solver
    leaf: Leaf
    deadline: Deadline = NEVER
    seed: int = 0
    thorough: bool = False


@dataclass(frozen=True, eq=False)
class SolverResult:
    """`points` are `[program.size]` each, the best first. `final` says there is none better."""

    status: SolverStatus
    points: tuple[Floats, ...] = ()
    final: bool = False
    detail: str = ""
