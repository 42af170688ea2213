"""What the properties share that are said of each step of a model's outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.network import Network, Squashing
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.notation import spans
from hybrid_verifier.question.conditions import squashing_nodes
from hybrid_verifier.question.question import PROPERTY, Property, Rival
from hybrid_verifier.question.robustness import check_index, ending_of, not_negative


class OutputLayout(NamedTuple):
    """The flat outputs are `[steps, width]`, or `[width, steps]` if `transposed`."""

    steps: int
    width: int
    transposed: bool = False

    @property
    def places(self) -> Integers:
        """`[steps, width]`: each output's index among the flat ones."""
        flat = np.arange(self.steps * self.width)
        return flat.reshape(self.width, -1).T if self.transposed else flat.reshape(self.steps, -1)


def layout_of(network: Network, program: Program) -> OutputLayout:
    """Told by the steps that the outputs come from and, where those do not show it, by shapes."""
    last = program.nodes[-1]
    assert isinstance(last, Affine)
    if not network.per_step:
        return OutputLayout(1, last.width)
    if width := network.softmax_width:
        return OutputLayout(last.width // width, width)
    origins = np.full(last.width, -1)
    for term in last.terms:
        if term.source >= program.inputs:
            step = program.locate(term.source)[0].step
            origins[term.rows] = np.maximum(origins[term.rows], -1 if step is None else step)
    steps = len(np.unique(origins))
    if steps > 1 and not last.width % steps:
        for transposed in (False, True):
            layout = OutputLayout(steps, last.width // steps, transposed)
            if not np.ptp(origins[layout.places], axis=1).any():
                return layout
    sizes = [size for _, shape in network.outputs[:1] for size in shape if size > 1]
    steps = program.steps
    if len(sizes) == 2 and last.width != steps * sizes[1]:
        if last.width == steps * sizes[0]:
            return OutputLayout(steps, sizes[0], transposed=True)
        steps = sizes[0]
    steps = last.width if last.width % steps else steps
    return OutputLayout(steps, last.width // steps)


class Tail:
    """The nodes that follow a network. `outputs` is the node of the model's own outputs."""

    def __init__(self, network: Program, squashing: Squashing | None) -> None:
        self._network = network
        squashed = squashing_nodes(network.nodes[-1], squashing) if squashing else []
        self._nodes = [*network.nodes, *squashed]
        self.outputs = self._nodes[-1]

    def add(self, kind: Any, width: int, *fields: Any) -> Node:
        self._nodes.append(kind(self._nodes[-1].values.stop, width, Place(PROPERTY), *fields))
        return self._nodes[-1]

    def reading(self, places: Integers, weights: Floats) -> tuple[Term, ...]:
        """Each step's `[rows, width]` weights on its outputs, one step's rows after another's."""
        terms = []
        for k, (own, weight) in enumerate(zip(places, weights, strict=True)):
            spread = np.zeros((len(weight), np.ptp(own) + 1))
            spread[:, own - own.min()] = weight
            terms.append(Term(k * len(weight), self.outputs.start + int(own.min()), spread))
        return tuple(terms)

    def least(self, gaps: Node, steps: int) -> tuple[Term, ...]:
        """Each step's least row, exactly: `min(a, b) = a − relu(a − b)`."""
        rows = gaps.width // steps

        def row(k: int, sign: float) -> Term:
            return Term(0, gaps.start, sign * np.eye(gaps.width)[k::rows])

        terms: tuple[Term, ...] = (row(0, 1),)
        for k in range(1, rows):
            excess = self.add(Affine, steps, (*terms, row(k, -1)), ())
            terms += (Term(0, self.add(Unary, steps, excess.start, RELU).start, -np.ones(steps)),)
        return terms

    def finish(self, width: int, terms: Sequence[Term], biases: Sequence[Floats]) -> Program:
        start = self._nodes[-1].values.stop
        margins = Affine(start, width, Place(gate="margin"), tuple(terms), tuple(biases))
        return replace(self._network, nodes=(*self._nodes, margins))


class StepRows(NamedTuple):
    """What must be positive at each step that counts, and the name of each row's violation.

    That is `weights @ outputs + Σ biases`, with `[steps, rows, width]` and `[steps, rows]` arrays.
    A witness must take a row below `−slack`.
    """

    weights: Floats
    biases: tuple[Floats, ...]
    names: Sequence[str]
    slack: Floats | float = 0.0


@dataclass(frozen=True, kw_only=True)
class Stepwise(Property):
    """Holds at each of the `counted` steps or, if `sometime`, at one of them at least.

    It is about the outputs after `squashing`. `final` is the model's own, whether used or not.
    """

    layout: OutputLayout
    counted: tuple[int, ...] | None = None
    sometime: bool = False
    squashing: Squashing | None = None
    final: Squashing | None = None
    ending_known: bool = True

    def __post_init__(self) -> None:
        not_negative(self.min_margin, "minimum margin")
        for step in self.steps:
            check_index(step, self.layout.steps, "step")
        if self.squashing in ("softmax", "log_softmax") and self.layout.steps > 1:
            raise InputError(
                "The model ends in a softmax at each step, and a condition on its values has no "
                "exact translation: ask for --task classes, or save the model without it."
            )

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(range(self.layout.steps)) if self.counted is None else self.counted

    @property
    def places(self) -> Integers:
        """`[counted steps, width]`: the outputs that count."""
        return self.layout.places[list(self.steps)]

    @property
    def ending(self) -> float:
        return ending_of(self.final, squashed=bool(self.squashing), mass=self._mass)

    @property
    def _mass(self) -> float:
        return float(np.abs(self.rows().weights).sum(-1).max(initial=1))

    @abstractmethod
    def rows(self) -> StepRows: ...

    def others(self, tail: Tail) -> list[tuple[Term, float, str]]:
        """The margins that are of no one step: a term, a constant and a name for each."""
        return []

    def margins(self) -> tuple[Program, tuple[Rival, ...]]:
        return _margins(self)

    def when(self) -> str:
        """The steps that count, as words that end a clause."""
        if self.layout.steps == 1:
            return ""
        if self.counted is None:
            return " at one step at least" if self.sometime else " at every step"
        if len(self.counted) == 1:
            return f" at step {self.counted[0]}"
        listed = f"steps {spans(self.counted)}"
        return f" at one of {listed} at least" if self.sometime else f" at {listed}"

    def shared_entry(self) -> dict[str, Any]:
        return {
            "steps": self.layout.steps,
            "transposed": self.layout.transposed,
            "at": list(self.steps),
            "sometime": self.sometime,
            "squashing": self.squashing,
            "min_margin": float(self.min_margin),
        }


@lru_cache(maxsize=64)
def _margins(prop: Stepwise) -> tuple[Program, tuple[Rival, ...]]:
    """Equal properties give one program, so that whatever is cached by program is found again."""
    limits.COEFFICIENTS.check(prop.places.size * prop.layout.width, "The property")
    tail, rows = Tail(prop.network, prop.squashing), prop.rows()
    steps, each, _ = rows.weights.shape
    terms = tail.reading(prop.places, rows.weights) if each else ()
    biases, width = [bias.ravel() for bias in rows.biases], steps * each
    if prop.sometime and each > 1:
        terms = tail.least(tail.add(Affine, width, terms, tuple(biases)), steps)
        biases, width = [], steps
    if prop.sometime:
        rivals = [Rival(f"none of steps {spans(prop.steps)}", tuple(range(steps)))]
    else:
        slack = np.broadcast_to(rows.slack, (steps, each)).ravel().tolist()
        rivals = [Rival(name, (k,), slack=slack[k]) for k, name in enumerate(rows.names)]
    others = prop.others(tail)
    for k, (term, _, name) in enumerate(others, width):
        terms += (replace(term, row=k),)
        rivals.append(Rival(name, (k,)))
    biases = [np.pad(bias, (0, len(others))) for bias in biases]
    biases.append(np.array([0.0] * width + [constant for _, constant, _ in others]))
    biases.append(np.full(len(biases[-1]), -float(prop.min_margin)))
    return tail.finish(len(biases[-1]), terms, [b for b in biases if b.any()]), tuple(rivals)
