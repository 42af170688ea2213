"""The clean outputs that `--max-change` is measured from. Both verdicts trust their enclosure."""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.enclosure import bound_forward
from hybrid_verifier.bounding.forward_plan import QUICK, TIGHTEST
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.errors import InputError, VerifierError
from hybrid_verifier.network.program import Program
from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic, Options
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.question.front import Front
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.replay import rational, replay, rounded_up
from hybrid_verifier.question.sources import Noise
from hybrid_verifier.question.values import CleanOutputs, Values
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.verdicts import Verdict

_SHARP_ENOUGH = 2.0**-50
_ROOM = 2.0
"""A spread is so many times what was proved, so that a checker's own sums come within it."""
_LEAST_SPREAD = 2.0**-500


@dataclass(frozen=True, kw_only=True)
class AroundClean(Values):
    """Finds its `clean` outputs when it is posed, or raises `OutOfTimeError` at the `deadline`.

    The user's own clean run is rounded too. `runs` is the question that bounds how far: it has the
    clean input alone, and claims that each output is within its spread of the centre.
    """

    arithmetic: Arithmetic
    plain: Program
    """The network from its own initial state, even where that moves in `network`."""
    deadline: Deadline = field(default=NEVER, compare=False)
    runs: "_Posed | None" = field(default=None, compare=False)

    def on(self, region: InputSet, front: Front | None = None) -> Question:
        if self.max_change is None or self.clean is not None:
            return super().on(region, front)
        point = (front.source.around if front else region.hull).at(0)
        standard = Front(Noise(point), front.standard) if front and front.standard else None
        none, x = (0.0,) * len(self.max_change), point.center.astype(float).tobytes()
        steps = len(self.steps)
        outputs = self._within(none, none, point, standard)
        centre, error = _exactly(_Posed(outputs.program, x, outputs, self.deadline), steps)
        if self.arithmetic == Arithmetic.REAL:
            return replace(self, clean=CleanOutputs(centre, error, error)).on(region, front)
        deviations = self._within(centre, none, point, standard)
        found = _spread(_Posed(deviations.program, x, deviations, self.deadline), steps)
        spread = tuple(np.maximum(found, error).tolist())
        band = self._within(centre, spread, point, standard)
        runs = _Posed(band.program, x, band)
        return replace(self, clean=CleanOutputs(centre, error, spread), runs=runs).on(region, front)

    def _within(self, centre: Any, limits: Any, point: InputSet, front: Front | None) -> Question:
        """Its margins are `limit + (output − centre)` and `limit − (output − centre)`."""
        none = (0.0,) * len(centre)
        band = replace(
            self,
            network=self.plain,
            max_change=limits,
            clean=CleanOutputs(centre, none, none),
            low=-math.inf,
            high=math.inf,
            error_below=None,
            error_above=None,
            min_margin=0.0,
        )
        question = band.on(point, front)
        return replace(
            question, program=in_arithmetic(question.program, self.arithmetic, band.ending)
        )

    def entry(self) -> dict[str, Any]:
        entry = super().entry()
        if self.runs is not None:
            entry["values"]["clean_proof"] = _proof(self.runs)
        return entry


@dataclass(frozen=True)
class _Posed:
    """A question on one input, as a cache's key."""

    program: Program
    centre: bytes
    question: Question = field(compare=False)
    deadline: Deadline = field(default=NEVER, compare=False)


@lru_cache(maxsize=16)
def _exactly(posed: _Posed, steps: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The float64 nearest to each output, and twice a bound on its error, for a checker to meet."""
    program = posed.program
    own = np.arange(program.nodes[-1].width).reshape(steps, 2, -1)[:, 0].ravel()
    for values in replay(program, np.frombuffer(posed.centre), posed.deadline):
        outputs = [values[program.outputs.start + k] for k in own]
        centre = np.array([float(arb(y)) for y in outputs])
        if not np.isfinite(centre).all():
            continue
        misses = (
            y - (arb if isinstance(y, arb) else rational)(c)
            for y, c in zip(outputs, centre, strict=True)
        )
        error = 2 * np.array([rounded_up(abs(miss)) for miss in misses])
        if (error <= _SHARP_ENOUGH * max(1, np.abs(centre).max())).all():
            return tuple(centre.tolist()), tuple(error.tolist())
    raise InputError("The model's output on the clean input overflows: rescale the input.")


@lru_cache(maxsize=16)
def _spread(posed: _Posed, steps: int) -> Floats:
    for state in _bounded(posed, certify=False):
        lower = state.root.box.lower[posed.program.outputs].reshape(steps, 2, -1).min(1).ravel()
        if np.isfinite(lower).all():
            return _ROOM * np.maximum(-lower, _LEAST_SPREAD)
    raise InputError(
        "Rounding could move the model's clean output without limit, so no change from it can be "
        "bounded: give --arithmetic real."
    )


@lru_cache(maxsize=16)
def _proof(posed: _Posed) -> str:
    """The certificate of a question that `_spread` has shown to hold, in base 64."""
    for state in _bounded(posed, certify=True):
        state.close_rivals()
        if state.verdict == Verdict.VERIFIED and state.transcript is not None:
            return base64.b64encode(certificate(posed.question, state.transcript, {})).decode()
    raise VerifierError("The clean run's rounding was bounded once, and then not again.")


def _bounded(posed: _Posed, *, certify: bool) -> Iterator[ProofState]:
    """By ever tighter forward passes. Intervals alone would spread, even from a single point."""
    for level in (QUICK, TIGHTEST):
        state = ProofState(posed.question, Options.of(certify=certify))
        with np.errstate(all="ignore"):
            bound_forward(state.root, level, posed.deadline)
            state.root.propagate()
        yield state
