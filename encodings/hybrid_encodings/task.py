"""What a back end is asked, and what it answers."""

import time
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from hybrid_encodings.leaf import Leaf
from hybrid_verifier.arrays import Floats

MEMORY_MEGABYTES = 1200
"""What a solver may allocate before it gives up."""


class Backend(StrEnum):
    SCIP = "scip"
    GUROBI = "gurobi"
    Z3 = "z3"


class Status(Enum):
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
class Task:
    """`moment` is the deadline on the monotonic clock, which a machine's processes share.

    A `thorough` task follows one whose points were of no use: a MILP then runs to its optimum, and
    Z3 takes the L2 balls as they are and looks for a point that floats can hold.
    """

    backend: Backend
    leaf: Leaf
    moment: float = float("inf")
    seed: int = 0
    thorough: bool = False

    @property
    def remaining(self) -> float:
        return max(0.0, self.moment - time.monotonic())


@dataclass(frozen=True, eq=False)
class Result:
    """`points` are `[program.size]` each, the best first. `final` says there is none better."""

    status: Status
    points: tuple[Floats, ...] = ()
    final: bool = False
    detail: str = ""
