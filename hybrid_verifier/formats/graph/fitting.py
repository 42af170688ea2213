"""Finds which axes of a model's input are the batch, the steps and the features, by trying them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.graph.layout import InputLayout
from hybrid_verifier.formats.graph.limits import LimitError
from hybrid_verifier.formats.graph.network import LONG, Trace, read, read_at
from hybrid_verifier.formats.graph.outputs import LayoutError
from hybrid_verifier.formats.graph.sliding import ShortError
from hybrid_verifier.formats.graph.source import Source
from hybrid_verifier.formats.graph.tape import Kind, Tape, runs
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal

TRIAL_STEPS = 5
"""The length at which a model that takes any length is first read."""

_LONGER_TRIALS = (20, 80, 320, 1280)
"""For a model whose windows do not fit fewer steps."""


class _Probe(Tape):
    """Stops at the first weight matrix that reads the input, to see what it takes for a frame."""

    width, crosses_frames = 0, False

    def weigh(self, ids: Integers) -> Signal:
        found = [(self._vectors[k].origin, stop - start) for k, start, stop in runs(ids)]
        framed = [(origin.step, width) for origin, width in found if origin.kind == Kind.FRAME]
        if not framed and self.planar:
            # Weights that read step by step do not start with the last frame.
            self.crosses_frames = 0 < len(self.frames) - 1 == self.origin([ids]).step
            self.width = len(self.frames) * self.crosses_frames
            raise InputError("The probe has its answer.")
        if not framed:
            return super().weigh(ids)
        self.width = sum(width for _, width in framed)
        self.crosses_frames = len({step for step, _ in framed}) > 1
        raise InputError("The probe has its answer.")


def fit(source: Source, layouts: Iterable[InputLayout]) -> Trace:
    """The first layout that can be read. If none can, the error of the one that got furthest."""
    failures: list[tuple[tuple[bool, int], InputError]] = []
    for guess in layouts:
        tape = None
        try:
            layout = _framed(source, guess)
            tape = Tape(_builder(layout))
            try:
                trace = _read_short(source, layout) or read(source, layout, tape)
            except ShortError:
                if layout.steps:
                    raise
                trace = _read_longer(source, layout)
        except (ChoiceError, LimitError):
            raise
        except InputError as error:
            progress = tape.progress if tape else 0
            failures.append(((not isinstance(error, LayoutError), progress), error))
        else:
            return replace(trace, notes=(*_layout_notes(layout), *trace.notes))
    if not failures:
        raise UnsupportedModelError(
            "The model's input does not have a fixed number of features: "
            "export it with only the batch and the length left free."
        )
    raise max(reversed(failures), key=lambda failure: failure[0])[1]


def _read_longer(source: Source, layout: InputLayout) -> Trace:
    for steps in _LONGER_TRIALS[:-1]:
        with suppress(ShortError):
            return read_at(source, layout, steps)
    return read_at(source, layout, _LONGER_TRIALS[-1])


def _read_short(source: Source, layout: InputLayout) -> Trace | None:
    """A long model's reading at a few steps. The full length is checked when it is unrolled."""
    if (layout.steps or 0) >= LONG and (free := layout.of_any_length()):
        with suppress(InputError):
            one, other = (read_at(source, free, steps) for steps in (TRIAL_STEPS, TRIAL_STEPS + 2))
            if one.output.shape == other.output.shape:
                return replace(one, layout=layout)
    return None


def _framed(source: Source, layout: InputLayout) -> InputLayout:
    """Cuts the input into the frames that the model's first weights read, one at a time."""
    if layout.steps is None or source.extras(layout.batch).table is not None:
        return layout
    first = _probe(source, layout)
    if first.crosses_frames or (first.width and len(layout.long_axes) == 1):
        for other in layout.reframed(first.width):
            if (other.transposed or not first.planar) and not _probe(source, other).crosses_frames:
                return other
    return layout


def _probe(source: Source, layout: InputLayout) -> _Probe:
    probe = _Probe(_builder(layout))
    try:
        read(source, layout, probe)
    except LimitError:
        raise
    except InputError:
        pass  # The full reading meets the same error, if it is not the probe's own.
    return probe


def _builder(layout: InputLayout) -> Builder:
    return Builder(layout.steps or TRIAL_STEPS, layout.features)


def _layout_notes(layout: InputLayout) -> list[str]:
    sizes = [layout.shape[axis] for axis in layout.long_axes]
    if not layout.transposed and sizes == [n for n in (layout.steps, layout.features) if n != 1]:
        return []
    how = "transposed" if layout.transposed else "reshaped"
    given = f"[{layout.steps or 'steps'}, {layout.features}]"
    return [f"Each {given} sequence is {how} for the model, whose input is {layout}."]
