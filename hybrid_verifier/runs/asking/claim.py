"""What a user claims about an input, apart from the input itself."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.synonyms import Synonyms, read_synonyms
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.options import Arithmetic, choose
from hybrid_verifier.question.choices import FewFrames
from hybrid_verifier.question.conditions import Avoidance, Unsafe, parse_range
from hybrid_verifier.question.front import Front, standardised, with_state_node
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Property, Question
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.robustness import (
    clip_ends,
    finite_numbers,
    not_negative,
    parse_norm,
    region_around,
    unroll_for,
)
from hybrid_verifier.question.sources import Fault, FrameSource, Noise, SensorFault, WordSwaps
from hybrid_verifier.question.ties import covering
from hybrid_verifier.question.with_state import WithState
from hybrid_verifier.runs.asking.clean import AroundClean
from hybrid_verifier.runs.asking.keywords import Task
from hybrid_verifier.runs.asking.requirement import Requirement


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim(Requirement):
    """That no change of this kind and size breaks the requirement. See docs/questions.md.

    An input `x` is `[steps, features]` in the user's units, or `[steps]` tokens. `standardise`
    holds the features' means and scales, and `features` their names.
    """

    eps: float = 0.0
    norm: str | float = "inf"
    fault: str = Fault.NOISE
    clip: tuple[Any, Any] | None = None
    frames: Sequence[int] | None = None
    max_frames: int | None = None
    scale: ArrayLike | None = None
    state_eps: float | None = None
    synonyms: Synonyms | None = None
    max_words: int | None = None
    standardise: tuple[Floats, Floats] | None = None
    features: Sequence[str] | None = None
    arithmetic: str | None = None

    def __post_init__(self) -> None:
        read = {
            "fault": lambda given: choose(Fault, given, "fault"),
            "max_frames": lambda given: _count(given, "--max-frames"),
            "max_words": lambda given: _count(given, "--max-words"),
            "state_eps": lambda given: not_negative(given, "state's radius") or None,
            "synonyms": read_synonyms,
            "arithmetic": lambda given: choose(Arithmetic, given, "arithmetic"),
        }
        given = vars(self)
        given.update({name: read[name](given[name]) for name in read if given[name] is not None})
        self._refuse_what_has_no_meaning()

    def described(self) -> dict[str, Any]:
        """What a result says of the question, beside its label, norm and radius."""
        # Stored results are found by this, so an option joins it only where it is used.
        optional = {
            "fault": None if self.fault == Fault.NOISE else str(self.fault),
            "max_frames": self.max_frames,
            "state_eps": self.state_eps,
            "synonyms": self.synonyms and True,
            "max_words": self.max_words,
            "standardise": self.standardise and [part.tolist() for part in self.standardise],
        }
        return {
            "target": self.target,
            "clip": None if self.clip is None else [end.tolist() for end in clip_ends(self.clip)],
            "frames": None if self.frames is None else sorted(set(self.frames)),
            "scaled": self.scale is not None,
            "min_margin": self.min_margin,
            "output_range": None if (ends := self.output_range) is None else [*parse_range(ends)],
            **{name: value for name, value in optional.items() if value is not None},
            **self.required(),
        }

    def checked_radius(self, eps: float) -> float:
        return not_negative(replace(self, eps=eps).eps, "radius")

    def covered(self, network: Network) -> Arithmetic:
        """The runs of the model that a proof must cover."""
        return Arithmetic(self.arithmetic or network.precision)

    def region(self, x: Floats) -> Region:
        """The ball around each of the frames `x`. `frames` may name those of a longer input."""
        frames = self.frames and [frame for frame in self.frames if frame < len(x)]
        return region_around(
            x, self.eps, self.norm, clip=self.clip, frames=frames, scale=self.scale
        )

    def around(self, network: Network, x: Floats) -> Region:
        """The ball around each of the input's frames. Padding stays still, even out of range."""
        if network.embedding and (self.fault != Fault.NOISE or self.standardise):
            raise InputError(
                "The model reads tokens, which no sensor measures: leave out "
                f"{'--standardise' if self.standardise else '--fault'}."
            )
        tokens = np.ndim(x) == 1 and network.embedding
        frames, moving = tokens(x) if tokens else x, network.held.moving(len(x))
        if len(moving) == len(x):
            return self.region(frames)
        real = np.isin(np.arange(len(x)), moving)[:, None]
        region = self.region(np.where(real, frames, frames[moving[0] if moving else 0]))
        center = finite_numbers(frames, "input")
        floor, ceiling = np.minimum(region.floor, center), np.maximum(region.ceiling, center)
        return Region(center, region.norm, region.eps, region.scale * real, floor, ceiling)

    def received(self, network: Network, x: Floats) -> Floats:
        """The clean frames as the model receives them."""
        return standardised(self.around(network, x).center, self.standardise)

    def unrolled(self, network: Network, x: Floats) -> Program:
        """The model's own program, for an input that this claim can be about."""
        source = self.source(network, x)
        program = unroll_for(network, source.around)
        if self.state_eps:
            network.unroll_open(len(x))
        return program

    def source(self, network: Network, x: Floats) -> FrameSource:
        around = self.around(network, x)
        if self.synonyms:
            return self._word_swaps(self.synonyms, network, around, x)
        if self.fault == Fault.NOISE:
            return Noise(around)
        times = np.zeros(len(x), np.int64)
        moving = network.held.moving(len(x))
        times[moving] = range(len(moving))
        if self.fault == Fault.DRIFT and not times.any():
            raise InputError("The input has one step, and a drift needs two: use --fault offset.")
        return SensorFault(around, Fault(self.fault), times)

    def changes(self, network: Network, x: Floats) -> tuple[InputSet, Front | None]:
        """The set of the variables, and what makes the model's input from them, if anything."""
        source = self.source(network, x)
        region, front = source.variables, Front(source, self.standardise)
        if self.max_frames is not None:
            region = FewFrames(source.around, self.max_frames)
        if self.state_eps:
            state, digest = network.initial_state, unroll_for(network, source.around).digest
            front = replace(front, state_eps=self.state_eps, entries=len(state), digest=digest)
            return WithState.around(region, state, self.state_eps), front
        return region, None if isinstance(source, Noise) and not self.standardise else front

    def pose(self, network: Network, x: Floats, deadline: Deadline = NEVER) -> Question:
        """Only the clean outputs that a change is measured from can take until the deadline."""
        region, front = self.changes(network, x)
        program = unroll_for(network, front.source.around if front else region.hull)
        if self.state_eps:
            state = network.initial_state.astype(np.float64).tobytes()
            program = with_state_node(network.unroll_open(len(x)), len(x), state)
        if isinstance(prop := self.prop(network, program), AroundClean):
            prop = replace(prop, deadline=deadline)
        question = prop.on(region, front)
        masks = None if network.mask_value is None else network.maskable
        return covering(replace(question, masks=masks), self.covered(network), network)

    def _word_swaps(
        self, synonyms: Synonyms, network: Network, around: Region, x: Floats
    ) -> WordSwaps:
        if network.embedding is None or np.ndim(x) != 1:
            raise InputError(
                "--synonyms needs a model that starts with an embedding, and tokens as its inputs: "
                "give --eps instead."
            )
        tokens, table = np.asarray(x).astype(np.int64), network.embedding.table
        moving = zip(tokens.tolist(), around.scale.max(axis=1).tolist(), strict=True)
        lists = [synonyms.others.get(token, ()) * bool(moves) for token, moves in moving]
        filled = np.repeat(tokens[:, None], max(1, *map(len, lists)), axis=1)
        for token, row, others in zip(tokens, filled, lists, strict=True):
            if wrong := [k for k in others if k >= len(table) or k == network.embedding.padding]:
                raise InputError(
                    f"The synonyms of token {token} include {wrong[0]}, which is "
                    f"{'the padding token' if wrong[0] < len(table) else 'not in the embedding'}: "
                    f"list only words, with ids up to {len(table) - 1}."
                )
            row[: len(others)] = others
        most = sum(map(bool, lists)) if self.max_words is None else self.max_words
        return WordSwaps(around, tokens, filled, table, most)

    def _refuse_what_has_no_meaning(self) -> None:
        if self.max_words is not None and not self.synonyms:
            raise InputError("--max-words counts swapped words: give --synonyms FILE too.")
        if self.fault != Fault.NOISE and self.max_frames is not None:
            raise InputError(
                f"--fault {self.fault} is one number for all the frames, and --max-frames lets a "
                "few move on their own: give one of them, or name the frames with --frames."
            )
        if not self.synonyms:
            return
        if self.max_frames is not None:
            raise InputError("--max-frames does not go with --synonyms: give --max-words.")
        of_balls = {
            "--eps": self.eps != 0,
            "--norm": parse_norm(self.norm) != Norm.INF,
            "--fault": self.fault != Fault.NOISE,
            "--scale": self.scale is not None,
            "--clip": self.clip is not None,
        }
        if given := [flag for flag, used in of_balls.items() if used]:
            raise InputError(
                f"{given[0]} is about moving numbers, and --synonyms swaps whole words: give one "
                "of them."
            )


def _count(given: Any, flag: str) -> int:
    try:
        if (count := operator.index(given)) >= 0 and count < 2**32:
            return count
    except TypeError:
        pass
    raise InputError(f"{flag} is {given!r}: give a whole number that is zero or more.")


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxClaim(Claim):
    """That no input of `box` gives outputs that are `unsafe`. It has no clean input or radius."""

    task: Task = Task.VALUES
    box: Region
    unsafe: Unsafe

    def around(self, network: Network, x: Floats) -> Region:
        return self.box

    def region(self, x: Floats) -> Region:
        return self.box

    def prop(self, network: Network, program: Program) -> Property:
        return Avoidance.of(network, program, cases=self.unsafe)
