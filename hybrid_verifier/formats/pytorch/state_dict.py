"""Makes a network of a checkpoint, and asks for whatever the file leaves open."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.between import averages, between, named_activation, unplaced
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint
from hybrid_verifier.formats.pytorch.ordering import Chain, order
from hybrid_verifier.formats.pytorch.parts import (
    DEFAULT_NORM_EPS,
    Direction,
    Part,
    Stack,
    group,
    misfit,
)
from hybrid_verifier.network.activations import TANH, Activation
from hybrid_verifier.network.cells import Cell, GruCell, LstmCell, SimpleCell
from hybrid_verifier.network.layers import (
    Activate,
    Dense,
    Layer,
    LayeredNetwork,
    Normalise,
    Recurrent,
)
from hybrid_verifier.options import Readout, choose

_INITIAL_STATES = [
    re.compile(rf"(.*\.)?(({names})_?(0|init)|init(ial)?_({names})(_state)?)")
    for names in ("h|hidden", "c|cell")
]
_READ_AT_LAST = (
    "Assumed that the head reads the last step's state, out[:, -1]; --readout says otherwise."
)


def read_state_dict(
    checkpoint: Checkpoint,
    activation: str | None,
    head_activation: str | None,
    readout: str | None,
) -> LayeredNetwork:
    chain, initial, notes = _chain(checkpoint)
    last = max(k for k, part in enumerate(chain) if part.is_recurrent)
    cells = _cell_activations(chain, checkpoint, activation)
    following = between(chain, checkpoint.modules, head_activation)
    reading = _readout(chain[last:], readout, averages(checkpoint.modules))
    if isinstance(cells, str) or isinstance(following, str) or isinstance(reading, str):
        wanted = [answer for answer in (cells, following, reading) if isinstance(answer, str)]
        raise InputError(f"The file does not record all of the model: add {', and '.join(wanted)}.")
    if following.squashing not in (None, "sigmoid") and chain[-1].outputs == 1:
        raise UnsupportedModelError(
            "The model ends in a softmax over a single number, which is constant: use a sigmoid."
        )
    read_at, steps = reading
    layers: list[Layer] = []
    for k, (part, after) in enumerate(zip(chain, following.activations, strict=True)):
        if isinstance(part.content, Dense):
            layers.append(replace(part.content, activation=after))
            continue
        if isinstance(part.content, Stack):
            stack = _recurrent(part.name, part.content, cells.get(part), initial)
            layers += [*stack[:-1], replace(stack[-1], readout=read_at if k == last else None)]
        else:
            layers.append(part.content)
        layers += [Activate(f"after {layers[-1].name}", after)] if after else []
    limits.LAYERS.check(len(layers), "The model")
    if readout is None:
        notes += (_READ_AT_LAST,)
    return LayeredNetwork(
        features=chain[0].inputs,
        steps=steps,
        squashing=following.squashing,
        notes=notes + _caveats(chain, checkpoint, head_activation),
        layers=tuple(layers),
    )


def _chain(checkpoint: Checkpoint) -> tuple[Chain, dict[int, tuple[str, Floats]], tuple[str, ...]]:
    """The parts in order, the stored initial hidden state (0) and memory (1), and notes."""
    parts, loose = group(checkpoint)
    stacks = sum(part.is_recurrent for part in parts)
    if not stacks:
        raise UnsupportedModelError(
            f"The weights {listed(loose or checkpoint.weights)} make up no whole torch RNN, LSTM "
            "or GRU: pass the live module to hv.load with an example, or export it to ONNX."
        )
    initial = {
        k: (key, array)
        for k, pattern in enumerate(_INITIAL_STATES)
        for key, array in loose.items()
        if stacks == 1 and pattern.fullmatch(key)
    }
    states = [key for key, _ in initial.values()]
    if strays := [key for key in loose if key not in states]:
        raise misfit(strays)
    chain, notes = order(parts, checkpoint.ordered)
    notes += (f"Taken as the initial state: {listed(states)}.",) * bool(states)
    return chain, initial, checkpoint.notes + notes


def _caveats(chain: Chain, checkpoint: Checkpoint, flag: str | None) -> tuple[str, ...]:
    if checkpoint.modules:
        loose = listed(unplaced(chain, checkpoint.modules))
        rest = f" It alone says where {loose} applies." * bool(loose)
        return (f"The module's forward is not in the file: it is read as a plain stack.{rest}",)
    norms = listed(part.name for part in chain if isinstance(part.content, Normalise))
    notes = (f"Assumed torch's default eps, {DEFAULT_NORM_EPS:g}, in {norms}.",) * bool(norms)
    # A head that starts at `fc.1` follows something without weights in its Sequential.
    head = next((b for a, b in pairwise(chain) if a.is_recurrent and not b.is_recurrent), None)
    if head and re.search(r"\.[1-9]$", head.name) and "," not in (flag or ""):
        notes += (
            f"Assumed that no activation comes just before {shown(head.name)}; --head-activation "
            f"with {len(chain)} names, one for each layer, says otherwise.",
        )
    return notes


def _cell_activations(
    chain: Chain, checkpoint: Checkpoint, flag: str | None
) -> dict[Part, Activation | None] | str:
    """Each plain RNN's activation, or else the flag to ask for."""
    metadata = {key.lower(): value for key, value in checkpoint.metadata.items()}
    kinds = {part: part.content.kind for part in chain if isinstance(part.content, Stack)}
    if "cell" in metadata and metadata["cell"].strip().lower() not in kinds.values():
        raise InputError(
            f"The metadata says that the cell is {shown(metadata['cell'])!r}, and the weights say "
            f"{listed(sorted(set(kinds.values())))}: correct the metadata."
        )
    simple = [part for part, kind in kinds.items() if kind == "rnn"]
    given = metadata.get("nonlinearity") if flag is None else flag
    if not simple and given is not None and named_activation(given) != TANH:
        raise InputError(
            "torch's LSTM and GRU always use tanh: leave out --activation or the metadata's "
            "nonlinearity (--head-activation is for dense layers)."
        )
    activations = {}
    for part in simple:
        settings = module.settings if (module := checkpoint.modules.get(part.name)) else {}
        mode = str(settings.get("mode", settings.get("nonlinearity", ""))).removeprefix("RNN_")
        recorded = mode.lower() or metadata.get("nonlinearity")
        if (name := recorded if flag is None else flag) is None:
            return "--activation relu or --activation tanh for the RNN's nonlinearity"
        activations[part] = named_activation(name)
        if recorded is not None and named_activation(recorded) != activations[part]:
            raise InputError(
                f"The file records the activation {shown(recorded)}, not {shown(name)}: "
                "leave out --activation."
            )
    return activations


def _readout(tail: Chain, flag: str | None, pools: bool) -> tuple[Readout, int | None] | str:
    """How the head reads `tail[0]` and the length that this fixes, or else the flag to ask for."""
    stack, *head = tail
    states = head[0].inputs // stack.outputs if head else None
    if flag is None:
        one_way = isinstance(stack.content, Stack) and len(stack.content.levels[-1]) == 1
        if states and states > 1:
            layers = len(stack.content.levels) if isinstance(stack.content, Stack) else 0
            other = " (if it reads each layer's h_n, export the model to ONNX)" * (states == layers)
            name = shown(head[0].name)
            return f"--readout all if {name} reads the states of {states} steps{other}"
        if head and one_way and not pools:
            return Readout.LAST, None
        return "--readout last for out[:, -1], final for h_n, or mean"
    readout = choose(Readout, flag, "readout")
    if readout != Readout.ALL and states and states > 1:
        raise InputError(
            f"{shown(head[0].name)} reads {head[0].inputs} values, and --readout {readout} gives "
            f"{stack.outputs}: use --readout all if it reads the states of {states} steps."
        )
    return readout, states if readout == Readout.ALL else None


def _recurrent(
    name: str, stack: Stack, activation: Activation | None, initial: dict[int, tuple[str, Floats]]
) -> list[Recurrent]:
    def cell(direction: Direction) -> Cell:
        if stack.kind == "lstm":
            return LstmCell(direction.weights, direction.projection)
        if stack.kind == "gru":
            return GruCell(direction.weights)
        return SimpleCell(direction.weights, activation)

    cells = [[cell(direction) for direction in level] for level in stack.levels]
    states = _initial_states(cells, initial)
    name = shown(name) or stack.kind
    return [
        Recurrent(
            f"{name}[{k}]" if len(cells) > 1 else name,
            level[0],
            level[1] if len(level) > 1 else None,
            initial=tuple(zip(*(state[k] for state in states), strict=True)) if initial else (),
        )
        for k, level in enumerate(cells)
    ]


def _initial_states(cells: list[list[Cell]], stored: dict[int, tuple[str, Floats]]) -> list[Floats]:
    """The hidden state, then an LSTM's memory, each as `[layers, directions, width]`."""
    widths = cells[0][0].state_widths
    states: list[Floats] = [np.zeros((len(cells), len(cells[0]), width)) for width in widths]
    for k, (key, array) in stored.items():
        if k >= len(widths) or array.size != states[k].size or array.shape[-1:] != (widths[k],):
            raise misfit([key])
        states[k] = array.reshape(states[k].shape)
    return states
