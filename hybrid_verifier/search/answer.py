"""What the search returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hybrid_verifier.verdicts import Reason, Stage, Trust, Verdict

if TYPE_CHECKING:
    from hybrid_verifier.question.witness import Witness
    from hybrid_verifier.trusted.transcript import Transcript

__all__ = ["Answer", "Reason", "Stage", "Statistics", "Trust", "Unit", "Verdict"]


Unit = tuple[str, int | None, str, int]
"""A layer, a step, a gate, and the unit's number there."""


@dataclass
class Statistics:
    """Counts kept during the search. `shap_at` has the units with the largest SHAP weights."""

    unstable: int = 0
    leaves: int = 0
    splits: int = 0
    bound_splits: int = 0
    """Those in the trees of single pre-activation bounds, which `splits` leaves out."""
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
    real_holds: bool = False
    """An unknown whose claim is proved for the real-valued model, but not for its rounded runs."""
