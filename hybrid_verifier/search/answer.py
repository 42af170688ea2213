"""What the search returns."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hybrid_verifier.bounding.transcript import Transcript
    from hybrid_verifier.question.witness import Witness


class Verdict(StrEnum):
    VERIFIED = "verified"
    FALSIFIED = "falsified"
    UNKNOWN = "unknown"
    ERROR = "error"
    """An instance of a list that could not be run. The search never says this."""


class Reason(StrEnum):
    """Why a question stays unknown."""

    TIMEOUT = "timeout"
    DEPTH = "depth budget"
    MEMORY = "memory"
    PRECISION = "precision"


class Stage(StrEnum):
    """What decided a question, from the first to the last that is tried."""

    ATTACK = "attack"
    BOUNDS = "bounds"
    REFINE = "refine"
    MILP = "milp"
    SMT = "smt"


class Trust(StrEnum):
    """What a proof rests on, from the strongest to the weakest."""

    EXACT = "exact"
    ROUNDING_SAFE = "rounding-safe"
    SOLVER_TOLERANCE = "solver-tolerance"


Unit = tuple[str, int | None, str, int]
"""A layer, a step, a gate, and the unit's number there."""


@dataclass
class Statistics:
    """Counts kept during the search. `shap_at` has the units with the largest SHAP weights."""

    unstable: int = 0
    leaves: int = 0
    splits: int = 0
    depth: int = 0
    solver_leaves: int = 0
    splits_at: Counter[Unit] = field(default_factory=Counter)
    shap_at: dict[Unit, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Answer:
    """`margin_lower` is proved and `margin_upper` is reached; both include `min_margin`.

    `solvers` are the back ends that ran, and `device` is where the bounds did. With `certify`, a
    verified answer has the `transcript` of its proof.
    """

    verdict: Verdict
    reason: Reason | None = None
    stage: Stage | None = None
    trust: Trust | None = None
    margin_lower: float | None = None
    margin_upper: float | None = None
    witness: "Witness | None" = None
    seconds: float = 0.0
    statistics: Statistics = field(default_factory=Statistics)
    solvers: tuple[str, ...] = ()
    device: str = "cpu"
    transcript: "Transcript | None" = None
    proved_eps: float | None = None
    """Where the verdict is unknown, the largest radius that was proved on the way."""
