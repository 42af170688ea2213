"""Groups a state dict's weights into the modules that they came from."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import exact_weights, listed, shown
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint, is_among
from hybrid_verifier.formats.pytorch.scalers import pairs
from hybrid_verifier.formats.pytorch.spelling import activation_of, spelled
from hybrid_verifier.formats.reading import Reading, flag, split
from hybrid_verifier.formats.states import InitialState
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.cells import Cell, Weights, torch_cell
from hybrid_verifier.network.held import Embedding, StateSpec
from hybrid_verifier.network.layers import Dense, Layer, Normalise, Recurrent
from hybrid_verifier.network.norms import LayerNorm
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.sliding import Convolution
from hybrid_verifier.network.windows import Window

Settings = dict[str, str | float]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_KIND_BY_GATES = {1.0: "rnn", 3.0: "gru", 4.0: "lstm"}
_READ_CLASSES = {"Linear", "BatchNorm1d", "SyncBatchNorm", "LayerNorm", "Embedding"} | {
    f"{kind}{suffix}" for kind in ("RNN", "GRU", "LSTM") for suffix in ("", "Cell")
}
_STORED_STATES = {
    part: re.compile(rf"(.*\.)?(({names})_?(0|init)|init(ial)?_({names})(_state)?)")
    for part, names in (("h", "h|hidden"), ("c", "c|cell"))
}


@dataclass(frozen=True, eq=False)
class Embedded:
    """Marks the place of an embedding. The frames are its rows already."""

    name: str
    embedding: Embedding

    def __call__(self, build: Builder, sequence: list[Signal]) -> list[Signal]:
        return sequence

    def __str__(self) -> str:
        return "embedding, {} tokens to {}".format(*self.embedding.table.shape)


@dataclass(frozen=True, eq=False)
class Part:
    """A module that maps vectors of `inputs` values to vectors of `outputs`."""

    name: str
    kind: str
    """rnn, gru, lstm, dense, norm, conv, embedding, or one that `entries` makes."""
    inputs: int
    outputs: int
    layers: tuple[Layer, ...]
    unsaid: str | None = None
    """The field of `Reading` that `layers` still need. They hold torch's default meanwhile."""
    keys: tuple[str, ...] = ()
    settings: Settings | None = None
    """Its attributes, if the file is a pickled module."""
    start: tuple[str, ...] = ()
    """The keys of the stored initial state."""
    entry: str = ""
    """How `--order` lists it, where that says more than its name."""

    @property
    def levels(self) -> list[Recurrent]:
        return [layer for layer in self.layers if isinstance(layer, Recurrent)]

    @property
    def directions(self) -> int:
        return 2 if self.levels[-1].backward else 1

    @property
    def specs(self) -> list[StateSpec]:
        widths = self.levels[0].forward.state_widths if self.levels else ()
        return [
            StateSpec(f"{self.name}.{letter}", letter, len(self.levels) * self.directions, units)
            for letter, units in zip("hc", widths, strict=False)
        ]

    def with_starts(self) -> "Part":
        """With each level told where its state is among `specs`, unless the file stores it."""
        if self.start or not self.levels:
            return self
        ways = self.directions
        rows = [tuple((s.name, k) for s in self.specs) for k in range(len(self.levels) * ways)]
        levels = (replace(r, starts=(*rows[k * ways :][:ways],)) for k, r in enumerate(self.levels))
        return replace(self, layers=tuple(levels))

    def starting_from(self, state: InitialState) -> "Part":
        """Rows are in torch's order: each direction of each level. What is missing is zero."""
        if not (state and self.levels):
            return self
        arrays = [state.get(spec.name, np.zeros((spec.layers, spec.units))) for spec in self.specs]
        rows, ways = tuple(zip(*arrays, strict=True)), self.directions
        levels = (replace(r, initial=rows[k * ways :][:ways]) for k, r in enumerate(self.levels))
        return replace(self, layers=tuple(levels))


def group(checkpoint: Checkpoint, reading: Reading) -> list[Part]:
    """The modules, in the file's order. Weights that are in none are refused."""
    kept = (key for key in checkpoint.tensors if not is_among(key, split(reading.ignore)))
    weights = {key: exact_weights(key, checkpoint.tensors[key]) for key in kept}
    owners: dict[str, dict[str, Floats]] = {}
    for key, array in weights.items():
        owner, _, leaf = key.rpartition(".")
        owners.setdefault(owner, {})[leaf] = array
    limits.LAYERS.check(len(owners), "The model")
    parts = []
    for name, own in owners.items():
        module = checkpoint.modules.get(name)
        if module and module.torch_class not in _READ_CLASSES:
            continue
        settings = module.settings if module else None
        if part := _part(name, own, settings, reading):
            keys = tuple(f"{name}.{leaf}".removeprefix(".") for leaf in own)
            parts.append(replace(part, keys=keys, settings=settings))
    used = {key for part in parts for key in part.keys}
    loose = {key: array for key, array in weights.items() if key not in used}
    if not (recurrent := [part for part in parts if part.levels]):
        raise UnsupportedModelError(
            f"The weights {listed(loose or checkpoint.tensors)} make up no whole torch RNN, LSTM "
            "or GRU: give the model's class with --module FILE.py:NAME, or save it with "
            "torch.export."
        )
    if len(recurrent) == 1:
        parts = [_with_stored_state(part, loose) for part in parts]
    placed = {key for keys in (*pairs(loose), *(part.start for part in parts)) for key in keys}
    if unused := [key for key in loose if key not in placed]:
        raise misfit(unused)
    return parts


def misfit(keys: Iterable[str]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The weights {listed(keys)} fit nowhere in a plain stack of layers, and the file does not "
        "hold forward: give the model's class with --module FILE.py:NAME, or save it with "
        "torch.export or TorchScript. For attention pooling, --expect FILE may be enough. If "
        "forward does not use them, name them with --ignore."
    )


def _part(
    name: str, own: dict[str, Floats], settings: Settings | None, said: Reading
) -> Part | None:
    if not all(array.size for array in own.values()):
        return None
    if own.keys() - {"bias"} == {"weight"}:
        weight, bias = own["weight"], own.get("bias")
        if bias is not None and bias.shape != weight.shape[:1]:
            return None
        # An embedding's table looks like a dense layer without a bias.
        embeds = "emb" in name.lower() if settings is None else "num_embeddings" in settings
        if weight.ndim == 2 and bias is None and embeds:
            return _embedding(name, weight, settings or {})
        if weight.ndim == 1 and bias is not None:
            return _layer_norm(name, weight, bias, settings or {}, said)
        return _weighted(name, weight, np.zeros(weight.shape[:1]) if bias is None else bias)
    if own.keys() - {"weight", "bias"} == {"running_mean", "running_var"}:
        return _norm(name, own, settings or {}, said)
    return _recurrent(name, own, settings or {}, said)


def _weighted(name: str, weight: Floats, bias: Floats) -> Part | None:
    """A convolution's window is only a stand-in, until `--order` gives it."""
    layer: Layer
    if weight.ndim == 2:
        kind, layer = "dense", Dense(shown(name), weight, bias)
    elif weight.ndim == 3:
        kind, layer = "conv", Convolution(shown(name), weight, bias, (Window(weight.shape[2]),))
    else:
        return None
    return Part(name, kind, weight.shape[1], len(weight), (layer,))


def _embedding(name: str, table: Floats, settings: Settings) -> Part | None:
    padding = settings.get("padding_idx")
    layer = Embedded(shown(name), Embedding(table, None if padding is None else int(padding)))
    width = table.shape[1]
    return None if "max_norm" in settings else Part(name, "embedding", width, width, (layer,))


def _layer_norm(name: str, gain: Floats, shift: Floats, settings: Settings, said: Reading) -> Part:
    eps = _agreed("norm_eps", said.norm_eps, settings.get("eps"), _eps)
    if eps and not float(eps):
        raise InputError("A layer norm whose eps is 0 may divide by zero: give a positive one.")
    layer = LayerNorm(shown(name), gain, shift, float(eps or 1e-5))
    return Part(name, "norm", len(gain), len(gain), (layer,), None if eps else "norm_eps")


def _norm(name: str, own: dict[str, Floats], settings: Settings, said: Reading) -> Part | None:
    mean, variance = own["running_mean"], own["running_var"]
    if any(array.shape != (mean.size,) for array in own.values()):
        return None
    eps = _agreed("norm_eps", said.norm_eps, settings.get("eps"), _eps)
    gain, shift = own.get("weight", np.ones_like(mean)), own.get("bias", np.zeros_like(mean))
    layer = Normalise.of_batch(shown(name), mean, variance, float(eps or 1e-5), gain, shift)
    return Part(name, "norm", len(mean), len(mean), (layer,), None if eps else "norm_eps")


def _recurrent(name: str, own: dict[str, Floats], settings: Settings, said: Reading) -> Part | None:
    """None unless the weights are exactly those that torch makes for one module."""
    depth = sum(bool(re.fullmatch(r"weight_ih_l\d+", key)) for key in own)
    limits.LAYERS.check(depth, "The model")
    levels = [f"_l{k}" for k in range(depth)] or [""]
    ways = ["", "_reverse"] if "weight_ih_l0_reverse" in own else [""]
    first = [own.get(f"weight_{of}{levels[0]}", np.zeros(0)).shape for of in ("ih", "hh")]
    if any(len(shape) != 2 for shape in first):
        return None
    (rows, inputs), (_, hidden) = first
    projects, outputs = "weight_hr_l0" in own, hidden * len(ways)
    shapes: dict[str, tuple[float, ...]] = {}
    for level, way in product(levels, ways):
        shapes[f"weight_ih{level}{way}"] = rows, inputs if level == levels[0] else outputs
        shapes[f"weight_hh{level}{way}"] = rows, hidden
        shapes[f"bias_ih{level}{way}"] = shapes[f"bias_hh{level}{way}"] = (rows,)
        if projects:
            shapes[f"weight_hr{level}{way}"] = hidden, rows / 4
    own = {key: np.zeros(rows) for key in shapes if key.startswith("bias")} | own
    kind = "lstm" if projects else _KIND_BY_GATES.get(rows / hidden)
    if not kind or shapes != {key: array.shape for key, array in own.items()}:
        return None
    mode = str(settings.get("mode", settings.get("nonlinearity", ""))).removeprefix("RNN_")
    function = _agreed("activation", said.activation, mode, spelled) if kind == "rnn" else "tanh"

    def cell(suffix: str) -> Cell:
        weights = Weights(*(own[f"{key}{suffix}"] for key in _WEIGHTS))
        return torch_cell(weights, own.get(f"weight_hr{suffix}"), activation_of(function or "tanh"))

    name, layers = name or kind, []
    for k, level in enumerate(levels):
        backward = cell(f"{level}_reverse") if len(ways) > 1 else None
        layers.append(Recurrent(shown(name) + f"[{k}]" * (depth > 1), cell(level), backward))
    return Part(name, kind, inputs, outputs, tuple(layers), None if function else "activation")


def _agreed(field: str, said: object, recorded: object, spell: Callable[[str], str]) -> str | None:
    """A setting that the user gives, the pickle records, or both do alike."""
    values = {spell(str(value)) for value in (said, recorded) if value not in (None, "")}
    if len(values) > 1:
        raise InputError(
            f"The file records {flag(field)} {spell(str(recorded))}: leave out that flag."
        )
    return next(iter(values), None)


def _eps(text: str) -> str:
    with suppress(ValueError):
        if 0 <= float(text) < np.inf:
            return repr(float(text))
    raise InputError(f"The eps {shown(text)!r} is not a small number: give one such as 1e-5.")


def _with_stored_state(part: Part, loose: dict[str, Floats]) -> Part:
    """Weights such as `h0` and `c0`. `--order` must name them before they count."""
    state, keys = {}, []
    for spec, (key, array) in product(part.specs, loose.items()):
        fits = array.shape[-1:] == (spec.units,) and array.size == spec.layers * spec.units
        if fits and spec.name not in state and _STORED_STATES[str(spec.part)].fullmatch(key):
            state[spec.name] = array.reshape(spec.layers, spec.units)
            keys.append(key)
    return replace(part.starting_from(state), start=tuple(keys))
