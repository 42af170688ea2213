"""The words in which an answer is told."""

from enum import StrEnum


class Verdict(StrEnum):
    VERIFIED = "verified"
    FALSIFIED = "falsified"
    UNKNOWN = "unknown"
    ERROR = "error"
    """An instance of a list that could not be run. The search never says this."""


class Reason(StrEnum):
    """Why a question stays unknown."""

    MASKING = "masking"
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
