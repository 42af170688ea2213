"""Tensors whose entries name entries of signals, so that moving data about is array indexing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.limits import Budget
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.held import Held
from hybrid_verifier.network.network import State
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal

_OFFSET_BITS = 32
FINAL_STATE = "final state"
"""The recipe of a recurrent layer's state after its last step."""


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A tensor that the program computes. An id is a vector's number and an offset into it."""

    ids: Integers

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @property
    def size(self) -> int:
        return self.ids.size


Tensor = Symbolic | NDArray[Any]
"""An array is a constant, in float64 if it is real."""


class Kind(Enum):
    """What a vector is, sums and constant factors apart."""

    CONSTANT = auto()
    STATE = auto()
    FRAME = auto()
    DENSE = auto()
    HIDDEN = auto()


_TIMELESS = (Kind.CONSTANT, Kind.STATE)


@dataclass(frozen=True)
class Origin:
    """`depth` counts the nonlinear operations between the input and a vector."""

    kind: Kind
    step: int | None = None
    depth: int = 0


@dataclass(eq=False)
class Vector:
    """`recipe` is the operation that made the vector from `operands`.

    A function stands for a signal that is only made if something reads it, as a softmax's is.
    """

    signal: Signal | Callable[[], Signal]
    origin: Origin
    recipe: str = ""
    operands: tuple[NDArray[Any], ...] = ()
    stored: dict[tuple[int, int], Signal] = field(default_factory=dict)


def owners(ids: Integers) -> Integers:
    return ids >> _OFFSET_BITS


def offsets(ids: Integers) -> Integers:
    return ids % (1 << _OFFSET_BITS)


def runs(ids: Integers) -> list[tuple[int, int, int]]:
    """`[entries]` ids as runs of one vector each: its number, a start and a stop."""
    edges = [0, *(np.flatnonzero(ids[1:] - ids[:-1] != 1) + 1).tolist(), len(ids)]
    firsts = (divmod(first, 1 << _OFFSET_BITS) for first in ids[edges[:-1]].tolist())
    return [(k, at, at + edges[n + 1] - edges[n]) for n, (k, at) in enumerate(firsts)]


def raw(tensor: Tensor) -> NDArray[Any]:
    return tensor.ids if isinstance(tensor, Symbolic) else tensor


def picked(tensor: Tensor, axis: int, index: int | slice | Integers) -> Tensor:
    """Indexes one axis. It gives a view where it can, which keeps a loop linear in its trips."""
    found = raw(tensor)[*[slice(None)] * range(tensor.ndim)[axis], index, ...]
    return Symbolic(found) if isinstance(tensor, Symbolic) else found


def constant(tensor: Tensor, what: str) -> NDArray[Any]:
    if isinstance(tensor, Symbolic):
        raise ValueError(f"its {what} must not depend on the input")
    return tensor


def refusal(cause: str) -> Callable[[], Signal]:
    """Stands for the signal of a vector that nothing may read."""

    def refuse() -> NoReturn:
        raise ValueError(cause)

    return refuse


def by_row(
    compute: Callable[[Integers], Integers], tape: "Tape", ids: Integers, axes: int = 1
) -> Integers:
    """Calls `compute` once for each different part of the ids that spans their last `axes`."""
    known: dict[bytes, Integers] = {}
    rows = ids.reshape(-1, *ids.shape[-axes:])
    tape.budget.spend(terms=len(rows))
    for row in rows:
        if row.tobytes() not in known:
            known[row.tobytes()] = compute(row)
    results = np.stack([known[row.tobytes()] for row in rows])
    return results.reshape(*ids.shape[:-axes], *results.shape[1:])


class Tape:
    """The vectors of one pass over a graph, and what the pass found out on its way.

    `state` is the initial state, `[layers, units]` by each spec's name. A missing one is zero.
    """

    def __init__(
        self,
        build: Builder,
        frames: Sequence[Signal] | None = None,
        held: Held | None = None,
        state: State | None = None,
    ) -> None:
        self.build, self.budget, self.held = build, Budget(), held or Held()
        self.layer, self.progress = "", 0
        self.lines: dict[str, None] = {}
        self.table: Floats | None = None
        """The embedding's, where the input is tokens."""
        self.padding: float | None = None
        """The token, or the value of a whole frame, that the model was seen to test for."""
        self.planar = False
        """Whether a convolution or a pooling has run along two axes of the input."""
        self.reductions: dict[int, tuple[str, Integers]] = {}
        """For an id that is the "sum", "mean" or "max" of others, which it is and of what."""
        self.derived: dict[int, Integers] = {}
        """For the id of a divisor that normalises a whole vector, the result."""
        self._vectors: list[Vector] = []
        self._constants: dict[bytes, Integers] = {}
        given = enumerate(frames or build.frames)
        self.frames = np.stack([self.add(frame, Origin(Kind.FRAME, step)) for step, frame in given])
        self.state: dict[str, Tensor] = dict(self.held.state)
        for name, rows in (state or {}).items():
            self.state[name] = Symbolic(np.stack([self.add(r, Origin(Kind.STATE)) for r in rows]))

    def add(
        self, signal: Signal, origin: Origin, recipe: str = "", *operands: NDArray[Any]
    ) -> Integers:
        """The `[width]` ids of a new vector."""
        self.budget.spend(terms=1 + len(signal.terms) + len(signal.biases))
        return self._add(Vector(signal, origin, recipe, operands), signal.width)

    def defer(
        self, make: Callable[[], Signal], origin: Origin, recipe: str, *operands: NDArray[Any]
    ) -> Integers:
        """`add`, for a vector as wide as its operands whose signal may never be needed."""
        self.budget.spend(terms=1)
        return self._add(Vector(make, origin, recipe, operands), len(operands[0]))

    def ids(self, tensor: Tensor) -> Integers:
        """Equal rows of constants get equal ids, so that a batch's rows share their work."""
        if isinstance(tensor, Symbolic):
            return tensor.ids
        if not tensor.size:
            return np.zeros(tensor.shape, np.int64)
        rows = np.atleast_1d(tensor).astype(np.float64)
        rows = rows.reshape(-1, rows.shape[-1])
        self.budget.spend(terms=len(rows))
        return np.stack([self._constant(row) for row in rows]).reshape(tensor.shape)

    def move(self, function: Callable[..., Any], *tensors: Tensor) -> Tensor:
        """Applies a function that only picks, repeats and arranges its arguments' entries."""
        if any(isinstance(tensor, Symbolic) for tensor in tensors):
            return Symbolic(np.asarray(function(*map(self.ids, tensors))))
        return np.asarray(function(*tensors))

    def vectors(self, ids: Integers) -> list[Vector]:
        return [self._vectors[k] for k in dict.fromkeys(k for k, _, _ in runs(ids))]

    def is_deferred(self, ids: Integers) -> bool:
        """Of ids that lie in one vector."""
        return not isinstance(self._vectors[owners(ids[:1]).item()].signal, Signal)

    def is_zero(self, ids: Integers) -> bool:
        """Of ids that lie in one vector."""
        if self.is_deferred(ids) or (signal := self.read(ids)).terms:
            return False
        return not any(bias.any() for bias in signal.biases)

    def operands(self, ids: Integers, recipe: str) -> tuple[NDArray[Any], ...]:
        """What each of the ids was made from, if all were made by `recipe`."""
        if self._vectors[owners(ids.flat[:1]).item()].recipe != recipe:
            return ()
        found = [(self._vectors[k], slice(a, b)) for k, a, b in runs(ids.ravel())]
        if any(vector.recipe != recipe for vector, _ in found):
            return ()
        parts = zip(*([o[run] for o in vector.operands] for vector, run in found), strict=True)
        return tuple(np.concatenate(part).reshape(ids.shape) for part in parts)

    def origin(self, parts: Iterable[Integers], kind: Kind | None = None) -> Origin:
        """The origin of a function of `parts`: of a sum, unless its `kind` is given."""
        origins = [vector.origin for ids in parts for vector in self.vectors(ids)]
        origins = [origin for origin in origins if origin.kind not in _TIMELESS] or origins
        kinds = {origin.kind for origin in origins}
        result = kind or (kinds.pop() if len(kinds) == 1 else Kind.HIDDEN)
        # In W x + U h the shallower part is this step's; in f ⊙ c the deeper one is.
        sign = -1 if result == Kind.DENSE else 1
        step = max(origins, key=lambda origin: (sign * origin.depth, origin.step or 0)).step
        return Origin(result, step, max(origin.depth for origin in origins) + (kind == Kind.HIDDEN))

    def enter(self, origin: Origin) -> None:
        """Files the next nodes under the current layer, at the origin's step."""
        self.build.place = Place(self.layer, origin.step)

    def describe(self, line: str) -> None:
        self.lines[f"{self.layer}: {line}" if self.layer else line] = None

    def read(self, ids: Integers) -> Signal:
        """`[entries]` ids as a signal, for use in a sum."""
        return Signal.join([self._signal(k)[start:stop] for k, start, stop in self._runs(ids)])

    def stored(self, ids: Integers) -> Signal:
        """`[entries]` ids as a selection of the program's values. Nothing is stored twice."""
        found = self._runs(ids)
        scattered = len({k for k, _, _ in found}) < len(found)
        return Signal.join([self._store(*run, scattered) for run in found])

    def weigh(self, ids: Integers) -> Signal:
        """`stored`, for ids that a weight matrix is about to read."""
        return self.stored(ids)

    def _add(self, vector: Vector, width: int) -> Integers:
        self._vectors.append(vector)
        return np.arange(width) + ((len(self._vectors) - 1) << _OFFSET_BITS)

    def _constant(self, row: Floats) -> Integers:
        if (key := row.tobytes()) not in self._constants:
            self._constants[key] = self.add(Signal.constant(row), Origin(Kind.CONSTANT))
        return self._constants[key]

    def _runs(self, ids: Integers) -> list[tuple[int, int, int]]:
        found = runs(ids)
        self.budget.spend(terms=len(found))
        return found

    def _signal(self, k: int) -> Signal:
        vector = self._vectors[k]
        if not isinstance(signal := vector.signal, Signal):
            place = self.build.place
            self.build.place = replace(place, step=vector.origin.step)
            signal = vector.signal = signal()
            self.build.place = place
        self.budget.spend(terms=len(signal.terms) - 1)
        return signal

    def _store(self, k: int, start: int, stop: int, scattered: bool) -> Signal:
        vector, signal = self._vectors[k], self._signal(k)
        if signal.is_selection:
            return signal[start:stop]
        self.build.place = replace(self.build.place, step=vector.origin.step)
        # All of a sum such as W x + U h goes on to gates. Of a lone U h, a GRU needs one third.
        if scattered or len(signal.terms) > 1 or stop - start == signal.width:
            vector.signal = whole = self.build.store(signal)
            return whole[start:stop]
        if (start, stop) not in vector.stored:
            vector.stored[start, stop] = self.build.store(signal[start:stop])
        return vector.stored[start, stop]
