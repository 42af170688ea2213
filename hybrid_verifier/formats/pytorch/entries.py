"""The entries of `--order` that say more than a name: what a state dict's shapes cannot show.

They are `conv:padding=1:stride=2`, `max_pool:2`, `avg_pool:3:2`, `attention:proj:score` and
`standardise:mean:std`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.pytorch.parts import Part
from hybrid_verifier.network.activations import TANH
from hybrid_verifier.network.attention import attend
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.layers import Dense, each
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.sliding import AveragePooling, Convolution, MaxPooling
from hybrid_verifier.network.windows import Padding, Window

POOLS = ("max_pool", "avg_pool")
FORMS = (
    "NAME:padding=P for a Conv1d, where P is a number, same or causal, and then any :stride=S, "
    ":dilation=D, :groups=G or :padding_mode=M; max_pool:SIZE[:STRIDE] or avg_pool:SIZE[:STRIDE]; "
    "attention:SCORE or attention:HIDDEN:SCORE; standardise:MEAN:SCALE"
)


@dataclass(frozen=True, eq=False)
class _Standardise:
    name: str
    mean: Floats
    scale: Floats

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        centre = Signal.constant(-self.mean)
        return each(build, self.name, sequence, lambda v: build.divide(v + centre, self.scale))

    def __str__(self) -> str:
        return "less a stored mean, over a stored scale"


@dataclass(frozen=True, eq=False)
class _AttentionPooling:
    """`Σ softmax(scores)[t] · v[t]`, where the dense layers give each vector one score."""

    name: str
    scoring: tuple[Dense, ...]

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        scores = values = each(build, self.name, sequence, build.selection)
        for layer in self.scoring:
            scores = layer(build, scores)
        build.place = Place(self.name)
        return [attend(build, scores, values)]

    def __str__(self) -> str:
        return f"a softmax over the steps weighs them, from {'; '.join(map(str, self.scoring))}"


def part_of(
    entry: str, parts: Mapping[str, Part], arrays: Mapping[str, NDArray[Any]], width: int
) -> Part:
    """`width` is that of the vectors which come to it, or of the first layer's for a scaler."""
    name, *more = entry.split(":")
    try:
        if name in parts and parts[name].kind == "conv":
            made = _convolution(parts[name], dict(option.split("=") for option in more))
        elif name in POOLS:
            made = _pool(name, width, *map(int, more))
        elif name == "attention":
            made = attention([parts[other] for other in more])
        else:
            made = {"standardise": _scaler}[name](width, *more, arrays=arrays)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{shown(entry)!r} in --order does not fit the file: give a layer's name, or {FORMS}."
        ) from None
    return replace(made, entry=entry)


def attention(scoring: Sequence[Part]) -> Part:
    """One dense layer, or two with a tanh between them."""
    *hidden, last = scoring
    layers = [layer for part in scoring for layer in part.layers if isinstance(layer, Dense)]
    fits = [part.outputs for part in hidden] in ([], [last.inputs]) and last.outputs == 1
    if not fits or len(layers) != len(scoring):
        raise ValueError("they give no score")
    layers[:-1] = [replace(layer, activation=TANH) for layer in layers[:-1]]
    width, pooling = scoring[0].inputs, _AttentionPooling("attention", tuple(layers))
    return Part(
        "attention",
        "attention",
        width,
        width,
        (pooling,),
        keys=tuple(key for part in scoring for key in part.keys),
        entry=":".join(["attention", *(part.name for part in scoring)]),
    )


def _convolution(part: Part, options: dict[str, str]) -> Part:
    (layer,) = part.layers
    assert isinstance(layer, Convolution)
    said, mode = options.pop("padding"), Padding(options.pop("padding_mode", "zeros"))
    stride, dilation, groups = (int(options.pop(k, 1)) for k in ("stride", "dilation", "groups"))
    padding: Any = said if said in ("same", "causal") else (int(said),) * 2
    if options or groups < 1 or part.outputs % groups or said.startswith("-"):
        raise ValueError("an option")
    window = Window(layer.weight.shape[2], stride, dilation, padding, mode)
    layer = replace(layer, windows=(window,), groups=groups)
    return replace(part, inputs=layer.weight.shape[1] * groups, layers=(layer,))


def _pool(name: str, width: int, size: int, stride: int | None = None) -> Part:
    windows = (Window(size, size if stride is None else stride),)
    layer = (MaxPooling if name == "max_pool" else AveragePooling)(name, windows, width)
    return Part(name, "pool", width, width, (layer,))


def _scaler(width: int, *keys: str, arrays: Mapping[str, NDArray[Any]]) -> Part:
    mean, scale = (np.broadcast_to(arrays[key].ravel(), width).astype(np.float64) for key in keys)
    if not (np.isfinite([mean, scale]).all() and scale.all()):
        raise ValueError("it divides by zero")
    layer = _Standardise("standardise", mean, scale)
    return Part("standardise", "scaler", width, width, (layer,), keys=keys)
