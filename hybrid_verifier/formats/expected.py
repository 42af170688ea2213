"""A model with its inputs, read in the one way that reproduces the framework's own outputs."""

import operator
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats import models
from hybrid_verifier.formats.data.opening import gathered
from hybrid_verifier.formats.examples import Example, of_inputs
from hybrid_verifier.formats.inputs import DataOptions, Inputs, outputs_for, read_inputs
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.network.network import Network, squashed
from hybrid_verifier.network.program import Program

_TOLERANCE = 2e-4
"""Of the outputs' range. It covers another float32 run, and probabilities with four decimals."""
_SIX_DIGITS = 5e-6
"""Of the largest output, for those that lie far from zero, as a price does."""
_ROUNDINGS = 8
"""How many times our own float32 run's error the framework's may be."""
_MOST_ROOM = 50
_CLEARLY_CLOSER, _FOR_ONE_NUMBER = 10, 1000
"""How many times nearer than any other a reading must be. One number is often met by chance."""
_VALUES_AT_ONCE = 2**22
_READINGS_SHOWN = 6
_OF_WEIGHTS = (
    "If they are right and it is a PyTorch model, give its class with --module FILE.py:NAME."
)
_OF_A_WHOLE_MODEL = (
    "Give any scaling outside the model with --standardise. Where lengths differ, its outputs must "
    "not depend on the longest sequence in the batch."
)


class Loaded(NamedTuple):
    reading: Reading
    network: Network
    inputs: Inputs


class _Fit(NamedTuple):
    """The worst entry: its error and float32's own, as shares of the tolerance, and its place."""

    loaded: Loaded
    error: float
    noise: float
    where: str


def load(model: Any, example: Any = None, *, expect: Any = None, **said: Any) -> Network:
    """A model alone. `expect` holds its outputs on `example`, or holds both inputs and outputs."""
    if expect is None:
        return models.load(model, example=example, **said)
    if example is None and not _holds_outputs(expect):
        raise InputError(
            "The expected outputs come without their inputs: give an .npz with the arrays x and "
            "outputs."
        )
    x, outputs = (expect, None) if example is None else (example, expect)
    return load_with_inputs(model, x, Reading(**said), DataOptions(), expect=outputs).network


def load_with_inputs(
    model: Any,
    x: Any,
    reading: Reading,
    data: DataOptions,
    labels: Any = None,
    expect: Any = None,
    once: Callable[..., Any] = operator.call,
) -> Loaded:
    """Files or objects. Each is read through `once(reader, ...)`, which may be a cache."""
    x = gathered(x)
    example = _example(model, x, reading, data, once)
    if expect is None and not once(_holds_outputs, x):
        network = once(models.load, model, example=example, **reading.given())
        inputs = once(_read, x, network, data, labels)
        if inputs.outputs is None:
            _refuse_steps_first(network, x if example else None, inputs)
            return Loaded(reading, network, inputs)
    loaded: Loaded = once(_settled, model, x, reading, data, labels, expect, example)
    return loaded


def is_cut(inputs: Inputs) -> bool:
    """Whether some inputs are run without their padding, as the model takes no lengths."""
    lengths = inputs.lengths
    return lengths is not None and not inputs.padded_to and lengths.min() < inputs.values.shape[1]


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _example(
    model: Any, x: Any, reading: Reading, data: DataOptions, once: Callable[..., Any]
) -> Example | None:
    """What a module is traced with."""
    if isinstance(model, Network) or (is_path(model) and not models.is_traced(model, reading)):
        return None
    apart = {"static": (data.static, data.static_columns), "lengths": (data.lengths, data.group_by)}
    options = tuple(name for name, said in apart.items() if any(v is not None for v in said))
    example: Example = once(of_inputs, x, data.window, options)
    return example


def _holds_outputs(x: Any) -> bool:
    """Told without a model, since the outputs may be needed to read one."""
    if isinstance(x, Mapping):
        return "outputs" in x
    try:
        with zipfile.ZipFile(x if is_path(x) else "") as archive:
            return "outputs.npy" in map(str.lower, archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def _refuse_steps_first(network: Network, example: Any, inputs: Inputs) -> None:
    """A batch that is both a time-major module's example and its inputs has no certain order."""
    shape, layout = list(getattr(example, "shape", ())), getattr(network, "layout", None)
    if (
        len(shape) != 3 - bool(network.embedding)
        or shape[0] == 1
        or not (layout and layout.is_time_major)
    ):
        return
    if inputs.targets is None or shape[0] == shape[1]:
        raise InputError(
            "The module takes the steps first, so x could be in either order: load it with "
            "hv.load(module, example=x), and give inputs as [samples, steps, features]."
        )


def _read(x: Any, network: Network, data: DataOptions, labels: Any) -> Inputs:
    inputs = read_inputs(x, network, data, labels)
    if network.samples not in (None, len(inputs)):
        raise InputError(
            f"There are {network.samples} initial states for {len(inputs)} inputs: give one state "
            "for all of them, or one for each."
        )
    return inputs


def _settled(
    model: Any,
    x: Any,
    reading: Reading,
    data: DataOptions,
    labels: Any,
    expect: Any,
    example: Any,
    padded: bool = False,
) -> Loaded:
    known: dict[object, tuple[Inputs, Floats]] = {}

    def read(network: Network) -> tuple[Inputs, Floats]:
        if (shape := (network.features, network.steps)) not in known:
            inputs = _read(x, network, data, labels)
            expected = inputs.outputs if expect is None else outputs_for(inputs, expect)
            if expected is None or not np.isfinite(expected).all():
                raise InputError("The expected outputs hold NaN or infinity: give finite numbers.")
            known[shape] = replace(inputs, lengths=None) if padded else inputs, expected
        return known[shape]

    def first(network: Network) -> tuple[Floats, Floats]:
        inputs, expected = read(network)
        k = 0 if inputs.lengths is None or network.samples else int(inputs.lengths.argmax())
        return inputs.received(k), expected[k]

    found = models.candidates(model, reading, example=example, near=first)
    fits = sorted(
        (_fit(how, network, *read(network)) for how, network in found), key=lambda f: f.error
    )
    source = expect if is_path(expect) else "the expected outputs"
    if (best := fits[0]).error > 1:
        if is_cut(best.loaded.inputs) and not padded:
            with suppress(InputError):
                _settled(model, x, reading, data, labels, expect, example, padded=True)
                padded = True
            if padded:
                raise InputError(
                    f"The model takes no lengths, and {source} show that it is run on the padding "
                    "too: leave out `lengths`. To keep the padding still, give --frames."
                )
        raise InputError(
            f"The model{f', read with {reading},' if reading.given() else ''} does not reproduce "
            f"{source} ({best.where}): save its float32 outputs on these very inputs, in eval "
            f"mode. {_OF_A_WHOLE_MODEL if example or best.loaded.network.outputs else _OF_WEIGHTS}"
        )
    factor = _CLEARLY_CLOSER if read(best.loaded.network)[1].size > 1 else _FOR_ONE_NUMBER
    limit = max(factor * best.error, _CLEARLY_CLOSER * best.noise)
    if len(close := [str(fit.loaded.reading) for fit in fits if fit.error <= limit]) > 1:
        raise InputError(
            f"{len(close)} readings of the model come too near {source} to tell apart: give "
            "outputs on more inputs, with all their digits, or say "
            f"which it is: {'; or '.join(close[:_READINGS_SHOWN])}."
        )
    return best.loaded


def _fit(reading: Reading, network: Network, inputs: Inputs, expected: Floats) -> _Fit:
    loaded, worst, noise, where = Loaded(reading, network, inputs), 0.0, 0.0, ""
    size = float(np.abs(expected).max())
    span = min(size, max(float(np.ptp(expected)), 1))
    floor = _TOLERANCE * span + _SIX_DIGITS * size + np.finfo(np.float32).tiny
    for program, rows in _batches(network, inputs):
        x = np.stack([inputs.received(k) for k in rows])
        exact, rounded = (
            squashed(program.run(x, dtype), network.squashing, network.softmax_width)
            for dtype in (np.float64, np.float32)
        )
        theirs = expected[rows]
        if exact.shape[1] < theirs.shape[1]:
            theirs = _unpadded(theirs, network, inputs, inputs.length(rows[0]))
        if exact.shape[1] != theirs.shape[1]:
            return _Fit(
                loaded, np.inf, 0, f"it has {exact.shape[1]} outputs, not {expected.shape[1]}"
            )
        with np.errstate(all="ignore"):
            own = np.nan_to_num(np.abs(exact - rounded), posinf=0).max(1, keepdims=True)
            # A model that float32 unsettles gets more room, but never enough to pass for another.
            tolerance = floor + np.minimum(_ROUNDINGS * own, _MOST_ROOM * floor)
            errors = np.nan_to_num(np.abs(exact - theirs) / tolerance, nan=np.inf)
        noise = max(noise, float((own / tolerance).max()))
        row, k = np.unravel_index(errors.argmax(), errors.shape)
        if errors[row, k] > worst:
            worst, other = float(errors[row, k]), theirs[row, k]
            where = f"output {k} of input {rows[row]} is {exact[row, k]:.6g}, not {other:.6g}"
        if worst > _CLEARLY_CLOSER:
            break
    return _Fit(loaded, worst, noise, where)


def _unpadded(outputs: Floats, network: Network, inputs: Inputs, length: int) -> Floats:
    """Without the outputs at the steps of padding, for a model that has some at each step."""
    width, rest = divmod(outputs.shape[1], inputs.values.shape[1])
    is_padded = network.per_step and inputs.lengths is not None and not rest
    return outputs[:, : length * width] if is_padded else outputs


def _batches(network: Network, inputs: Inputs) -> Iterator[tuple[Program, list[int]]]:
    """The inputs that one program can run together, in batches of a bounded size."""
    runs = groupby(
        range(len(inputs)), lambda k: inputs.network_for(network, k).unroll(inputs.steps(k))
    )
    for program, rows in runs:
        while batch := list(islice(rows, max(1, _VALUES_AT_ONCE // program.size))):
            yield program, batch
