"""A front: exact affine nodes before the network, which make its input from a few variables.

The search then sees only a program and a set of variables. See docs/architecture.md.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.question.sources import FrameSource, Noise

_STATE = Place("input", None, "initial state")
_ROUNDED = 2.0**-20
"""More than float32 can lose in making a frame, relative to the numbers that go into it."""


@dataclass(frozen=True, eq=False)
class Front:
    """`source` makes the user's frames from the first rows of variables.

    With a `standard`, the `[features]` means and scales, the model receives `(x − mean) / scale`.
    With `state_eps`, further rows hold the `entries` of the initial state, and the program that
    follows comes from `with_state_node`. `digest` is then that of the model's own program.
    """

    source: FrameSource
    standard: tuple[Floats, Floats] | None = None
    state_eps: float = 0.0
    entries: int = 0
    digest: str = ""

    @property
    def received(self) -> Floats:
        """The clean frames as the model receives them, rounded."""
        return standardised(self.source.around.center, self.standard)

    def frames(self, variables: Floats) -> Floats:
        """What the model receives, `[..., steps, features]` and rounded."""
        rows = variables[..., : self.source.shape[0], :]
        return standardised(self.source.frames(rows), self.standard)

    def frame_box(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Holds what the model receives from a box of variables, if each entry reads just one."""
        ends = self.frames(np.stack([lower, upper]))
        mean, scale = self.standard or (0.0, 1.0)
        spare = _ROUNDED * (
            np.abs(ends).max(axis=0) + np.abs(self.received) + 3 * np.abs(mean / scale)
        )
        return ends.min(axis=0) - spare, ends.max(axis=0) + spare

    def state(self, variables: Floats) -> Floats:
        """The initial state's `[entries]`, where it moves."""
        return variables[self.source.shape[0] :].ravel()[: self.entries]

    def variables(self, rows: Floats, state: Floats) -> Floats:
        """The source's `rows`, followed by the state's."""
        padded = np.pad(state, (0, -len(state) % rows.shape[1]))
        return np.concatenate([rows, padded.reshape(-1, rows.shape[1])])

    @cached_property
    def plain(self) -> "Front":
        """The front whose variables are the user's frames themselves."""
        return replace(self, source=Noise(self.source.around))

    def entry(self) -> dict[str, Any]:
        """Its part of a certificate's `change`."""
        entry = self.source.entry()
        if self.standard:
            entry["standardise"] = [part.tolist() for part in self.standard]
        return entry | ({"state_eps": self.state_eps} if self.entries else {})

    def before(self, program: Program) -> Program:
        """Fronts with the same nodes give the same object, so that caches by program hold."""
        return _composed(self, program)

    @property
    def added(self) -> int:
        """How many nodes it puts before a program."""
        each = 2 if self.standard else not isinstance(self.source, Noise)
        return (self.source.divisor != 1) + each * len(self.source.around.center)

    @cached_property
    def _key(self) -> object:
        return self.source.key, self.entries, *(part.tobytes() for part in self.standard or ())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Front) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def standardised(x: Floats, standard: tuple[Floats, Floats] | None) -> Floats:
    return (x - standard[0]) / standard[1] if standard else x


@lru_cache(maxsize=16)
def with_state_node(opened: Program, steps: int, state: bytes) -> Program:
    """A program from `Network.unroll_open`, whose first node holds the state as a constant."""
    start = steps * opened.features
    bias = np.frombuffer(state.ljust(8 * (opened.inputs - start), b"\0"))
    node = Affine(start, len(bias), _STATE, (), (bias,))
    return replace(opened, steps=steps, nodes=(node, *opened.nodes))


class _FrontNodes:
    """Collects a front's nodes, which follow `size` variables."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.made: list[Node] = []

    def add(self, signal: Signal, place: Place, divisors: Floats | None = None) -> int:
        """Returns the new node's first value."""
        start, self.size = self.size, self.size + signal.width
        self.made.append(Affine(start, signal.width, place, signal.terms, signal.biases, divisors))
        return start

    def quotients(
        self, starts: Iterable[int], divisors: Floats, places: Iterable[Place]
    ) -> list[int]:
        weight = 1 / divisors
        return [
            self.add(Signal(len(weight), (Term(0, start, weight),)), place, divisors)
            for start, place in zip(starts, places, strict=True)
        ]


@lru_cache(maxsize=32)
def _composed(front: Front, program: Program) -> Program:
    (counted, width), source = front.source.shape, front.source
    rows = counted - (-front.entries // width)
    nodes, first = _FrontNodes(rows * width), 0
    if source.divisor != 1:
        (first,) = nodes.quotients([0], np.full(width, source.divisor), [Place("input")])
    signals, starts = source.signals(first), [0]
    if front.standard:
        centring = Signal.constant(-front.standard[0])
        signals = [signal + centring for signal in signals]
    if front.standard or not isinstance(source, Noise):
        starts = [nodes.add(signal, Place("input", t, "frame")) for t, signal in enumerate(signals)]
    if front.standard:
        places = (Place("input", t, "standardised") for t in range(len(starts)))
        starts = nodes.quotients(starts, front.standard[1], places)
    shift = nodes.size - program.inputs

    def moved(value: int) -> int:
        return value + (starts[0] if value < program.inputs else shift)

    def renumbered(node: Node) -> Node:
        if isinstance(node, Affine):
            terms = tuple(Term(term.row, moved(term.source), term.weight) for term in node.terms)
            return replace(node, start=moved(node.start), terms=terms)
        if isinstance(node, Unary):
            return replace(node, start=moved(node.start), source=moved(node.source))
        left, right = map(moved, node.operands)
        return replace(node, start=moved(node.start), left=left, right=right)

    network = [renumbered(node) for node in program.nodes]
    if front.entries:
        # A term reads one row of variables, as it reads one frame in any other program.
        terms = tuple(
            Term(entry, counted * width + entry, np.ones(min(width, front.entries - entry)))
            for entry in range(0, front.entries, width)
        )
        network[0] = Affine(network[0].start, network[0].width, _STATE, terms, ())
    return replace(program, steps=rows, features=width, nodes=(*nodes.made, *network))
