"""What a user says of a model that its file does not record. It imports nothing heavy."""

import os
from dataclasses import dataclass
from typing import Any

from hybrid_verifier.errors import InputError

READOUTS = ("last", "final", "mean", "max", "all", "steps")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Each field is a flag, a keyword of `load` and a column of a list. None leaves it unsaid."""

    readout: str | None = None
    """What the head reads: one of `READOUTS`."""
    activation: str | None = None
    """A plain RNN's nonlinearity."""
    head_activation: str | None = None
    """What follows every hidden dense layer, or a list of what follows each layer."""
    final_activation: str | None = None
    """What follows the last layer: `none`, `sigmoid`, `softmax`, `log_softmax` or an activation."""
    norm_eps: str | float | None = None
    """The `eps` of batch normalisation."""
    order: str | None = None
    """A list of the layers' names, as `forward` applies them one after another."""
    ignore: str | None = None
    """A list of what is stored with the weights and plays no part in `forward`."""
    module: str | None = None
    """`FILE.py:NAME`: the class or function that builds the module."""
    output: str | int | None = None
    """One of several outputs, by name or position."""
    initial_state: Any = None
    """`zero`, a file, or the arrays `h` and `c` as a mapping or as its JSON."""

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if isinstance(value, os.PathLike):
                object.__setattr__(self, name, os.fspath(value))
            elif name == "norm_eps":
                object.__setattr__(self, name, str(value))
            elif not isinstance(value, str) and name not in ("output", "initial_state"):
                kind = type(value).__name__
                raise InputError(f"The {name.replace('_', ' ')} is a {kind}: give it as a string.")

    def given(self) -> dict[str, Any]:
        """The fields that are set, as keywords for `load`."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return " ".join(f"{flag(name)} {value}" for name, value in self.given().items())


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def split(names: str | None) -> list[str]:
    """The entries of a field that holds a list."""
    return [name.strip() for name in (names or "").split(",") if name.strip()]
