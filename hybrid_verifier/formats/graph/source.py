"""What a reader supplies, and the check that a program agrees with the model's own framework."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.graph.layout import InputLayout
from hybrid_verifier.formats.graph.outputs import Output, OutputChoice
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.network.held import Held, StateSpec
from hybrid_verifier.network.network import Precision, squashed
from hybrid_verifier.network.program import Affine, Program, evaluate_node

_SPREADS = (1.0, 0.05, 4.0)
"""Of the trial inputs: small ones escape saturation, and large ones reach the clips."""

_ROUNDING_ALLOWANCE = 30
"""Times our own error in the source's precision. Larger refuses fewer, and misses more."""
_JITTER_ALLOWANCE, _JITTERED_RUNS = 4, 4


class Extras(NamedTuple):
    """What a model takes beside frames, as in `Network`. With a `table`, its input is tokens."""

    states: tuple[StateSpec, ...] = ()
    statics: tuple[tuple[str, int], ...] = ()
    takes_lengths: bool = False
    table: Floats | None = None
    precision: Precision | None = None
    """The model's own, where the source may be run in another."""


class Source(Protocol):
    """A model in its own framework's terms."""

    @property
    def framework(self) -> str: ...

    @property
    def precision(self) -> type[np.floating]: ...

    @property
    def output(self) -> OutputChoice:
        """Which of the outputs the user means."""

    def extras(self, batch: int) -> Extras: ...

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        """The outputs by name, for the frames or tokens `x`, `tape.held` and `tape.state`."""

    def run(self, inputs: list[NDArray[Any]], batch: int, output: str, held: Held) -> list[Floats]:
        """One output for each input, as the framework computes it. `held.length` is set."""

    def notes(self, output: str) -> list[str]:
        """Which weights the last trace did not use."""


def compare(
    program: Program, source: Source, layout: InputLayout, output: Output, tape: Tape
) -> None:
    """Refuses unless the two agree on seeded inputs, which differ from row to row of a batch."""
    x, given = _trials(tape, layout.batch, source.precision)
    held = replace(tape.held, length=tape.held.length or program.steps)

    def run(trials: NDArray[Any]) -> list[Floats]:
        """The framework's `[batch, entries]` for each of `[trials, batch, steps, features]`."""
        inputs, batch, parts = [layout.arrange(rows) for rows in trials], trials.shape[1], []
        inputs = inputs if tape.table is None else [tokens[..., 0] for tokens in inputs]
        for part in output.parts:
            parts.append(
                [part.by_sequence(y, batch) for y in source.run(inputs, batch, part.name, held)]
            )
        return [np.hstack(trial) for trial in zip(*parts, strict=True)]

    # The first and the last row show whether rows are mixed; more would only take time.
    ends = sorted({0, layout.batch - 1})
    trials = [*x[:, ends].reshape(-1, *x.shape[2:])]
    expected = [row for result in run(given) for row in result[ends]]
    if layout.any_batch and layout.batch > 1:
        # Some models fail on a batch of one, as where `squeeze` takes its axis away.
        with suppress(UnsupportedModelError):
            expected.append(run(given[:1, :1])[0][0])
            trials.append(x[0, 0])
    if not _agree(program, output, np.stack(trials), expected, source.precision):
        raise UnsupportedModelError(
            f"The model as it was read does not give the outputs that {source.framework} gives: "
            "check that it keeps no state between calls and treats each sequence separately."
        )


def _trials(tape: Tape, batch: int, precision: type[np.floating]) -> tuple[Floats, NDArray[Any]]:
    """`[trials, batch, steps, features]` frames, and the same or the token of each entry."""
    rng, shape, masked = np.random.default_rng(0), (batch, *tape.frames.shape), [*tape.held.masked]
    if tape.table is None:
        x = np.stack([rng.normal(0, spread, shape).astype(precision) for spread in _SPREADS])
        x[:, :, masked] = tape.padding or 0
        return x, x
    words = np.flatnonzero(np.arange(len(tape.table)) != tape.padding)
    tokens = rng.choice(words, (len(_SPREADS), *shape[:2]))
    tokens[:, :, masked] = tape.padding or 0
    x = tape.table[tokens]
    return x, np.broadcast_to(tokens[..., None], x.shape)


def _agree(
    program: Program,
    output: Output,
    x: Floats,
    expected: list[Floats],
    precision: type[np.floating],
) -> bool:
    """Trials on which the source overflows say nothing. At least one must be left."""
    logits = program.run(x.astype(np.float64))
    if any(row.shape != logits.shape[1:] for row in expected):
        return False
    usable = np.isfinite(expected).all(axis=1)
    error = abs(squashed(logits, output.squashing, output.softmax_width) - expected).max(axis=1)
    allowed = np.sqrt(float(np.finfo(precision).eps)) * (1e-2 + abs(logits).max(axis=1))
    if not (error <= allowed)[usable].all():
        allowed += _ROUNDING_ALLOWANCE * abs(program.run(x, precision) - logits).max(axis=1)
    if not (error <= allowed)[usable].all():
        strayed = np.nan_to_num(abs(_jittered(program, x, precision) - logits), posinf=0)
        allowed += _JITTER_ALLOWANCE * strayed.max((0, 2))
    return bool(usable.any() and (error <= allowed)[usable].all())


def _jittered(program: Program, x: Floats, precision: type[np.floating]) -> Floats:
    """`[runs, trials, outputs]`, with each sum off by up to a rounding of its largest terms.

    Our own run may cancel them exactly where a framework's does not, as when it folds a batch norm.
    """
    rng, values = np.random.default_rng(0), np.zeros((_JITTERED_RUNS, len(x), program.size))
    values[..., : program.inputs] = x.reshape(len(x), -1)
    for node in program.nodes:
        found = evaluate_node(node, values)
        if isinstance(node, Affine):
            mass = sum(map(np.abs, node.biases), np.zeros(found.shape))
            for term in node.terms:
                source, weight = abs(values[..., term.sources]), abs(term.weight)
                mass[..., term.rows] += source * weight if weight.ndim == 1 else source @ weight.T
            found += np.finfo(precision).eps * mass * rng.uniform(-1, 1, mass.shape)
        values[..., node.values] = found
    return values[..., program.outputs]
