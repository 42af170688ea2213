"""A question: can any input of a region make all the margins of some rival zero or less?"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.program import Affine, Place, Program, Term
from hybrid_verifier.question.front import Front
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.sources import FrameSource, Noise

PROPERTY = "(property)"
"""The layer of the nodes that a property puts between the network and its margins."""


@dataclass(frozen=True)
class Rival:
    """One way to violate the property: all of these margins are at most zero.

    `margins` count the program's outputs from 0; a rival class has just one. Those that are also
    in `strict` must be below zero. Proofs ignore `strict`, and so prove a little more. Where
    a margin's constant is only enclosed, a witness's margins must be `slack` below zero. A `guard`
    must be ruled out for a proof, and violates nothing: see `ties.py`.
    """

    name: str
    margins: tuple[int, ...]
    strict: tuple[int, ...] = ()
    slack: float = 0.0
    guard: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Property(ABC):
    """What must hold of the outputs of `network`, with more than `min_margin` to spare.

    A new kind is one subclass, and an entry in `proof/checker/properties.py` unless its margins
    are linear in the outputs. `label` is the class that is to stay, for the kinds that have one.
    """

    network: Program
    min_margin: float = 0.0
    label: int | None = None

    @property
    def outputs(self) -> int:
        return self.network.nodes[-1].width

    @property
    def ending(self) -> float:
        """How many unit roundoffs a final softmax or sigmoid may shift a margin by."""
        return 0.0

    def effect(self, rival: Rival, clean: Floats, changed: Floats) -> str | None:
        """What a counterexample does to the network's outputs, where its rival does not say."""
        return None

    def facts(self) -> dict[str, Any]:
        """What a result's `question` records of it, beside the label."""
        return {}

    def at(self, x: Floats) -> "Property":
        """The same, with whatever it leaves to the model's prediction taken from the input `x`."""
        return self

    def on(self, region: InputSet, front: Front | None = None) -> "Question":
        settled = self.at(front.received if front else region.center)
        program, rivals = settled.margins()
        return Question(front.before(program) if front else program, region, rivals, settled, front)

    @abstractmethod
    def margins(self) -> tuple[Program, tuple[Rival, ...]]:
        """The network followed by the margins, and the ways to violate them."""

    @abstractmethod
    def words(self) -> str:
        """The claim, as a clause in plain words."""

    @abstractmethod
    def entry(self) -> dict[str, Any]:
        """The claim, as its kind's entry in a certificate's JSON."""


@dataclass(frozen=True, eq=False)
class Question:
    """`program` is the network followed by one affine node, whose values are the margins.

    `prop` is the property that they stand for, which a certificate needs and the search does not.
    With a `front`, its nodes come first, and the program's inputs and `region` are its variables.
    """

    program: Program
    region: InputSet
    rivals: tuple[Rival, ...]
    prop: Property | None = None
    front: Front | None = None
    masks: Callable[[Floats, Floats], list[int]] | None = None
    """`Network.maskable`, for a model that skips the frames that equal a mask value."""

    def skipped(self, lower: Floats, upper: Floats) -> list[int]:
        """The frames that the model may skip, and the program does not, on a box of inputs."""
        if self.masks is None:
            return []
        return self.masks(*(self.front.frame_box(lower, upper) if self.front else (lower, upper)))

    @property
    def violations(self) -> tuple[Rival, ...]:
        """The first rivals: all but the guards."""
        return tuple(rival for rival in self.rivals if not rival.guard)

    def at(self, eps: float) -> "Question":
        """The same program, on the set of another radius."""
        return replace(self, region=self.region.at(eps))

    @property
    def source(self) -> FrameSource:
        """How the user's sequence follows from the variables. Its radius may be another."""
        return self.front.source if self.front else Noise(self.region.hull)

    @property
    def steps(self) -> int:
        """Of the sequence."""
        return len(self.source.around.center)

    @property
    def outputs(self) -> slice:
        """The values that the network's last node gives, before any softmax or sigmoid."""
        assert self.prop is not None
        own, added = self.prop.network, self.front.added if self.front else 0
        return self.program.nodes[added + len(own.nodes) - 1].values

    @property
    def label(self) -> int | None:
        return self.prop.label if self.prop else None

    @property
    def min_margin(self) -> float:
        """It is already subtracted from the margins, and is added back for the user."""
        return self.prop.min_margin if self.prop else 0.0

    @property
    def logits(self) -> slice:
        """The values that are the network's own outputs."""
        inner = reversed(self.program.nodes[:-1])
        return next(node for node in inner if node.place.layer != PROPERTY).values

    def margins_of(self, rivals: Iterable[int]) -> Integers:
        """The values that are margins of these rivals, in order."""
        margins = {margin for k in rivals for margin in self.rivals[k].margins}
        return self.program.outputs.start + np.array(sorted(margins))

    def rival_margins(self, margins: Floats) -> Floats:
        """Each rival's largest margin: `[..., outputs]` to `[..., rivals]`."""
        chosen, firsts = self._runs_of_margins
        return np.maximum.reduceat(margins[..., chosen], firsts, axis=-1)

    @cached_property
    def _runs_of_margins(self) -> tuple[Integers, Integers]:
        """Each rival's margins in turn, and where each rival's start."""
        counts = np.array([len(rival.margins) for rival in self.rivals])
        if not counts.all():
            raise ValueError("a rival needs a margin")
        return np.concatenate([rival.margins for rival in self.rivals]), counts.cumsum() - counts

    def violation_margins(self, margins: Floats) -> Floats:
        """The same without the guards, which no attack aims at and no result shows."""
        return self.rival_margins(margins)[..., : len(self.violations)]

    def least_margin(self, margins: Floats) -> Floats:
        """`[..., outputs]` to `[...]`: at most 0 just where a witness could have these margins."""
        slack = [rival.slack for rival in self.violations]
        return (self.violation_margins(margins) + slack).min(-1)

    def margin_at(self, x: Floats, dtype: type[np.floating] = np.float64) -> Floats:
        """The least margin at inputs `[..., steps, features]`, in floating point."""
        return self.least_margin(self.program.run(x, dtype))


def with_margins(network: Program, weight: Floats, bias: Floats) -> Program:
    """`network` followed by the margins `weight @ logits + bias`.

    Equal arguments give the same object, so that whatever is cached by program is found again.
    """
    weight, bias = np.asarray(weight, np.float64), np.asarray(bias, np.float64)
    return _with_margins(network, weight.tobytes(), bias.tobytes())


@lru_cache(maxsize=64)
def _with_margins(network: Program, weight: bytes, bias: bytes) -> Program:
    constant = np.frombuffer(bias)
    term = Term(0, network.outputs.start, np.frombuffer(weight).reshape(len(constant), -1))
    node = Affine(network.size, len(constant), Place(gate="margin"), (term,), (constant,))
    return Program(network.steps, network.features, (*network.nodes, node))
