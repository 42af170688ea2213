"""How a question is to be decided. This module stays light, so that `--help` is instant."""

import math
import operator
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from hybrid_verifier.errors import InputError


class Mode(StrEnum):
    BOUNDS = "bounds"
    REFINE = "refine"
    COMPLETE = "complete"
    SOLVER = "solver"


class Preset(StrEnum):
    PAPER = "paper"


class Branching(StrEnum):
    SHAP_GAIN = "shap-gain"
    GAIN = "gain"
    SHAP = "shap"
    RANDOM = "random"


class Solver(StrEnum):
    AUTO = "auto"
    SCIP = "scip"
    GUROBI = "gurobi"
    Z3 = "z3"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Arithmetic(StrEnum):
    """What `verified` covers: the real-valued model, and with it every run in these floats."""

    REAL = "real"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def unit(self) -> float:
        """The unit roundoff: the relative error of one rounding."""
        return {"real": 0.0, "float32": 2.0**-24, "float64": 2.0**-53}[self]

    @property
    def tiny(self) -> float:
        """At least what one underflow loses."""
        return {"real": 0.0, "float32": 2.0**-126, "float64": 2.0**-600}[self]

    @property
    def largest(self) -> float:
        """Nothing is known of a run past this size. No product of two smaller numbers overflows."""
        return {"real": math.inf, "float32": 2.0**63, "float64": 2.0**500}[self]


class Method(StrEnum):
    """How intervals are computed: by IBP, zonotopes, CROWN, or what pays of them and α-CROWN."""

    INTERVAL = "interval"
    FORWARD = "forward"
    LINEAR = "linear"
    OPTIMISED = "optimised"


class Readout(StrEnum):
    """What the head reads: `out[:, -1]`, `h_n`, the mean over the steps, or all steps flattened."""

    LAST = "last"
    FINAL = "final"
    MEAN = "mean"
    ALL = "all"


_CHOICES: dict[str, type[StrEnum]] = {
    "mode": Mode,
    "preset": Preset,
    "branching": Branching,
    "solver": Solver,
    "device": Device,
}
_PAPER = {"branching": Branching.SHAP, "depth": 5, "attack": False}
_REFINE_DEPTH = 12


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings with every default resolved. Build them with `Options.of`.

    `depth` is None where it is chosen per leaf. `threads` is the cores that one instance may use.
    `strict` is off only where the user gave `trust_solver`, and so takes a MILP solver's word.
    """

    mode: Mode = Mode.COMPLETE
    preset: Preset | None = None
    depth: int | None = None
    branching: Branching = Branching.SHAP_GAIN
    select_ratio: float | None = None
    solver: Solver = Solver.AUTO
    attack: bool = True
    certify: bool = False
    strict: bool = True
    timeout: float = 60.0
    device: Device = Device.AUTO
    threads: int = 1
    seed: int = 0

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Checks what the user gave, where None means not given, and fills in the rest."""
        trust_solver, strict = given.pop("trust_solver", None), given.pop("strict", None)
        if trust_solver and strict:
            raise InputError("--strict and --trust-solver contradict each other: give only one.")
        if unknown := given.keys() - {field.name for field in fields(cls)}:
            raise TypeError(f"unknown option {min(unknown)!r}")
        chosen = {name: _checked(name, value) for name, value in given.items() if value is not None}
        if chosen.get("preset") == Preset.PAPER:
            chosen = _PAPER | chosen
        if chosen.get("mode") == Mode.REFINE:
            chosen.setdefault("depth", _REFINE_DEPTH)
        if chosen.get("mode") == Mode.SOLVER:
            chosen["attack"] = False
        return cls(**chosen, strict=not trust_solver)


def choose(kind: type[StrEnum], value: object, name: str) -> Any:
    """The member of `kind` that `value` names, in any letter case."""
    try:
        return kind(str(value).strip().lower())
    except ValueError:
        raise InputError(f"The {name} {value!r} is unknown: use {', '.join(kind)}.") from None


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES:
        return choose(_CHOICES[name], value, name)
    if name in ("timeout", "select_ratio"):
        most = math.inf if name == "timeout" else 1
        if not (isinstance(value, int | float) and 0 < value <= most):
            wanted = "seconds above 0" if name == "timeout" else "a share above 0 and at most 1"
            raise InputError(f"The {name.replace('_', ' ')} is {value!r}: give {wanted}.")
        return float(value)
    if name in ("depth", "seed", "threads"):
        least = int(name == "threads")
        if not (hasattr(value, "__index__") and value >= least):
            raise InputError(f"The {name} is {value!r}: give a whole number, {least} or more.")
        return operator.index(value)
    return bool(value)
