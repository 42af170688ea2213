"""The forward pass as a step of a proof: in float64, with choices that a certificate can record."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

import numpy as np

from hybrid_verifier.arrays import Array, Floats, guarded, namespace, on_device, on_host
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Program
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.forward import ForwardPass, ForwardTask, Frames
from hybrid_verifier.trusted.rounding import UNIT
from hybrid_verifier.trusted.taylor_cells import Choices
from hybrid_verifier.trusted.zonotopes import BOX, Blocks

_SPARE, _OF_CENTER = 2.0**-12, 2.0**-40
"""Intervals are entered this much wider, so that a checker that rounds otherwise stays inside."""

_Reach = tuple[slice, Array, Array]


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


def body_of(program: Program) -> Hashable:
    """A key that is equal for programs that differ only in their margins, as two labels' do."""
    *inner, last = program.nodes
    if not (isinstance(last, Affine) and len(last.terms) == len(last.biases) == 1):
        return program
    (term,), rest = last.terms, replace(program, nodes=())
    whole = term.weight.ndim == 2 and len(term.weight) == last.width
    return (*vars(rest).values(), *inner, term.source, term.sources.stop) if whole else program


def with_all_margins(programs: list[Program]) -> tuple[Program, list[int]]:
    """One program with the margins of all of these, and the index of each one's first margin."""
    distinct = list(dict.fromkeys(programs))
    if len(set(map(body_of, distinct))) > 1:
        raise ValueError("those programs differ in more than their margins")
    if len(distinct) == 1:
        return distinct[0], [0] * len(programs)
    lasts = [cast(Affine, program.nodes[-1]) for program in distinct]
    term = replace(lasts[0].terms[0], weight=np.vstack([last.terms[0].weight for last in lasts]))
    bias = np.concatenate([last.biases[0] for last in lasts])
    nodes = (
        *distinct[0].nodes[:-1],
        replace(lasts[0], width=len(bias), terms=(term,), biases=(bias,)),
    )
    shifts = dict(
        zip(distinct, accumulate((last.width for last in lasts), initial=0), strict=False)
    )
    return replace(distinct[0], nodes=nodes), [shifts[program] for program in programs]


class TapedPass:
    """A pass on one set of inputs, or on a batch, in NumPy or on a torch `device`.

    It shows `choices` nothing that they can change, and keeps their answers as the float32 that
    are used.
    """

    def __init__(
        self, program: Program, frames: Frames, choices: Choices, device: Any = None
    ) -> None:
        self._batch, self._device = frames.center.shape[:-2], device
        if device:
            center, radii = (on_device(np.asarray(part, float), device) for part in frames[:2])
            frames = Frames(center, radii, frames.dual)
        self._pass, self._choices = ForwardPass(program, frames, self), choices
        self._xp = namespace(frames.center)
        self._tape: list[Array] = []
        self._kept(frames.center[..., 0, :0], 0)
        self.finite = np.ones(self._batch, bool)

    @property
    def tape(self) -> Floats:
        """`[..., choices]`."""
        return on_host(self._xp.concatenate(self._tape, -1))[0]

    def intervals(
        self, plan: Sequence[ForwardTask], deadline: Deadline
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Slices of values with their intervals. These hold for the sets of inputs for which
        `finite` is still true once the last has been yielded."""
        runs = self._runs(plan, deadline)
        try:
            for values, center, radius in _fetched(runs) if self._device else runs:
                radius = radius * (1 + _SPARE) + _OF_CENTER * abs(center)
                self.finite &= np.isfinite(radius).all(axis=-1)
                if not self.finite.any():
                    return
                yield values, center - radius, center + radius
        except np.linalg.LinAlgError:
            self.finite[...] = False

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        chosen = self._choices.weights(first, guarded(generators), blocks)
        return self._kept(chosen, generators.shape[-1])

    def fit(self, f: Activation, samples: Array, reach: Array) -> Array:
        slope, bend = self._choices.fit(f, guarded(samples), guarded(reach))
        return self._kept(slope, reach.shape[-1]), self._kept(bend, reach.shape[-1])

    def axis(self, quadratic: Array, inner: Array) -> Array:
        chosen = self._choices.axis(guarded(quadratic), guarded(inner))
        return self._kept(chosen, inner.shape[-1] + 1)

    def _runs(self, plan: Sequence[ForwardTask], deadline: Deadline) -> Iterator[_Reach]:
        for run in self._pass.run(plan):
            deadline.check()
            yield run

    def _kept(self, chosen: Array, count: int) -> Array:
        xp = self._xp
        single = xp.asarray(chosen, dtype=xp.float32, copy=True).reshape(*self._batch, count)
        self._tape.append(single)
        return xp.asarray(single, dtype=xp.float64)


def _fetched(runs: Iterator[_Reach]) -> Iterator[_Reach]:
    """Finishes the pass on its device, and waits for it once."""
    values, centers, radii = zip(*runs, strict=True)
    xp, stops = namespace(centers[0]), np.cumsum([run.stop - run.start for run in values])
    found = on_host(xp.concatenate(centers, -1), xp.concatenate(radii, -1))
    return zip(values, *(np.split(both, stops[:-1], -1) for both in found), strict=True)
