"""Groups a state dict's weights into the modules that they came from."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import exact_weights, listed, shown
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint, Module, is_among
from hybrid_verifier.network.cells import Weights
from hybrid_verifier.network.layers import Dense, Layer, Normalise

DEFAULT_NORM_EPS = 1e-5

_KINDS = {1: "rnn", 3: "gru", 4: "lstm"}
_READ_CLASSES = {"Linear", "BatchNorm1d", "SyncBatchNorm"} | {
    f"{kind}{suffix}" for kind in ("RNN", "GRU", "LSTM") for suffix in ("", "Cell")
}


@dataclass(frozen=True, eq=False)
class Direction:
    weights: Weights
    projection: Floats | None


@dataclass(frozen=True, eq=False)
class Stack:
    """One recurrent module: its directions, layer by layer. `kind` is rnn, gru or lstm."""

    kind: str
    levels: tuple[tuple[Direction, ...], ...]

    @property
    def directions(self) -> int:
        return len(self.levels[-1])

    @property
    def state_widths(self) -> tuple[int, ...]:
        """Of the hidden state, then of an LSTM's memory."""
        rows, hidden = self.levels[0][0].weights.recurrent.shape
        return (hidden, rows // 4) if self.kind == "lstm" else (hidden,)


@dataclass(frozen=True, eq=False)
class Part:
    """A module that maps vectors of `inputs` values to vectors of `outputs`."""

    name: str
    inputs: int
    outputs: int
    content: Stack | Layer
    keys: tuple[str, ...]
    module: Module | None

    @property
    def is_recurrent(self) -> bool:
        return isinstance(self.content, Stack)


def group(checkpoint: Checkpoint, ignored: list[str]) -> tuple[list[Part], dict[str, Floats]]:
    """The modules that can be read, in the file's order, and the weights that are in none."""
    owners: dict[str, dict[str, Floats]] = {}
    kept = (key for key in checkpoint.tensors if not is_among(key, ignored))
    weights = {key: exact_weights(key, checkpoint.tensors[key]) for key in kept}
    for key, array in weights.items():
        owner, _, leaf = key.rpartition(".")
        owners.setdefault(owner, {})[leaf] = array
    limits.LAYERS.check(len(owners), "The model")
    found = (_part(name, own, checkpoint.modules.get(name)) for name, own in owners.items())
    parts = [part for part in found if part]
    used = {key for part in parts for key in part.keys}
    return parts, {key: array for key, array in weights.items() if key not in used}


def misfit(keys: Iterable[str]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The weights {listed(keys)} fit nowhere in a stack of recurrent, dense and batch "
        "normalisation layers: give the model's class with --module FILE.py:NAME, or export it to "
        "ONNX. If forward does not use them, name them with --ignore."
    )


def _part(name: str, own: dict[str, Floats], module: Module | None) -> Part | None:
    if (module and module.torch_class not in _READ_CLASSES) or not all(
        a.size for a in own.values()
    ):
        return None
    keys = tuple(f"{name}.{leaf}" if name else leaf for leaf in own)
    if stack := _stack(dict(own)):
        inputs = stack.levels[0][0].weights.input.shape[1]
        return Part(name or stack.kind, inputs, _width(stack.levels[-1]), stack, keys, module)
    if dense := _dense(name, own, module):
        return Part(name, dense.weight.shape[1], len(dense.weight), dense, keys, module)
    if norm := _norm(name, own, module):
        return Part(name, len(norm.factor), len(norm.factor), norm, keys, module)
    return None


def _dense(name: str, own: dict[str, Floats], module: Module | None) -> Dense | None:
    if own.keys() - {"bias"} != {"weight"} or own["weight"].ndim != 2:
        return None
    # An embedding's table looks like a dense layer without a bias.
    if "bias" not in own and "emb" in name.lower() and not module:
        return None
    bias = own.get("bias", np.zeros(len(own["weight"])))
    return (
        Dense(shown(name), own["weight"], bias) if bias.shape == own["weight"].shape[:1] else None
    )


def _norm(name: str, own: dict[str, Floats], module: Module | None) -> Normalise | None:
    if own.keys() - {"weight", "bias"} != {"running_mean", "running_var"}:
        return None
    mean = own["running_mean"]
    eps = module.settings.get("eps") if module else DEFAULT_NORM_EPS
    if any(a.shape != (mean.size,) for a in own.values()) or not isinstance(eps, float):
        return None
    gain, shift = own.get("weight", np.ones_like(mean)), own.get("bias", np.zeros_like(mean))
    return Normalise.of_batch(shown(name), mean, own["running_var"], eps, gain, shift)


def _stack(own: dict[str, Floats]) -> Stack | None:
    """Takes the weights out of `own`. None unless they are exactly one recurrent module's."""
    numbered = takewhile(lambda suffix: f"weight_ih{suffix}" in own, (f"_l{k}" for k in count()))
    suffixes = list(numbered) or [""]
    limits.LAYERS.check(len(suffixes), "The model")
    ways = ["", "_reverse"] if "weight_ih_l0_reverse" in own else [""]
    levels: list[tuple[Direction, ...]] = []
    kinds = set()
    for suffix in suffixes:
        level = tuple(filter(None, (_direction(own, suffix + way) for way in ways)))
        shapes = {(d.weights.input.shape, d.weights.recurrent.shape) for d in level}
        if len(level) != len(ways) or len(shapes) > 1:
            return None
        if levels and level[0].weights.input.shape[1] != _width(levels[-1]):
            return None
        kinds |= set(map(_kind, level))
        levels.append(level)
    kind = kinds.pop()
    return Stack(kind, tuple(levels)) if kind and not kinds and not own else None


def _direction(own: dict[str, Floats], suffix: str) -> Direction | None:
    inner, recurrent = (own.pop(f"weight_{of}{suffix}", np.zeros(0)) for of in ("ih", "hh"))
    if inner.ndim != 2 or recurrent.ndim != 2:
        return None
    biases = [own.pop(f"bias_{of}{suffix}", np.zeros(len(inner))) for of in ("ih", "hh")]
    if any(bias.shape != (len(inner),) for bias in biases) or len(recurrent) != len(inner):
        return None
    return Direction(Weights(inner, recurrent, *biases), own.pop(f"weight_hr{suffix}", None))


def _kind(direction: Direction) -> str | None:
    rows, hidden = direction.weights.recurrent.shape
    if direction.projection is not None:
        return "lstm" if direction.projection.shape == (hidden, rows / 4) else None
    return None if rows % hidden else _KINDS.get(rows // hidden)


def _width(level: tuple[Direction, ...]) -> int:
    return sum(direction.weights.recurrent.shape[1] for direction in level)
