"""How the user's sequence follows from the variables: as it is, by a fault, or by word swaps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.program import Term
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.question.choices import Swaps
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.replay import rational

_OUTWARDS = 1 + 2.0**-50
"""More than three roundings can take off a number."""


class Fault(StrEnum):
    NOISE = "noise"
    OFFSET = "offset"
    DRIFT = "drift"
    GAIN = "gain"


class Saved(NamedTuple):
    """What the user's model takes, its `frames`, and whether they are `exact` or rounded."""

    sequence: Floats
    frames: Floats
    exact: bool


@dataclass(frozen=True, eq=False)
class FrameSource(ABC):
    """`around` has the clean frames, and the user's norm, radius, scales and clip range."""

    around: Region

    @property
    @abstractmethod
    def variables(self) -> InputSet: ...

    @property
    def shape(self) -> tuple[int, int]:
        rows, width = self.variables.center.shape
        return rows, width

    @property
    def divisor(self) -> float:
        """The variables are divided by this before `signals` reads them."""
        return 1.0

    @property
    @abstractmethod
    def key(self) -> object:
        """Equal for sources with the same signals."""

    @abstractmethod
    def signals(self, first: int) -> list[Signal]:
        """Each frame, exactly, from the variables that start at the value `first`."""

    @abstractmethod
    def frames(self, rows: Floats) -> Floats:
        """`[..., steps, features]` and rounded, for variables `[..., rows, width]`."""

    @abstractmethod
    def saved(self, rows: Floats) -> Saved | None:
        """None if these variables take the sequence out of the clip range."""

    @abstractmethod
    def entry(self) -> dict[str, Any]:
        """What a certificate needs, beside `around`, to state the claim."""


class Noise(FrameSource):
    """The variables are the frames."""

    @property
    def variables(self) -> InputSet:
        return self.around

    @property
    def key(self) -> object:
        return self.shape

    def signals(self, first: int) -> list[Signal]:
        steps, ones = self.shape[0], np.ones(self.shape[1])
        return [Signal(len(ones), (Term(0, first + t * len(ones), ones),)) for t in range(steps)]

    def frames(self, rows: Floats) -> Floats:
        return rows

    def saved(self, rows: Floats) -> Saved:
        return Saved(rows, rows, exact=True)

    def entry(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, eq=False)
class SensorFault(FrameSource):
    """One variable `a` for each feature. The frames are `x + factors · a / divisor`.

    `times` is `[steps]`: each frame's place among those that are not padding.
    """

    fault: Fault
    times: Integers

    @property
    def divisor(self) -> float:
        return float(self.times.max()) if self.fault == Fault.DRIFT else 1.0

    @cached_property
    def factors(self) -> Floats:
        """`[steps, features]`, and zero for an entry that stays still."""
        x = self.around.center
        each: Any = {Fault.OFFSET: 1.0, Fault.DRIFT: self.times[:, None], Fault.GAIN: x}
        return np.where(self.around.scale > 0, each[self.fault], 0.0)

    @cached_property
    @np.errstate(all="ignore")
    def variables(self) -> InputSet:
        """Its limits are rounded outwards, so `saved` has the last word on the clip range."""
        around, factors = self.around, self.factors
        below, above = around.center - around.floor, around.ceiling - around.center

        def limit(if_positive: Floats, if_negative: Floats) -> Floats:
            room = np.where(factors > 0, if_positive, if_negative)
            most = np.nextafter(room * self.divisor / np.abs(factors) * _OUTWARDS, np.inf)
            return np.where(factors != 0, most * (room > 0), np.inf).min(axis=0, keepdims=True)

        scale = (around.scale * (factors != 0)).max(axis=0, keepdims=True)
        floor, ceiling = 0 - limit(below, above), limit(above, below)
        return Region(np.zeros_like(scale), around.norm, around.eps, scale, floor, ceiling)

    @property
    def key(self) -> object:
        return (
            self.divisor,
            self.factors.shape,
            self.factors.tobytes(),
            self.around.center.tobytes(),
        )

    def signals(self, first: int) -> list[Signal]:
        return [
            Signal(len(x), (Term(0, first, factors),) * bool(factors.any()), (x,))
            for x, factors in zip(self.around.center, self.factors, strict=True)
        ]

    def frames(self, rows: Floats) -> Floats:
        return self.around.center + self.factors * rows / self.divisor

    def saved(self, rows: Floats) -> Saved | None:
        """In float64, and rounded towards the clean input, so that no move grows."""
        around = self.around
        exactly: Any = np.frompyfunc(rational, 1, 1)
        moves = exactly(self.factors) * (exactly(rows) / rational(self.divisor))
        exact = exactly(around.center) + moves
        try:
            nearest = np.array([int(y.p) / int(y.q) for y in exact.flat]).reshape(exact.shape)
        except OverflowError:
            return None
        excess = (exactly(nearest) - exact) * moves
        frames = np.where(excess > 0, np.nextafter(nearest, around.center), nearest)
        outer = np.where(
            excess < 0, np.nextafter(nearest, np.where(moves > 0, 1, -1) * np.inf), nearest
        )
        if ((outer < around.floor) | (outer > around.ceiling)).any():
            return None
        return Saved(frames, frames, exact=bool((excess == 0).all()))

    def entry(self) -> dict[str, Any]:
        return {"fault": str(self.fault)}


@dataclass(frozen=True, eq=False)
class WordSwaps(FrameSource):
    """Variable `[t, j]` is 1 where token t becomes `synonyms[t, j]`. At most `most` are.

    `tokens` is `[steps]`, and a row of `synonyms` is filled up with its own token. `table` is the
    embedding's.
    """

    tokens: Integers
    synonyms: Integers
    table: Floats
    most: int

    @cached_property
    def variables(self) -> InputSet:
        return Swaps(self.synonyms != self.tokens[:, None], float(self.most))

    @property
    def key(self) -> object:
        return self

    def signals(self, first: int) -> list[Signal]:
        signals, width = [], self.shape[1]
        for t, (x, synonyms) in enumerate(zip(self.around.center, self.synonyms, strict=True)):
            new, old = self.table[synonyms].astype(np.float64).T, x[:, None]
            # Knuth's two-sum: a difference and its rounding error add up to the exact one.
            difference = new - old
            part = difference - new
            error = (new - (difference - part)) - (old + part)
            weights = (np.ascontiguousarray(w) for w in (difference, error) if w.any())
            terms = tuple(Term(0, first + t * width, weight) for weight in weights)
            signals.append(Signal(len(x), terms, (x,)))
        return signals

    def frames(self, rows: Floats) -> Floats:
        moves = self.table[self.synonyms] - self.around.center[:, None]
        return self.around.center + np.einsum("...ts,tsf->...tf", rows, moves)

    def saved(self, rows: Floats) -> Saved:
        chosen = self.synonyms[np.arange(len(rows)), rows.argmax(axis=1)]
        tokens: Any = np.where(rows.any(axis=1), chosen, self.tokens)
        return Saved(tokens, self.table[tokens].astype(np.float64), exact=True)

    def entry(self) -> dict[str, Any]:
        return {"tokens": self.tokens.tolist(), "synonyms": self.synonyms.tolist()}
