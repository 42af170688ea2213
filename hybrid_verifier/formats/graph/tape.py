"""Tensors whose entries name entries of signals, so that moving data about is array indexing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.limits import Budget
from hybrid_verifier.network.builder import Builder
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
    FRAME = auto()
    DENSE = auto()
    HIDDEN = auto()


@dataclass(frozen=True)
class Origin:
    """`depth` counts the nonlinear operations between the input and a vector."""

    kind: Kind
    step: int | None = None
    depth: int = 0


@dataclass(eq=False)
class Vector:
    """A softmax has no signal. `recipe` is the operation that made the vector from `operands`."""

    signal: Signal | None
    origin: Origin
    recipe: str = ""
    operands: tuple[Integers, ...] = ()
    stored: dict[tuple[int, int], Signal] = field(default_factory=dict)


def owners(ids: Integers) -> Integers:
    return ids >> _OFFSET_BITS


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


class Tape:
    """The vectors of one pass over a graph, and what the pass found out on its way."""

    def __init__(self, build: Builder) -> None:
        self.build, self.budget = build, Budget()
        self.layer, self.progress = "", 0
        self.lines: dict[str, None] = {}
        self._vectors: list[Vector] = []
        self._constants: dict[bytes, Integers] = {}
        self.frames = np.stack(
            [self.add(frame, Origin(Kind.FRAME, step)) for step, frame in enumerate(build.frames)]
        )

    def add(
        self, signal: Signal, origin: Origin, recipe: str = "", *operands: Integers
    ) -> Integers:
        """The `[width]` ids of a new vector."""
        self.budget.spend(terms=1 + len(signal.terms) + len(signal.biases))
        return self._add(Vector(signal, origin, recipe, operands), signal.width)

    def add_softmax(self, recipe: str, logits: Integers) -> Integers:
        self.read(logits)  # which refuses a softmax of a softmax
        return self._add(Vector(None, Origin(Kind.HIDDEN), recipe, (logits,)), len(logits))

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

    def operands(self, ids: Integers, recipe: str) -> tuple[Integers, ...]:
        """What `[entries]` ids were made from, if they are of one vector, made by `recipe`."""
        vector, *others = self.vectors(ids)
        if others or vector.recipe != recipe:
            return ()
        return tuple(operand[ids % (1 << _OFFSET_BITS)] for operand in vector.operands)

    def logits(self, ids: Integers, recipe: str) -> Integers | None:
        """What a softmax was taken of, if `[entries]` ids are all of it, each entry once."""
        found = self.operands(ids, recipe)
        whole = found and len(ids) == len(set(ids.tolist())) == len(
            self.vectors(ids)[0].operands[0]
        )
        return found[0] if whole else None

    def origin(self, parts: Iterable[Integers], kind: Kind | None = None) -> Origin:
        """The origin of a function of `parts`: of a sum, unless its `kind` is given."""
        origins = [vector.origin for ids in parts for vector in self.vectors(ids)]
        origins = [origin for origin in origins if origin.kind != Kind.CONSTANT] or origins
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
        if (signal := self._vectors[k].signal) is None:
            raise ValueError("it reads a softmax, which can only be a model's last operation")
        self.budget.spend(terms=len(signal.terms) - 1)
        return signal

    def _store(self, k: int, start: int, stop: int, scattered: bool) -> Signal:
        vector, signal = self._vectors[k], self._signal(k)
        if signal.is_selection:
            return signal[start:stop]
        self.build.place = replace(self.build.place, step=vector.origin.step)
        # All of a sum such as W x + U h goes on to gates. Of a lone U h, a GRU needs one third.
        if scattered or len(signal.terms) > 1 or stop - start == signal.width:
            vector.signal = self.build.store(signal)
            return vector.signal[start:stop]
        if (start, stop) not in vector.stored:
            vector.stored[start, stop] = self.build.store(signal[start:stop])
        return vector.stored[start, stop]
