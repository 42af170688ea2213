"""The forward pass as a step of a proof, on the whole region or on parts that cover it."""

from collections.abc import Callable, Sequence

import numpy as np

from hybrid_verifier.arrays import Array, Floats
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.cells import Choices
from hybrid_verifier.trusted.forward import ForwardPass, ForwardTask, Frames
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.transcript import Cut, ForwardProof
from hybrid_verifier.trusted.zonotopes import BOX, Blocks

_SPARE = 2.0**-20
"""Intervals are entered this much wider, so that a checker that rounds otherwise stays inside."""


def frames_of(question: Question, lower: Floats, upper: Floats) -> Frames:
    """What holds the region's inputs between `lower` and `upper`: that box, or else its balls."""
    if balls := question.region.balls:
        return Frames(question.region.center, *balls)
    center = lower / 2 + upper / 2
    return Frames(center, np.maximum(upper - center, center - lower) * (1 + UNIT), BOX)


class ForwardStep:
    """Holds a stack of boxes of inputs. Once each is accepted, what holds on all is entered."""

    def __init__(
        self,
        question: Question,
        plan: Sequence[ForwardTask],
        enter: Callable[[Floats, Floats, ForwardProof], None],
    ) -> None:
        self._question, self._plan, self._enter = question, tuple(plan), enter
        self._boxes = [np.array(question.region.outer_box)]
        self._tree: list[Cut | Floats] = []
        self._hull: Floats | None = None
        self._latest: tuple[Floats, Floats] | None = None

    @property
    def waiting(self) -> list[Floats]:
        """Copies of the boxes, `[2, steps, features]` each. Every step acts on the last."""
        return [box.copy() for box in self._boxes]

    @np.errstate(all="ignore")
    def bound(self, choices: Choices, deadline: Deadline) -> Floats | None:
        """Lower bounds on the margins, or None where the pass overflows."""
        program, taped, self._latest = self._question.program, _Taped(choices), None
        run = ForwardPass(program, frames_of(self._question, *self._boxes[-1]), taped)
        ends = np.full((2, program.size), [[-np.inf], [np.inf]])
        try:
            for values, center, radius in run.run(self._plan):
                deadline.check()
                radius = radius + _SPARE * (radius + _SPARE * abs(center))
                ends[:, values] = center - radius, center + radius
                if not np.isfinite(ends[:, values]).all():
                    return None
        except np.linalg.LinAlgError:
            return None
        self._latest = ends, np.concatenate([np.zeros(0, np.float32), *taped.tape])
        return ends[0, program.outputs].copy()

    def split(self, value: int, point: float) -> None:
        """Puts the box's halves in its place, with the one below `point` last."""
        self._latest, above = None, self._boxes[-1].reshape(2, -1)
        if not (value >= 0 and above[0, value] <= point <= above[1, value]):
            raise ValueError("a box of inputs is split inside itself")
        self._boxes.append(self._boxes[-1].copy())
        above[0, value] = self._boxes[-1].reshape(2, -1)[1, value] = point
        self._tree.append(Cut(int(value), float(point)))

    def accept(self) -> None:
        """Is content with the latest bound, and goes on to the next box."""
        if self._latest is None:
            raise ValueError("that box has no bound")
        (ends, tape), self._latest = self._latest, None
        if self._hull is not None:
            ends = np.array(
                [np.minimum(ends[0], self._hull[0]), np.maximum(ends[1], self._hull[1])]
            )
        self._hull = ends
        self._tree.append(tape)
        self._boxes.pop()
        if not self._boxes:
            margins = ends[0, self._question.program.outputs].copy()
            self._enter(ends[0], ends[1], ForwardProof(self._plan, tuple(self._tree), margins))


class _Taped:
    """Shows choices only read-only views, and keeps their answers as the float32 that are used."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self.tape: list[Floats] = []

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        chosen = self._choices.weights(first, _read_only(generators), blocks)
        return self._kept(chosen, generators.shape[-1:])

    def fit(self, f: Activation, samples: Array, reach: Array) -> Array:
        chosen = self._choices.fit(f, _read_only(samples), _read_only(reach))
        return self._kept(chosen, (2, len(reach)))

    def axis(self, quadratic: Array, inner: Array) -> Array:
        chosen = self._choices.axis(_read_only(quadratic), _read_only(inner))
        return self._kept(chosen, (len(inner) + 1,))

    def _kept(self, chosen: Array, shape: tuple[int, ...]) -> Floats:
        self.tape.append(np.array(chosen, np.float32).ravel())
        return self.tape[-1].reshape(shape).astype(np.float64)


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
