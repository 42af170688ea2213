"""What comes with an input beside its frames. To a program, all of it is constant."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError


class StateSpec(NamedTuple):
    """Where a model holds state. `part` is "h" or "c", or None if it is not just one of them."""

    name: str
    part: str | None
    layers: int
    units: int


def by_part(specs: Sequence[StateSpec]) -> dict[str, list[StateSpec]]:
    """The specs of "h" and of "c", or nothing if those of a part cannot be stacked."""
    groups = {str(a.part): [b for b in specs if b.part == a.part] for a in specs}
    return groups if all(a.part and a.units == groups[a.part][0].units for a in specs) else {}


@dataclass(frozen=True, eq=False)
class Embedding:
    """`table` is `[tokens, features]`. `padding` is the token that is no part of a text."""

    table: Floats
    padding: int | None = None

    def __call__(self, tokens: ArrayLike) -> Floats:
        """`[..., steps, features]`, for tokens `[..., steps]`."""
        return self.table[self.checked(tokens)]

    def checked(self, tokens: ArrayLike) -> NDArray[Any]:
        tokens, count = np.asarray(tokens), len(self.table)
        if (unknown := tokens[~((tokens >= 0) & (tokens < count) & (tokens % 1 == 0))]).size:
            raise InputError(
                f"The model starts with an embedding, which has no token {unknown[0]:g}: give "
                f"whole numbers from 0 to {count - 1}."
            )
        return tokens.astype(np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Held:
    """Of one input. The defaults are an input without padding, from a state of zero."""

    length: int | None = None
    """The frames from this one on are padding. A model that takes lengths is given this number."""
    masked: tuple[int, ...] = ()
    """The frames that are the padding token, or that equal the model's mask value."""
    static: Mapping[str, Floats] = field(default_factory=dict)
    """`[width]` for each of the model's static inputs, by its name. One that is missing is zero."""
    state: Mapping[str, Floats] = field(default_factory=dict)
    """`[layers, units]` for each `StateSpec`, by its name. An empty state is zero."""

    def moving(self, steps: int) -> list[int]:
        """The frames that are not padding. No other may change."""
        return sorted({*range(steps)[: self.length]} - {*self.masked})

    def recorded(self) -> str:
        """All but the state, which has a flag of its own, as text that `read` takes exactly."""
        static = {name: values.tolist() for name, values in self.static.items()}
        parts = {"length": self.length, "masked": self.masked, "static": static}
        return json.dumps({k: v for k, v in parts.items() if v}) if any(parts.values()) else ""

    @classmethod
    def read(cls, text: str) -> "Held":
        try:
            parts = json.loads(text or "{}")
            length, masked = parts.get("length"), tuple(parts.get("masked", ()))
            static = {k: np.array(v, np.float64) for k, v in parts.get("static", {}).items()}
            counts = (*masked, 0 if length is None else length - 1)
            if all(type(k) is int and k >= 0 for k in counts):
                return cls(length=length, masked=masked, static=static)
        except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
            pass
        raise InputError("The record of an input's padding and static features is damaged.")
