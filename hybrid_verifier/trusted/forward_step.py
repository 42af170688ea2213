"""The forward pass as a step of a proof: in float64, with choices that a certificate can record."""

from collections.abc import Iterator, Sequence

import numpy as np

from hybrid_verifier.arrays import Array, Floats
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.forward import ForwardPass, ForwardTask, Frames
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.taylor_cells import Choices
from hybrid_verifier.trusted.zonotopes import BOX, Blocks

_SPARE, _OF_CENTER = 2.0**-12, 2.0**-40
"""Intervals are entered this much wider, so that a checker that rounds otherwise stays inside."""


def frames_between(lower: Floats, upper: Floats) -> Frames:
    center = lower / 2 + upper / 2
    return Frames(center, np.maximum(upper - center, center - lower) * (1 + UNIT), BOX)


def frames_of(question: Question) -> Frames:
    """What holds the region: its balls, or else its box."""
    region = question.region
    return (
        Frames(region.center, *balls)
        if (balls := region.balls)
        else frames_between(*region.outer_box)
    )


class TapedPass:
    """A pass on one set of inputs, or on a batch. It shows `choices` only read-only views, and
    keeps their answers as the float32 that are used."""

    def __init__(self, program: Program, frames: Frames, choices: Choices) -> None:
        self._pass, self._choices = ForwardPass(program, frames, self), choices
        self._batch = frames.center.shape[:-2]
        self._tape: list[Floats] = [np.zeros((*self._batch, 0), np.float32)]
        self.finite = np.ones(self._batch, bool)

    @property
    def tape(self) -> Floats:
        """`[..., choices]`."""
        return np.concatenate(self._tape, axis=-1)

    def intervals(
        self, plan: Sequence[ForwardTask], deadline: Deadline
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Runs of values with their ends, which hold wherever `finite` is still set at the last."""
        try:
            for values, center, radius in self._pass.run(plan):
                deadline.check()
                radius = radius * (1 + _SPARE) + _OF_CENTER * abs(center)
                self.finite &= np.isfinite(radius).all(axis=-1)
                if not self.finite.any():
                    return
                yield values, center - radius, center + radius
        except np.linalg.LinAlgError:
            self.finite[...] = False

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        chosen = self._choices.weights(first, _read_only(generators), blocks)
        return self._kept(chosen, generators.shape[-1])

    def fit(self, f: Activation, samples: Array, reach: Array) -> Array:
        slope, bend = self._choices.fit(f, _read_only(samples), _read_only(reach))
        return self._kept(slope, reach.shape[-1]), self._kept(bend, reach.shape[-1])

    def axis(self, quadratic: Array, inner: Array) -> Array:
        chosen = self._choices.axis(_read_only(quadratic), _read_only(inner))
        return self._kept(chosen, inner.shape[-1] + 1)

    def _kept(self, chosen: Array, count: int) -> Floats:
        self._tape.append(np.array(chosen, np.float32).reshape(*self._batch, count))
        return self._tape[-1].astype(np.float64)


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
